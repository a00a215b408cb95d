//! Who has the room.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_k8s::pv;
use berth_model::Bytes;
use serde::Serialize;

use super::View;
use crate::trial::Trial;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceUse {
    pub namespace: String,
    pub class: String,
    pub claims: usize,
    /// The sizes of its volumes.
    pub used_bytes: Bytes,
    /// What its claims ask for beyond that.
    pub waiting_bytes: Bytes,
}

/// The largest first. A view of some nodes has only the claims that are on them.
pub fn uses(trial: &Trial, classes: &[String], view: &View) -> Vec<NamespaceUse> {
    let (capture, mut all) = (&trial.capture, BTreeMap::<_, NamespaceUse>::new());
    for (at, claim) in capture.claims.keys().filter_map(|at| Some((at, capture.ledger.claim(at)?))) {
        let Some(class) = claim.class.as_ref().filter(|class| classes.iter().any(|it| it == class.as_str())) else {
            continue;
        };
        let (volume, replicas) = (capture.volume_of(at), capture.ledger.replicas(at).iter().map(|it| it.node.clone()));
        let mut nodes =
            volume.map_or(claim.selected_node.clone(), |it| Some(pv::node(it)?.name)).into_iter().chain(replicas);
        let labels = |node: &str| trial.position_of(node).map(|position| &trial.cluster.hosts()[position].labels);
        if view.is_of_all_nodes() || nodes.any(|node| view.has_node(node.as_str(), labels(node.as_str()))) {
            let (sum, used) =
                (all.entry((&at.namespace, class)).or_default(), volume.and_then(pv::capacity).unwrap_or_default());
            (sum.namespace, sum.class, sum.claims) = (at.namespace.to_string(), class.to_string(), sum.claims + 1);
            (sum.used_bytes, sum.waiting_bytes) = (sum.used_bytes + used, sum.waiting_bytes + (claim.request - used));
        }
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|sum| Reverse(sum.used_bytes));
    all
}
