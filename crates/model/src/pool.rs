use crate::{Bytes, Driver, PoolId, PoolName, Ratio, SpaceId, VolumeName};

/// One place on a node where a driver makes volumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub id: PoolId,
    pub name: PoolName,
    /// What else classes may call it: for example, the LINSTOR resource groups that may use it.
    pub aliases: Vec<PoolName>,
    pub driver: Driver,
    pub kind: PoolKind,
    /// For a directory pool: its new volumes are image files on loop devices, and not subdirectories.
    pub makes_images: bool,
    pub size: Bytes,
    /// What the source says it can still give out, before the reserve, holds and offers.
    pub free: Bytes,
    /// Volumes take a multiple of this: the extent size, for LVM.
    pub granularity: Bytes,
    /// The source's own cap on one volume.
    pub largest_volume: Option<Bytes>,
    pub health: Health,
    /// The admin has closed the pool to new volumes.
    pub cordoned: bool,
    /// Free space that the admin keeps back from new volumes.
    pub reserve: Bytes,
    /// For another driver's thin pool: the cap on the sum of its volumes, as a multiple of `size`.
    /// Berth's own driver has applied its ratio to `size` and `free` already.
    pub overcommit: Option<Ratio>,
    /// For Berth's own thin pool: its size before the ratio. It is only shown; placement does not read it.
    pub physical_size: Option<Bytes>,
    pub shared: Option<SharedSpace>,
    pub volume_limit: Option<VolumeLimit>,
    /// The volumes that `free` accounts for. Only drivers that follow plans list them.
    pub volumes: Vec<CountedVolume>,
}

impl Pool {
    /// A healthy pool with no policy, limits or listed volumes.
    pub fn new(id: PoolId, name: PoolName, driver: Driver, kind: PoolKind, size: Bytes, free: Bytes) -> Self {
        Self {
            id,
            name,
            aliases: Vec::new(),
            driver,
            kind,
            makes_images: false,
            size,
            free,
            granularity: Bytes::new(1),
            largest_volume: None,
            health: Health::Healthy,
            cordoned: false,
            reserve: Bytes::ZERO,
            overcommit: None,
            physical_size: None,
            shared: None,
            volume_limit: None,
            volumes: Vec::new(),
        }
    }

    /// What is free both in the pool and in the space that it shares.
    pub fn usable(&self) -> Bytes {
        self.shared.as_ref().map_or(self.free, |shared| shared.free.min(self.free))
    }

    /// Whether its new volumes are block devices, which a pod may use raw or with a filesystem.
    pub fn makes_devices(&self) -> bool {
        self.kind != PoolKind::Directory || self.makes_images
    }

    /// The volume group of a thin pool; the pool's own name otherwise.
    pub fn group(&self) -> &str {
        let name = self.name.as_str();
        name.split_once('/').map_or(name, |(group, _)| group)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum PoolKind {
    Directory,
    /// Volumes take their whole size at once, as in an LVM volume group.
    Thick,
    /// Volumes take what is written to them, as in an LVM thin pool.
    Thin,
}

impl PoolKind {
    pub const ALL: [Self; 3] = [Self::Directory, Self::Thick, Self::Thin];
}

/// Only a healthy or an unmeasured pool takes new volumes. The names are stored, here and in [`PoolKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Health {
    Healthy,
    MissingDisk,
    ReadOnly,
    /// The pool's source has stopped reporting, so its figures are old.
    Stale,
    /// The source reports the pool but cannot measure or use it.
    Unavailable,
    /// Its driver goes on using it, but has given no figures. That is not the same as full.
    Unmeasured,
}

/// A volume in any pool that names this space takes from `free` as well as from its own pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedSpace {
    pub id: SpaceId,
    pub free: Bytes,
}

/// A cap on the number of volumes, such as LVM's `max_lv`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VolumeLimit {
    pub max: u32,
    pub used: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountedVolume {
    pub name: VolumeName,
    pub bytes: Bytes,
    /// Only its room is taken. It has no data that would tie its claim to this pool.
    pub unmade: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// topolvm/topolvm#1039
    #[test]
    fn a_cost_is_whole_extents() {
        let pool = Pool::new("id".into(), "vg".into(), Driver::Local, PoolKind::Thick, Bytes::gib(9), Bytes::gib(9));
        let pool = Pool { granularity: Bytes::mib(4), ..pool };
        assert_eq!(pool.cost(Bytes::new(1_136_234_735)), Bytes::new(1_136_656_384));
    }
}
