//! What `explain` found.

use std::ops::{Deref, DerefMut};

use berth_model::{Bytes, ObjectRef};
use berth_proto::v1::{DecisionClaim, NodeGroup, RoomHolder, StoredDecision};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::{advice::Advice, data::Volume, failure::Failure};

pub const FITS: &str = "fits";
/// The reason of nodes that kube-scheduler refuses before it asks Berth.
pub const SCHEDULER: &str = "scheduler";

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    pub state: State,
    pub node: Option<String>,
    #[serde(flatten)]
    pub account: Account,
    pub source: Option<Source>,
    pub claims: Vec<Claim>,
    pub groups: Vec<Group>,
    pub scheduler_message: Option<String>,
}

/// What is said of a pod, of a claim and of a set alike.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    /// The first is the main one.
    pub findings: Vec<Finding>,
    /// Where the data is.
    pub volumes: Vec<Volume>,
    /// Any one is enough to place the pod.
    pub remedies: Vec<Advice>,
    /// Any one of those for a claim is enough to end its stuck growth.
    pub growth_remedies: Vec<Advice>,
    /// What could not be read, and the like.
    pub notes: Vec<String>,
}

impl Deref for Explanation {
    type Target = Account;

    fn deref(&self) -> &Account {
        &self.account
    }
}

impl DerefMut for Explanation {
    fn deref_mut(&mut self) -> &mut Account {
        &mut self.account
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Pending,
    Placed,
    Deleted,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub text: String,
}

/// Where the claims and groups come from.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Source {
    Decision { first_time: Timestamp, last_time: Timestamp, repeats: u64 },
    Snapshot,
}

#[derive(Debug, Serialize)]
pub struct Claim {
    pub name: String,
    pub class: String,
    pub bytes: Bytes,
}

/// Nodes that got the same answer for the same figures.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub reason: String,
    /// Which of kube-scheduler's own filters refuses them.
    pub obstacle: Option<String>,
    pub node_count: usize,
    /// May be only some of them.
    pub nodes: Vec<String>,
    pub claim: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
    pub holders: Vec<Holder>,
    pub score: Option<u32>,
    /// It is worked out from the present state, and is in no decision.
    pub live: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub needed_bytes: Bytes,
    pub free_bytes: Bytes,
    pub held_bytes: Bytes,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub node: String,
    pub namespace: String,
    pub claim: String,
    pub pod: Option<String>,
    pub bytes: Bytes,
}

impl Account {
    pub fn find(&mut self, code: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { code, text: text.into() });
    }
}

impl Explanation {
    pub fn new(at: &ObjectRef) -> Self {
        Self { namespace: at.namespace.to_string(), pod: at.name.to_string(), ..Self::default() }
    }

    pub fn begin(&mut self, pod: &Pod) {
        self.uid = pod.metadata.uid.clone().unwrap_or_default();
        self.node = berth_k8s::pod::node(pod).map(Into::into);
        self.state = if self.node.is_some() { State::Placed } else { State::Pending };
        self.scheduler_message = Failure::of(pod).map(|failure| failure.message.into());
    }

    pub fn show_decision(&mut self, stored: &StoredDecision) {
        let Some(decision) = &stored.decision else { return };
        let time = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
        let (first_time, last_time) = (time(decision.time_unix_micros), time(stored.last_time_unix_micros));
        self.source = Some(Source::Decision { first_time, last_time, repeats: stored.repeats });
        self.claims = decision.claims.iter().map(Claim::from).collect();
        self.groups = decision.groups.iter().map(Group::from).collect();
    }

    pub fn node_count(&self, wanted: impl Fn(&Group) -> bool) -> usize {
        self.groups.iter().filter(|group| wanted(group)).map(|group| group.node_count).sum()
    }
}

impl Group {
    pub fn fits(&self) -> bool {
        self.reason == FITS
    }

    pub fn names(&self, node: &str) -> bool {
        self.nodes.iter().any(|name| name == node)
    }

    pub fn names_all(&self) -> bool {
        self.nodes.len() >= self.node_count
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl From<&DecisionClaim> for Claim {
    fn from(claim: &DecisionClaim) -> Self {
        Self { name: claim.name.clone(), class: claim.class.clone(), bytes: claim.bytes.into() }
    }
}

impl From<&NodeGroup> for Group {
    fn from(group: &NodeGroup) -> Self {
        let mut nodes = group.sample_nodes.clone();
        nodes.sort_unstable();
        Self {
            reason: group.reason.clone(),
            obstacle: None,
            node_count: group.node_count as usize,
            nodes,
            claim: given(&group.claim),
            figures: (group.needed_bytes > 0).then(|| Figures {
                needed_bytes: group.needed_bytes.into(),
                free_bytes: group.free_bytes.into(),
                held_bytes: group.held_bytes.into(),
            }),
            holders: group.holders.iter().map(Holder::from).collect(),
            score: group.score,
            live: false,
        }
    }
}

impl From<&RoomHolder> for Holder {
    fn from(RoomHolder { node, namespace, claim, pod, bytes }: &RoomHolder) -> Self {
        let (node, namespace, claim) = (node.clone(), namespace.clone(), claim.clone());
        Self { node, namespace, claim, pod: given(pod), bytes: Bytes::new(*bytes) }
    }
}
