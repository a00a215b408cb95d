//! What the two drivers do differently.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use berth_crds::Layout;
use berth_csi::{Access, Capability, Sharing};
use berth_model::{Driver, VolumeName};
use tokio::runtime::Handle;

use super::{
    error::{Error, Result},
    filesystem, mkfs, stage,
};
use crate::{
    backend::{Source, VolumeMode},
    unseen_mount::UnseenMount,
    volumes::{Opened, SharedAllocator, Unavailable},
};

/// The kubelet gives a call two minutes, and shows the pod's owner only what a failed one says.
const WAIT_FOR_ZEROING: Duration = Duration::from_secs(60);
const ZEROING_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Where a driver's volumes come from. Every call may block.
pub trait Store: Send + Sync {
    fn driver(&self) -> Driver;

    fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable>;

    fn stage(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()>;

    fn unstage(&self, name: &VolumeName, staging: &Path) -> Result<()>;

    fn open_to_publish(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<Opened>;

    /// Who may use a staged volume, given what the request's access mode says.
    fn sharing(&self, _: &VolumeName, asked: Sharing) -> Result<Sharing> {
        Ok(asked)
    }

    /// With its present size. The kubelet takes a size that is too small as final, for every node.
    fn open_to_expand(&self, name: &VolumeName) -> Result<Opened>;
}

impl Store for SharedAllocator {
    fn driver(&self) -> Driver {
        Driver::Local
    }

    fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable> {
        Handle::current().block_on(self.open(name))
    }

    fn stage(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()> {
        let mode = if how.access == Access::Block { VolumeMode::Block } else { VolumeMode::Filesystem };
        let (runtime, began) = (Handle::current(), Instant::now());
        while let Some(zeroed) = runtime.block_on(self.prepare(name, mode))? {
            if began.elapsed() > WAIT_FOR_ZEROING {
                return Err(Error::Zeroing(zeroed));
            }
            thread::sleep(ZEROING_CHECK_INTERVAL);
        }
        let opened = runtime.block_on(self.open_to_mount(name))?;
        stage::stage(&opened.source, staging, &how.access, || {
            if let (Source::Device { path, is_blank: true }, VolumeMode::Filesystem, Some(Layout::Image)) =
                (&opened.source, mode, opened.layout)
            {
                mkfs::make_like_new_directory(path, filesystem::identify(path, None)?)?;
            }
            Ok(runtime.block_on(self.mark_used(name, mode))?)
        })
    }

    /// Succeeds even if the volume's pool has gone. What stays open is closed when the volume is erased.
    fn unstage(&self, name: &VolumeName, staging: &Path) -> Result<()> {
        stage::unstage(staging)?;
        if let Err(Unavailable::Failed(error)) = Handle::current().block_on(self.close(name)) {
            tracing::warn!(volume = %name, error = format!("{error:#}"), "cannot close an unstaged volume");
        }
        Ok(())
    }

    fn open_to_publish(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<Opened> {
        if stage::was_unstaged_for_move(staging) {
            self.stage(name, staging, how)?;
        }
        Ok(Handle::current().block_on(self.open_to_mount(name))?)
    }

    fn open_to_expand(&self, name: &VolumeName) -> Result<Opened> {
        Ok(Store::open(self, name)?)
    }
}

/// For a device that is filled from a directory. It is formatted first, if it is blank.
pub fn mount_unseen(allocator: &SharedAllocator, name: &VolumeName, kind: Option<&str>) -> anyhow::Result<UnseenMount> {
    let source = allocator.on_volume(name, |backend, pool| {
        backend.prepare(pool, name, VolumeMode::Filesystem)?;
        backend.open(pool, name)
    })?;
    let Source::Device { path, is_blank } = source else { anyhow::bail!("the volume is not a device") };
    let kind = filesystem::prepare(&path, is_blank, kind.map(str::parse).transpose()?)?;
    allocator.on_volume(name, |backend, pool| backend.mark_used(pool, name, VolumeMode::Filesystem))?;
    UnseenMount::new(kind.into_str(), Some(&path), filesystem::own_options(kind)).context("cannot mount the copy")
}
