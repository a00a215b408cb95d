//! The filesystem on a block device, wherever the device comes from.

use std::{fs::File, os::unix::fs::FileExt, path::Path, process::Command};

use anyhow::Context;
use berth_csi::FsType;

use super::{
    error::{Error, Result},
    mkfs,
};
use crate::{
    mount_table::{Mount, MountTable},
    tool,
};

const BLKID_FOUND_NOTHING: i32 = 2;
/// Clean, repaired, and repaired with advice to reboot.
const E2FSCK_SOUND: [i32; 4] = [0, 1, 2, 3];
const XFS_MAGIC: &[u8] = b"XFSB";
/// The superblock's byte that mkfs.xfs sets first and clears last.
const XFS_IN_PROGRESS: usize = 126;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Content {
    /// Also an interrupted mkfs.ext4, which writes its superblock last.
    NoSignature,
    UnfinishedXfs,
    Signature(String),
}

#[derive(Debug, PartialEq, Eq)]
enum Plan {
    Format(FsType),
    Keep(FsType),
}

/// Leaves a filesystem on the device, and says which. `is_blank` means that nobody was ever given the device.
pub fn prepare(device: &Path, is_blank: bool, wanted: Option<FsType>) -> Result<FsType> {
    match plan(probe(device)?, is_blank, wanted)? {
        Plan::Format(kind) => {
            tracing::info!(device = %device.display(), %kind, "formatting");
            mkfs::format(device, kind)?;
            Ok(kind)
        }
        Plan::Keep(FsType::Ext4) => {
            tool::run_accepting(Command::new("e2fsck").arg("-p").arg(device), &E2FSCK_SOUND)?;
            if let Err(error) = mkfs::add_journal_if_due(device) {
                tracing::warn!(device = %device.display(), "cannot add a journal: {error:#}");
            }
            Ok(FsType::Ext4)
        }
        // XFS replays its log as it is mounted.
        Plan::Keep(FsType::Xfs) => Ok(FsType::Xfs),
    }
}

/// The filesystem that the device has already.
pub fn identify(device: &Path, wanted: Option<FsType>) -> Result<FsType> {
    match plan(probe(device)?, true, wanted)? {
        Plan::Keep(kind) => Ok(kind),
        Plan::Format(_) => Err(Error::NothingToRead),
    }
}

/// A copy of XFS has its source's UUID, and by default only one of the two could be mounted.
pub fn own_options(kind: FsType) -> &'static [&'static str] {
    if kind == FsType::Xfs { &["nouuid"] } else { &[] }
}

pub fn mount(device: &Path, point: &Path, kind: FsType, options: &str) -> anyhow::Result<()> {
    let options = &[&[options], own_options(kind)].concat().join(",");
    tool::run(Command::new("mount").args(["-n", "-t", kind.into_str(), "-o", options]).args([device, point])).map(drop)
}

/// Grows a mounted filesystem to fill its device.
pub fn grow(device: &Path, mount: &Mount, table: &MountTable) -> Result<()> {
    let writable = table.iter().find(|other| other.device == mount.device && !other.is_read_only).unwrap_or(mount);
    match mount.kind.parse()? {
        FsType::Ext4 => tool::run(Command::new("resize2fs").arg(device))?,
        FsType::Xfs => tool::run(Command::new("xfs_growfs").arg("-d").arg(&writable.point))?,
    };
    Ok(())
}

fn plan(content: Content, is_blank: bool, wanted: Option<FsType>) -> Result<Plan> {
    match content {
        Content::NoSignature | Content::UnfinishedXfs if is_blank => Ok(Plan::Format(wanted.unwrap_or_default())),
        Content::NoSignature | Content::UnfinishedXfs => Err(Error::NoFilesystem),
        Content::Signature(found) => match found.parse() {
            Ok(kind) if wanted.is_none_or(|wanted| wanted == kind) => Ok(Plan::Keep(kind)),
            _ => Err(Error::OtherContent { found, wanted: wanted.unwrap_or_default() }),
        },
    }
}

fn probe(device: &Path) -> anyhow::Result<Content> {
    // blkid answers alike for a device that is empty and one that it cannot read, so reading comes first.
    let mut start = [0; 4096];
    let read = File::open(device).and_then(|file| file.read_exact_at(&mut start, 0));
    read.with_context(|| format!("cannot read {}", device.display()))?;
    if start.starts_with(XFS_MAGIC) && start[XFS_IN_PROGRESS] != 0 {
        return Ok(Content::UnfinishedXfs);
    }
    let mut blkid = Command::new("blkid");
    let report = tool::run_accepting(blkid.args(["-p", "-o", "export"]).arg(device), &[0, BLKID_FOUND_NOTHING])?;
    let value = |key| report.lines().find_map(|line| line.strip_prefix(key));
    let table = value("PTTYPE=").map(|kind| format!("a {kind} partition table"));
    Ok(value("TYPE=").map(str::to_owned).or(table).map_or(Content::NoSignature, Content::Signature))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_device_that_was_never_used_and_has_no_signature_is_formatted() {
        for content in [Content::NoSignature, Content::UnfinishedXfs] {
            assert_eq!(plan(content.clone(), true, None).unwrap(), Plan::Format(FsType::Ext4));
            assert_eq!(plan(content.clone(), true, Some(FsType::Xfs)).unwrap(), Plan::Format(FsType::Xfs));
            assert!(matches!(plan(content, false, None), Err(Error::NoFilesystem)));
        }
        for is_blank in [true, false] {
            let holding = |found: &str, wanted| plan(Content::Signature(found.into()), is_blank, wanted);
            assert_eq!(holding("xfs", None).unwrap(), Plan::Keep(FsType::Xfs));
            assert_eq!(holding("ext4", Some(FsType::Ext4)).unwrap(), Plan::Keep(FsType::Ext4));
            for (found, wanted) in [("xfs", Some(FsType::Ext4)), ("crypto_LUKS", None), ("LVM2_member", None)] {
                assert!(matches!(holding(found, wanted), Err(Error::OtherContent { .. })), "{found}");
            }
        }
    }
}
