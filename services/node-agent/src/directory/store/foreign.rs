//! Directories that another provisioner made in the pool's own directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_model::VolumeName;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{IMAGES, MAX_NAME, RECORDS, Store, VOLUMES, is_real_directory, sync_parent};
use crate::{config::is_plain_name, mount_table::MountTable};

impl Store {
    pub fn foreign(&self, origin: &str) -> Result<PathBuf> {
        let root = self.root.display();
        let path = Path::new(origin).canonicalize().ok().filter(|path| path.starts_with(&self.root));
        let path = path.with_context(|| format!("there is no {origin} inside the pool's directory, {root}"))?;
        let is_own =
            path == self.root || [VOLUMES, IMAGES, RECORDS].iter().any(|it| path.starts_with(self.root.join(it)));
        ensure!(!is_own && is_real_directory(Path::new(origin)), "{origin} is not a directory of another driver's");
        let mounts = MountTable::read()?;
        let point = |path| mounts.holding(path).map(|mount| &mount.point);
        ensure!(point(&path) == point(&self.root), "{origin} is on another mount than {root}");
        Ok(path)
    }

    /// It is then data with no record, which the allocator adopts.
    pub fn take_over(&mut self, name: &VolumeName, origin: &str) -> Result<()> {
        ensure!(is_plain_name(name.as_str(), MAX_NAME), "{name:?} cannot be the name of a directory");
        let (from, to) = (self.foreign(origin)?, self.data_path(name));
        renameat_with(CWD, &from, CWD, &to, RenameFlags::NOREPLACE)
            .with_context(|| format!("cannot rename {origin}"))?;
        sync_parent(&to).and_then(|()| sync_parent(&from))?;
        self.reload()
    }
}
