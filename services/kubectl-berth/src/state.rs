//! All that the answers depend on, as it is read from a cluster or kept in a dump.

pub mod figures;
mod trim;

use std::collections::BTreeMap;

use anyhow::Result;
use berth_crds::{NodeStorage, Seat, VolumeMove};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{LimitRange, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ResourceQuota},
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
};
use serde::{Deserialize, Serialize};

use self::figures::Figures;
use crate::{
    advice::Problem,
    api::is_refusal,
    context::{Context, Object},
};

/// The key in [`State::unread`] of the scheduler's own figures. The collector's may stand in for them.
pub const RANKINGS: &str = "rankings";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// By the API server's clock.
    pub time: Option<Timestamp>,
    /// What could not be read, and why. An answer that depends on it must say so.
    pub unread: BTreeMap<String, String>,
    /// `None` if no service of Berth answered.
    pub figures: Option<Figures>,
    pub classes: Vec<StorageClass>,
    pub nodes: Vec<Node>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub volumes: Vec<PersistentVolume>,
    pub pods: Vec<Pod>,
    pub namespaces: Vec<Namespace>,
    pub sets: Vec<StatefulSet>,
    pub budgets: Vec<PodDisruptionBudget>,
    pub quotas: Vec<ResourceQuota>,
    pub limit_ranges: Vec<LimitRange>,
    pub priority_classes: Vec<PriorityClass>,
    pub seats: Vec<Seat>,
    pub storages: Vec<NodeStorage>,
    pub moves: Vec<VolumeMove>,
}

impl State {
    /// It is trimmed as a dump is, so that no answer can depend on what a dump leaves out.
    ///
    /// The figures are read first: the ledger allows for figures that are older than its objects, not newer. Without
    /// any, it fails unless they are optional.
    pub async fn read(context: &Context, figures_are_optional: bool) -> Result<Self> {
        let mut state = Self::default();
        state.figures = match Figures::of_ranker(context).await {
            Ok(figures) => Some(figures),
            Err(error) => {
                state.unread.insert(RANKINGS.into(), Problem::of(&error).cause);
                match Figures::of_collector(context).await {
                    Err(error) if !figures_are_optional => return Err(error),
                    figures => figures.ok(),
                }
            }
        };
        (state.classes, state.nodes, state.claims) = tokio::try_join!(context.list(), context.list(), context.list())?;
        // After the claims, so that none is seen bound to a PV that is not.
        (state.volumes, state.pods, state.time) =
            tokio::try_join!(context.list(), context.list(), context.server_time())?;
        let mut unread = Vec::new();
        let gaps = tokio::join!(
            fill(context, &mut state.namespaces),
            fill(context, &mut state.sets),
            fill(context, &mut state.budgets),
            fill(context, &mut state.quotas),
            fill(context, &mut state.limit_ranges),
            fill(context, &mut state.priority_classes),
            fill(context, &mut state.seats),
            fill(context, &mut state.storages),
            fill(context, &mut state.moves),
        );
        unread.extend(<[_; 9]>::from(gaps));
        state.unread.extend(unread.into_iter().flatten());
        Ok(state.trimmed())
    }

    /// A sentence for each of these that could not be read.
    pub fn gaps(&self, wanted: &[&str]) -> Vec<String> {
        let gaps = wanted.iter().filter_map(|what| self.unread.get_key_value(*what));
        gaps.map(|(what, cause)| format!("the {what} could not be read: {cause}")).collect()
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        let node = self.nodes.iter().find(|node| node.metadata.name.as_deref() == Some(name));
        Ok(node.ok_or_else(|| Problem::new(format!("node {name} does not exist"), "See `kubectl get nodes`."))?)
    }
}

/// Returns the kind and the cause if it cannot be listed. An installation may do without Berth's definitions.
async fn fill<K: Object>(context: &Context, all: &mut Vec<K>) -> Option<(String, String)> {
    let error = context.list().await.map(|listed| *all = listed).err().filter(|error| !is_refusal(error, 404))?;
    Some((K::plural(&()).into(), Problem::of(&error).cause))
}
