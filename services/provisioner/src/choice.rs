//! Who chooses the node for a claim's volume, whichever driver makes it.

use berth_model::NodeName;

use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    cluster::Cluster,
};

pub enum Choice<'a> {
    /// The scheduler has chosen.
    Selected(&'a NodeName),
    /// A pod names its node, and so never comes before a scheduler.
    Named(&'a PendingPod, &'a NodeName),
    /// The class is Immediate, and Kubernetes has found no PV for the claim.
    Any,
    NotYet,
}

impl<'a> Choice<'a> {
    pub fn of(cluster: &'a Cluster, claim: &'a Claim, class: &OwnClass) -> Self {
        match (&claim.node, cluster.pods_using(claim).find_map(|pod| Some((pod, pod.node.as_ref()?)))) {
            (Some(node), _) => Self::Selected(node),
            (None, Some((pod, node))) => Self::Named(pod, node),
            (None, None) if claim.delegated && !class.waits_for_pod => Self::Any,
            (None, None) => Self::NotYet,
        }
    }
}

/// Why the class's volumes cannot be used on the node, as the end of a sentence about it.
pub fn objection(cluster: &Cluster, class: &OwnClass, node: &NodeName) -> Option<String> {
    let Some(node) = cluster.nodes.get(node) else { return Some("does not exist".into()) };
    let is_outside = class.allowed_nodes.as_ref().is_some_and(|allowed| !allowed.matches(node.labels()));
    is_outside.then(|| format!("is outside the allowedTopologies of StorageClass {}", class.name))
}
