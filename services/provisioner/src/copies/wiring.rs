//! Introduces the agents of a copy and of its source to each other, and parts them again.
//!
//! A source has one set of orders. So it serves one copy at a time, and neither moves nor grows meanwhile.

use std::time::{Duration, Instant};

use berth_crds::{Intent, LocalVolume, Peer, Progress, Role, Transfer};
use berth_model::Bytes;
use kube::ResourceExt;

use super::{Write, source::whole};
use crate::{cluster::Cluster, decision::Decision};

/// How long a source is kept for a copy that makes no progress.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn decide(cluster: &Cluster, volume: &LocalVolume, now: Instant) -> Option<Decision> {
    let source = volume.awaited_source();
    match &volume.spec.transfer {
        _ if volume.spec.intent == Intent::Erase => return None,
        Some(orders) if orders.role == Role::Lend => return release(cluster, volume, orders, now),
        Some(orders) if orders.role == Role::Fill && source.is_none() => return Some(order(volume, None)),
        _ => {}
    }
    let (name, source) = (volume.volume_name(), source.filter(|_| volume.reason() == LocalVolume::COPYING)?);
    // It is placed again, from whatever its source has become.
    let is_gone = |it: &LocalVolume| it.spec.intent == Intent::Erase || it.size() > volume.size();
    if cluster.volume(source).is_none_or(is_gone) {
        return Some(Write::Undo(volume.clone()).into());
    }
    let claim = cluster.claim(&name);
    let explain = |why| claim.map(|claim| Decision::Explain(claim.clone(), format!("cannot copy {source} yet: {why}")));
    if let Some(setback) = cluster.copies.setback(&name, now) {
        return explain(setback.reason.clone());
    }
    let give_up = |why, source: &LocalVolume| match name.is_snapshot() {
        true => Decision::GiveUp(name.clone(), why, Write::Undo(volume.clone()).into()),
        // A claim keeps its room, and what it has been sent.
        false => Decision::GiveUp(name.clone(), why, Write::Order(source.clone(), None).into()),
    };
    let source = match whole(cluster, source) {
        Ok(source) => source,
        Err(why) if name.is_snapshot() => return Some(give_up(format!("its source {why}"), volume)),
        Err(why) => return explain(format!("it {why}")),
    };
    let (id, block) = (volume.uid()?, volume.spec.source.as_ref()?.block);
    let (own, theirs) = (report(volume, &id), report(source, &id));
    let orders = |role, peer: Option<(&Peer, _)>| Transfer {
        peer: peer.map(|(peer, _)| peer.clone()),
        ..Transfer::new(id.clone(), role, block)
    };
    let (fill, lend) = (orders(Role::Fill, theirs), orders(Role::Lend, own));
    if volume.spec.transfer.as_ref() != Some(&fill) {
        return Some(order(volume, Some(fill)));
    }
    let tell = |note: String, again| Some(Decision::Tell(claim.cloned(), note, again));
    match &source.spec.transfer {
        _ if own.is_none() => return None,
        Some(other) if other.volume_move != id => {
            return tell(format!("waiting for {}, which is being moved or copied", source.name_any()), None);
        }
        present if present.as_ref() != Some(&lend) => return Some(order(source, Some(lend))),
        _ => {}
    }
    let deadline = cluster.copies.last_progress(&source.volume_name()).unwrap_or(now) + PATIENCE;
    let progress = theirs.map(|(_, progress)| progress.clone()).unwrap_or_default();
    if progress.gave_up || now >= deadline {
        let delay =
            own.and_then(|(_, progress)| progress.delay.clone()).filter(|_| !progress.gave_up).or(progress.delay);
        return Some(give_up(delay.unwrap_or_else(|| "the copy made no progress".into()), source));
    }
    tell(describe(source, &progress), Some(deadline))
}

fn release(cluster: &Cluster, source: &LocalVolume, orders: &Transfer, now: Instant) -> Option<Decision> {
    let is_served = |name| {
        let copy = cluster.volume(name).filter(|_| cluster.copies.setback(name, now).is_none());
        copy.is_some_and(|copy| copy.metadata.uid.as_ref() == Some(&orders.volume_move))
    };
    (!cluster.copies.awaiting(&source.volume_name()).any(is_served)).then(|| order(source, None))
}

fn order(volume: &LocalVolume, orders: Option<Transfer>) -> Decision {
    Write::Order(volume.clone(), orders).into()
}

fn report<'a>(volume: &'a LocalVolume, id: &str) -> Option<(&'a Peer, &'a Progress)> {
    let report = volume.status.as_ref()?.transfer.as_ref().filter(|report| report.volume_move == id)?;
    Some((&report.own, &report.progress))
}

/// In tenths, since each change is an Event.
fn describe(source: &LocalVolume, Progress { done_bytes, total_bytes, delay, .. }: &Progress) -> String {
    let what = format!("copying {} from node {}", source.name_any(), source.spec.node);
    match delay {
        // What comes last may be a figure that keeps changing.
        Some(delay) => {
            match delay.rsplit_once(": ").filter(|(_, last)| last.starts_with(|it: char| it.is_ascii_digit())) {
                Some((cause, _)) => format!("{what}: {cause}"),
                None => format!("{what}: {delay}"),
            }
        }
        _ if *total_bytes == Bytes::ZERO => what,
        _ => format!("{what}: {}% of {total_bytes}", done_bytes.get() / total_bytes.get().div_ceil(10) * 10),
    }
}
