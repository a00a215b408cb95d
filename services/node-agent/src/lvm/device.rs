//! What the agent does to a block device without LVM.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use berth_model::Bytes;
use rustix::fs::{major, minor};

use crate::in_use;

/// Signatures lie near the ends of a device. The farthest in is LUKS2's second header, at 4Mi.
const WIPED_AT_EACH_END: Bytes = Bytes::mib(5);

pub fn probe(node: &Path) -> io::Result<()> {
    File::open(node)?.read_exact(&mut [0])
}

pub fn wipe(node: &Path) -> io::Result<()> {
    let mut device = File::options().write(true).open(node)?;
    let size = device.seek(SeekFrom::End(0))?;
    let length = size.min(WIPED_AT_EACH_END.get());
    let zeros = vec![0; length as usize];
    device.write_all_at(&zeros, 0)?;
    device.write_all_at(&zeros, size - length)?;
    device.sync_all()
}

pub fn ensure_unmounted(node: &Path) -> anyhow::Result<()> {
    match node.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        found => {
            let number = found?.rdev();
            in_use::ensure_device_unmounted(major(number), minor(number))
        }
    }
}
