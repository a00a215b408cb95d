//! Sets a node's PVs against its reports, which may not show them yet.

use std::time::Instant;

use berth_model::{
    Bytes, Class, Driver, Health, NodeRanking, PoolId, PoolKey, PoolKind, PoolName, Pv, RankedPool, cost::growth_fits,
};
use berth_placement::{Item, PoolSet};
use foldhash::HashMap;

use super::{View, holds::Hold};
use crate::{
    Ledger, OutsideChange,
    nodes::Slot,
    outside::{Figures, Outside},
};

const UNKNOWN_SIZE: Bytes = Bytes::new(1 << 62);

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

/// The size of each volume that a node's reports list, by its handle.
pub fn listed(ranking: &NodeRanking) -> HashMap<&str, Bytes> {
    ranking.pools.iter().flat_map(|ranked| &ranked.pool.volumes).map(|it| (it.name.as_str(), it.bytes)).collect()
}

fn pools_where(ranking: &NodeRanking, wanted: impl Fn(&RankedPool) -> bool) -> PoolSet {
    (0..ranking.pools.len()).filter(|position| wanted(&ranking.pools[*position])).collect()
}

fn pool_in_group(ranking: &NodeRanking, driver: Driver, group: &PoolName, kind: PoolKind) -> PoolSet {
    pools_where(ranking, |RankedPool { pool, .. }| {
        pool.driver == driver && pool.group() == group.as_str() && pool.kind == kind
    })
}

impl Ledger {
    /// The pools that the volume may be in.
    pub(crate) fn pools_of(&self, volume: &Pv, ranking: &NodeRanking) -> PoolSet {
        match volume.location.as_ref().map(|location| &location.pool) {
            None => PoolSet::default(),
            Some(PoolKey::Id(id)) => pools_where(ranking, |ranked| ranked.pool.id == *id),
            Some(PoolKey::Group(driver, group)) => {
                let kind = self.class_of_volume(volume).and_then(|class| class.pools.kind);
                pool_in_group(ranking, *driver, group, kind.unwrap_or(PoolKind::Thick))
            }
            Some(PoolKey::Class) => pools_where(ranking, |ranked| {
                ranked.classes.iter().any(|class| Some(&class.name) == volume.class.as_ref())
            }),
        }
    }

    fn class_of_volume(&self, volume: &Pv) -> Option<&Class> {
        self.classes.get(volume.class.as_ref()?)?.known().map(AsRef::as_ref)
    }

    /// A new volume whose pool is not known is held until a report must show it.
    fn hold_unplaced(&self, volume: &Pv, pools: PoolSet, ranking: &NodeRanking, view: &mut View) {
        let pools = match volume.location.as_ref().map(|location| &location.pool) {
            // A thin pool that is too new to be reported takes its space from the group.
            Some(PoolKey::Group(driver, group)) => pool_in_group(ranking, *driver, group, PoolKind::Thick),
            _ => pools,
        };
        if let Some((class, link)) =
            self.class_of_volume(volume).zip(volume.claim.as_ref()).filter(|_| !pools.is_empty())
        {
            view.floating.push((link.uid.clone(), Item::new(class, volume.bytes, pools)));
        }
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
        let (mut growing, mut next_settled) = (Vec::new(), None::<Instant>);
        let names = self.nodes.drawing_on(slot).flat_map(|node| &node.volumes);
        for (name, known) in names.filter_map(|name| Some((name, self.volumes.get(name)?))) {
            let volume = &known.volume;
            let is_young = known.settles_at > self.stale_since.unwrap_or(now);
            if is_young {
                next_settled = Some(next_settled.map_or(known.settles_at, |next| next.min(known.settles_at)));
            }
            if self.is_elsewhere(volume) && ranking.facts.shared_by.is_none() {
                continue;
            }
            let pools = self.pools_of(volume, ranking);
            let Some(position) = pools.iter().next().filter(|_| pools.len() == 1) else {
                if is_young {
                    self.hold_unplaced(volume, pools, ranking, view);
                }
                continue;
            };
            let pool = &ranking.pools[position].pool;
            let mut bytes = pool.cost(volume.bytes);
            if pool.driver.follows_plans() {
                match listed.get(volume.handle(name)) {
                    _ if volume.released => {}
                    None => view.bins.take(position, bytes),
                    Some(counted) => view.bins.grow(position, bytes - *counted),
                }
                bytes = bytes.max(listed.get(volume.handle(name)).copied().unwrap_or_default());
            } else if !is_young && !volume.released {
                tallies[position].add(bytes, |figures| &mut figures.settled);
                if self.nodes[slot].reported_at.is_some_and(|reported| known.settles_at <= reported) {
                    tallies[position].add(bytes, |figures| &mut figures.settled_before_report);
                }
            }
            tallies[position].add(bytes, |figures| &mut figures.volumes);
            let claim = volume.claim.as_ref().and_then(|link| self.linked_claim(link));
            let growth = claim.map_or(Bytes::ZERO, |claim| pool.cost(claim.request) - bytes);
            if growth > Bytes::ZERO {
                tallies[position].add(growth, |figures| &mut figures.passing);
                growing.push((growth, position));
            }
        }
        self.correct_reports(slot, ranking, holds, tallies, view);
        // A resize that cannot be carried out must not close the pool to everything else.
        growing.sort_unstable();
        for (growth, position) in growing {
            if growth_fits(growth, &ranking.pools[position].pool, view.bins.free(position)).is_ok() {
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
            if pool.driver.follows_plans() || pool.health == Health::Unmeasured {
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
            for bytes in held.map(|hold| pool.cost(hold.need.bytes)).chain(departed) {
                tally.add(bytes, |figures| &mut figures.passing);
            }
            let last = node.outside.get(&pool.id).copied().unwrap_or_default();
            // The estimate works as well from any size that is large enough: it then takes in the difference.
            let size = if pool.driver.rules().reports_sizes { pool.size } else { UNKNOWN_SIZE };
            let figures = Figures { size: size.get().into(), used: (size - pool.free).get().into(), ..tally.bytes };
            let bytes = figures.estimate(last.bytes);
            by_volumes.bin_mut(position).free = Bytes::new(figures.left(bytes));
            view.bins.bin_mut(position).free = Bytes::new(figures.left(bytes)).min(pool.free);
            let volumes = pool.volume_limit.map(|limit| {
                let figures = Figures { size: limit.max.into(), used: limit.used.into(), ..tally.volumes };
                let volumes = figures.estimate(last.volumes);
                let slots = u32::try_from(figures.left(volumes)).unwrap_or(u32::MAX);
                by_volumes.bin_mut(position).volumes_left = slots;
                view.bins.bin_mut(position).volumes_left = slots.min(limit.max.saturating_sub(limit.used));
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
