//! Checks a node that no scheduler chose. A claim that is restored from a backup brings the one that it had there.

use std::time::Instant;

use berth_filters::Prospect;
use berth_model::NodeName;

use crate::{
    claim::{Claim, PendingPod},
    cluster::Cluster,
    decision::Decision,
};

/// `None` if the node stands. A copied claim's pod is waited for until `deadline`.
pub(super) fn doubt(
    cluster: &Cluster,
    claim: &Claim,
    node: &NodeName,
    deadline: Instant,
    now: Instant,
) -> Option<Decision> {
    if !claim.is_pinned {
        return None;
    }
    if claim.is_copied && !cluster.knows_residents() {
        return Some(Decision::AwaitResidents);
    }
    let unfitness = |pod: &PendingPod| match (&pod.node, cluster.prospects(pod).on(node)) {
        (Some(named), _) => (named != node).then(|| format!("is not the pod's node, {named}")),
        (None, Err(obstacle)) => Some(format!("does not suit the pod: {obstacle}")),
        // Whoever pins a claim on purpose means its pod to wait for that node.
        (None, Ok(prospect)) => (claim.is_copied && prospect < Prospect::Now).then(|| "cannot run the pod now".into()),
    };
    let objection = |pod: &PendingPod| {
        let other = cluster.volumes_of(pod).filter_map(|name| cluster.node_of(name)).find(|other| *other != node);
        unfitness(pod).or_else(|| Some(format!("is not that of the pod's other claim, {}", other?)))
    };
    let objections: Option<Vec<String>> = cluster.pods_using(claim).map(objection).collect();
    let reason = match objections?.pop() {
        Some(why) => format!("node {node} {why}"),
        None if !claim.is_copied => return None,
        None if now < deadline => return Some(Decision::WaitUntil(deadline)),
        None => format!("the claim was copied with node {node}, and no pod is known to run there"),
    };
    Some(Decision::HandBack(vec![claim.clone()], reason))
}
