use std::{
    hash::{BuildHasher, RandomState},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::Result;

use super::{DEEPEST, directory::Directory};
use crate::copy::Meter;

/// A number that any change to the tree alters. It rests on the time of each inode's last change, which no tenant can set.
pub fn fingerprint(root: &Path, hasher: &RandomState, meter: &mut dyn Meter) -> Result<u64> {
    let root = Directory::open(root)?;
    // A write through a mapping sets that time only if its page was clean.
    rustix::fs::syncfs(&root.file)?;
    walk(&root, 0, hasher, meter)
}

fn walk(directory: &Directory, depth: usize, hasher: &RandomState, meter: &mut dyn Meter) -> Result<u64> {
    let stamp = |it: &std::fs::Metadata| hasher.hash_one((it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    let mut sum = stamp(&directory.file.metadata()?);
    for name in directory.names()? {
        meter.advance(0, 0)?;
        // What has gone has changed its directory. What is too deep is refused by the pass.
        sum = sum.wrapping_add(match directory.status(&name)? {
            Some(status) if status.is_dir() && depth < DEEPEST => match directory.enter(&name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
                entered => walk(&entered?, depth + 1, hasher, meter)?,
            },
            status => status.as_ref().map_or(0, stamp),
        });
    }
    Ok(sum)
}
