//! An image file, and the loop device that makes it a volume.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_model::Bytes;
use rustix::{
    fs::{FallocateFlags, IFlags, OFlags, fallocate, ioctl_getflags, ioctl_setflags, major, minor},
    io::Errno,
};

use crate::{in_use, loop_device::LoopDevice};

/// Tells Berth's loop devices from an admin's, whatever path they were attached under.
pub const SUFFIX: &str = ".berth";

const SECTOR_SIZES: [usize; 2] = [512, 4096];

pub struct Image(pub PathBuf);

impl Image {
    pub fn exists(&self) -> bool {
        self.0.symlink_metadata().is_ok_and(|found| found.is_file())
    }

    pub fn size(&self) -> Bytes {
        self.0.symlink_metadata().map_or(Bytes::ZERO, |found| Bytes::new(found.len()))
    }

    /// What the filesystem has set aside for it.
    pub fn allocated(&self) -> Bytes {
        self.0.symlink_metadata().map_or(Bytes::ZERO, |found| Bytes::new(512) * found.blocks())
    }

    /// Makes the file if need be, and raises it to this size. The new part reads as zeros.
    pub fn extend(&self, bytes: Bytes) -> Result<()> {
        let extend = || {
            let file = self.open(OFlags::CREATE)?;
            let size = file.metadata()?.len();
            if size == 0 {
                // Btrfs would otherwise copy on each write, and so not use the room that is set aside.
                ioctl_getflags(&file).and_then(|flags| ioctl_setflags(&file, flags | IFlags::NOCOW)).ok();
            }
            if size < bytes.get() {
                let allocated = allocate(&file, size, bytes.get());
                // Also gives back what a failed attempt took.
                file.set_len(if allocated.is_ok() { bytes.get() } else { size })?;
                allocated?;
            }
            file.sync_all()
        };
        extend().with_context(|| format!("cannot make {} {bytes} large", self.0.display()))
    }

    /// A loop device turns a request to write zeros into a hole, whose room others could then take.
    pub fn fill_holes(&self) -> io::Result<()> {
        let size = self.size();
        if self.allocated() < size { allocate(&self.open(OFlags::empty())?, 0, size.get()) } else { Ok(()) }
    }

    /// The image's one loop device.
    pub fn attach(&self) -> Result<PathBuf> {
        if let Some(device) = self.device()? {
            let is_leaving = device.is_detaching && ensure_unmounted(&device).is_ok();
            ensure!(!is_leaving, "{} is being detached, but a process still has it open", device.path.display());
            return Ok(device.path);
        }
        let sector_size = self.direct_io_size();
        if sector_size.is_none() {
            tracing::warn!(image = %self.0.display(), "the filesystem has no direct I/O, so the data is cached twice");
        }
        let device = LoopDevice::attach(&self.0, sector_size, false)?;
        // A discard would give away the room that is set aside.
        if let Err(error) = fs::write(queue(&device).join("discard_max_bytes"), "0") {
            tracing::warn!(device = %device.path.display(), %error, "cannot turn off discards");
        }
        Ok(device.path)
    }

    /// Lets its loop device, if it has one, show the file's present size.
    pub fn resize_device(&self) -> Result<()> {
        self.device()?.as_ref().map_or(Ok(()), LoopDevice::resize)
    }

    /// Never from under a mount: the device's number would go to the next image, and the pod could open that.
    pub fn detach(&self) -> Result<()> {
        let Some(device) = self.device()? else { return Ok(()) };
        ensure_unmounted(&device)?;
        // Newer kernels keep the limit for the device's next user.
        let queue = queue(&device);
        fs::read(queue.join("discard_max_hw_bytes"))
            .and_then(|max| fs::write(queue.join("discard_max_bytes"), max))
            .ok();
        device.detach()
    }

    pub fn ensure_detached(&self) -> Result<()> {
        self.detach()?;
        self.device()?.map_or(Ok(()), |device| Err(anyhow::anyhow!("a process has {} open", device.path.display())))
    }

    fn device(&self) -> Result<Option<LoopDevice>> {
        Ok(LoopDevice::all_over(&self.0)?.into_iter().find(|device| !device.is_read_only))
    }

    /// The smallest sector in which the file can be read past the page cache.
    fn direct_io_size(&self) -> Option<u32> {
        let file = self.open(OFlags::DIRECT).ok()?;
        let mut buffer = vec![0; 2 * SECTOR_SIZES[1]];
        let start = buffer.as_ptr().align_offset(SECTOR_SIZES[1]);
        let size = SECTOR_SIZES.into_iter().find(|size| file.read_exact_at(&mut buffer[start..][..*size], 0).is_ok());
        size.map(|size| size as u32)
    }

    fn open(&self, flags: OFlags) -> io::Result<File> {
        let flags = (flags | OFlags::NOFOLLOW).bits().cast_signed();
        File::options().read(true).write(true).mode(0o600).custom_flags(flags).open(&self.0)
    }
}

fn allocate(file: &File, from: u64, to: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, from, to - from) {
        // The file stays sparse, and the pool still counts all of it as promised.
        Err(Errno::OPNOTSUPP) => Ok(()),
        allocated => Ok(allocated?),
    }
}

fn ensure_unmounted(device: &LoopDevice) -> Result<()> {
    let number = device.path.metadata()?.rdev();
    in_use::ensure_device_unmounted(major(number), minor(number))
}

fn queue(device: &LoopDevice) -> PathBuf {
    Path::new("/sys/block").join(device.path.file_name().unwrap_or_default()).join("queue")
}
