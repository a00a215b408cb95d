//! Keeps an empty directory, such as a mount point without its disk, from taking the place of a pool that has volumes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_model::{PoolId, PoolName};

use crate::config::PoolConfig;

#[derive(Default)]
pub struct Awaited {
    /// The pools that have the node's volumes. `None` until the cluster has been read.
    pub expected: Option<BTreeMap<PoolId, PoolName>>,
    pub abandoned: Vec<PoolId>,
}

impl Awaited {
    pub fn may_have_volumes(&self, pool: &PoolId) -> bool {
        self.expected.as_ref().is_none_or(|expected| expected.contains_key(pool))
    }

    /// Fails while a pool that had this name is neither among those `found` nor abandoned.
    pub fn ensure_none(&self, config: &PoolConfig, found: &[PoolId]) -> Result<()> {
        let expected = self.expected.as_ref().context("the node's volumes are not known yet")?;
        let is_awaited =
            |id: &&PoolId| expected[*id] == config.name && !found.contains(id) && !self.abandoned.contains(id);
        let awaited = Vec::from_iter(expected.keys().filter(is_awaited));
        if awaited.is_empty() {
            return Ok(());
        }
        let patch =
            serde_json::json!({"spec": {"abandonedPools": Vec::from_iter(self.abandoned.iter().chain(awaited))}});
        bail!(
            "the pool has volumes, but {} does not hold them; mount its disk. If the disk will not return, start a new \
             pool with: kubectl patch nodestorage NODE --type merge -p '{patch}'",
            config.directory.display()
        )
    }
}
