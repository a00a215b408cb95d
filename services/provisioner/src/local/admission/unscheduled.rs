//! Chooses the node for claims that the scheduler never will: Immediate ones, and those of pods that name a node.

use std::{collections::BTreeSet, time::Instant};

use berth_filters::Prospect;
use berth_model::{NodeName, Policy, VolumeName};

use super::{Decision, Member, Timeouts, intents, is_unsettled, member, pinned, sibling_obstacle};
use crate::{
    choice::objection,
    claim::{Claim, PendingPod},
    cluster::Cluster,
    local::room::Room,
};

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
    let Some((pod, node)) = named else { return immediate(cluster, own, timeouts, now) };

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
    Ok(intents(node, members.iter().zip(places).collect()))
}

/// The scheduler takes up a pod only once its Immediate claims are bound, so their node is chosen here, for all of them.
fn immediate(cluster: &Cluster, own: Member<'_>, timeouts: Timeouts, now: Instant) -> Decision {
    let (claim, name) = (own.claim, own.claim.volume_name());
    let since = cluster.selected_at(&name).unwrap_or(now);
    let Some(pod) = cluster.pods_using(claim).next() else {
        // A pod is usually made just after its claims.
        let deadline = since + timeouts.plan_wait;
        return if now < deadline { Decision::WaitUntil(deadline) } else { on_best_node(cluster, None, &[own]) };
    };
    if !cluster.knows_residents() {
        return Decision::AwaitResidents;
    }
    let group: BTreeSet<VolumeName> = cluster.volumes_of(pod).cloned().collect();
    if let Some(obstacle) = sibling_obstacle(cluster, &group) {
        return Decision::Explain(claim.clone(), obstacle);
    }
    if group.iter().any(|other| is_unsettled(cluster, other, &name)) {
        return Decision::Idle;
    }
    let others = group.iter().filter(|it| **it != name && !cluster.is_begun(it)).filter_map(|it| member(cluster, it));
    let (placed, open): (Vec<_>, Vec<_>) = others.partition(|other| other.claim.node.is_some());
    let is_leaving =
        |claim: &Claim| claim.node.iter().any(|node| pinned::doubt(cluster, claim, node, now, now).is_some());
    if placed.iter().any(|other| is_leaving(other.claim)) {
        return Decision::Idle;
    }
    let members = Vec::from_iter([own].into_iter().chain(open));
    let is_complete = pod.claims.iter().all(|at| cluster.has_claim_at(at))
        && members.iter().all(|member| member.claim.delegated || member.class.waits_for_pod);
    if !is_complete && now < since + timeouts.sibling_wait {
        return Decision::WaitUntil(since + timeouts.sibling_wait);
    }
    on_best_node(cluster, Some(pod), &members)
}

/// All members must fit, but only the Immediate ones are made. The first is the one that was asked about.
fn on_best_node(cluster: &Cluster, pod: Option<&PendingPod>, members: &[Member<'_>]) -> Decision {
    let fixed = pod.and_then(|pod| cluster.volumes_of(pod).find_map(|name| cluster.node_of(name)));
    let is_open = |node: &&NodeName| {
        fixed.is_none_or(|fixed| fixed == *node)
            && cluster.nodes.takes_volumes(node)
            && members.iter().all(|member| objection(cluster, member.class, node).is_none())
    };
    let (own, requests) = (&members[0], Vec::from_iter(members.iter().map(|member| member.request)));
    let try_on = |node| {
        let room = Room::on(cluster, node).less_plans(cluster, node);
        (room.left_for(&own.request), node, room.fit(&requests))
    };
    let mut tried = Vec::from_iter(cluster.reporting_nodes().filter(is_open).map(try_on));
    // They cost a pass over all pods.
    let has_choice = fixed.is_none() && tried.iter().any(|(.., places)| places.is_ok());
    let prospects = pod.filter(|_| has_choice).map(|pod| cluster.prospects(pod));
    let prospect = |node: &NodeName| prospects.as_ref().map_or(Some(Prospect::Now), |all| all.on(node).ok());
    let least = prospects.as_ref().map(|all| all.least());
    tried.retain(|(_, node, _)| prospect(node) >= least);
    tried.sort_by_key(|(left, node, _)| (*left, *node));
    let fitting = tried.iter().filter_map(|(_, node, places)| Some((*node, places.as_ref().ok()?)));
    // A busy node is better than none: until its claims are bound, a pod cannot even preempt.
    let soonest = fitting.clone().filter_map(|(node, _)| prospect(node)).max();
    let mut fitting = fitting.filter(|(node, _)| prospect(node) == soonest);
    let beside_source = fitting.clone().find(|(node, _)| own.source.as_ref().is_some_and(|it| it.node() == *node));
    let best = beside_source.or_else(|| match own.request.class.policy {
        Policy::Balanced | Policy::Spread => fitting.next_back(),
        Policy::Binpack => fitting.next(),
    });
    let note = match (best, tried.last(), fixed) {
        (Some((node, places)), ..) => {
            let placed = members.iter().zip(places).filter(|(it, _)| it.claim.delegated && !it.class.waits_for_pod);
            return intents(node, placed.map(|(member, place)| (member, place.clone())).collect());
        }
        (None, Some((_, node, Err(reason))), None) => {
            format!("no node can take the claim; the roomiest, {node}, refused: {reason}")
        }
        (None, Some((_, node, Err(reason))), _) => {
            format!("the pod has a volume on node {node}, which refused: {reason}")
        }
        (None, _, Some(node)) => format!("the pod has a volume on node {node}, which takes no new ones now"),
        (None, ..) if pod.is_some() => {
            "no schedulable node with a live agent suits the pod and is within the class's allowedTopologies".into()
        }
        (None, ..) => "no schedulable node with a live agent is within the class's allowedTopologies".into(),
    };
    Decision::NoRoom(own.claim.clone(), note)
}
