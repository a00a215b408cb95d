//! Advice as it is given: changes to room, and what else an operator can do for a pod that is tied to its data.

use std::fmt;

use berth_model::{Bytes, ObjectRef};
use serde::Serialize;

use super::{Change, Remedy, change::as_text};

/// Steps that are enough together.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    /// Where the pod then fits, or the volume grows.
    pub node: String,
    pub changes: Vec<Step>,
    pub loses_data: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Step {
    UncordonNode {
        node: String,
    },
    /// Until it is ready, and has lost the taints of a node in trouble.
    RestoreNode {
        node: String,
    },
    RemoveTaint {
        node: String,
        key: String,
    },
    StopPod {
        #[serde(serialize_with = "as_text")]
        pod: ObjectRef,
        /// It has an ephemeral volume or an `emptyDir`.
        loses_scratch: bool,
    },
    MoveClaim {
        #[serde(serialize_with = "as_text")]
        claim: ObjectRef,
        node: String,
    },
    DiscardClaim {
        #[serde(serialize_with = "as_text")]
        claim: ObjectRef,
    },
    LowerRequest {
        #[serde(serialize_with = "as_text")]
        claim: ObjectRef,
        to_bytes: Bytes,
    },
    #[serde(untagged)]
    Room(Change),
}

impl Advice {
    pub fn new(node: impl ToString, changes: Vec<Step>) -> Self {
        let loses = |step: &Step| matches!(step, Step::DiscardClaim { .. } | Step::StopPod { loses_scratch: true, .. });
        Self { node: node.to_string(), loses_data: changes.iter().any(loses), changes }
    }
}

impl From<Remedy> for Advice {
    fn from(Remedy { node, changes }: Remedy) -> Self {
        Self::new(node, changes.into_iter().map(Step::Room).collect())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UncordonNode { node } => write!(out, "run `kubectl uncordon {node}`"),
            Self::RestoreNode { node } => write!(out, "bring node {node} back to health"),
            Self::RemoveTaint { node, key } => write!(out, "run `kubectl taint node {node} {key}-`"),
            Self::StopPod { pod, .. } => write!(out, "stop pod {pod}, or have it run elsewhere"),
            Self::MoveClaim { claim, node } => {
                write!(out, "run `kubectl berth move -n {} pvc/{} --to {node}`", claim.namespace, claim.name)
            }
            Self::DiscardClaim { claim } => {
                write!(out, "delete claim {} and the pod, and have both made anew", claim.name)
            }
            Self::LowerRequest { claim, to_bytes } => {
                write!(out, "lower the request of claim {} to {}", claim.name, to_bytes.shown_as_room())
            }
            Self::Room(change) => change.fmt(out),
        }
    }
}

/// A sentence.
impl fmt::Display for Advice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentence = Vec::from_iter(self.changes.iter().map(Step::to_string)).join(", and ");
        let names_no_node = |step: &Step| {
            matches!(
                step,
                Step::Room(Change::Shrink { .. } | Change::Withdraw { .. })
                    | Step::DiscardClaim { .. }
                    | Step::StopPod { .. }
            )
        };
        if self.changes.iter().all(names_no_node) {
            sentence += &format!(": it then fits on {}", self.node);
        }
        sentence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        let loss = match self.changes.iter().any(|step| matches!(step, Step::DiscardClaim { .. })) {
            true => " THIS LOSES THE CLAIM'S DATA.",
            false if self.loses_data => " This loses what is in the stopped pod's ephemeral volumes and emptyDirs.",
            false => "",
        };
        write!(out, "{sentence}.{loss}")
    }
}
