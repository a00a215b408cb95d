//! Mounts a volume once for the node.

use std::path::Path;

use berth_csi::Access;
use berth_model::Driver;
use rustix::mount::MountFlags;

use super::{
    error::{Error, Result},
    filesystem, mounts, options,
    publish::publication,
    raw,
};
use crate::{backend::Source, mount_table::MountTable};

/// A file in a staging directory that the kubelet believes to be mounted.
const UNSTAGED: &str = ".berth-unstaged";

/// `mark_used` is called before anyone can write to a blank device, and after it is wholly formatted.
pub fn stage(source: &Source, staging: &Path, access: &Access, mark_used: impl FnOnce() -> Result<()>) -> Result<()> {
    mounts::remove_draft(staging)?;
    if is_staged(source, staging, access)? {
        return Ok(());
    }
    match (source, access) {
        (Source::Directory(_), Access::Block) => return Err(Error::NotADevice),
        (Source::Directory(path), Access::Mount { flags, .. }) => {
            mounts::bind(path, staging, options::for_directory(flags)?)?;
        }
        (Source::Device { path, .. }, Access::Block) => {
            mark_used()?;
            mounts::make_point(staging, true)?;
            mounts::bind(path, &raw::staged_node(staging), MountFlags::empty())?;
        }
        (Source::Device { path, is_blank }, Access::Mount { fs_type, flags }) => {
            let options = options::for_device(flags)?;
            let kind = filesystem::prepare(path, *is_blank, *fs_type)?;
            mark_used()?;
            mounts::make_point(staging, true)?;
            filesystem::mount(path, staging, kind, &options)?;
            if !is_blank && let Err(error) = fill_device(path, staging) {
                tracing::warn!(device = %path.display(), "cannot grow the filesystem: {error}");
            }
        }
    }
    Ok(())
}

/// The kubelet asks for no growth if the claim that the volume grew for has gone.
fn fill_device(device: &Path, staging: &Path) -> Result<()> {
    let table = MountTable::read()?;
    let writable = table.at(staging).filter(|mount| !mount.is_read_only);
    writable.map_or(Ok(()), |mount| filesystem::grow(device, mount, &table))
}

/// For a device that takes no writes, so its filesystem is neither made nor checked.
pub fn stage_read_only(device: &Path, staging: &Path, access: &Access) -> Result<()> {
    let source = Source::Device { path: device.into(), is_blank: false };
    let Access::Mount { fs_type, flags } = access else { return stage(&source, staging, access, || Ok(())) };
    if !is_staged(&source, staging, access)? {
        let options = options::for_device(flags)? + ",ro";
        let kind = filesystem::identify(device, *fs_type)?;
        mounts::make_point(staging, true)?;
        filesystem::mount(device, staging, kind, &options)?;
    }
    Ok(())
}

/// The staging path that a mount belongs to, going by the kubelet's names. `None` for a pod's mount.
pub fn kubelet_staging_path(point: &Path) -> Option<&Path> {
    point
        .parent()
        .filter(|parent| raw::staged_node(parent) == point)
        .or(point.ends_with("globalmount").then_some(point))
}

/// The staging directory is the caller's, and stays.
pub fn unstage(staging: &Path) -> Result<()> {
    mounts::remove_draft(staging)?;
    mounts::unmount(staging)?;
    mounts::remove(&staging.join(UNSTAGED))?;
    // Only now, since a mounted volume may have a file of this name.
    let node = raw::staged_node(staging);
    if MountTable::read()?.at(&node).is_some() {
        raw::remove_views(&node)?;
    }
    Ok(mounts::remove(&node)?)
}

/// For a move. The kubelet leaves a volume staged for a pod's successor, even though that cannot have it.
pub fn unstage_unpublished(source: &Source) -> Result<()> {
    let table = MountTable::read()?;
    for mount in table.iter() {
        // To look at another driver's mount could hang.
        let is_own = raw::is_staged_node(&mount.point) || mount.point.iter().any(|it| it == Driver::Local.name());
        let Some(staging) = kubelet_staging_path(&mount.point).filter(|_| is_own) else { continue };
        if mounts::shows(&mount.point, source).unwrap_or(false) && publication(&table, mount).is_none() {
            unstage(staging)?;
            mounts::make_point(&staging.join(UNSTAGED), false)?;
        }
    }
    Ok(())
}

/// The kubelet will not ask for it to be staged again, should the move return.
pub fn was_unstaged_for_move(staging: &Path) -> bool {
    staging.join(UNSTAGED).symlink_metadata().is_ok()
}

fn is_staged(source: &Source, staging: &Path, access: &Access) -> Result<bool> {
    let table = MountTable::read()?;
    let (mount, is_as_asked) = match (table.at(staging), table.at(&raw::staged_node(staging)), access) {
        (None, None, _) => return Ok(false),
        (None, Some(node), _) => (node, *access == Access::Block),
        (Some(mount), _, Access::Block) => (mount, false),
        (Some(mount), _, Access::Mount { fs_type, .. }) => {
            (mount, matches!(source, Source::Directory(_)) || fs_type.is_none_or(|it| it.into_str() == mount.kind))
        }
    };
    if is_as_asked && mounts::shows(&mount.point, source)? { Ok(true) } else { Err(Error::Occupied(staging.into())) }
}
