//! Decides whether, where and with which others a claim gets its LocalVolume.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use berth_crds::{ClaimReference, Intent, LocalVolumeSpec, Phase};
use berth_model::{Bytes, Class, NodeName, Plan, PoolId, PoolKind, VolumeName};

use crate::{
    claim::{Claim, Unsupported},
    cluster::Cluster,
    room::{NoRoom, Room},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Patience {
    /// How long a claim with a node waits for the gateway's plan before the provisioner packs it
    #[arg(long, env = "BERTH_PLAN_WAIT", default_value = "5s", value_parser = humantime::parse_duration)]
    pub plan_wait: Duration,
    /// How long a claim with a node waits for its pod's other claims to be given the same node
    #[arg(long, env = "BERTH_SIBLING_WAIT", default_value = "15s", value_parser = humantime::parse_duration)]
    pub sibling_wait: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Nothing to do until an object changes.
    Idle,
    WaitUntil(Instant),
    /// No node could help; the user has to change something.
    Explain(Claim, String),
    Create(Vec<(Claim, LocalVolumeSpec)>),
    HandBack(Vec<Claim>, String),
}

struct Member<'a> {
    claim: &'a Claim,
    class: &'a Class,
    request: Bytes,
}

pub fn decide(cluster: &Cluster, name: &VolumeName, patience: Patience, now: Instant) -> Admission {
    let Some(claim) = cluster.claim(name).filter(|claim| claim.needs_volume() && !cluster.is_begun(name)) else {
        return Admission::Idle;
    };
    if let Some(obstacle) = obstacle(cluster, claim) {
        return Admission::Explain(claim.clone(), obstacle);
    }
    let (Some(node), Some(since), Some(_)) = (&claim.node, cluster.selected_at(name), member(cluster, name)) else {
        return Admission::Idle;
    };

    let plan = plan_for(cluster, node, claim);
    let group = group(cluster, node, claim, plan);
    if group.iter().any(|other| is_unsettled(cluster, other, name)) {
        return Admission::Idle;
    }
    let members: Vec<_> = group
        .iter()
        .filter(|other| !cluster.is_begun(other))
        .filter_map(|other| member(cluster, other))
        .filter(|other| other.claim.at.namespace == claim.at.namespace)
        .filter(|other| other.claim.node.as_ref().is_none_or(|other| other == node))
        .collect();

    // The watch of pods may run behind that of claims, so an unknown pod is waited for like a plan.
    let may_learn_more = members.iter().any(|member| member.class.managed) || cluster.claims_beside(claim).is_empty();
    if plan.is_none() && may_learn_more && now < since + patience.plan_wait {
        return Admission::WaitUntil(since + patience.plan_wait);
    }
    if members.iter().any(|member| member.claim.node.is_none()) && now < since + patience.sibling_wait {
        return Admission::WaitUntil(since + patience.sibling_wait);
    }
    place(cluster, node, &members, plan)
}

fn obstacle(cluster: &Cluster, claim: &Claim) -> Option<String> {
    let (name, class) = (claim.class.as_ref()?, cluster.class_of(claim)?);
    // Said at once, since a broken class has no capacity and its claims may never be given a node.
    if let Err(error) = &class.placement {
        return Some(format!("StorageClass {name}: {error}"));
    }
    // Until then the claim may still be bound to an existing volume.
    if claim.node.is_none() && !claim.delegated {
        return None;
    }
    match &claim.request {
        Err(Unsupported::Populated) => None,
        Err(unsupported) => Some(unsupported.to_string()),
        Ok(_) if claim.node.is_none() && !class.waits_for_pod => {
            Some(format!("StorageClass {name} needs volumeBindingMode: WaitForFirstConsumer"))
        }
        Ok(_) => None,
    }
}

fn member<'a>(cluster: &'a Cluster, name: &VolumeName) -> Option<Member<'a>> {
    let claim = cluster.claim(name).filter(|claim| claim.needs_volume())?;
    let class = cluster.class_of(claim).filter(|class| class.waits_for_pod || claim.node.is_some())?;
    Some(Member { claim, class: class.placement.as_ref().ok()?, request: *claim.request.as_ref().ok()? })
}

/// The gateway annotates claims one at a time, so a claim's plan may so far be only on another.
fn plan_for<'a>(cluster: &'a Cluster, node: &'a NodeName, claim: &'a Claim) -> Option<&'a Plan> {
    claim.plan.as_ref().or_else(|| {
        let neighbours = cluster.waiting_on(node).filter(|other| other.at.namespace == claim.at.namespace);
        neighbours.filter_map(|other| other.plan.as_ref()).find(|plan| plan.volume_for(&claim.uid).is_some())
    })
}

/// The volumes of the claim's plan, or else those of its pod that no plan covers.
fn group(cluster: &Cluster, node: &NodeName, claim: &Claim, plan: Option<&Plan>) -> BTreeSet<VolumeName> {
    if let Some(plan) = plan {
        return plan.volumes.iter().map(|volume| VolumeName::for_claim(&volume.uid)).collect();
    }
    let unplanned = |name: &&VolumeName| cluster.claim(name).is_some_and(|own| plan_for(cluster, node, own).is_none());
    cluster.claims_beside(claim).into_iter().filter(unplanned).cloned().chain([claim.volume_name()]).collect()
}

/// Whether `other` is left from an attempt that is being undone, and so is about to need a volume again.
fn is_unsettled(cluster: &Cluster, other: &VolumeName, name: &VolumeName) -> bool {
    let wanted = cluster.claim(other).is_some_and(Claim::needs_volume);
    cluster.volume(other).filter(|_| wanted).is_some_and(|volume| {
        let half_written = volume.phase() == Phase::Pending && volume.spec.together.contains(name);
        half_written || volume.phase() == Phase::Refused || volume.spec.intent == Intent::Erase
    })
}

/// All members must fit, but only those that have been given the node are made or handed back.
fn place(cluster: &Cluster, node: &NodeName, members: &[Member<'_>], plan: Option<&Plan>) -> Admission {
    let mut room = Room::on(cluster, node);
    let places = match plan {
        Some(plan) => follow(&mut room, plan, members),
        None => {
            room = room.less_plans(cluster, node);
            room.pack(&members.iter().map(|member| (member.class, member.request)).collect::<Vec<_>>())
        }
    };
    let claims = members.iter().map(|member| member.claim);
    let places = match places {
        Ok(places) => places,
        Err(reason) => {
            let selected = claims.filter(|claim| claim.node.is_some()).cloned().collect();
            return Admission::HandBack(selected, format!("node {node} refused: {reason}"));
        }
    };
    let placed: Vec<_> = claims.zip(places).filter(|(claim, _)| claim.node.is_some()).collect();
    let is_directory = |pool| room.pool(pool).is_some_and(|pool| pool.kind == PoolKind::Directory);
    if let Some((claim, _)) = placed.iter().find(|(claim, (pool, _))| claim.block && is_directory(pool)) {
        return Admission::Explain((*claim).clone(), "a directory pool cannot hold volumeMode: Block".into());
    }
    let together: Vec<_> = placed.iter().map(|(claim, _)| claim.volume_name()).filter(|_| placed.len() > 1).collect();
    let intent = |(claim, (pool_id, bytes)): (&Claim, _)| {
        let (namespace, name) = (claim.at.namespace.to_string(), claim.at.name.to_string());
        let spec = LocalVolumeSpec {
            node: node.clone(),
            pool_id,
            bytes,
            intent: Intent::Create,
            claim: Some(ClaimReference { namespace, name, uid: claim.uid.clone() }),
            together: together.clone(),
        };
        (claim.clone(), spec)
    };
    Admission::Create(placed.into_iter().map(intent).collect())
}

fn follow(room: &mut Room, plan: &Plan, members: &[Member<'_>]) -> Result<Vec<(PoolId, Bytes)>, NoRoom> {
    let planned = members.iter().filter_map(|member| Some((member, plan.volume_for(&member.claim.uid)?)));
    planned.map(|(member, volume)| room.follow(&volume.pool, member.class, member.request)).collect()
}

#[cfg(test)]
mod tests;
