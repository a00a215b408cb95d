//! Plays a driver that picks its own pools, in every order in which it could get the claims.

use berth_model::{Bytes, Health};
use foldhash::HashSet;

use crate::{Bins, Chooser, Item, PoolSet, Reason, SEARCH_STEPS};

pub fn check(bins: &Bins, items: &[Item]) -> Result<(), Reason> {
    let (mut kinds, mut counts) = (Vec::<Item>::new(), Vec::<u32>::new());
    for item in items {
        match kinds.iter().position(|kind| kind == item) {
            Some(kind) => counts[kind] += 1,
            None => {
                kinds.push(*item);
                counts.push(1);
            }
        }
    }
    let pools = items.iter().fold(PoolSet::default(), |pools, item| pools | item.pools);
    let mut seen = HashSet::default();
    let mut states = vec![(bins.clone(), counts)];
    let mut steps = SEARCH_STEPS;
    while let Some((bins, counts)) = states.pop() {
        if cannot_fail(&bins, pools, &kinds, &counts) {
            continue;
        }
        for (kind, item) in kinds.iter().enumerate().filter(|(kind, _)| counts[*kind] > 0) {
            let choices = choices(&bins, item);
            if choices.is_empty() || choices.iter().any(|pool| !bins.takes(pool, item.bytes)) {
                return Err(Reason::DriverChoice);
            }
            for pool in choices.iter() {
                steps = steps.checked_sub(1).ok_or(Reason::SearchLimit)?;
                let (mut bins, mut counts) = (bins.clone(), counts.clone());
                bins.take(pool, item.bytes);
                counts[kind] -= 1;
                if seen.insert((shape(&bins, pools, &kinds, items.len()), counts.clone())) {
                    states.push((bins, counts));
                }
            }
        }
    }
    Ok(())
}

/// The driver moves on from a pool where creation fails, and may break a tie either way.
fn choices(bins: &Bins, item: &Item) -> PoolSet {
    let accepts = |pool: &usize| {
        let bin = &bins.bins[*pool];
        bin.health == Health::Healthy
            && bin.volumes_left > 0
            && bins.cost(*pool, item.bytes) <= bins.free(*pool).min(bin.largest)
    };
    let least = item.pools.iter().filter(accepts).map(|pool| bins.free(pool)).min();
    item.pools
        .iter()
        .filter(accepts)
        .filter(|pool| item.chooser == Chooser::Any || Some(bins.free(*pool)) == least)
        .collect()
}

/// An item is left out only once the others have brought each of its pools below its size. They may be too small to.
fn cannot_fail(bins: &Bins, pools: PoolSet, kinds: &[Item], counts: &[u32]) -> bool {
    let left = || kinds.iter().zip(counts).filter(|(_, count)| **count > 0);
    let volumes: u32 = counts.iter().sum();
    let plain = |pool: usize| {
        bins.bins[pool].volumes_left >= volumes
            && bins.bins[pool].space.is_none()
            && bins.bins[pool].largest == Bytes::MAX
    };
    if bins.restricted(pools) || !pools.iter().all(plain) {
        return volumes == 0;
    }
    let most = |item: &Item| item.pools.iter().map(|pool| bins.cost(pool, item.bytes)).max().unwrap_or_default();
    let total: Bytes = left().map(|(item, count)| most(item) * u64::from(*count)).sum();
    left().all(|(item, _)| {
        let to_close = |pool| bins.room(pool) + Bytes::new(1) - bins.cost(pool, item.bytes);
        total - most(item) < item.pools.iter().map(to_close).sum()
    })
}

type Shape = Vec<(Bytes, u32, [Bytes; 2], bool, Bytes, Option<usize>, Vec<bool>)>;

/// The same for states that differ only by an exchange of like pools.
fn shape(bins: &Bins, pools: PoolSet, kinds: &[Item], volumes: usize) -> Shape {
    let describe = |pool: usize| {
        let bin = &bins.bins[pool];
        let serves = kinds.iter().map(|kind| kind.pools.contains(pool) && bin.health == Health::Healthy).collect();
        (
            bin.free,
            bin.volumes_left.min(volumes as u32),
            [bin.reserve, bin.largest],
            bin.cordoned,
            bin.granularity,
            bin.space,
            serves,
        )
    };
    let mut shape: Shape = pools.iter().map(describe).collect();
    shape.sort_unstable();
    shape
}
