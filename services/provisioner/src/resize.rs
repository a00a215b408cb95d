//! Decides the next step for a bound claim that asks for more than it has.

use berth_crds::{Intent, LocalVolume, Phase};
use berth_model::{Bytes, PoolKind, VolumeName};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use crate::{claim::Claim, cluster::Cluster, lifecycle::Facts, published::Published, room::Room};

const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";
const NODE_PENDING: &str = "NodeResizePending";
const NODE_IN_PROGRESS: &str = "NodeResizeInProgress";
const NO_NODE_EXPANSION: &str = "volume.kubernetes.io/node-expansion-not-required";
const CONDITIONS: [&str; 3] = ["Resizing", "ControllerResizeError", "FileSystemResizePending"];

#[derive(Debug)]
pub enum Resize {
    /// Set the LocalVolume's size. It is lowered only to withdraw growth that has not happened.
    Ask(Box<LocalVolume>, Bytes),
    /// Put the size that the agent reports on the PV.
    Record(Published, Bytes),
    Report(Claim, Progress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Growing,
    /// The user may lower the request. If it stands, it is met when there is room.
    Refused(String),
    /// The kubelet grows the filesystem, and finishes the claim's status.
    LeftToKubelet,
    Done(Bytes),
}

/// The agent's reason for not giving the volume the size that its spec has now.
pub fn refusal(volume: &LocalVolume) -> Option<&str> {
    let status = volume.status.as_ref().filter(|status| status.bytes < Some(volume.spec.bytes))?;
    let resized = status.conditions.iter().find(|condition| condition.type_ == LocalVolume::RESIZED)?;
    (resized.status == "False" && resized.observed_generation == volume.metadata.generation).then_some(&resized.message)
}

pub fn decide(cluster: &Cluster, name: &VolumeName, facts: &Facts) -> Option<Resize> {
    let (claim, published) = (facts.bound_claim()?, facts.published.as_ref()?);
    let usable = |volume: &&LocalVolume| volume.spec.intent == Intent::Keep && volume.phase() == Phase::Ready;
    let volume = facts.volume.as_ref().filter(usable).filter(|_| !cluster.is_being_resized(name))?;
    let (has, wanted) = (volume.status.as_ref()?.bytes?, claim.size.capacity.and(claim.size.wanted)?);
    if published.origin.as_ref()?.bytes < has {
        return Some(Resize::Record(published.clone(), has));
    }
    let node = &volume.spec.node;
    let report = |progress| Some(Resize::Report(claim.clone(), progress));
    let ask = |bytes| Some(Resize::Ask(Box::new(volume.clone()), bytes));
    let pool = cluster.pools(node).iter().find(|pool| pool.id == volume.spec.pool_id);
    if wanted <= has {
        let has_filesystem =
            !claim.block && (volume.is_image() || pool.is_none_or(|pool| pool.kind != PoolKind::Directory));
        return if refusal(volume).is_some() {
            ask(has)
        } else {
            report(Progress::once_grown(claim, has, has_filesystem)?)
        };
    }

    let target = pool.map_or(wanted, |pool| pool.cost(wanted));
    let is_asked = (wanted..=target).contains(&volume.spec.bytes);
    let obstacle = if is_asked {
        refusal(volume).map(str::to_owned)
    } else {
        let room = Room::on(cluster, node).less_plans(cluster, node);
        room.can_grow(&volume.spec.pool_id, target - cluster.promised(name)).err().map(|error| error.to_string())
    };
    match obstacle {
        Some(reason) => {
            report(Progress::Refused(format!("node {node} cannot grow the volume from {has} to {target}: {reason}")))
        }
        None if !Progress::is_growing(claim) => report(Progress::Growing),
        None if is_asked => None,
        None => ask(target),
    }
}

impl Progress {
    /// What is left to report when the volume has all that the claim asks for.
    pub fn once_grown(claim: &Claim, has: Bytes, has_filesystem: bool) -> Option<Self> {
        match claim.size.stage.as_deref() {
            None if claim.size.wanted? <= claim.size.capacity? => None,
            // No kubelet takes up what one has called infeasible, so that is handed back. Its backoff sets the pace.
            Some(NODE_PENDING | NODE_IN_PROGRESS) => None,
            _ if has_filesystem => Some(Self::LeftToKubelet),
            _ => Some(Self::Done(has)),
        }
    }

    /// Whether the claim shows that its present request is being met.
    pub fn is_growing(claim: &Claim) -> bool {
        claim.size.stage.as_deref() == Some(IN_PROGRESS) && claim.size.allocated == claim.size.wanted
    }

    /// Whether the claim shows this refusal already. Its figures are not kept up to date.
    pub fn is_known_refusal(&self, claim: &Claim) -> bool {
        let size = &claim.size;
        matches!(self, Self::Refused(_)) && size.stage.as_deref() == Some(INFEASIBLE) && size.allocated == size.wanted
    }

    /// A strategic merge patch of the claim's status, in the form that the kubelet and the API server expect.
    pub fn patch(&self, claim: &Claim) -> Value {
        let [resizing, error, pending] = CONDITIONS;
        let (stage, shown) = match self {
            Self::Growing => (Some(IN_PROGRESS), Some((resizing, ""))),
            Self::Refused(reason) => (Some(INFEASIBLE), Some((error, reason.as_str()))),
            Self::LeftToKubelet => {
                (Some(NODE_PENDING), Some((pending, "the filesystem grows when a pod has it mounted")))
            }
            Self::Done(_) => (None, None),
        };
        let condition = |kind| match shown.filter(|(shown, _)| *shown == kind) {
            Some((_, message)) => {
                json!({"type": kind, "status": "True", "message": message, "lastTransitionTime": Time(Timestamp::now())})
            }
            None => json!({"type": kind, "$patch": "delete"}),
        };
        let mut patch = json!({
            "metadata": {"resourceVersion": claim.resource_version},
            "status": {
                "allocatedResources": {"storage": claim.size.wanted.map(Bytes::to_quantity)},
                "allocatedResourceStatuses": stage.map(|stage| json!({"storage": stage})),
                "conditions": CONDITIONS.map(condition),
            },
        });
        if let Self::Done(bytes) = self {
            patch["status"]["capacity"] = json!({"storage": bytes.to_quantity()});
            patch["metadata"]["annotations"] = json!({NO_NODE_EXPANSION: "true"});
        }
        patch
    }
}

#[cfg(test)]
mod tests;
