//! How a new filesystem is made.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use berth_csi::FsType;

use crate::tool;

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
    let mut mkfs = Command::new(format!("mkfs.{kind}"));
    match kind {
        FsType::Ext4 => mkfs.args(["-q", "-F", "-m0", "-b4096", "-Enodiscard"]),
        FsType::Xfs => {
            let kernel = version(&rustix::system::uname().release().to_string_lossy())?;
            let program = version(&tool::run(Command::new("mkfs.xfs").arg("-V"))?)?;
            mkfs.args(["-q", "-f", "-K", "-ssize=4096"]).args(xfs_features_off(kernel, program))
        }
    };
    tool::run(mkfs.arg(device)).map(drop)
}

/// Empty, as a database wants its directory, and open to any user. A volume of a directory pool is so in either layout.
pub fn make_like_new_directory(root: &Path) {
    fs::remove_dir(root.join("lost+found")).ok();
    if let Err(error) = fs::set_permissions(root, Permissions::from_mode(0o777)) {
        tracing::warn!(volume = %root.display(), %error, "cannot open a new volume to all users");
    }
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
