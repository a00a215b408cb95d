//! XFS project quotas. xfs_quota exits with 0 after many of its failures, so limits are read back from the kernel.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    process::Command,
    str::FromStr,
};

use anyhow::{Context, Result, ensure};
use berth_model::Bytes;

use crate::{mount_table::MountTable, tool};

/// A filesystem that enforces project quotas.
pub struct Quota {
    mount_point: PathBuf,
}

/// One of Berth's projects. They are far above those that admins, the kubelet and container runtimes count up from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProjectId(u32);

impl Quota {
    pub fn of(path: &Path, table: &MountTable) -> Option<Self> {
        // ext4 has project quotas too, but lets root write past them.
        let mount = table.holding(path).filter(|mount| mount.kind == "xfs" && mount.filesystem_has("prjquota"))?;
        Some(Self { mount_point: mount.point.clone() })
    }

    /// A project that has neither files nor limits anywhere on the filesystem.
    pub fn unused_project(&self) -> Result<ProjectId> {
        let report = self.run("report -p -n -N", &self.mount_point)?;
        ProjectId::unused(&report, uuid::Uuid::new_v4().as_fields().0)
    }

    /// A limit of zero is none.
    pub fn limit(&self, project: ProjectId, bytes: Bytes) -> Result<()> {
        let command = format!("limit -p bhard={} ihard={} {project}", bytes.get(), inodes(bytes));
        self.run(&command, &self.mount_point).map(drop)
    }

    /// Puts the directory and all that it holds in the project, unless its limit already applies.
    pub fn assign(&self, project: ProjectId, directory: &Path, bytes: Bytes) -> Result<()> {
        if !is_limited_to(directory, bytes) {
            // xfs_quota splits its commands at spaces, so the path stays out of them.
            self.run(&format!("project -s -p . {project}"), directory)?;
        }
        ensure!(is_limited_to(directory, bytes), "xfs_quota did not limit {} to {bytes}", directory.display());
        Ok(())
    }

    fn run(&self, command: &str, directory: &Path) -> Result<String> {
        tool::run(Command::new("xfs_quota").args(["-x", "-c", command]).arg(&self.mount_point).current_dir(directory))
    }
}

/// Inside a project, XFS gives the limits as its size.
pub fn is_limited_to(directory: &Path, bytes: Bytes) -> bool {
    rustix::fs::statvfs(directory)
        .is_ok_and(|stats| Bytes::new(stats.f_frsize) * stats.f_blocks == bytes && stats.f_files <= inodes(bytes))
}

/// Inodes take no blocks of the quota. One for each block never stops a volume whose files hold data.
fn inodes(bytes: Bytes) -> u64 {
    bytes.get() / Bytes::kib(4).get()
}

impl ProjectId {
    const FIRST: u32 = 1 << 30;
    const END: u32 = 1 << 31;

    /// Starting at random keeps a pool that moves to another filesystem clear of the pools there.
    fn unused(report: &str, random: u32) -> Result<Self> {
        let id = |line: &str| line.split_whitespace().next()?.strip_prefix('#')?.parse().ok();
        let taken: BTreeSet<u32> = report.lines().filter_map(id).collect();
        ensure!(!taken.is_empty(), "xfs_quota lists no projects, not even the default one; it needs root and /dev");
        let start = Self::FIRST + random % (Self::END - Self::FIRST);
        let mut candidates = (start..Self::END).chain(Self::FIRST..start);
        candidates.find(|id| !taken.contains(id)).map(Self).context("every project id is taken")
    }
}

impl FromStr for ProjectId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.trim().parse()?;
        ensure!((Self::FIRST..Self::END).contains(&id), "project {id} is not one of Berth's");
        Ok(Self(id))
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_with_files_or_a_limit_is_never_chosen() {
        let report =
            "#0   0 0 0 00 [--------]\n#1073741824 4 0 0 00 [--------]\n#2147483647 0 0 1024 00 [--------]\n\n";
        assert_eq!(ProjectId::unused(report, 0).unwrap(), ProjectId(1_073_741_825));
        assert_eq!(ProjectId::unused(report, u32::MAX).unwrap(), ProjectId(1_073_741_825));
        assert!(ProjectId::unused("", 0).is_err());
        assert!("7".parse::<ProjectId>().is_err());
    }

    #[test]
    fn only_enforced_project_quotas_on_xfs_count() {
        for (filesystem, is_enforced) in
            [("xfs /dev/b rw,prjquota", true), ("xfs /dev/b rw,pqnoenforce", false), ("ext4 /dev/b rw,prjquota", false)]
        {
            let table = MountTable::parse(&format!("1 0 8:2 / /disk rw - {filesystem}"));
            assert_eq!(Quota::of(Path::new("/disk/pool"), &table).is_some(), is_enforced, "{filesystem}");
        }
    }
}
