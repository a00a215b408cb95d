//! How full the pools are.

use berth_model::Bytes;
use serde::Deserialize;

use crate::{Ceph, Error, Result};

/// In bytes of users' data, whatever the number of copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolCapacity {
    pub id: u64,
    pub name: String,
    pub stored: Bytes,
    /// Within the pool's quota. Pools on the same disks each count the same free space.
    pub available: Bytes,
}

#[derive(Deserialize)]
struct Usage {
    pools: Vec<Pool>,
}

#[derive(Deserialize)]
struct Pool {
    id: u64,
    name: String,
    stats: Stats,
}

#[derive(Deserialize)]
struct Stats {
    stored: u64,
    max_avail: u64,
    /// Zero for none.
    #[serde(default)]
    quota_bytes: u64,
}

impl Ceph {
    pub fn pools(&self) -> Result<Vec<PoolCapacity>> {
        let capacity = |Pool { id, name, stats }| {
            let allowed =
                if stats.quota_bytes == 0 { u64::MAX } else { stats.quota_bytes.saturating_sub(stats.stored) };
            PoolCapacity {
                id,
                name,
                stored: Bytes::new(stats.stored),
                available: Bytes::new(stats.max_avail.min(allowed)),
            }
        };
        let Usage { pools } = self.query("ceph", &["df", "detail"])?;
        if pools.is_empty() {
            return Err(Error::Failed("Ceph has measured no pool; is a manager running?".into()));
        }
        Ok(pools.into_iter().map(capacity).collect())
    }
}
