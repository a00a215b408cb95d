//! Chooses the node for claims that the scheduler never will: Immediate ones, and those of pods that name a node.

use std::{collections::BTreeSet, time::Instant};

use berth_model::{NodeName, Policy, VolumeName};

use super::{Decision, Member, Timeouts, intents, is_unsettled, member, sibling_obstacle};
use crate::{choice::objection, claim::PendingPod, cluster::Cluster, local::room::Room};

pub(super) fn decide(
    cluster: &Cluster,
    own: Member<'_>,
    named: Option<(&PendingPod, &NodeName)>,
    timeouts: Timeouts,
    now: Instant,
) -> Decision {
    let (claim, name) = (own.claim, own.claim.volume_name());
    // A node that keeps refusing what its report has room for must not be asked in a tight loop.
    if let Some(again) = cluster.handed_back_at(&name).map(|at| at + timeouts.plan_wait).filter(|again| now < *again) {
        return Decision::WaitUntil(again);
    }
    let Some((pod, node)) = named else { return on_best_node(cluster, own) };

    let group: BTreeSet<VolumeName> = cluster.volumes_of(pod).cloned().collect();
    if let Some(absent) = pod.claims.iter().find(|at| !cluster.has_claim_at(at)) {
        return Decision::Explain(claim.clone(), format!("waiting for the pod's claim {} to be created", absent.name));
    }
    if let Some(obstacle) = sibling_obstacle(cluster, &group) {
        return Decision::Explain(claim.clone(), obstacle);
    }
    if group.iter().any(|other| is_unsettled(cluster, other, &name)) {
        return Decision::Idle;
    }
    let members = group.iter().filter(|other| !cluster.is_begun(other)).filter_map(|other| member(cluster, other));
    let members: Vec<_> = members.filter(|other| other.claim.node.as_ref().is_none_or(|given| given == node)).collect();
    on_named_node(cluster, node, &members)
        .unwrap_or_else(|why| Decision::NoRoom(claim.clone(), format!("the pod names node {node}, which {why}")))
}

fn on_named_node(cluster: &Cluster, node: &NodeName, members: &[Member<'_>]) -> Result<Decision, String> {
    if let Some(trouble) = cluster.nodes.presence(node).trouble() {
        return Err(trouble.into());
    }
    if let Some(why) = members.iter().find_map(|member| objection(cluster, member.class, node)) {
        return Err(why);
    }
    let requests: Vec<_> = members.iter().map(|member| member.request).collect();
    let room = Room::on(cluster, node).less_plans(cluster, node);
    let places = room.fit(&requests).map_err(|reason| format!("refused: {reason}"))?;
    Ok(intents(node, members.iter().map(|member| member.claim).zip(places).collect()))
}

fn on_best_node(cluster: &Cluster, own: Member<'_>) -> Decision {
    let open = cluster
        .reporting_nodes()
        .filter(|node| cluster.nodes.takes_volumes(node) && objection(cluster, own.class, node).is_none());
    let mut tried: Vec<_> = open
        .map(|node| {
            let room = Room::on(cluster, node).less_plans(cluster, node);
            (room.left_for(&own.request), node, room.fit(&[own.request]))
        })
        .collect();
    tried.sort_by_key(|(left, node, _)| (*left, *node));
    let mut fitting = tried.iter().filter_map(|(_, node, places)| Some((*node, places.as_ref().ok()?.first()?)));
    let best = match own.request.class.policy {
        Policy::Spread => fitting.next_back(),
        Policy::Binpack => fitting.next(),
    };
    let note = match (best, tried.last()) {
        (Some((node, place)), _) => return intents(node, vec![(own.claim, place.clone())]),
        (None, Some((_, node, Err(reason)))) => {
            format!("no node can take the claim; the roomiest, {node}, refused: {reason}")
        }
        (None, _) => "no schedulable node with a live agent is within the class's allowedTopologies".into(),
    };
    Decision::NoRoom(own.claim.clone(), note)
}
