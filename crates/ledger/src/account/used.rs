//! Sets a node's PVs against its reports, which may not show them yet.
//!
//! What stays true: every PV is taken from its pool's free space, whichever of the PV and the report came first. It
//! may count twice for a while, but never not at all. A driver that lists its volumes is corrected volume by volume.
//! For any other, free space is the less of the report and of `size − outside use − PVs`.

use std::time::Instant;

use berth_model::{
    Bytes, Class, Driver, Health, NodeRanking, Pool, PoolId, PoolKey, PoolKind, Pv, PvName, RankedPool,
    cost::growth_fits, drivers::openebs,
};
use berth_placement::{Item, PoolSet};
use foldhash::HashMap;

use crate::state::{
    Account, Hold, KnownPv, Ledger, OutsideChange, Slot,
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

fn pool_named(ranking: &NodeRanking, driver: Driver, name: &str) -> PoolSet {
    pools_where(ranking, |RankedPool { pool, .. }| pool.driver == driver && pool.name.as_str() == name)
}

impl Ledger {
    /// The pools that the volume may be in.
    pub(crate) fn pools_of(&self, volume: &Pv, ranking: &NodeRanking) -> PoolSet {
        match volume.location.as_ref().map(|location| &location.pool) {
            None => PoolSet::default(),
            Some(PoolKey::Id(id)) => pools_where(ranking, |ranked| ranked.pool.id == *id),
            Some(PoolKey::Group(driver, group)) => {
                let thin = self.class_of_volume(volume).filter(|class| class.pools.kind == Some(PoolKind::Thin));
                let name = thin.map(|class| openebs::thin_pool(&class.pools, group.as_str()));
                pool_named(ranking, *driver, name.as_deref().unwrap_or(group.as_str()))
            }
            Some(PoolKey::Class) => pools_where(ranking, |ranked| {
                ranked.classes.iter().any(|class| Some(&class.name) == volume.class.as_ref())
            }),
        }
    }

    fn class_of_volume(&self, volume: &Pv) -> Option<&Class> {
        self.classes.get(volume.class.as_ref()?)?.known().map(AsRef::as_ref)
    }

    /// What a volume of the PV's class takes from the pool at this size.
    pub(crate) fn cost_of(&self, volume: &Pv, size: Bytes, pool: &Pool) -> Bytes {
        let class = volume.replicated.as_ref().and_then(|_| self.class_of_volume(volume));
        pool.cost(class.map_or(size, |class| class.with_metadata(size)))
    }

    /// The PVs that take room here. A replicated one does so wherever it has a replica.
    pub(crate) fn pvs_on(&self, slot: Slot) -> impl Iterator<Item = (&PvName, &KnownPv)> {
        let (node, known) = (&self.nodes[slot], |name| self.volumes.get_key_value(name));
        let own = self.nodes.drawing_on(slot).flat_map(|node| &node.volumes).filter_map(known);
        let own = own.filter(move |(_, pv)| !self.is_elsewhere(&pv.volume) || self.nodes.segments.contains(&slot));
        let further = node.replicas.iter().filter_map(|key| self.replicated.get(key));
        own.chain(further.filter(|name| !node.volumes.contains(*name)).filter_map(known))
    }

    /// A young PV whose pool is not known counts as an unplanned hold does.
    fn count_in_unknown_pool(&self, volume: &Pv, pools: PoolSet, ranking: &NodeRanking, account: &mut Account) {
        let pools = match volume.location.as_ref().map(|location| &location.pool) {
            // A thin pool that is too new to be reported takes its space from the group.
            Some(PoolKey::Group(driver, group)) => pool_named(ranking, *driver, group.as_str()),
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
        for (name, known) in self.pvs_on(slot) {
            let volume = &known.volume;
            let is_young = known.old_at > self.stale_since.unwrap_or(now);
            if is_young {
                next_old = Some(next_old.map_or(known.old_at, |next| next.min(known.old_at)));
            }
            let pools = self.pools_of(volume, ranking);
            let Some(position) = pools.iter().next().filter(|_| pools.len() == 1) else {
                if is_young {
                    self.count_in_unknown_pool(volume, pools, ranking, account);
                }
                continue;
            };
            let pool = &ranking.pools[position].pool;
            let mut bytes = self.cost_of(volume, volume.bytes, pool);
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
            let growth = claim.map_or(Bytes::ZERO, |claim| self.cost_of(volume, claim.request, pool) - bytes);
            if growth > Bytes::ZERO {
                tallies[position].add(growth, |figures| &mut figures.in_flight);
                growing.push((growth, position));
            }
        }
        self.correct_reports(slot, ranking, holds, tallies, account);
        // A resize that cannot be carried out must not close the pool to everything else.
        growing.sort_unstable();
        let mut reported =
            Vec::from_iter(ranking.pools.iter().filter(|_| !growing.is_empty()).map(|it| it.pool.usable()));
        for (growth, position) in growing {
            let pool = &ranking.pools[position].pool;
            // Another driver's account may be counting some bytes twice for now, so its bare report decides.
            let free = if pool.driver.follows_plans() { account.bins.free(position) } else { reported[position] };
            if growth_fits(growth, pool, free).is_ok() {
                reported[position] -= growth;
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
            if !pool.driver.rules().reports_sizes {
                let size = pool.free + u64::try_from(tally.bytes.pvs).map_or(Bytes::MAX, Bytes::new);
                account.change_bins(|bins| bins.bin_mut(position).size = size);
                by_volumes.bin_mut(position).size = size;
            }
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
