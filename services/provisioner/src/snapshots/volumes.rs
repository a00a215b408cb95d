//! What the LocalVolume of a snapshot calls for next: to be kept, given up, or moved off its pool.

use std::{collections::HashMap, time::Instant};

use berth_crds::{Intent, LocalVolume, Phase};
use berth_model::VolumeName;

use super::placement;
use crate::{cluster::Cluster, copies::Write, decision::Decision};

pub fn decide(cluster: &Cluster, volume: &LocalVolume, now: Instant) -> Option<Decision> {
    match volume.spec.intent {
        _ if !volume.volume_name().is_snapshot() || volume.is_deleting() => None,
        Intent::Create => unfinished(cluster, volume),
        Intent::Keep if volume.phase() == Phase::Pending => None,
        Intent::Keep if is_phantom(cluster, volume) => Some(Write::Remove(volume.clone()).into()),
        Intent::Keep => evacuation(cluster, volume, now),
        Intent::Erase => None,
    }
}

/// It was written on the word of a report that was out of date.
fn is_phantom(cluster: &Cluster, volume: &LocalVolume) -> bool {
    let was_found = volume.status.as_ref().is_some_and(|status| status.bytes.is_some());
    volume.reason() == LocalVolume::DATA_MISSING && !was_found && cluster.places_of(&volume.volume_name()).is_empty()
}

fn unfinished(cluster: &Cluster, volume: &LocalVolume) -> Option<Decision> {
    let (node, snapshot) = (&volume.spec.node, volume.spec.snapshot.as_ref()?);
    let give_up = |write, why: String| Some(Decision::GiveUp(volume.volume_name(), why, Box::new(write)));
    let undo = Write::Undo(volume.clone());
    let is_unwanted =
        snapshot.taken_at.is_none() && snapshot.content.as_ref().is_some_and(|it| cluster.copies.content(it).is_none());
    match (volume.phase(), cluster.nodes.presence(node).trouble()) {
        (Phase::Refused, _) => {
            give_up(Write::Remove(volume.clone()), format!("node {node} refused: {}", volume.message()))
        }
        _ if is_unwanted => Some(undo.into()),
        _ if volume.is_copied() => Some(Write::Keep(volume.clone()).into()),
        (Phase::Ready, _) => give_up(undo, format!("the agent of node {node} is of a release that makes no copies")),
        (Phase::Lost, _) => give_up(undo, volume.message().into()),
        (_, Some(trouble)) => give_up(undo, format!("node {node} {trouble}")),
        (_, None) => None,
    }
}

/// A snapshot never changes, so it moves by being copied. The older copy goes once nothing reads it.
fn evacuation(cluster: &Cluster, volume: &LocalVolume, now: Instant) -> Option<Decision> {
    let (name, node) = (volume.volume_name(), &volume.spec.node);
    if cluster.snapshot(&name.first()).is_some_and(|newest| newest.volume_name().copy_number() > name.copy_number()) {
        return cluster.copies.awaiting(&name).next().is_none().then(|| Write::Supersede(volume.clone()).into());
    }
    if !volume.is_kept() || !cluster.is_evacuated(volume) || cluster.copies.setback(&name, now).is_some() {
        return None;
    }
    let last = cluster.copy_names(&name.first()).map(|copy| copy.copy_number()).max()?;
    let is_leaving = |other: &VolumeName| cluster.copies.awaiting(other).any(|copy| copy.first() == other.first());
    // One at a time from each node, so that an evacuation leaves its network to the volumes too.
    if last != name.copy_number() || cluster.volumes_on(node).any(is_leaving) {
        return None;
    }
    let placed = placement::of_moved(cluster, volume, &mut HashMap::new(), |_| false);
    placed.ok().map(|spec| Write::Create(name.copy(last + 1), spec).into())
}
