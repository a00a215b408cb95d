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
    fs::{FallocateFlags, IFlags, OFlags, fallocate, ioctl_getflags, ioctl_setflags},
    io::Errno,
};

use crate::loop_device::LoopDevice;

/// Tells Berth's loop devices from an admin's, whatever path they were attached under.
pub const SUFFIX: &str = ".berth";

pub const SECTOR_SIZES: [u32; 2] = [512, 4096];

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

    /// The image's one loop device. It has direct I/O if its sectors are no smaller than `direct_io_size`.
    pub fn attach(&self, sector_size: u32, direct_io_size: Option<u32>) -> Result<PathBuf> {
        if let Some(device) = self.device()? {
            let is_leaving = device.is_detaching && device.ensure_unmounted().is_ok();
            ensure!(!is_leaving, "{} is being detached, but a process still has it open", device.path.display());
            return Ok(device.path);
        }
        let is_direct = direct_io_size.is_some_and(|size| size <= sector_size);
        if !is_direct {
            tracing::warn!(image = %self.0.display(), "direct I/O is not to be had, so the data is cached twice");
        }
        let device = LoopDevice::attach(&self.0, sector_size, is_direct, false)?;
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
        device.ensure_unmounted()?;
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

    /// The one through which it can be written to.
    pub fn device(&self) -> Result<Option<LoopDevice>> {
        // So that an agent that mounts nothing needs no `losetup`.
        let name = self.0.file_name().unwrap_or_default();
        let has_its_name = |device: fs::DirEntry| {
            let backing = fs::read_to_string(device.path().join("loop/backing_file"));
            backing.is_ok_and(|path| Path::new(path.trim_end()).ends_with(name))
        };
        if !fs::read_dir("/sys/block").into_iter().flatten().flatten().any(has_its_name) {
            return Ok(None);
        }
        Ok(LoopDevice::all_over(&self.0)?.into_iter().find(|device| !device.is_read_only))
    }

    fn open(&self, flags: OFlags) -> io::Result<File> {
        let flags = (flags | OFlags::NOFOLLOW).bits().cast_signed();
        File::options().read(true).write(true).mode(0o600).custom_flags(flags).open(&self.0)
    }
}

/// The smallest sector in which a file can be read past the page cache. It must hold data: any read of a hole succeeds.
pub fn direct_io_size(file: &Path) -> Option<u32> {
    let file = File::options().read(true).custom_flags(OFlags::DIRECT.bits().cast_signed()).open(file).ok()?;
    let mut buffer = vec![0; 2 * SECTOR_SIZES[1] as usize];
    let start = buffer.as_ptr().align_offset(SECTOR_SIZES[1] as usize);
    SECTOR_SIZES.into_iter().find(|size| file.read_at(&mut buffer[start..][..*size as usize], 0).is_ok())
}

fn allocate(file: &File, from: u64, to: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, from, to - from) {
        // The file stays sparse, and the pool still counts all of it as promised.
        Err(Errno::OPNOTSUPP) => Ok(()),
        allocated => Ok(allocated?),
    }
}

fn queue(device: &LoopDevice) -> PathBuf {
    Path::new("/sys/block").join(device.path.file_name().unwrap_or_default()).join("queue")
}
