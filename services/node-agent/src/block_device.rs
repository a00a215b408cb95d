//! Block devices go by their number, written `major:minor` as the kernel does.

use std::{
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

/// `None` unless the path leads to a block device.
pub fn number(node: impl AsRef<Path>) -> Option<String> {
    let device = node.as_ref().metadata().ok().filter(|found| found.file_type().is_block_device())?.rdev();
    Some(written(device))
}

pub fn written(device: u64) -> String {
    format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))
}

pub fn in_sys(number: &str) -> PathBuf {
    Path::new("/sys/dev/block").join(number)
}
