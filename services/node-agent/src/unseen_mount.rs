//! A mount that is in no directory. Nobody else can reach it, and it ends with this process.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen,
};

pub struct UnseenMount(OwnedFd);

impl UnseenMount {
    /// It needs Linux 5.2.
    pub fn new(kind: &str, device: Option<&Path>, flags: &[&str]) -> io::Result<Self> {
        let filesystem = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        device.into_iter().try_for_each(|device| fsconfig_set_string(&filesystem, "source", device))?;
        flags.iter().try_for_each(|flag| fsconfig_set_flag(&filesystem, *flag))?;
        fsconfig_create(&filesystem)?;
        let harmless = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
        Ok(Self(fsmount(&filesystem, FsMountFlags::FSMOUNT_CLOEXEC, harmless)?))
    }

    /// Of its root, for this process.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/.", self.0.as_raw_fd()).into()
    }
}
