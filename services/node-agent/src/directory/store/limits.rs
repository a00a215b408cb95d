//! The sizes of a pool's volumes. `records/NAME.project` names a volume's quota, out of the reach of its pods.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_model::{Bytes, VolumeName};

use super::{RECORDS, Store, is_real_directory, write_durably};
use crate::{
    backend::{Record, Stage},
    directory::quota::{ProjectId, is_limited_to},
};

impl Store {
    pub fn enforces_sizes(&self) -> bool {
        self.quota.is_some()
    }

    /// Also limits a volume that was made before its filesystem had quotas.
    pub fn open_volume(&self, name: &VolumeName) -> Result<PathBuf> {
        self.enforce(name, self.made_size(name)?)?;
        Ok(self.data_path(name))
    }

    pub fn grow(&mut self, name: &VolumeName, bytes: Bytes) -> Result<()> {
        let bytes = bytes.max(self.made_size(name)?);
        // The record comes last, so growth that is cut short is tried again.
        self.enforce(name, bytes)?;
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
        ensure!(is_real_directory(&self.data_path(name)), "the volume's directory has gone");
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
