//! Which pools a report holds, and what each can give. No I/O.

use std::collections::BTreeMap;

use berth_crds::{LimitStatus, ListedVolume, NodeStorageSpec, PoolStatus};
use berth_model::{Bytes, Health, PoolId, PoolKind, PoolName, VolumeName};

use super::{
    report::{Group, Lv, Report},
    tags,
};
use crate::{
    backend::{ScannedPool, Stage, Stored},
    config::LvmConfig,
};

/// The use of a thin pool, in percent, from which its volumes' owners are warned.
const NEARLY_FULL: f64 = 85.0;

pub struct Rules {
    pub config: Vec<LvmConfig>,
    pub max_pools: usize,
    pub policy: NodeStorageSpec,
}

/// A volume group or a thin pool that the configuration chose.
pub struct Place<'a> {
    group: &'a Group,
    pub thin_pool: Option<&'a Lv>,
    config: &'a LvmConfig,
    report: &'a Report,
}

impl Rules {
    /// Each goes by the entry that names it, or else by the first pattern that matches.
    pub fn places<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = Place<'a>> {
        let candidates = report.groups.iter().flat_map(|group| {
            let thin_pools = report.lvs.iter().filter(|lv| lv.group == group.name && lv.is_thin_pool());
            [None].into_iter().chain(thin_pools.map(Some)).map(move |thin_pool| (group, thin_pool))
        });
        candidates.filter_map(move |(group, thin_pool)| {
            let (kind, name) = identify(group, thin_pool);
            let choosing = self.config.iter().filter(|config| config.chooses(kind, name.as_str()));
            Some(Place { group, thin_pool, config: choosing.min_by_key(|config| config.is_pattern())?, report })
        })
    }

    /// A cordon leaves the admin free to repair a pool.
    pub fn may_activate(&self, place: &Place<'_>) -> bool {
        place.thin_pool.is_some_and(Lv::is_inactive) && !self.policy.cordons(place.name().as_str())
    }

    /// With a `failure`, the report is an old one.
    pub fn scan(&self, report: &Report, failure: Option<&str>) -> Vec<ScannedPool> {
        let places: Vec<_> = self.places(report).collect();
        let unavailable = |name: PoolName, kind, message: &str| ScannedPool {
            status: PoolStatus::unavailable(name.clone(), kind, name.to_string(), message.into()),
            volumes: BTreeMap::new(),
        };
        let found = places.iter().enumerate().map(|(index, place)| match index < self.max_pools {
            true => place.scanned(&self.policy, failure),
            false => unavailable(place.name(), place.config.kind, "the node has too many pools"),
        });
        let is_found = |config: &LvmConfig| places.iter().any(|it| config.chooses(it.config.kind, it.name().as_str()));
        let absent = self.config.iter().filter(|config| !is_found(config)).map(|config| {
            let message =
                format!("the node has no {} on a device that is its own, and Berth makes none", config.subject());
            unavailable(config.text().into(), config.kind, failure.unwrap_or(&message))
        });
        found.chain(absent).collect()
    }
}

fn identify(group: &Group, thin_pool: Option<&Lv>) -> (PoolKind, PoolName) {
    thin_pool.map_or_else(|| (PoolKind::Thick, group.name.as_str().into()), |it| (PoolKind::Thin, it.path().into()))
}

impl<'a> Place<'a> {
    pub fn id(&self) -> PoolId {
        self.thin_pool.map_or(&self.group.uuid, |pool| &pool.uuid).as_str().into()
    }

    /// Also what LVM's commands call it.
    pub fn name(&self) -> PoolName {
        identify(self.group, self.thin_pool).1
    }

    /// Berth's own.
    pub fn volumes(&self) -> BTreeMap<VolumeName, &'a Lv> {
        self.members().filter_map(|lv| Some((lv.volume_name()?, lv))).collect()
    }

    /// The logical volume that holds what this volume is about to gain.
    pub fn growth_of(&self, name: &VolumeName) -> Option<&'a Lv> {
        self.members().find(|lv| lv.tag_value(tags::GROWTH_OF) == Some(name.as_str()))
    }

    pub fn snapshots_of(&self, name: &VolumeName) -> impl Iterator<Item = &'a Lv> {
        self.members().filter(|lv| lv.tag_value(tags::SNAPSHOT_OF) == Some(name.as_str()))
    }

    pub fn free_in_group(&self) -> Bytes {
        self.group.free
    }

    pub fn can_be_changed(&self) -> bool {
        self.group_trouble().is_none()
    }

    pub fn members(&self) -> impl Iterator<Item = &'a Lv> {
        let in_group = self.report.lvs.iter().filter(|lv| lv.group == self.group.name);
        in_group.filter(|lv| lv.is_thin().then_some(&lv.thin_pool) == self.thin_pool.map(|pool| &pool.name))
    }

    fn scanned(&self, policy: &NodeStorageSpec, failure: Option<&str>) -> ScannedPool {
        let Group { extent, lv_count, max_lv, .. } = *self.group;
        let name = self.name();
        let (size, free) = self.thin_pool.map_or((self.group.size, self.group.free), |pool| {
            let size = policy.overcommit(name.as_str()).unwrap_or(self.config.thin.overcommit).of(pool.size);
            (size, (size - self.promised()).round_down_to(extent))
        });
        let failure = failure.map(|cause| (Health::Unavailable, cause.to_owned()));
        let trouble = failure.or_else(|| self.group_trouble()).or_else(|| self.thin_trouble());
        let volumes: BTreeMap<_, _> =
            self.volumes().into_iter().map(|(name, lv)| (name.clone(), self.stored(&name, lv))).collect();
        let listed = volumes.iter().map(|(name, stored)| ListedVolume {
            bytes: stored.bytes + self.growth_of(name).map_or(Bytes::ZERO, |growth| growth.size),
            ..stored.listed(name)
        });
        let status = PoolStatus {
            id: Some(self.id()),
            kind: self.config.kind.into_str().into(),
            layout: None,
            warning: self.thin_warning(),
            written_bytes: self
                .thin_pool
                .and_then(|pool| Some(Bytes::new(pool.size.get() / 100) * pool.data_percent? as u64)),
            location: name.to_string(),
            name,
            health: trouble.as_ref().map_or(Health::Healthy, |(health, _)| *health).into_str().into(),
            message: trouble.map(|(_, message)| message),
            size_bytes: size,
            physical_bytes: self.thin_pool.map(|pool| pool.size),
            // LVM still counts a missing disk.
            free_bytes: if self.group.is_partial() { Bytes::ZERO } else { free },
            reserve_bytes: self.config.reserve.map(|reserve| reserve.of(size)),
            granularity_bytes: extent,
            size_enforced: true,
            shared: None,
            volume_limit: (max_lv > 0).then_some(LimitStatus { max: max_lv, used: lv_count }),
            volumes: listed.collect(),
        };
        ScannedPool { status, volumes }
    }

    fn promised(&self) -> Bytes {
        // These hold only what is overwritten during one pass.
        self.members().filter(|lv| lv.tag_value(tags::SNAPSHOT_OF).is_none()).map(|lv| lv.size).sum()
    }

    fn stored(&self, name: &VolumeName, lv: &Lv) -> Stored {
        let stage = if lv.has_tag(tags::RESERVED) { Stage::Reserved } else { Stage::Made };
        let is_whole = !lv.is_partial() && !self.thin_pool.is_some_and(Lv::is_partial);
        let is_growing = self.growth_of(name).is_some();
        let (seal, has_snapshots) =
            (lv.seal(), (lv.is_thin() || lv.has_thick_snapshots()) && self.snapshots_of(name).next().is_some());
        Stored {
            has_data: stage == Stage::Made && is_whole,
            is_growing,
            seal,
            has_snapshots,
            ..Stored::new(Some(stage), lv.size)
        }
    }

    fn group_trouble(&self) -> Option<(Health, String)> {
        let Group { name, .. } = self.group;
        let (health, what) = match self.group {
            _ if self.report.groups.iter().filter(|other| other.name == *name).count() > 1 => {
                (Health::Unavailable, "has the name of another; rename one by its UUID")
            }
            group if group.is_exported_or_shared() => (Health::Unavailable, "is exported, or shared with other hosts"),
            group if group.is_partial() => (Health::MissingDisk, "is missing a disk"),
            group if !group.is_writable() => (Health::ReadOnly, "is read-only"),
            _ => return None,
        };
        Some((health, format!("volume group {name} {what}")))
    }

    /// Messages give the threshold and not the reading, so that the status holds still while a pod writes.
    fn thin_trouble(&self) -> Option<(Health, String)> {
        let (pool, limits) = (self.thin_pool?, &self.config.thin);
        let usage = pool.data_percent.zip(pool.metadata_percent).filter(|_| !pool.is_inactive());
        let message = match usage {
            _ if pool.needs_repair() => "the thin pool has failed or needs a check".into(),
            None => "the thin pool is not active, so its use is unknown".into(),
            Some((data, _)) if data >= limits.data_threshold => {
                format!("the thin pool's data is at least {}% full", limits.data_threshold)
            }
            Some((_, metadata)) if metadata >= limits.metadata_threshold => {
                format!("the thin pool's metadata is at least {}% full", limits.metadata_threshold)
            }
            Some((_, metadata)) if metadata >= pool.metadata_limit() => {
                "the thin pool's metadata is too full for LVM to make a volume; extend it".into()
            }
            Some((data, metadata)) => {
                let threshold = pool.autoextend_threshold.filter(|threshold| data.max(metadata) >= *threshold)?;
                format!("the thin pool has reached LVM's thin_pool_autoextend_threshold of {threshold}%; extend it")
            }
        };
        Some((Health::Unavailable, message))
    }

    /// A pool that has promised no more than it has cannot run out of data space.
    fn thin_warning(&self) -> Option<String> {
        let pool = self.thin_pool?;
        let is_at = |used: Option<f64>| used.is_some_and(|used| used >= NEARLY_FULL);
        let cause = match pool {
            _ if pool.needs_repair() => {
                return Some("the thin pool has failed or needs a check, so writes fail".into());
            }
            _ if is_at(pool.data_percent) && self.promised() > pool.size => "data",
            _ if is_at(pool.metadata_percent) => "metadata",
            _ => return None,
        };
        Some(format!("the thin pool's {cause} is at least {NEARLY_FULL}% full, and writes fail when it is full"))
    }
}
