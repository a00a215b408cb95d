//! How full the pools are.

use berth_model::Bytes;
use serde::Deserialize;

use crate::{Ceph, Error, Image, Result};

/// The share of a quota at which a pool counts as near full. Ceph's own default for disks is the same.
const NEAR_QUOTA_PERCENT: u128 = 85;

/// In bytes of users' data, whatever the number of copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolCapacity {
    pub id: u64,
    pub name: String,
    pub stored: Bytes,
    /// Within the pool's quota. Pools on the same disks each count the same free space.
    pub available: Bytes,
    /// Present while the pool's writers are stopped, or are about to be.
    pub warning: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    pools: Vec<Measured>,
}

#[derive(Deserialize)]
struct Measured {
    id: u64,
    name: String,
    stats: Stats,
}

/// A quota of zero is none.
#[derive(Default, Deserialize)]
struct Stats {
    stored: u64,
    max_avail: u64,
    objects: u64,
    #[serde(default)]
    quota_bytes: u64,
    #[serde(default)]
    quota_objects: u64,
}

#[derive(Deserialize)]
struct Settings {
    pool_name: String,
    flags_names: String,
}

impl Ceph {
    /// Fails while no manager runs, since the monitors then go on giving its last figures.
    pub fn current_pools(&self) -> Result<Vec<PoolCapacity>> {
        #[derive(Deserialize)]
        struct Manager {
            available: bool,
        }
        let has_manager = self.query::<Manager>("ceph", &["mgr", "stat"])?.available;
        let pools = if has_manager { self.pools()? } else { Vec::new() };
        if pools.is_empty() {
            return Err(Error::Failed("Ceph measures no pool; is a manager running?".into()));
        }
        Ok(pools)
    }

    /// The pools that a manager has measured, as it last did.
    pub fn pools(&self) -> Result<Vec<PoolCapacity>> {
        let measured = self.measured()?;
        if measured.is_empty() {
            return Ok(Vec::new());
        }
        let settings: Vec<Settings> = self.query("ceph", &["osd", "pool", "ls", "detail"])?;
        let capacity = |Measured { id, name, stats }| {
            let flags = settings.iter().find(|pool| pool.pool_name == name).map_or("", |pool| &pool.flags_names);
            let warning = stats.warning(&name, flags);
            PoolCapacity { id, name, stored: Bytes::new(stats.stored), available: stats.available(), warning }
        };
        Ok(measured.into_iter().map(capacity).collect())
    }

    /// Refuses a size that the image could not be filled to even in an empty pool. One that has not been measured
    /// refuses nothing.
    pub fn check_size(&self, image: &Image, wanted: Bytes) -> Result<()> {
        let pool = self.data_pool(image.pool())?;
        let measured = self.measured()?.into_iter().find(|measured| measured.name == pool);
        match measured.and_then(|measured| measured.stats.size()) {
            Some(size) if size < wanted => Err(Error::TooLarge { pool, wanted, size }),
            _ => Ok(()),
        }
    }

    fn measured(&self) -> Result<Vec<Measured>> {
        Ok(self.query::<Usage>("ceph", &["df", "detail"])?.pools)
    }
}

impl Stats {
    fn available(&self) -> Bytes {
        let allowed = if self.quota_bytes == 0 { u64::MAX } else { self.quota_bytes.saturating_sub(self.stored) };
        Bytes::new(self.max_avail.min(allowed))
    }

    /// A pool that no disk has reported on yet shows zeros.
    fn size(&self) -> Option<Bytes> {
        Some(Bytes::new(self.stored) + self.available()).filter(|size| *size > Bytes::ZERO)
    }

    /// The monitors set a pool's flags by the fullest of its disks, since that one stops all of the pool's writes.
    fn warning(&self, name: &str, flags: &str) -> Option<String> {
        let has = |wanted| flags.split(',').any(|flag| flag == wanted);
        let nears =
            |used: u64, quota: u64| quota > 0 && u128::from(used) * 100 >= u128::from(quota) * NEAR_QUOTA_PERCENT;
        let stored = Bytes::new(self.stored);
        let (state, cure) = if nears(self.stored, self.quota_bytes) {
            (format!("holds {stored} of its quota of {}", Bytes::new(self.quota_bytes)), "Raise the quota")
        } else if nears(self.objects, self.quota_objects) {
            (format!("holds {} objects of its quota of {}", self.objects, self.quota_objects), "Raise the quota")
        } else if has("nearfull") || has("backfillfull") || has("full") {
            (format!("holds {stored} with {} left, and has a disk that is nearly full", self.available()), "Add disks")
        } else {
            return None;
        };
        let effect = if has("full") { "it is full, so writes hang" } else { "writes will hang once it is full" };
        Some(format!("Ceph pool {name} {state}; {effect}. {cure}, or delete data"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(stored_gib: u64, quota_gib: u64) -> Stats {
        Stats { stored: stored_gib << 30, max_avail: 500 << 30, quota_bytes: quota_gib << 30, ..Stats::default() }
    }

    #[test]
    fn a_pool_is_as_large_as_its_disks_and_its_quota_allow() {
        let sizes = [stats(10, 0), stats(10, 100), stats(10, 900), Stats::default()].map(|stats| stats.size());
        assert_eq!(sizes, [Some(Bytes::gib(510)), Some(Bytes::gib(100)), Some(Bytes::gib(510)), None]);
    }

    #[test]
    fn a_pool_warns_near_either_quota_and_near_a_full_disk() {
        let warning = |stats: Stats, flags| stats.warning("p", flags).unwrap_or_default();
        assert_eq!(warning(stats(84, 100), "hashpspool,selfmanaged_snaps"), "");
        assert!(warning(stats(85, 100), "").contains("holds 85Gi of its quota of 100Gi; writes will hang"));
        assert!(warning(stats(101, 100), "hashpspool,full,full_quota").contains("it is full"));
        assert!(warning(Stats { objects: 9, quota_objects: 10, ..stats(1, 0) }, "").contains("9 objects"));
        for flags in ["hashpspool,nearfull", "backfillfull", "full"] {
            assert!(warning(stats(1, 0), flags).contains("Add disks"), "{flags}");
        }
    }
}
