//! How a new filesystem is made.

use std::{fs::File, os::unix::fs::FileExt, path::Path, process::Command};

use anyhow::{Context, Result};
use berth_csi::FsType;

use crate::{loop_device::LoopDevice, tool};

type Version = (u32, u32);

/// Features that keep an older kernel from mounting XFS. Each came to the kernel and to mkfs.xfs in one version.
const XFS_FEATURES: [(Version, [&str; 2]); 6] = [
    ((4, 9), ["-m", "reflink=0"]),
    ((5, 10), ["-m", "bigtime=0"]),
    ((5, 10), ["-m", "inobtcount=0"]),
    ((5, 19), ["-i", "nrext64=0"]),
    ((6, 10), ["-i", "exchange=0"]),
    ((6, 10), ["-n", "parent=0"]),
];

/// Blocks and sectors have 4Ki, since they are for life and a volume may grow, or come to lie on a disk with such
/// sectors. Nothing is discarded: a new volume has nothing to give back, and on RBD that visits every object.
pub fn format(device: &Path, kind: FsType) -> Result<()> {
    let mkfs = |flags: &[&str]| tool::run(Command::new(format!("mkfs.{kind}")).args(flags).arg(device)).map(drop);
    let ext4 = |extended| mkfs(&["-q", "-F", "-m0", "-b4096", "-E", extended]);
    match kind {
        // A new image is all zeros, and writing them again would be slow. Only e2fsprogs 1.47 and later can be told.
        FsType::Ext4 if LoopDevice::at(device).is_some() => {
            ext4("nodiscard,assume_storage_prezeroed=1").or_else(|_| ext4("nodiscard"))
        }
        FsType::Ext4 => ext4("nodiscard"),
        FsType::Xfs => {
            let kernel = version(&rustix::system::uname().release().to_string_lossy())?;
            let program = version(&tool::run(Command::new("mkfs.xfs").arg("-V"))?)?;
            mkfs(&Vec::from_iter(
                ["-q", "-f", "-K", "-ssize=4096"].into_iter().chain(xfs_features_off(kernel, program)),
            ))
        }
    }
}

/// Empty, as a database wants its directory, and open to any user. A volume of a directory pool is so in either layout.
/// This needs no mount, so it can come before the volume is marked as used, and is repeated after a crash.
pub fn make_like_new_directory(device: &Path, kind: FsType) -> Result<()> {
    let edit =
        |program: &str, arguments: &[&str]| tool::run(Command::new(program).args(arguments).arg(device)).map(drop);
    match kind {
        FsType::Ext4 => ["rmdir lost+found", "set_inode_field / mode 040777"]
            .iter()
            .try_for_each(|request| edit("debugfs", &["-w", "-R", request])),
        FsType::Xfs => edit("xfs_db", &["-x", "-c", "sb 0", "-c", "addr rootino", "-c", "write core.mode 040777"]),
    }
}

/// An ext4 filesystem that was made too small for a journal gets one once it has grown. It must not be mounted.
pub fn add_journal_if_due(device: &Path) -> Result<()> {
    const BLOCKS: u64 = 1024 + 0x04;
    const COMPATIBLE_FEATURES: u64 = 1024 + 0x5c;
    const HAS_JOURNAL: u32 = 0x4;
    /// At 4Ki each, so 32Mi.
    const ENOUGH_BLOCKS: u32 = 8192;
    let (file, mut field) = (File::open(device)?, [0; 4]);
    let mut read = |at| file.read_exact_at(&mut field, at).map(|()| u32::from_le_bytes(field));
    if read(COMPATIBLE_FEATURES)? & HAS_JOURNAL == 0 && read(BLOCKS)? >= ENOUGH_BLOCKS {
        tool::run(Command::new("tune2fs").arg("-j").arg(device))?;
    }
    Ok(())
}

fn xfs_features_off(kernel: Version, program: Version) -> impl Iterator<Item = &'static str> {
    let too_new = XFS_FEATURES.into_iter().filter(move |(since, _)| kernel < *since && *since <= program);
    too_new.flat_map(|(_, option)| option)
}

/// The first two numbers in the text.
fn version(text: &str) -> Result<Version> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|part| part.parse().ok());
    numbers.next().zip(numbers.next()).with_context(|| format!("{text:?} has no version"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ext4_of_any_size_has_large_blocks_and_gets_a_journal_once_it_can() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = |program: &str, flag| tool::run(Command::new(program).arg(flag).arg(file.path())).unwrap();
        file.as_file().set_len(4 << 20).unwrap();
        format(file.path(), FsType::Ext4).unwrap();
        make_like_new_directory(file.path(), FsType::Ext4).unwrap();
        let root = run("debugfs", "-Rls -p");
        assert!(root.contains("/040777/") && !root.contains("lost+found"), "{root}");
        assert!(run("dumpe2fs", "-h").lines().any(|line| line.starts_with("Block size") && line.ends_with(" 4096")));
        for (mib, has_journal) in [(4, false), (64, true)] {
            file.as_file().set_len(mib << 20).unwrap();
            run("resize2fs", "-f");
            add_journal_if_due(file.path()).unwrap();
            assert_eq!(run("dumpe2fs", "-h").contains("has_journal"), has_journal);
        }
    }

    #[test]
    fn xfs_gets_no_feature_that_the_kernel_lacks_and_mkfs_no_option_that_it_lacks() {
        for (kernel, program, off) in [
            ("5.4.0-216-generic", "mkfs.xfs version 6.1.0\n", "-m bigtime=0 -m inobtcount=0 -i nrext64=0"),
            ("4.18.0-553.el8_10.x86_64", "mkfs.xfs version 5.0.0", ""),
            ("6.8-rc1", "mkfs.xfs version 6.18.0", "-i exchange=0 -n parent=0"),
            ("6.1.0-59-amd64", "mkfs.xfs version 6.1.0", ""),
        ] {
            let options = xfs_features_off(version(kernel).unwrap(), version(program).unwrap());
            assert_eq!(Vec::from_iter(options).join(" "), off, "{kernel}");
        }
    }
}
