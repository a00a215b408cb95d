//! Chooses the node for claims that the scheduler never will: Immediate ones, and those of pods that name a node.

use std::{collections::BTreeSet, time::Instant};

use berth_model::{NodeName, Policy, VolumeName};

use super::{Admission, Member, Patience, intents, is_unsettled, member, sibling_obstacle};
use crate::{cluster::Cluster, room::Room};

pub(super) fn decide(cluster: &Cluster, own: Member<'_>, patience: Patience, now: Instant) -> Admission {
    let (claim, name) = (own.claim, own.claim.volume_name());
    let pinned = cluster.pods_using(claim).find_map(|pod| Some((pod, pod.node.as_ref()?)));
    if pinned.is_none() && (own.class.waits_for_pod || !claim.delegated) {
        return Admission::Idle;
    }
    // A node that keeps refusing what its report has room for must not be asked in a tight loop.
    if let Some(again) = cluster.handed_back_at(&name).map(|at| at + patience.plan_wait).filter(|again| now < *again) {
        return Admission::WaitUntil(again);
    }
    let Some((pod, node)) = pinned else { return on_best_node(cluster, own) };

    let group: BTreeSet<VolumeName> = cluster.volumes_of(pod).cloned().collect();
    if let Some(absent) = pod.claims.iter().find(|at| !cluster.has_claim_at(at)) {
        return Admission::Explain(claim.clone(), format!("waiting for the pod's claim {} to be created", absent.name));
    }
    if let Some(obstacle) = sibling_obstacle(cluster, &group) {
        return Admission::Explain(claim.clone(), obstacle);
    }
    if group.iter().any(|other| is_unsettled(cluster, other, &name)) {
        return Admission::Idle;
    }
    let members = group.iter().filter(|other| !cluster.is_begun(other)).filter_map(|other| member(cluster, other));
    let members: Vec<_> = members.filter(|other| other.claim.node.as_ref().is_none_or(|given| given == node)).collect();
    on_named_node(cluster, node, &members)
        .unwrap_or_else(|why| Admission::NoRoom(claim.clone(), format!("the pod names node {node}, which {why}")))
}

fn on_named_node(cluster: &Cluster, node: &NodeName, members: &[Member<'_>]) -> Result<Admission, String> {
    if let Some(trouble) = cluster.nodes.presence(node).trouble() {
        return Err(trouble.into());
    }
    if let Some(barred) = members.iter().find(|member| !is_allowed(cluster, member, node)) {
        return Err(format!("is outside the allowedTopologies of StorageClass {}", barred.request.class.name));
    }
    let requests: Vec<_> = members.iter().map(|member| member.request).collect();
    let room = Room::on(cluster, node).less_plans(cluster, node);
    let places = room.fit(&requests).map_err(|reason| format!("refused: {reason}"))?;
    Ok(intents(node, members.iter().map(|member| member.claim).zip(places).collect()))
}

fn on_best_node(cluster: &Cluster, own: Member<'_>) -> Admission {
    let open =
        cluster.reporting_nodes().filter(|node| cluster.nodes.takes_volumes(node) && is_allowed(cluster, &own, node));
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
    Admission::NoRoom(own.claim.clone(), note)
}

fn is_allowed(cluster: &Cluster, member: &Member<'_>, node: &NodeName) -> bool {
    cluster
        .nodes
        .get(node)
        .is_some_and(|node| member.class.allowed_nodes.as_ref().is_none_or(|allowed| allowed.matches(&node.labels)))
}
