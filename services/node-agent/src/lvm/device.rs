//! What the agent does to a block device without LVM.

use std::{
    fs,
    fs::File,
    io,
    io::{Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result};
use berth_model::Bytes;
use rustix::fs::{Mode, OFlags};

use crate::{block_device, in_use};

pub const SYS_BLOCK: &str = "/sys/block";

/// Signatures lie near the ends of a device. The farthest in is LUKS2's second header, at 4Mi.
const WIPED_AT_EACH_END: Bytes = Bytes::mib(5);

pub fn probe(node: &Path) -> io::Result<()> {
    File::open(node)?.read_exact(&mut [0])
}

pub fn sector_size(node: &Path) -> io::Result<u32> {
    Ok(rustix::fs::ioctl_blksszget(File::open(node)?)?)
}

/// A filesystem holds its device until its last user has gone, in whatever mount namespace.
pub fn ensure_unheld(node: &Path) -> Result<()> {
    let alone = rustix::fs::open(node, OFlags::EXCL | OFlags::CLOEXEC, Mode::empty());
    alone.map(drop).with_context(|| format!("{} is still in use", node.display()))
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

/// Whether the device's start is as [`wipe`] leaves it.
pub fn is_wiped(node: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(node)?.take(WIPED_AT_EACH_END.get()).read_to_end(&mut start)?;
    Ok(start == vec![0; start.len()])
}

/// Device numbers are used again, so a node that was left behind can lead to another tenant's volume.
pub fn leads_to(node: &Path, dm_uuid: &str) -> bool {
    block_device::number(node).is_some_and(|number| has_uuid(&block_device::in_sys(&number), dm_uuid))
}

pub fn remove_if_stale(node: &Path, dm_uuid: &str) -> io::Result<()> {
    if node.is_symlink() || node.exists() {
        if leads_to(node, dm_uuid) {
            return Ok(());
        }
        tracing::warn!(node = %node.display(), "removing a stale device node");
        fs::remove_file(node)?;
    }
    Ok(())
}

pub fn ensure_unmounted(dm_uuid: &str) -> Result<()> {
    number_of(Path::new(SYS_BLOCK), dm_uuid)?.map_or(Ok(()), |number| in_use::ensure_device_unmounted(&number))
}

pub fn is_raw_in_use(dm_uuid: &str) -> bool {
    number_of(Path::new(SYS_BLOCK), dm_uuid).ok().flatten().is_some_and(|number| in_use::is_raw_in_use(&number))
}

/// `None` for a volume that is not active.
pub fn number_of(sys_block: &Path, dm_uuid: &str) -> Result<Option<String>> {
    for device in fs::read_dir(sys_block)? {
        let device = device?.path();
        if has_uuid(&device, dm_uuid) {
            return Ok(Some(fs::read_to_string(device.join("dev"))?.trim_end().into()));
        }
    }
    Ok(None)
}

fn has_uuid(device: &Path, dm_uuid: &str) -> bool {
    fs::read_to_string(device.join("dm/uuid")).is_ok_and(|found| found.trim_end() == dm_uuid)
}
