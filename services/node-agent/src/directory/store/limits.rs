//! The sizes of a pool's volumes. `records/NAME.project` names a volume's quota, out of the reach of its pods.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_crds::Layout;
use berth_model::{Bytes, VolumeName};

use super::{RECORDS, Store, is_real_directory, write_durably};
use crate::{
    backend::{Record, Source, Stage},
    directory::quota::{ProjectId, is_limited_to},
};

impl Store {
    /// Of every volume that the pool has, and of those that it would make with this layout.
    pub fn enforces_sizes(&self, layout: Layout) -> bool {
        self.quota.is_some() || (layout == Layout::Image && self.made_directories().next().is_none())
    }

    /// Also limits a directory that was made before its filesystem had quotas.
    pub fn open_volume(&self, name: &VolumeName) -> Result<Source> {
        let bytes = self.made_size(name)?;
        if self.is_image(name) {
            return self.open_image(name);
        }
        self.enforce(name, bytes)?;
        Ok(Source::Directory(self.data_path(name)))
    }

    pub fn grow(&mut self, name: &VolumeName, bytes: Bytes) -> Result<()> {
        let bytes = bytes.max(self.made_size(name)?);
        // The record comes last, so growth that is cut short is tried again.
        if self.is_image(name) {
            self.image(name).extend(bytes)?;
            self.image(name).resize_device()?;
        } else {
            self.enforce(name, bytes)?;
        }
        let path = self.record_path(name, Stage::Made);
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        write_durably(&path, &serde_json::to_vec(&Record { bytes, ..serde_json::from_slice(&text)? })?)?;
        self.volumes.entry(name.clone()).and_modify(|stored| stored.bytes = bytes);
        Ok(())
    }

    pub(super) fn enforce(&self, name: &VolumeName, bytes: Bytes) -> Result<()> {
        let directory = self.data_path(name);
        let Some(quota) = &self.quota else { return Ok(()) };
        let recorded = self.project(name)?;
        if recorded.is_some() && is_limited_to(&directory, bytes) {
            return Ok(());
        }
        let project = recorded.map_or_else(|| quota.unused_project(), Ok)?;
        // The limit is what marks the project as taken, so it precedes the record.
        quota.limit(project, bytes)?;
        if recorded.is_none() {
            write_durably(&self.project_path(name), format!("{project}\n").as_bytes())?;
        }
        quota.assign(project, &directory, bytes)
    }

    pub(super) fn lift_limit(&self, name: &VolumeName) -> Result<()> {
        let Some(project) = self.project(name)? else { return Ok(()) };
        if let Some(quota) = &self.quota {
            quota.limit(project, Bytes::ZERO)?;
        }
        fs::remove_file(self.project_path(name)).context("cannot remove the record of the quota")
    }

    fn made_size(&self, name: &VolumeName) -> Result<Bytes> {
        let made = self.volumes.get(name).filter(|stored| stored.stage == Some(Stage::Made));
        let bytes = made.context("the volume is not made")?.bytes;
        let is_there =
            if self.is_image(name) { self.image(name).exists() } else { is_real_directory(&self.data_path(name)) };
        ensure!(is_there, "the volume's data has gone");
        Ok(bytes)
    }

    fn project(&self, name: &VolumeName) -> Result<Option<ProjectId>> {
        let path = self.project_path(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read?.parse().map(Some).with_context(|| format!("{} is damaged; remove it", path.display())),
        }
    }

    fn project_path(&self, name: &VolumeName) -> PathBuf {
        self.root.join(RECORDS).join(format!("{name}.project"))
    }
}
