//! What the allocator needs from a kind of storage.

use std::collections::BTreeMap;

use berth_crds::{ClaimReference, PoolStatus};
use berth_model::{Bytes, PoolId, VolumeName};
use serde::{Deserialize, Serialize};

/// All the pools of one kind on this node. Calls come one at a time and may block briefly.
/// Every change is durable once it returns, and is harmless to repeat.
pub trait Backend: Send {
    fn scan(&mut self, depth: Depth) -> Vec<ScannedPool>;

    /// Promises the record's bytes to a volume. The allocator has checked that they fit.
    fn reserve(&mut self, pool: &PoolId, name: &VolumeName, record: &Record) -> anyhow::Result<()>;

    /// Takes back the promise to a volume that was never made. It destroys no data.
    fn release(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;

    /// Makes a reserved volume, keeping any data that is already there.
    fn make(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;

    /// Starts to destroy a volume, or says why the last attempt failed. Scans list the volume until it is gone.
    fn erase(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Fresh free space. The volumes may be those remembered.
    Quick,
    /// Everything, from the disk.
    Full,
}

/// A pool at one moment.
#[derive(Clone, Debug)]
pub struct ScannedPool {
    pub status: PoolStatus,
    pub volumes: BTreeMap<VolumeName, Stored>,
}

/// What a pool remembers of a volume, whatever happens to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub bytes: Bytes,
    /// For whoever has only the disk, and must find out whose data this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimReference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// `None` for data that has no readable record.
    pub stage: Option<Stage>,
    pub bytes: Bytes,
    pub has_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Reserved,
    Made,
    Erasing,
}
