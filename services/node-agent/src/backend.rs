//! What the allocator needs from a kind of storage.

use std::{collections::BTreeMap, path::PathBuf};

use berth_crds::{ClaimReference, Layout, ListedVolume, NodeStorageSpec, PoolStatus, Seal};
use berth_model::{Bytes, PoolId, PoolName, VolumeName};
use serde::{Deserialize, Serialize};

use crate::{config::Pools, lvm::ThinDevice};

/// All the pools of one kind on this node. Calls come one at a time and may block briefly.
/// Every change is durable once it returns, and is harmless to repeat.
pub trait Backend: Send {
    /// Takes in the node's pools once it has more of them.
    fn add_pools(&mut self, _all: &Pools) {}

    /// Takes in the settings that change what a scan reports. Cordon and reserve are the allocator's.
    fn set_policy(&mut self, _policy: &NodeStorageSpec) {}

    /// Takes in the pools that have the node's volumes, by the names that they last had.
    fn expect_pools(&mut self, _pools: &BTreeMap<PoolId, PoolName>) {}

    /// Lets go of the writers that a crash left waiting. It needs neither a scan nor the policy.
    fn recover(&mut self) {}

    fn scan(&mut self, depth: Depth) -> Vec<ScannedPool>;

    /// Promises the record's bytes to a volume. The allocator has checked that they fit.
    fn reserve(&mut self, pool: &PoolId, name: &VolumeName, record: &Record) -> anyhow::Result<()>;

    /// As [`Self::reserve`], with the data that `source` has in the same pool and the seal Incoming.
    /// Returns false, having done nothing, unless that can be had at once.
    fn reserve_clone(
        &mut self,
        _pool: &PoolId,
        _name: &VolumeName,
        _: &Record,
        _source: &VolumeName,
    ) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// Takes back the promise to a volume that was never made. It destroys no data.
    fn release(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;

    /// Makes a reserved volume, keeping any data that is already there. `layout` counts if the pool has several.
    fn make(&mut self, pool: &PoolId, name: &VolumeName, layout: Option<Layout>) -> anyhow::Result<()>;

    /// Raises a made volume to `bytes`, which may be in use. The allocator has checked that they fit.
    /// Returns the size that it has now. While it [is growing](Stored::is_growing), a call only carries that on.
    fn grow(&mut self, pool: &PoolId, name: &VolumeName, bytes: Bytes) -> anyhow::Result<Bytes>;

    /// True only if no pod can have put anything in the volume.
    fn is_blank(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<bool>;

    /// Makes a volume safe to give to a pod in this mode. Call it again for as long as it returns work under way.
    fn prepare(&mut self, _pool: &PoolId, _name: &VolumeName, _mode: VolumeMode) -> anyhow::Result<Option<Zeroed>> {
        Ok(None)
    }

    /// Readies a made volume for mounting.
    fn open(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<Source>;

    /// Records that a prepared device is blank no more.
    fn mark_used(&mut self, _pool: &PoolId, _name: &VolumeName, _mode: VolumeMode) -> anyhow::Result<()> {
        Ok(())
    }

    /// Lets go of what [`Self::open`] took, for a volume that is mounted nowhere.
    fn close(&mut self, _pool: &PoolId, _name: &VolumeName) -> anyhow::Result<()> {
        Ok(())
    }

    /// Starts to destroy a volume that is mounted nowhere, or says why not. Scans list the volume until it is gone.
    fn erase(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;

    /// Records the seal of a volume, or that it has none. Scans show it.
    fn seal(&mut self, pool: &PoolId, name: &VolumeName, seal: Option<Seal>) -> anyhow::Result<()>;

    /// Fails while anything may still write to the volume.
    fn ensure_unused(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<()>;

    /// Where a made volume can be read and written, with no mount.
    fn contents(&mut self, pool: &PoolId, name: &VolumeName) -> anyhow::Result<Contents>;

    /// Readies a device for data that was written to one with sectors of this size, or says why it cannot be.
    fn fit_sectors(&mut self, pool: &PoolId, name: &VolumeName, size: u32, mode: VolumeMode) -> anyhow::Result<()>;

    /// The size that another driver's volume would have as `name`, or why it cannot be taken over.
    /// `None` while it is being measured.
    fn find_foreign(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> anyhow::Result<Option<Bytes>>;

    fn ensure_foreign_unused(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> anyhow::Result<()>;

    /// Renames that volume, which puts it out of its driver's reach. Scans then list it, with its data.
    fn take_over(&mut self, pool: &PoolId, name: &VolumeName, origin: &str, mode: VolumeMode) -> anyhow::Result<()>;

    /// `None` unless the volume is thin.
    fn thin_device(&mut self, _pool: &PoolId, _name: &VolumeName) -> anyhow::Result<Option<ThinDevice>> {
        Ok(None)
    }

    /// Takes a snapshot of a thin volume, to learn what changes after it, and removes all others but `base`.
    /// Returns `base`, if that is still there, and the new one.
    fn snapshot(
        &mut self,
        _pool: &PoolId,
        _name: &VolumeName,
        _base: Option<&ThinDevice>,
    ) -> anyhow::Result<Option<(Option<ThinDevice>, ThinDevice)>> {
        Ok(None)
    }

    /// A view of the volume as it is now, which lasts until its snapshots are dropped. `None` if none is needed or
    /// can be had. With each of the earlier `failures`, more room is taken for what the pod writes meanwhile.
    fn still(&mut self, _pool: &PoolId, _name: &VolumeName, _failures: u32) -> anyhow::Result<Option<Still>> {
        Ok(None)
    }

    fn drop_snapshots(&mut self, _pool: &PoolId, _name: &VolumeName) -> anyhow::Result<()> {
        Ok(())
    }
}

pub struct Still {
    pub path: PathBuf,
    pub thin: Option<ThinDevice>,
}

/// What is copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Tree(PathBuf),
    /// A device, or an image file.
    Blocks {
        path: PathBuf,
        sector_size: u32,
        is_blank: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeMode {
    Filesystem,
    /// The pod can read every byte of the device.
    Block,
}

/// How far zeroing has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zeroed {
    pub bytes: Bytes,
    pub of: Bytes,
}

/// Where a volume's data is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Directory(PathBuf),
    /// Active. It is blank from its making until it is marked used, and only then may it be formatted.
    Device {
        path: PathBuf,
        is_blank: bool,
    },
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
    /// Of the data, in a directory pool.
    pub layout: Option<Layout>,
    /// Room for its growth is taken, and is being zeroed.
    pub is_growing: bool,
    pub seal: Option<Seal>,
    /// Those that are taken for the time of a move or a copy.
    pub has_snapshots: bool,
}

impl Stored {
    /// With no data found yet.
    pub fn new(stage: Option<Stage>, bytes: Bytes) -> Self {
        Self { stage, bytes, has_data: false, layout: None, is_growing: false, seal: None, has_snapshots: false }
    }

    pub fn listed(&self, name: &VolumeName) -> ListedVolume {
        let lacks_data_as = |stage| self.stage == Some(stage) && !self.has_data;
        let (missing, unmade) = (lacks_data_as(Stage::Made), lacks_data_as(Stage::Reserved));
        ListedVolume {
            name: name.clone(),
            bytes: self.bytes,
            missing,
            unmade: unmade || self.seal == Some(Seal::Partial),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Reserved,
    Made,
    Erasing,
}
