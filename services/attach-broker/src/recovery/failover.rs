//! Decides which nodes get and lose the out-of-service taint. No I/O.

use std::{collections::BTreeSet, time::Instant};

use berth_model::NodeName;

use super::Policy;
use crate::cluster::{Cluster, Health, NodeFacts, OUT_OF_SERVICE, Taint};

#[derive(Debug, PartialEq)]
pub enum Step {
    Taint,
    Explain(String),
    /// Unless a fence on the node still stands.
    Untaint,
    /// Give back its place under the cap.
    Release,
}

/// `places` are the nodes that count against the cap.
pub fn steps(cluster: &Cluster, places: &BTreeSet<NodeName>, policy: &Policy, now: Instant) -> Vec<(NodeName, Step)> {
    let idle = places.iter().filter(|name| is_idle(cluster.nodes.get(*name)));
    let mut steps: Vec<_> = idle.map(|name| (name.clone(), Step::Release)).collect();
    let tainted = cluster.nodes.iter().filter(|(_, node)| node.out_of_service == Some(Taint::Own));
    let mut taken: BTreeSet<_> = tainted.map(|(name, _)| name).chain(places).collect();
    let unready = cluster.nodes.values().filter(|node| matches!(node.health, Health::UnreadySince(_))).count();
    let heard = cluster.nodes.values().filter(|node| node.health != Health::Unheard).count();
    for (name, node) in &cluster.nodes {
        let mut attachments = cluster.attachments.values().filter(|attachment| attachment.node == *name);
        let is_due =
            || policy.failover_after.zip(cluster.unready_for(name, now)).is_some_and(|(grace, down)| down >= grace);
        let step = match (node.health, node.out_of_service) {
            (Health::Ready, Some(Taint::Own)) if !attachments.clone().any(|it| it.is_rbd() && it.detaching) => {
                Step::Untaint
            }
            (Health::UnreadySince(since), None) if is_due() => {
                // A node that was already unready when its volumes came has not failed them.
                if !attachments.any(|it| it.is_rbd() && it.attached && it.created <= since) {
                    continue;
                }
                let others = cluster.attachments.values().filter(|it| it.node == *name && !it.is_rbd());
                if let Some(driver) = others.map(|other| &other.driver).min() {
                    held_back(
                        name,
                        &format!("the taint would also detach volumes of {driver}, which Berth cannot fence"),
                    )
                } else if unready * 2 > heard {
                    held_back(name, "more than half of the nodes are NotReady, which suggests a partition")
                } else if !taken.contains(name) && taken.len() >= policy.failover_limit.get() {
                    held_back(name, &format!("--failover-limit ({}) is reached", policy.failover_limit))
                } else {
                    taken.insert(name);
                    Step::Taint
                }
            }
            _ => continue,
        };
        steps.push((name.clone(), step));
    }
    steps
}

/// Whether no broker can be about to taint it: each does so only if the Node is as it last saw it, unready and untainted.
pub fn is_idle(node: Option<&NodeFacts>) -> bool {
    node.is_none_or(|node| match node.out_of_service {
        Some(taint) => taint == Taint::Foreign,
        None => node.health == Health::Ready,
    })
}

fn held_back(node: &NodeName, why: &str) -> Step {
    Step::Explain(format!(
        "the node is NotReady, but its RBD volumes are not failed over: {why}. Once it is surely off, run: \
         kubectl taint node {node} {OUT_OF_SERVICE}=nodeshutdown:NoExecute"
    ))
}
