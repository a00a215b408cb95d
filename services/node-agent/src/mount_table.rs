//! The kernel's list of mounts. It outlives the agent, so it is the only record of what is staged and published.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// In the order of mounting.
pub struct MountTable(Vec<Mount>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// As `major:minor`.
    pub device: String,
    /// What is mounted, as a path within its filesystem.
    pub root: PathBuf,
    pub point: PathBuf,
    pub is_read_only: bool,
    pub kind: String,
    filesystem_options: String,
}

impl MountTable {
    pub fn read() -> Result<Self> {
        let text = fs::read("/proc/self/mountinfo").context("cannot list the mounts")?;
        Ok(Self::parse(&String::from_utf8_lossy(&text)))
    }

    pub fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(Mount::parse).collect())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.0.iter()
    }

    /// The topmost mount at a path without symbolic links.
    pub fn at(&self, point: &Path) -> Option<&Mount> {
        self.iter().rfind(|mount| mount.point == point)
    }

    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|point| self.at(point))
    }
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (own, filesystem) = line.split_once(" - ")?;
        let (mut own, mut filesystem) = (own.split(' ').skip(2), filesystem.split(' '));
        Some(Self {
            device: own.next()?.into(),
            root: unescape(own.next()?),
            point: unescape(own.next()?),
            is_read_only: own.next()?.split(',').any(|option| option == "ro"),
            kind: filesystem.next()?.into(),
            filesystem_options: filesystem.nth(1)?.into(),
        })
    }

    /// A bind mount of a node in `/dev`, as a raw block volume is.
    pub fn is_device_node(&self) -> bool {
        self.kind.ends_with("tmpfs")
    }

    pub fn filesystem_has(&self, option: &str) -> bool {
        self.filesystem_options.split(',').any(|set| set == option)
    }
}

fn unescape(field: &str) -> PathBuf {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_and_nearest_mount_holds_a_path() {
        let table = MountTable::parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
             2 1 8:2 / /my\\040disk rw shared:1 master:2 - ext4 /dev/sda2 rw\n\
             3 2 8:3 /part /my\\040disk ro,noatime - xfs /dev/sda3 rw,prjquota\n",
        );
        let mount = table.holding(Path::new("/my disk/pool")).unwrap();
        assert_eq!((mount.device.as_str(), mount.kind.as_str(), mount.is_read_only), ("8:3", "xfs", true));
        assert!(mount.filesystem_has("prjquota") && !mount.filesystem_has("quota"));
        assert_eq!(table.holding(Path::new("/my disks")).unwrap().device, "8:1");
        assert_eq!(table.at(Path::new("/my disk/pool")), None);
    }
}
