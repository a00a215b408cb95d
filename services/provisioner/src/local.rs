//! Volumes of the local driver. Each is a LocalVolume, which its node's agent acts on.

mod actions;
pub mod admission;
mod departed;
pub mod growth;
pub mod lifecycle;
pub mod room;

use std::time::Instant;

use berth_model::VolumeName;

use self::lifecycle::Step;
use crate::{cluster::Cluster, copies::wiring, decision::Decision, snapshots, timeouts::Timeouts};

pub fn decide(cluster: &Cluster, name: &VolumeName, timeouts: Timeouts, now: Instant) -> Decision {
    let facts = cluster.facts(name);
    let as_copy = |it| snapshots::volumes::decide(cluster, it, now).or_else(|| wiring::decide(cluster, it, now));
    let of_batch = || cluster.batch_admitted_until(facts.volume.as_ref()?, now);
    if let Some(until) = cluster.admitted_until(name).or_else(of_batch) {
        Decision::WaitUntil(until)
    } else if let Some(step) = facts.next_step() {
        if let Step::Explain(claim, note) = step { Decision::Explain(claim.clone(), note) } else { Decision::Advance }
    } else if let Some(decision) = facts.volume.as_ref().and_then(as_copy) {
        decision
    } else if let Some((claim, note)) = facts.loss() {
        Decision::Warn(claim.clone(), "VolumeLost", note)
    } else if let Some((pv, note)) = facts.stalled_reclaim() {
        Decision::WarnOfReclaim(pv.clone(), note)
    } else if let Some(step) = growth::decide(cluster, name, &facts) {
        Decision::Resize(step)
    } else if let Some((claim, note)) = facts.duplicate() {
        Decision::Warn(claim.clone(), "VolumeDuplicated", note)
    } else if name.is_snapshot() && facts.volume.as_ref().is_some_and(|it| cluster.is_evacuated(it)) {
        Decision::AwaitRoom
    } else {
        crate::moves::give_way(cluster, admission::decide(cluster, name, timeouts, now), now)
    }
}
