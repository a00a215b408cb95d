//! Bind mounts and their mount points.

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    mount::{self, MountFlags, UnmountFlags},
};

use crate::{backend::Source, mount_table::MountTable};

/// The path as the mount table spells it. The last part is left alone, as a broken mount cannot be examined.
pub fn resolve(path: &Path) -> PathBuf {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or_else(|| path.to_owned())
}

/// Whether the path leads to this directory, this device or the filesystem on it.
pub fn shows(point: &Path, source: &Source) -> Result<bool> {
    let shown = examine(point)?;
    Ok(match source {
        Source::Directory(path) => examine(path).map(|it| (it.dev(), it.ino()) == (shown.dev(), shown.ino()))?,
        Source::Device { path, .. } if shown.file_type().is_block_device() => examine(path)?.rdev() == shown.rdev(),
        Source::Device { path, .. } => examine(path)?.rdev() == shown.dev(),
    })
}

/// By the mount table, since a broken filesystem can hang whoever examines it.
pub fn is_device_node(point: &Path) -> bool {
    MountTable::read().is_ok_and(|table| table.at(point).is_some_and(|mount| mount.is_device_node()))
}

pub fn examine(path: &Path) -> Result<fs::Metadata> {
    fs::metadata(path).with_context(|| format!("cannot examine {}", path.display()))
}

/// The mount appears with its flags or not at all.
///
/// Flags can only be added to a mount that exists, and the change does not propagate out of a container. So they are
/// set on a draft, and the draft is bound to the target.
pub fn bind(source: &Path, target: &Path, flags: MountFlags) -> Result<()> {
    if flags.is_empty() {
        make_point(target, examine(source)?.is_dir())?;
        return mount::mount_bind(source, target).with_context(|| format!("cannot mount at {}", target.display()));
    }
    let draft = draft_of(target);
    let bound = bind(source, &draft, MountFlags::empty())
        .and_then(|()| restrict(&draft, flags))
        .and_then(|()| bind(&draft, target, MountFlags::empty()));
    bound.and(remove_draft(target))
}

/// Clears what a crash in [`bind`] left.
pub fn remove_draft(target: &Path) -> Result<()> {
    remove(&draft_of(target))
}

pub fn make_point(point: &Path, is_directory: bool) -> Result<()> {
    let made = match is_directory {
        true => DirBuilder::new().mode(0o750).create(point),
        false => File::create_new(point).map(drop),
    };
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !point.is_symlink() => Ok(()),
        made => made.with_context(|| format!("cannot create {}", point.display())),
    }
}

pub fn unmount(point: &Path) -> Result<()> {
    while MountTable::read()?.at(point).is_some() {
        mount::unmount(point, UnmountFlags::NOFOLLOW).with_context(|| format!("cannot unmount {}", point.display()))?;
    }
    Ok(())
}

/// Unmounts, and removes the mount point only if that is empty.
pub fn remove(point: &Path) -> Result<()> {
    unmount(point)?;
    let removed = match point.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_file() && found.len() == 0 => fs::remove_file(point),
        _ => fs::remove_dir(point),
    };
    removed.with_context(|| format!("cannot remove {}", point.display()))
}

fn restrict(point: &Path, flags: MountFlags) -> Result<()> {
    let present = statvfs(point)?.f_flag;
    let restrictions = [
        (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
    ];
    let kept: MountFlags = restrictions.into_iter().filter(|(it, _)| present.contains(*it)).map(|(_, it)| it).collect();
    mount::mount_remount(point, MountFlags::BIND | kept | flags, "").context("cannot set the mount options")
}

fn draft_of(target: &Path) -> PathBuf {
    target.with_added_extension("berth-draft")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_removed_only_if_it_holds_nothing() {
        let root = tempfile::tempdir().unwrap();
        let (directory, file) = (root.path().join("mount"), root.path().join("mount/data"));
        make_point(&directory, true).unwrap();
        fs::write(&file, "kept").unwrap();
        assert!(remove(&directory).is_err() && remove(&file).is_err());

        fs::write(&file, "").unwrap();
        for point in [&file, &directory, &directory] {
            remove(point).unwrap();
            assert!(!point.exists());
        }
    }
}
