//! Gives a staged volume to one pod.

use std::path::Path;

use berth_csi::{Access, Capability, Sharing};
use rustix::mount::MountFlags;

use super::{
    error::{Error, Result},
    mounts, raw,
};
use crate::{
    backend::Source,
    loop_device::LoopDevice,
    mount_table::{Mount, MountTable},
};

pub fn publish(source: &Source, staging: &Path, target: &Path, how: &Capability, is_read_only: bool) -> Result<()> {
    mounts::remove_draft(target)?;
    let table = MountTable::read()?;
    let is_raw = how.access == Access::Block;
    let point = if is_raw { raw::staged_node(staging) } else { staging.to_owned() };
    // A staging directory without its mount is empty, and must never pass for the volume.
    let staged = match table.at(&point) {
        Some(staged) if mounts::shows(&point, source)? => staged,
        _ => return Err(Error::NotStaged(staging.into())),
    };
    let is_read_only = is_read_only || how.sharing == Sharing::Readers;
    let needs_view = is_raw && is_read_only;
    if let Some(present) = table.at(target) {
        let is_as_asked = match is_raw {
            true => is_published(source, target)? && mounts::shows(target, source)? != needs_view,
            false => is_same(present, staged) && present.is_read_only == (is_read_only || staged.is_read_only),
        };
        return if is_as_asked { Ok(()) } else { Err(Error::Occupied(target.into())) };
    }
    if let Some(other) = publication(&table, staged).filter(|_| how.sharing == Sharing::OneWriter) {
        return Err(Error::InUse(other.point.clone()));
    }
    // The device would go with its present pod, and its number to another tenant's volume.
    if LoopDevice::at(&point).is_some_and(|device| device.is_detaching) {
        return Err(Error::Detaching);
    }
    Ok(match (needs_view, is_read_only) {
        (true, _) => mounts::bind(&raw::read_only_view(&point)?, target, MountFlags::empty()),
        (false, true) => mounts::bind(&point, target, MountFlags::RDONLY),
        (false, false) => mounts::bind(&point, target, MountFlags::empty()),
    }?)
}

pub fn unpublish(target: &Path) -> Result<()> {
    mounts::remove_draft(target)?;
    // Found through the target, since a pod may have pointed its view elsewhere.
    let view = mounts::is_device_node(target).then(|| LoopDevice::at(target)).flatten().filter(|it| it.is_read_only);
    mounts::remove(target)?;
    Ok(view.filter(|view| view.ensure_unmounted().is_ok()).map_or(Ok(()), |view| view.detach())?)
}

/// Whether the path leads to the volume, or to a read-only view of it.
pub fn is_published(source: &Source, point: &Path) -> anyhow::Result<bool> {
    if mounts::shows(point, source)? {
        return Ok(true);
    }
    let Source::Device { path, .. } = source else { return Ok(false) };
    let is_view = |path| mounts::shows(point, &Source::Device { path, is_blank: false }).unwrap_or(false);
    Ok(raw::views(path)?.into_iter().map(|view| view.path).any(is_view))
}

fn is_same(one: &Mount, other: &Mount) -> bool {
    (&one.device, &one.root) == (&other.device, &other.root)
}

/// Where the kubelet's directory is itself mounted twice, so is the staging path, under another prefix.
pub(super) fn publication<'a>(table: &'a MountTable, staged: &Mount) -> Option<&'a Mount> {
    let is_staging = |mount: &Mount| mount.point.iter().rev().take(2).eq(staged.point.iter().rev().take(2));
    table.iter().find(|mount| is_same(mount, staged) && !is_staging(mount))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_pool_nor_a_second_view_of_the_staging_path_is_a_publication() {
        let staged = "1 0 8:2 / /pool rw - xfs /dev/b rw\n\
                      2 0 8:2 /volumes/a /kubelet/a/globalmount rw - xfs /dev/b rw\n\
                      3 0 8:2 /volumes/a /disk/kubelet/a/globalmount rw - xfs /dev/b rw\n\
                      4 0 8:2 /volumes/b /kubelet/pods/1/b/mount rw - xfs /dev/b rw\n";
        let found = |text: &str| {
            let table = MountTable::parse(text);
            publication(&table, table.at(Path::new("/kubelet/a/globalmount")).unwrap()).map(|it| it.point.clone())
        };
        assert_eq!(found(staged), None);
        let published = format!("{staged}5 0 8:2 /volumes/a /kubelet/pods/2/a/mount rw - xfs /dev/b rw\n");
        assert_eq!(found(&published), Some("/kubelet/pods/2/a/mount".into()));
    }
}
