//! The steps of an expansion, and how a claim shows them.

use berth_crds::LocalVolume;
use berth_model::Bytes;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use crate::{claim::Claim, pv::Pv};

pub const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";
pub const NODE_PENDING: &str = "NodeResizePending";
const NODE_IN_PROGRESS: &str = "NodeResizeInProgress";
const NO_NODE_EXPANSION: &str = "volume.kubernetes.io/node-expansion-not-required";
const CONDITIONS: [&str; 3] = ["Resizing", "ControllerResizeError", "FileSystemResizePending"];

#[derive(Debug, PartialEq)]
pub enum Resize {
    /// Set the LocalVolume's size. It is lowered only to withdraw growth that has not happened.
    Ask(Box<LocalVolume>, Bytes),
    /// Put the size that the agent reports on the PV.
    Record(Pv, Bytes),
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
