//! Sets a node's PVs against its reports, which may not show them yet.

use std::time::Instant;

use berth_model::{Bytes, Driver, NodeRanking, Pool, PoolId, PoolKind, VolumeName};
use foldhash::HashMap;

use super::{View, holds::Hold};
use crate::{
    ClassEntry, Ledger, OutsideChange, PoolKey, Volume,
    nodes::Slot,
    outside::{Figures, Outside},
};

/// A pool's figures in bytes and in volumes.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: Figures,
    volumes: Figures,
}

impl Tally {
    fn add(&mut self, bytes: Bytes, field: fn(&mut Figures) -> &mut i128) {
        *field(&mut self.bytes) += i128::from(bytes.get());
        *field(&mut self.volumes) += 1;
    }
}

/// The size of each volume that a node's reports list.
pub fn listed(ranking: &NodeRanking) -> HashMap<&VolumeName, Bytes> {
    ranking.pools.iter().flat_map(|ranked| &ranked.pool.volumes).map(|volume| (&volume.name, volume.bytes)).collect()
}

/// `kind` matters only for a PV that names no more than its volume group.
fn find_pool(volume: &Volume, kind: PoolKind, ranking: &NodeRanking) -> Option<usize> {
    let home = volume.home.as_ref()?;
    let is_home = |pool: &Pool| match &home.pool {
        PoolKey::Id(id) => pool.id == *id,
        PoolKey::Group(group) => pool.group() == group.as_str() && pool.kind == kind,
    };
    ranking.pools.iter().position(|ranked| ranked.pool.driver == home.driver && is_home(&ranked.pool))
}

impl Ledger {
    pub(crate) fn pool_of(&self, volume: &Volume, ranking: &NodeRanking) -> Option<usize> {
        let kind = match volume.class.as_ref().and_then(|class| self.classes.get(class)) {
            Some(ClassEntry::Known(class)) => class.pools.kind,
            _ => None,
        };
        find_pool(volume, kind.unwrap_or(PoolKind::Thick), ranking)
    }

    /// Returns when the next PV will be older than any report.
    pub(super) fn count_volumes(
        &mut self,
        slot: Slot,
        ranking: &NodeRanking,
        holds: &[Hold],
        view: &mut View,
        now: Instant,
    ) -> Option<Instant> {
        let listed = listed(ranking);
        let mut tallies = vec![Tally::default(); ranking.pools.len()];
        let (mut growing, mut unreported, mut next_settled) = (Vec::new(), Vec::new(), None::<Instant>);
        for (name, known) in self.nodes[slot].volumes.iter().filter_map(|name| Some((name, self.volumes.get(name)?))) {
            let volume = &known.volume;
            let is_young = known.settles_at > self.stale_since.unwrap_or(now);
            if is_young {
                next_settled = Some(next_settled.map_or(known.settles_at, |next| next.min(known.settles_at)));
            }
            let Some(position) = self.pool_of(volume, ranking) else {
                // A thin pool that is too new to be reported takes its space from the group.
                let group = find_pool(volume, PoolKind::Thick, ranking).filter(|_| is_young);
                unreported.extend(group.map(|group| (group, volume.bytes)));
                continue;
            };
            let pool = &ranking.pools[position].pool;
            let mut bytes = pool.allocation(volume.bytes);
            if pool.driver.follows_plans() {
                match listed.get(name) {
                    _ if volume.released => {}
                    None => view.bins.take(position, bytes),
                    Some(counted) => view.bins.grow(position, bytes - *counted),
                }
                bytes = bytes.max(listed.get(name).copied().unwrap_or_default());
            } else if !is_young && !volume.released {
                tallies[position].add(bytes, |figures| &mut figures.settled);
                if self.nodes[slot].reported_at.is_some_and(|reported| known.settles_at <= reported) {
                    tallies[position].add(bytes, |figures| &mut figures.settled_before_report);
                }
            }
            tallies[position].add(bytes, |figures| &mut figures.volumes);
            let claim =
                volume.claim.as_ref().and_then(|link| self.claims.get(&link.at).filter(|claim| claim.uid == link.uid));
            let growth = claim.map_or(Bytes::ZERO, |claim| pool.allocation(claim.request) - bytes);
            if growth > Bytes::ZERO {
                tallies[position].add(growth, |figures| &mut figures.passing);
                growing.push((growth, position));
            }
        }
        self.correct_reports(slot, ranking, holds, tallies, view);
        for (group, bytes) in unreported {
            view.change_bins(|bins| bins.take(group, bytes));
        }
        // A resize that cannot be carried out must not close the pool to everything else.
        growing.sort_unstable();
        for (growth, position) in growing {
            if growth <= view.bins.free(position) {
                view.change_bins(|bins| bins.grow(position, growth));
            }
        }
        next_settled
    }

    /// Lowers the free space of other drivers' pools to what their PVs and their use from outside leave.
    fn correct_reports(
        &mut self,
        slot: Slot,
        ranking: &NodeRanking,
        holds: &[Hold],
        tallies: Vec<Tally>,
        view: &mut View,
    ) {
        let node = &self.nodes[slot];
        let (mut estimates, mut by_volumes) = (HashMap::default(), view.bins.clone());
        for (position, (ranked, mut tally)) in ranking.pools.iter().zip(tallies).enumerate() {
            let pool = &ranked.pool;
            if pool.driver != Driver::OpenEbsLvm {
                continue;
            }
            if pool.kind == PoolKind::Thin {
                let promised = u64::try_from(tally.bytes.volumes).map_or(Bytes::MAX, Bytes::new);
                let free = pool.overcommit.map_or(pool.free, |ratio| pool.free.min(ratio.of(pool.size) - promised));
                view.bins.bin_mut(position).free = free;
                by_volumes.bin_mut(position).free = free;
                continue;
            }
            let held = holds.iter().filter(|hold| hold.selected && view.pools(&hold.need.class.uid).contains(position));
            let departed = node.departed.iter().filter(|volume| volume.pool == pool.id).map(|volume| volume.bytes);
            for bytes in held.map(|hold| pool.allocation(hold.need.bytes)).chain(departed) {
                tally.add(bytes, |figures| &mut figures.passing);
            }
            let last = node.outside.get(&pool.id).copied().unwrap_or_default();
            let figures =
                Figures { size: pool.size.get().into(), used: (pool.size - pool.free).get().into(), ..tally.bytes };
            let bytes = figures.estimate(last.bytes);
            by_volumes.bin_mut(position).free = Bytes::new(figures.left(bytes));
            view.bins.bin_mut(position).free = Bytes::new(figures.left(bytes)).min(pool.free);
            let volumes = pool.volume_limit.map(|limit| {
                let figures = Figures { size: limit.max.into(), used: limit.used.into(), ..tally.volumes };
                let volumes = figures.estimate(last.volumes);
                let slots = u32::try_from(figures.left(volumes)).unwrap_or(u32::MAX);
                by_volumes.bin_mut(position).slots = slots;
                view.bins.bin_mut(position).slots = slots.min(limit.max.saturating_sub(limit.used));
                volumes
            });
            estimates.insert(pool.id.clone(), Outside { bytes: Some(bytes), volumes });
        }
        view.by_volumes = (ranking.pools.len() > 1 && by_volumes != view.bins).then_some(by_volumes);
        self.keep_outside(slot, estimates);
    }

    pub(super) fn keep_outside(&mut self, slot: Slot, estimates: HashMap<PoolId, Outside>) {
        let node = &mut self.nodes[slot];
        let bytes = |estimates: &HashMap<PoolId, Outside>, pool| estimates.get(pool).and_then(Outside::saved);
        for pool in estimates.keys().chain(node.outside.keys().filter(|pool| !estimates.contains_key(*pool))) {
            if bytes(&estimates, pool) != bytes(&node.outside, pool) {
                let change =
                    OutsideChange { node: node.name.clone(), pool: pool.clone(), bytes: bytes(&estimates, pool) };
                self.books.outside_changes.push(change);
            }
        }
        node.outside = estimates;
    }
}
