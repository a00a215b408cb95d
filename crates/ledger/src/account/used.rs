//! Sets a node's PVs against its reports, which may not show them yet.
//!
//! What stays true: every PV is taken from its pool's free space, whichever of the PV and the report came first. It
//! may count twice for a while, but never not at all. A driver that lists its volumes is corrected volume by volume.
//! For any other, free space is the less of the report and of `size − outside use − PVs`.

use std::time::Instant;

use berth_model::{
    Bytes, Class, Driver, Health, NodeRanking, PoolId, PoolKey, PoolKind, PoolName, Pv, RankedPool, cost::growth_fits,
};
use berth_placement::{Item, PoolSet};
use foldhash::HashMap;

use crate::state::{
    Account, Hold, Ledger, OutsideChange, Slot,
    account::listed,
    outside::{Figures, Outside},
};

const UNKNOWN_SIZE: Bytes = Bytes::new(1 << 62);

/// A pool's figures in bytes and in volumes.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: Figures,
    count: Figures,
}

impl Tally {
    fn add(&mut self, bytes: Bytes, field: fn(&mut Figures) -> &mut i128) {
        *field(&mut self.bytes) += i128::from(bytes.get());
        *field(&mut self.count) += 1;
    }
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

    /// A young PV whose pool is not known counts as an unplanned hold does.
    fn count_in_unknown_pool(&self, volume: &Pv, pools: PoolSet, ranking: &NodeRanking, account: &mut Account) {
        let pools = match volume.location.as_ref().map(|location| &location.pool) {
            // A thin pool that is too new to be reported takes its space from the group.
            Some(PoolKey::Group(driver, group)) => pool_in_group(ranking, *driver, group, PoolKind::Thick),
            _ => pools,
        };
        if let Some((class, link)) =
            self.class_of_volume(volume).zip(volume.claim.as_ref()).filter(|_| !pools.is_empty())
        {
            account.unplanned.push((link.uid.clone(), Item::new(class, volume.bytes, pools)));
        }
    }

    /// Afterwards the account is net of every PV, and of each growth that can happen. Its caller then adds the holds.
    /// Returns when the next PV will be older than any report, since that changes the outcome.
    pub(super) fn count_volumes(
        &mut self,
        slot: Slot,
        ranking: &NodeRanking,
        holds: &[Hold],
        account: &mut Account,
        now: Instant,
    ) -> Option<Instant> {
        let listed = listed(ranking);
        let mut tallies = vec![Tally::default(); ranking.pools.len()];
        let (mut growing, mut next_old) = (Vec::new(), None::<Instant>);
        let names = self.nodes.drawing_on(slot).flat_map(|node| &node.volumes);
        for (name, known) in names.filter_map(|name| Some((name, self.volumes.get(name)?))) {
            let volume = &known.volume;
            let is_young = known.old_at > self.stale_since.unwrap_or(now);
            if is_young {
                next_old = Some(next_old.map_or(known.old_at, |next| next.min(known.old_at)));
            }
            if self.is_elsewhere(volume) && ranking.facts.shared_by.is_none() {
                continue;
            }
            let pools = self.pools_of(volume, ranking);
            let Some(position) = pools.iter().next().filter(|_| pools.len() == 1) else {
                if is_young {
                    self.count_in_unknown_pool(volume, pools, ranking, account);
                }
                continue;
            };
            let pool = &ranking.pools[position].pool;
            let mut bytes = pool.cost(volume.bytes);
            if pool.driver.follows_plans() {
                match listed.get(volume.handle(name)) {
                    _ if volume.released => {}
                    None => account.bins.take(position, bytes),
                    Some(counted) => account.bins.grow(position, bytes - *counted),
                }
                bytes = bytes.max(listed.get(volume.handle(name)).copied().unwrap_or_default());
            } else if !is_young && !volume.released {
                tallies[position].add(bytes, |figures| &mut figures.old);
                if self.nodes[slot].reported_at.is_some_and(|reported| known.old_at <= reported) {
                    tallies[position].add(bytes, |figures| &mut figures.old_before_report);
                }
            }
            tallies[position].add(bytes, |figures| &mut figures.pvs);
            let claim = volume.claim.as_ref().and_then(|link| self.linked_claim(link));
            let growth = claim.map_or(Bytes::ZERO, |claim| pool.cost(claim.request) - bytes);
            if growth > Bytes::ZERO {
                tallies[position].add(growth, |figures| &mut figures.in_flight);
                growing.push((growth, position));
            }
        }
        self.correct_reports(slot, ranking, holds, tallies, account);
        // A resize that cannot be carried out must not close the pool to everything else.
        growing.sort_unstable();
        for (growth, position) in growing {
            if growth_fits(growth, &ranking.pools[position].pool, account.bins.free(position)).is_ok() {
                account.change_bins(|bins| bins.grow(position, growth));
            }
        }
        next_old
    }

    /// Lowers the free space of other drivers' pools to what their PVs and their use from outside leave. It never
    /// raises it above the report.
    fn correct_reports(
        &mut self,
        slot: Slot,
        ranking: &NodeRanking,
        holds: &[Hold],
        tallies: Vec<Tally>,
        account: &mut Account,
    ) {
        let node = &self.nodes[slot];
        let (mut estimates, mut by_volumes) = (HashMap::default(), account.bins.clone());
        for (position, (ranked, mut tally)) in ranking.pools.iter().zip(tallies).enumerate() {
            let pool = &ranked.pool;
            if pool.driver.follows_plans() || pool.health == Health::Unmeasured {
                continue;
            }
            if pool.kind == PoolKind::Thin {
                let promised = u64::try_from(tally.bytes.pvs).map_or(Bytes::MAX, Bytes::new);
                let free = pool.overcommit.map_or(pool.free, |ratio| pool.free.min(ratio.of(pool.size) - promised));
                account.bins.bin_mut(position).free = free;
                by_volumes.bin_mut(position).free = free;
                continue;
            }
            let held =
                holds.iter().filter(|hold| hold.selected && account.pools(&hold.need.class.uid).contains(position));
            let departed = node.departed.iter().filter(|volume| volume.pool == pool.id).map(|volume| volume.bytes);
            for bytes in held.map(|hold| pool.cost(hold.need.bytes)).chain(departed) {
                tally.add(bytes, |figures| &mut figures.in_flight);
            }
            let last = node.outside.get(&pool.id).copied().unwrap_or_default();
            // The estimate works as well from any size that is large enough: it then takes in the difference.
            let size = if pool.driver.rules().reports_sizes { pool.size } else { UNKNOWN_SIZE };
            let figures = Figures { size: size.get().into(), used: (size - pool.free).get().into(), ..tally.bytes };
            let bytes = figures.estimate(last.bytes);
            by_volumes.bin_mut(position).free = Bytes::new(figures.left(bytes));
            account.bins.bin_mut(position).free = Bytes::new(figures.left(bytes)).min(pool.free);
            let volumes = pool.volume_limit.map(|limit| {
                let figures = Figures { size: limit.max.into(), used: limit.used.into(), ..tally.count };
                let volumes = figures.estimate(last.volumes);
                let left = u32::try_from(figures.left(volumes)).unwrap_or(u32::MAX);
                by_volumes.bin_mut(position).volumes_left = left;
                account.bins.bin_mut(position).volumes_left = left.min(limit.max.saturating_sub(limit.used));
                volumes
            });
            estimates.insert(pool.id.clone(), Outside { bytes: Some(bytes), volumes });
        }
        account.by_volumes = (ranking.pools.len() > 1 && by_volumes != account.bins).then_some(by_volumes);
        self.keep_outside(slot, estimates);
    }

    pub(super) fn keep_outside(&mut self, slot: Slot, estimates: HashMap<PoolId, Outside>) {
        let node = &mut self.nodes[slot];
        let bytes = |estimates: &HashMap<PoolId, Outside>, pool| estimates.get(pool).and_then(Outside::saved);
        for pool in estimates.keys().chain(node.outside.keys().filter(|pool| !estimates.contains_key(*pool))) {
            if bytes(&estimates, pool) != bytes(&node.outside, pool) {
                let change =
                    OutsideChange { node: node.name.clone(), pool: pool.clone(), bytes: bytes(&estimates, pool) };
                self.outside_changes.push(change);
            }
        }
        node.outside = estimates;
    }
}
