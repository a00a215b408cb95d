//! A mounted volume's size and health.

use std::{os::unix::fs::FileTypeExt, path::Path};

use berth_csi::v1::{NodeGetVolumeStatsResponse, VolumeCondition, VolumeUsage, volume_usage::Unit};
use berth_model::Bytes;

use super::{
    error::{Error, Result},
    filesystem, mounts, publish, raw,
};
use crate::{
    backend::Source,
    mount_table::{Mount, MountTable},
    volumes::{Opened, Unavailable},
};

/// Trouble with a mounted volume is an answer, not an error.
pub fn stats(volume: Result<Opened, Unavailable>, path: &Path) -> Result<NodeGetVolumeStatsResponse> {
    let table = MountTable::read()?;
    let mount = mount_at(&table, path)?;
    let usage = measure(&mount.point, volume.as_ref().map_or(Bytes::ZERO, |volume| volume.bytes));
    let trouble = match (&volume, &usage) {
        (Err(unavailable), _) => Some(unavailable.to_string()),
        (_, Err(error)) => Some(format!("{error:#}")),
        (Ok(volume), _) if !publish::is_published(&volume.source, &mount.point)? => {
            return Err(Error::NotMounted(path.into()));
        }
        _ if !mount.is_read_only && (mount.filesystem_has("ro") || mount.filesystem_has("emergency_ro")) => {
            Some("the filesystem has turned read-only".into())
        }
        (Ok(volume), _) => volume.warning.clone(),
    };
    let abnormal = trouble.is_some();
    Ok(NodeGetVolumeStatsResponse {
        // The kubelet drops a reply that has no usage, and the condition with it.
        usage: usage.unwrap_or_else(|_| vec![figures(Unit::Bytes, 0, 0, 0)]),
        volume_condition: Some(VolumeCondition {
            abnormal,
            message: trouble.unwrap_or("the volume is healthy".into()),
        }),
    })
}

/// Lets the users of a volume that has grown see the new size.
pub fn expand(source: &Source, path: &Path) -> Result<()> {
    let table = MountTable::read()?;
    let mount = mount_at(&table, path)?;
    if !publish::is_published(source, &mount.point)? {
        return Err(Error::NotMounted(path.into()));
    }
    match source {
        Source::Directory(_) => Ok(()),
        Source::Device { path, .. } if mounts::examine(&mount.point)?.is_dir() => filesystem::grow(path, mount, &table),
        Source::Device { path, .. } => Ok(raw::grow_views(path)?),
    }
}

/// The path is where the volume is either published or staged.
pub fn mount_at<'a>(table: &'a MountTable, path: &Path) -> Result<&'a Mount> {
    table.at(path).or_else(|| table.at(&raw::staged_node(path))).ok_or_else(|| Error::NotMounted(path.into()))
}

fn measure(point: &Path, size: Bytes) -> anyhow::Result<Vec<VolumeUsage>> {
    if mounts::examine(point)?.file_type().is_block_device() {
        return Ok(vec![figures(Unit::Bytes, size.get(), 0, 0)]);
    }
    let stats = rustix::fs::statvfs(point)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
    let used = bytes(stats.f_blocks.saturating_sub(stats.f_bfree));
    Ok(vec![
        figures(Unit::Bytes, bytes(stats.f_blocks), used, bytes(stats.f_bavail)),
        figures(Unit::Inodes, stats.f_files, stats.f_files.saturating_sub(stats.f_ffree), stats.f_favail),
    ])
}

fn figures(unit: Unit, total: u64, used: u64, available: u64) -> VolumeUsage {
    let [total, used, available] = [total, used, available].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
    VolumeUsage { available, total, used, unit: unit.into() }
}
