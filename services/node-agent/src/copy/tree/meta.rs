//! A file's owner, mode, times and extended attributes, which include its ACLs and capabilities.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, Timespec, Timestamps, XattrFlags, lgetxattr, llistxattr, llistxattr_query, lremovexattr,
        lsetxattr, utimensat,
    },
    io::Errno,
};
use serde::{Deserialize, Serialize};

/// The kernel's limit, for a list and for a value.
const LONGEST: usize = 64 << 10;
/// The node's policy gives every file one, and the container runtime sets it again at each mount.
const LABEL: &[u8] = b"security.selinux";
/// XFS shows an ACL a second time under these names.
const XFS_ACL: &[u8] = b"trusted.SGI_ACL_";

type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meta {
    /// With the file's type.
    pub(super) mode: u32,
    owner: (u32, u32),
    pub(super) modified: (i64, i64),
    accessed: (i64, i64),
    attributes: Attributes,
}

impl Meta {
    /// `path` is not followed at its end.
    pub(super) fn read(path: &Path, status: &Metadata) -> io::Result<Self> {
        let (owner, accessed) = ((status.uid(), status.gid()), (status.atime(), status.atime_nsec()));
        Ok(Self { mode: status.mode(), owner, modified: modified(status), accessed, attributes: attributes(path)? })
    }

    pub(super) fn weight(&self) -> usize {
        self.attributes.iter().map(|(name, value)| 2 * size_of::<Vec<u8>>() + name.len() + value.len()).sum()
    }

    /// In this order, since a new owner clears capabilities and the set-user-id bit, and an ACL changes the mode.
    pub(super) fn apply(&self, path: &Path) -> io::Result<()> {
        let status = path.symlink_metadata()?;
        let mut has_changed = (status.uid(), status.gid()) != self.owner;
        if has_changed {
            lchown(path, Some(self.owner.0), Some(self.owner.1))?;
        }
        let present = attributes(path)?;
        for name in present.keys().filter(|name| !self.attributes.contains_key(*name) && *name != LABEL) {
            lremovexattr(path, &name[..])?;
            has_changed = true;
        }
        for (name, value) in self.attributes.iter().filter(|(name, value)| present.get(*name) != Some(value)) {
            lsetxattr(path, &name[..], value, XattrFlags::empty())
                .or_else(|error| (name == LABEL).then_some(()).ok_or(error))?;
            has_changed = true;
        }
        if !status.is_symlink() && (has_changed || status.mode() != self.mode) {
            fs::set_permissions(path, Permissions::from_mode(self.mode & 0o7777))?;
        }
        if modified(&status) != self.modified {
            let [last_access, last_modification] =
                [self.accessed, self.modified].map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
            utimensat(CWD, path, &Timestamps { last_access, last_modification }, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}

pub(super) fn modified(status: &Metadata) -> (i64, i64) {
    (status.mtime(), status.mtime_nsec())
}

fn attributes(path: &Path) -> io::Result<Attributes> {
    // Most files have none, which needs no buffer to learn.
    if matches!(llistxattr_query(path), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Attributes::new());
    }
    let (mut names, mut value, mut all) = (vec![0; LONGEST], vec![0; LONGEST], Attributes::new());
    let length = llistxattr(path, &mut names[..])?;
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty() && !name.starts_with(XFS_ACL)) {
        match lgetxattr(path, name, &mut value[..]) {
            Err(Errno::NODATA) => {}
            length => drop(all.insert(name.to_vec(), value[..length?].to_vec())),
        }
    }
    Ok(all)
}
