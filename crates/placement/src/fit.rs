//! Whether volumes fit on a node together.

use berth_model::{Bytes, Health};

use crate::{Bins, Chooser, Item, PoolSet, Reason, Refusal, any_order, exact};

/// Refuses a volume that would not fit even if it were the only one. `volume` is its position, for the refusal.
pub fn screen(bins: &Bins, item: &Item, volume: usize) -> Result<(), Refusal> {
    if item.pools.iter().any(|pool| bins.takes(pool, bins.size_in(pool, item))) {
        return Ok(());
    }
    let all = || item.pools.iter().map(|pool| &bins.bins[pool]);
    let healthy = || all().filter(|bin| bin.health == Health::Healthy);
    let open = || healthy().filter(|bin| !bin.cordoned);
    let needed = item.pools.iter().map(|pool| bins.cost(pool, bins.size_in(pool, item))).min().unwrap_or(item.bytes);
    let reason = match all().next() {
        None => Reason::NoPool,
        Some(bin) if healthy().next().is_none() => Reason::Unhealthy(bin.health),
        Some(_) if open().next().is_none() => Reason::Cordoned,
        Some(_) if open().all(|bin| bin.volumes_left == 0) => Reason::VolumeLimit,
        Some(_) if bins.total_room(item.pools) >= needed => Reason::Fragmented,
        Some(_) => Reason::NoRoom,
    };
    Err(Refusal { reason, volume, needed, free: bins.total_room(item.pools), held: all().map(|bin| bin.held).sum() })
}

/// Whether the `new` volumes can all be made, along with `others` that are promised and have no pool yet.
pub fn fits(bins: &Bins, new: &[Item], others: &[Item]) -> Result<(), Refusal> {
    solve(bins, new, others, |_, _| ())
}

/// As [`fits`], with a pool for each of the `new` volumes. Only Berth's own driver can be made to follow it.
pub fn pack(bins: &Bins, new: &[Item], others: &[Item]) -> Result<Vec<usize>, Refusal> {
    let mut chosen = vec![0; new.len()];
    solve(bins, new, others, |volume, pool| chosen[volume] = pool)?;
    Ok(chosen)
}

/// Solves each group of competing volumes alone, so that trouble in pools that the new ones do not use refuses nothing.
fn solve(bins: &Bins, new: &[Item], others: &[Item], mut choose: impl FnMut(usize, usize)) -> Result<(), Refusal> {
    new.iter().enumerate().try_for_each(|(volume, item)| screen(bins, item, volume))?;
    let mut solved = PoolSet::default();
    for (first, seed) in new.iter().enumerate() {
        if seed.pools.meets(solved) {
            continue;
        }
        let pools = bins.component(seed.pools, new.iter().chain(others).map(|item| item.pools));
        solved |= pools;
        let inside = |item: &&Item| item.pools.meets(pools);
        let total = |items: &[Item]| items.iter().filter(inside).map(|item| bins.least_size(item)).sum::<Bytes>();
        let (needed, promised, room) = (total(new), total(others), bins.total_room(pools));
        let refuse = |reason| {
            let held = promised + pools.iter().map(|pool| bins.bins[pool].held).sum();
            Refusal { reason, volume: first, needed, free: room - promised, held }
        };
        if needed + promised > room {
            return Err(refuse(Reason::NoRoom));
        }
        let items: Vec<Item> = new.iter().chain(others).filter(inside).copied().collect();
        if items.len() as u64 > pools.iter().map(|pool| u64::from(bins.bins[pool].volumes_left)).sum() {
            return Err(refuse(Reason::VolumeLimit));
        }
        if items.iter().any(|item| !matches!(item.chooser, Chooser::Berth(_)) && item.pools.len() > 1) {
            any_order::check(bins, &items)
                .map_err(|reason| refuse(exact::search(bins, &items).err().unwrap_or(reason)))?;
            continue;
        }
        let by_one_pool =
            |reason| if pools.len() == 1 && reason == Reason::Fragmented { Reason::NoRoom } else { reason };
        let chosen = exact::search(bins, &items).map_err(by_one_pool).map_err(refuse)?;
        let volumes = new.iter().enumerate().filter(|(_, item)| inside(item));
        volumes.zip(chosen).for_each(|((volume, _), pool)| choose(volume, pool));
    }
    Ok(())
}

/// What a node can certainly take of one class, so that most requests need no search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headroom {
    bytes: Bytes,
    /// The most that rounding adds to one volume.
    rounding: Bytes,
    volumes: u32,
}

impl Headroom {
    /// True only if so many volumes of this total size fit, whatever their classes among those that the node serves.
    #[inline]
    pub fn covers(&self, bytes: Bytes, volumes: u32) -> bool {
        volumes <= self.volumes && bytes + self.rounding * u64::from(volumes) <= self.bytes
    }
}

/// The headroom of `class`, given the pools of all `classes` on the node and the volumes promised without a pool.
pub fn headroom(bins: &Bins, class: PoolSet, classes: &[PoolSet], promised: &[Item]) -> Headroom {
    let links = classes.iter().copied().chain(promised.iter().map(|item| item.pools));
    let pools = bins.component(class, links.clone());
    if pools.len() > 1 && bins.restricted(pools) {
        return Headroom::default();
    }
    // If every class has one pool that could take everything, no order or choice of pools can fail.
    let rivals = links.filter(|link| link.meets(pools));
    let floor = rivals.fold(bins.largest_room(class), |floor, rival| floor.min(bins.largest_room(rival)));
    let rounding = pools.iter().map(|pool| bins.bins[pool].granularity).max().unwrap_or_default() - Bytes::new(1);
    let promised = || promised.iter().filter(|item| item.pools.meets(pools));
    let volumes_left = pools.iter().map(|pool| bins.bins[pool].volumes_left).min().unwrap_or_default();
    Headroom {
        bytes: floor - promised().map(|item| item.bytes + rounding).sum(),
        rounding,
        volumes: volumes_left.saturating_sub(promised().count() as u32),
    }
}
