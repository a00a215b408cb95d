//! What a claim takes from a pool, and whether a volume may grow. The gateway, the provisioner, the agent and the
//! plugin all ask here, so that what is held for a claim is what is then taken.

use crate::{Bytes, Class, Driver, Health, Pool};

/// What a volume for `request` takes from `pool`. Services hand a cost on as the next request, and it ends as the PV's
/// size. So it must be its own cost: it may round and have a floor, but an overhead would be added at each step.
pub fn cost(request: Bytes, filesystem: Option<&str>, pool: &Pool) -> Bytes {
    of_pool(of_driver(pool.driver, request, filesystem.filter(|_| pool.makes_devices())), pool.granularity)
}

/// The first half of [`cost`], for while the pool is not known: the size that the driver asks for.
pub fn of_driver(driver: Driver, request: Bytes, filesystem: Option<&str>) -> Bytes {
    (driver.rules().volume_size)(request.max(Bytes::new(1)), filesystem)
}

/// The second half, which packing applies to each pool that it tries.
#[inline]
pub fn of_pool(size: Bytes, granularity: Bytes) -> Bytes {
    size.round_up_to(granularity)
}

/// How both of Berth's own drivers size a volume.
pub(crate) fn in_whole_mebibytes(request: Bytes, filesystem: Option<&str>) -> Bytes {
    request.max(smallest(filesystem)).round_up_to(Bytes::mib(1))
}

/// The smallest device that mkfs takes. It counts for the drivers whose `volume_size` calls it.
pub(crate) fn smallest(filesystem: Option<&str>) -> Bytes {
    if filesystem == Some("xfs") { Bytes::mib(300) } else { Bytes::ZERO }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoGrowth {
    Unhealthy(Health),
    NoRoom { room: Bytes },
}

/// Whether a volume may take `extra` more from a pool that has `free` left, once all promises are counted.
/// A cordon stops only new volumes. A reserve stops growth too, but other drivers know nothing of it.
pub fn growth_fits(extra: Bytes, pool: &Pool, free: Bytes) -> Result<(), NoGrowth> {
    let is_own = pool.driver.rules().is_own;
    match if is_own { free - pool.reserve } else { free } {
        _ if is_own && pool.health != Health::Healthy => Err(NoGrowth::Unhealthy(pool.health)),
        room if extra > room => Err(NoGrowth::NoRoom { room }),
        _ => Ok(()),
    }
}

impl Class {
    /// [`of_driver`], for a claim of this class.
    pub fn volume_size(&self, request: Bytes) -> Bytes {
        of_driver(self.driver, request, self.filesystem.as_deref())
    }

    /// A volume of this size, and the metadata that is kept beside it. Unlike a cost, this is never handed on.
    pub fn with_metadata(&self, size: Bytes) -> Bytes {
        size + (self.footprint.metadata)(size)
    }

    /// What one replica of a claim of this class takes from the pool.
    pub fn cost(&self, request: Bytes, pool: &Pool) -> Bytes {
        let size = of_driver(self.driver, request, self.filesystem.as_deref().filter(|_| pool.makes_devices()));
        of_pool(self.with_metadata(size), pool.granularity)
    }
}

impl Pool {
    /// [`cost`], for a size that already allows for its filesystem.
    pub fn cost(&self, size: Bytes) -> Bytes {
        cost(size, None, self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    proptest! {
        #[test]
        fn a_cost_handed_on_as_a_request_costs_no_more(
            driver in select(Driver::ALL),
            request in (0..44u32, any::<u64>()).prop_map(|(bits, any)| Bytes::new(any % (1 << bits))),
            filesystem in select(&[None, Some("ext4"), Some("xfs"), Some("btrfs")][..]),
            granularity in (0..32u32).prop_map(|bits| Bytes::new(1 << bits)),
        ) {
            let cost = |request| of_pool(of_driver(driver, request, filesystem), granularity);
            prop_assert!(cost(request) >= request);
            prop_assert_eq!(cost(cost(request)), cost(request));
        }
    }
}
