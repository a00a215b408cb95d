use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use berth_model::Bytes;
use rustix::fs::{StatVfsMountFlags, statvfs};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filesystem {
    pub device: u64,
    /// What the kubelet takes its percentages of.
    pub total: Bytes,
    pub used: Bytes,
    /// To an unprivileged writer, so without the blocks kept for root.
    pub available: Bytes,
    pub is_kubelets: bool,
    pub is_read_only: bool,
    pub is_out_of_inodes: bool,
}

impl Filesystem {
    /// As it would be without files of this size.
    pub fn without(self, files: Bytes) -> Self {
        let files = files.min(self.used);
        Self { used: self.used - files, available: self.available + files, ..self }
    }
}

/// Reads the filesystem that holds a path.
pub trait Gauge: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<Filesystem>;
}

pub struct Host {
    pub kubelet_dir: PathBuf,
}

impl Gauge for Host {
    fn read(&self, path: &Path) -> io::Result<Filesystem> {
        let device = fs::metadata(path)?.dev();
        let stats = statvfs(path)?;
        let blocks = |count| Bytes::new(stats.f_frsize) * count;
        let holds = |path: &Path| fs::metadata(path).is_ok_and(|found| found.dev() == device);
        Ok(Filesystem {
            device,
            total: blocks(stats.f_blocks),
            used: blocks(stats.f_blocks) - blocks(stats.f_bfree),
            available: blocks(stats.f_bavail),
            // In a container, the machine id is all that is mounted from the host's root.
            is_kubelets: holds(&self.kubelet_dir) || holds(Path::new("/")) || holds(Path::new("/etc/machine-id")),
            is_read_only: stats.f_flag.contains(StatVfsMountFlags::RDONLY),
            // A filesystem that makes inodes on demand reports none at all.
            is_out_of_inodes: stats.f_files > 0 && stats.f_favail == 0,
        })
    }
}
