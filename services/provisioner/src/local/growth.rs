//! Decides the next step for a bound claim that asks for more than it has.

use berth_crds::{Intent, LocalVolume, Phase};
use berth_model::{PoolKind, VolumeName};

use super::{lifecycle::Facts, room::Room};
use crate::{
    cluster::Cluster,
    resize::{Progress, Resize},
};

/// The agent's reason for not giving the volume the size that its spec has now.
pub fn refusal(volume: &LocalVolume) -> Option<&str> {
    let status = volume.status.as_ref().filter(|status| status.bytes < Some(volume.spec.bytes))?;
    let resized = status.conditions.iter().find(|condition| condition.type_ == LocalVolume::RESIZED)?;
    (resized.status == "False" && resized.observed_generation == volume.metadata.generation).then_some(&resized.message)
}

pub fn decide(cluster: &Cluster, name: &VolumeName, facts: &Facts) -> Option<Resize> {
    let (claim, pv) = (facts.bound_claim()?, facts.pv.as_ref()?);
    let usable = |volume: &&LocalVolume| {
        volume.spec.intent == Intent::Keep && volume.phase() == Phase::Ready && volume.spec.transfer.is_none()
    };
    let volume = facts.volume.as_ref().filter(usable).filter(|_| !cluster.is_being_resized(name))?;
    let (has, wanted) = (volume.status.as_ref()?.bytes?, claim.size.capacity.and(claim.size.wanted)?);
    if pv.place.as_ref()?.bytes < has {
        return Some(Resize::Record(pv.clone(), has));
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

#[cfg(test)]
mod tests;
