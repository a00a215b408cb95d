//! Pools and claims, cut down to what packing needs.

use berth_model::{Bytes, Class, Health, MAX_POOLS_PER_NODE, Policy, Pool, cost, drivers::PoolChoice};

use crate::{Gauge, PoolSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bin {
    /// What the pool's driver would give out. It knows nothing of the cordon and the reserve.
    pub free: Bytes,
    /// How many more volumes the pool takes.
    pub volumes_left: u32,
    /// As far as it is known. Only scores read it.
    pub size: Bytes,
    pub(crate) reserve: Bytes,
    pub(crate) cordoned: bool,
    pub(crate) health: Health,
    pub(crate) granularity: Bytes,
    pub(crate) largest: Bytes,
    pub(crate) space: Option<usize>,
    /// What has been taken from `free` for volumes that are not made yet.
    pub(crate) held: Bytes,
}

/// A node's pools, in the order of its report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bins {
    pub(crate) bins: Vec<Bin>,
    /// What is free in each space that pools share.
    pub(crate) spaces: Vec<Bytes>,
    /// The pools whose volumes are directories, and so have no filesystem of their own.
    pub directories: PoolSet,
}

/// Who picks among the pools that could take a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chooser {
    Berth(Policy),
    /// The driver takes the pool with the least free space that is enough.
    LeastFree,
    /// The driver may take any pool that is enough.
    Any,
}

/// A volume to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// As the driver rounds it. Each pool rounds again.
    pub bytes: Bytes,
    /// The same for a directory, which no filesystem's smallest size applies to.
    pub as_directory: Bytes,
    pub pools: PoolSet,
    pub chooser: Chooser,
}

impl Item {
    pub fn new(class: &Class, request: Bytes, pools: PoolSet) -> Self {
        let chooser = match class.driver.rules().pool_choice {
            PoolChoice::Planned => Chooser::Berth(class.policy),
            PoolChoice::LeastFree => Chooser::LeastFree,
            PoolChoice::Any => Chooser::Any,
        };
        let bytes = class.with_metadata(class.volume_size(request));
        Self { bytes, as_directory: cost::of_driver(class.driver, request, None), pools, chooser }
    }
}

impl Bins {
    pub fn of<'a>(pools: impl IntoIterator<Item = &'a Pool>) -> Self {
        let (mut ids, mut all) = (Vec::new(), Self::default());
        for pool in pools.into_iter().take(MAX_POOLS_PER_NODE) {
            let space = pool.shared.as_ref().map(|shared| {
                let index = ids.iter().position(|id| *id == &shared.id).unwrap_or_else(|| {
                    ids.push(&shared.id);
                    all.spaces.push(shared.free);
                    ids.len() - 1
                });
                all.spaces[index] = all.spaces[index].min(shared.free);
                index
            });
            let is_unmeasured = pool.health == Health::Unmeasured;
            if !pool.makes_devices() {
                all.directories |= PoolSet::only(all.bins.len());
            }
            all.bins.push(Bin {
                size: pool.size,
                free: if is_unmeasured { Bytes::MAX } else { pool.free },
                volumes_left: pool.volume_limit.map_or(u32::MAX, |limit| limit.max.saturating_sub(limit.used)),
                reserve: pool.reserve,
                cordoned: pool.cordoned,
                health: if is_unmeasured { Health::Healthy } else { pool.health },
                largest: pool.largest_volume.unwrap_or(Bytes::MAX),
                granularity: pool.granularity,
                space,
                held: Bytes::ZERO,
            });
        }
        all
    }

    pub fn bin_mut(&mut self, pool: usize) -> &mut Bin {
        &mut self.bins[pool]
    }

    /// Sets space aside for a volume whose pool is known, whether or not it fits.
    pub fn take(&mut self, pool: usize, bytes: Bytes) {
        self.grow(pool, bytes);
        self.bins[pool].volumes_left = self.bins[pool].volumes_left.saturating_sub(1);
    }

    /// As [`Self::take`], for a volume that exists.
    pub fn grow(&mut self, pool: usize, bytes: Bytes) {
        let bytes = self.cost(pool, bytes);
        let bin = &mut self.bins[pool];
        bin.free -= bytes;
        bin.held += bytes;
        if let Some(space) = bin.space {
            self.spaces[space] -= bytes;
        }
    }

    /// Supposes that a volume were gone.
    pub fn give_back(&mut self, pool: usize, bytes: Bytes) {
        let bin = &mut self.bins[pool];
        (bin.free, bin.volumes_left) = (bin.free + bytes, bin.volumes_left.saturating_add(1));
        if let Some(space) = bin.space {
            self.spaces[space] += bytes;
        }
    }

    /// What the pool's driver would still give out.
    pub fn free(&self, pool: usize) -> Bytes {
        let bin = &self.bins[pool];
        bin.space.map_or(bin.free, |space| bin.free.min(self.spaces[space]))
    }

    /// The most that new volumes may take from the pool.
    pub fn room(&self, pool: usize) -> Bytes {
        let bin = &self.bins[pool];
        if bin.cordoned || bin.health != Health::Healthy || bin.volumes_left == 0 {
            return Bytes::ZERO;
        }
        (self.free(pool) - bin.reserve).round_down_to(bin.granularity)
    }

    /// The largest single volume.
    pub fn largest_room(&self, pools: PoolSet) -> Bytes {
        pools.iter().map(|pool| self.room(pool).min(self.bins[pool].largest)).max().unwrap_or_default()
    }

    /// The room in all of these pools, with shared space counted once.
    pub fn total_room(&self, pools: PoolSet) -> Bytes {
        let within =
            |space| pools.iter().filter(|pool| self.bins[*pool].space == space).map(|pool| self.room(pool)).sum();
        let shared = self.spaces.iter().enumerate().map(|(space, free)| Bytes::min(within(Some(space)), *free));
        shared.sum::<Bytes>() + within(None)
    }

    /// How full those of these pools are that take new volumes.
    pub fn gauge(&self, pools: PoolSet) -> Gauge {
        let open =
            pools.iter().map(|pool| &self.bins[pool]).filter(|bin| !bin.cordoned && bin.health == Health::Healthy);
        let room = self.total_room(pools);
        Gauge { room, size: room + open.map(|bin| bin.size - bin.free).sum() }
    }

    /// What the item asks of the pool.
    pub fn size_in(&self, pool: usize, item: &Item) -> Bytes {
        if self.directories.contains(pool) { item.as_directory } else { item.bytes }
    }

    /// The least that it asks of any of its pools.
    pub fn least_size(&self, item: &Item) -> Bytes {
        if self.directories.meets(item.pools) { item.as_directory } else { item.bytes }
    }

    pub(crate) fn cost(&self, pool: usize, bytes: Bytes) -> Bytes {
        cost::of_pool(bytes, self.bins[pool].granularity)
    }

    pub(crate) fn takes(&self, pool: usize, bytes: Bytes) -> bool {
        self.cost(pool, bytes) <= self.room(pool).min(self.bins[pool].largest)
    }

    /// Whether a driver that picks for itself could put a volume where the admin wants none.
    pub(crate) fn restricted(&self, pools: PoolSet) -> bool {
        pools.iter().any(|pool| self.bins[pool].cordoned || self.bins[pool].reserve > Bytes::ZERO)
    }

    /// Every pool that competes with these, through a shared space or through one of `links`.
    pub(crate) fn component(&self, mut pools: PoolSet, links: impl Iterator<Item = PoolSet> + Clone) -> PoolSet {
        loop {
            let before = pools;
            for space in before.iter().filter_map(|pool| self.bins[pool].space) {
                pools |= (0..self.bins.len()).filter(|pool| self.bins[*pool].space == Some(space)).collect();
            }
            for link in links.clone() {
                if link.meets(pools) {
                    pools |= link;
                }
            }
            if pools == before {
                return pools;
            }
        }
    }
}
