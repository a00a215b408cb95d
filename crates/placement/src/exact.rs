//! Bin packing by backtracking, for volumes whose pool Berth chooses.

use std::cmp::Reverse;

use berth_model::Bytes;

use crate::{Aim, Bins, Chooser, Item, PoolSet, Reason, SEARCH_STEPS};

/// The pool of each item.
pub fn search(bins: &Bins, items: &[Item]) -> Result<Vec<usize>, Reason> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_key(|item| (items[*item].pools.len() > 1, Reverse(items[*item].bytes)));
    let attempt = |tightest| {
        let mut search =
            Search { bins: bins.clone(), items, chosen: vec![0; items.len()], steps: SEARCH_STEPS / 2, tightest };
        match search.place(&order)? {
            true => Ok(search.chosen),
            false => Err(Reason::Fragmented),
        }
    };
    // Spreading is a poor guide when space is tight, so a search that it exhausts is made again without it.
    attempt(false).or_else(|reason| if reason == Reason::SearchLimit { attempt(true) } else { Err(reason) })
}

struct Search<'a> {
    bins: Bins,
    items: &'a [Item],
    chosen: Vec<usize>,
    steps: u32,
    tightest: bool,
}

impl Search<'_> {
    fn place(&mut self, left: &[usize]) -> Result<bool, Reason> {
        let Some((&next, rest)) = left.split_first() else { return Ok(true) };
        self.steps = self.steps.checked_sub(1).ok_or(Reason::SearchLimit)?;
        let item = self.items[next];
        if item.pools.len() > 1 && !self.could_hold(left) {
            return Ok(false);
        }
        let takes = |pool: &usize| self.bins.takes(*pool, self.bins.size_in(*pool, &item));
        let mut candidates: Vec<usize> = item.pools.iter().filter(takes).collect();
        if candidates.len() > 1 {
            let gauge = |pool| self.bins.gauge(PoolSet::only(pool));
            let aim = match item.chooser {
                Chooser::Berth(policy) if !self.tightest => Aim::of(policy, item.bytes, item.pools.iter().map(gauge)),
                _ => Aim::Tightest,
            };
            let mut merits = Vec::from_iter(candidates.iter().map(|pool| (aim.merit(gauge(*pool)), *pool)));
            merits.sort_by(|one, other| other.0.total_cmp(&one.0));
            candidates = merits.into_iter().map(|(_, pool)| pool).collect();
        }
        for (position, &pool) in candidates.iter().enumerate() {
            if candidates[..position].iter().any(|tried| self.interchangeable(*tried, pool, rest)) {
                continue;
            }
            let bin = self.bins.bins[pool].clone();
            let space = bin.space.map(|space| (space, self.bins.spaces[space]));
            self.bins.take(pool, self.bins.size_in(pool, &item));
            self.chosen[next] = pool;
            if self.place(rest)? {
                return Ok(true);
            }
            self.bins.bins[pool] = bin;
            if let Some((space, free)) = space {
                self.bins.spaces[space] = free;
            }
        }
        Ok(false)
    }

    /// False if the pools that are still of use to any item have too few bytes, or too few pieces, for them all.
    fn could_hold(&self, left: &[usize]) -> bool {
        let items = || left.iter().map(|item| &self.items[*item]);
        let smallest = items().map(|item| self.bins.least_size(item)).min().unwrap_or_default();
        let named = items().fold(PoolSet::default(), |pools, item| pools | item.pools);
        let useful: PoolSet = named.iter().filter(|pool| self.bins.takes(*pool, smallest)).collect();
        let seats = |pool| (self.bins.room(pool).get() / smallest.get().max(1)).min(left.len() as u64) as usize;
        items().map(|item| self.bins.least_size(item)).sum::<Bytes>() <= self.bins.total_room(useful)
            && left.len() <= useful.iter().map(seats).sum()
    }

    fn interchangeable(&self, one: usize, other: usize, rest: &[usize]) -> bool {
        let shape = |pool: usize| {
            let bin = &self.bins.bins[pool];
            (
                bin.free,
                bin.reserve,
                bin.largest,
                bin.granularity,
                bin.space,
                self.bins.directories.contains(pool),
                bin.volumes_left.min(rest.len() as u32 + 1),
            )
        };
        let mut sets = rest.iter().map(|item| self.items[*item].pools);
        shape(one) == shape(other) && sets.all(|pools| pools.contains(one) == pools.contains(other))
    }
}
