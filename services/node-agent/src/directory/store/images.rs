//! A pool's image volumes. `records/NAME.blank` exists from before an image does until a pod is first given it.
//! `records/NAME.sector` keeps its sector size, on which what a pod writes may depend, should the pool change disks.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use berth_crds::Layout;
use berth_model::{Bytes, VolumeName};

use super::{ID, IMAGES, RECORDS, Store, ensure_directory, remove_durably, sync_parent, write_durably};
use crate::{
    backend::{Contents, Source, Stage},
    directory::image::{Image, SECTOR_SIZES, SUFFIX, direct_io_size},
};

impl Store {
    /// For a name among [`Self::volumes`], all of which have been checked.
    pub fn image(&self, name: &VolumeName) -> Image {
        Image(self.root.join(IMAGES).join(format!("{name}{SUFFIX}")))
    }

    pub fn is_image(&self, name: &VolumeName) -> bool {
        self.volumes.get(name).is_some_and(|stored| stored.layout == Some(Layout::Image))
    }

    /// The part of the pool's promises that the filesystem has set aside already.
    pub fn allocated(&self) -> Bytes {
        self.live_images().map(|(image, bytes)| image.allocated().min(bytes)).sum()
    }

    pub fn fill_holes(&self) {
        for (image, _) in self.live_images() {
            if let Err(error) = image.fill_holes() {
                tracing::debug!(image = %image.0.display(), %error, "cannot set an image's room aside again");
            }
        }
    }

    pub fn mark_used(&self, name: &VolumeName) -> Result<()> {
        remove_durably(&self.blank_path(name))
    }

    pub(super) fn has_blank_mark(&self, name: &VolumeName) -> bool {
        self.blank_path(name).exists()
    }

    pub(super) fn make_image(&self, name: &VolumeName, bytes: Bytes) -> Result<()> {
        let (image, directory) = (self.image(name), self.root.join(IMAGES));
        ensure_directory(&directory)?;
        sync_parent(&directory)?;
        if !image.exists() {
            write_durably(&self.blank_path(name), b"")?;
            let sector_size = direct_io_size(&self.root.join(ID)).unwrap_or(SECTOR_SIZES[0]);
            write_durably(&self.sector_path(name), format!("{sector_size}\n").as_bytes())?;
        }
        image.extend(bytes)?;
        Ok(sync_parent(&image.0)?)
    }

    pub(super) fn open_image(&self, name: &VolumeName) -> Result<Source> {
        let path = self.image(name).attach(self.sector_size(name), direct_io_size(&self.root.join(ID)))?;
        Ok(Source::Device { path, is_blank: self.has_blank_mark(name) })
    }

    pub fn image_contents(&self, name: &VolumeName) -> Result<Contents> {
        let path = self.image(name).0;
        // An admin may have copied data into an image that no pod has had.
        let is_blank = self.has_blank_mark(name) && crate::lvm::is_wiped(&path)?;
        Ok(Contents::Blocks { path, sector_size: self.sector_size(name), is_blank })
    }

    /// For an image that has never been attached.
    pub fn set_sector_size(&self, name: &VolumeName, size: u32) -> Result<()> {
        ensure!(SECTOR_SIZES.contains(&size), "an image cannot have sectors of {size} bytes");
        if self.sector_size(name) == size {
            Ok(())
        } else {
            write_durably(&self.sector_path(name), format!("{size}\n").as_bytes())
        }
    }

    fn sector_size(&self, name: &VolumeName) -> u32 {
        let recorded = fs::read_to_string(self.sector_path(name)).ok().and_then(|text| text.trim().parse().ok());
        recorded.or_else(|| direct_io_size(&self.root.join(ID))).unwrap_or(SECTOR_SIZES[0])
    }

    pub(super) fn forget_image(&self, name: &VolumeName) -> Result<()> {
        if self.is_image(name) {
            sync_parent(&self.image(name).0)?;
        }
        [self.blank_path(name), self.sector_path(name)].iter().try_for_each(|path| remove_durably(path))
    }

    fn sector_path(&self, name: &VolumeName) -> PathBuf {
        self.root.join(RECORDS).join(format!("{name}.sector"))
    }

    fn blank_path(&self, name: &VolumeName) -> PathBuf {
        self.root.join(RECORDS).join(format!("{name}.blank"))
    }

    fn live_images(&self) -> impl Iterator<Item = (Image, Bytes)> {
        let live = self.volumes.iter().filter(|(name, it)| self.is_image(name) && it.stage != Some(Stage::Erasing));
        live.map(|(name, stored)| (self.image(name), stored.bytes))
    }
}
