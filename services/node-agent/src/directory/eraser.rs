//! Deletes the data of condemned volumes in the background.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, bail};
use berth_model::VolumeName;
use tokio::sync::Notify;

use super::store::Store;
use crate::{backend::Stage, mount_table::MountTable};

const MAX_AT_ONCE: usize = 4;

pub struct Eraser {
    running: BTreeMap<VolumeName, mpsc::Receiver<Result<()>>>,
    failed: BTreeMap<VolumeName, Failure>,
    wake: Arc<Notify>,
}

struct Failure {
    cause: String,
    may_retry: bool,
}

impl Eraser {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { running: BTreeMap::new(), failed: BTreeMap::new(), wake }
    }

    /// Drops the records of volumes whose data has gone, and starts on those that wait.
    pub fn advance(&mut self, store: &mut Store) {
        let ended = self.running.iter().filter_map(|(name, result)| Some((name.clone(), result.try_recv().ok()?)));
        for (name, result) in Vec::from_iter(ended) {
            self.running.remove(&name);
            match result.and_then(|()| store.forget(&name)) {
                Ok(()) => self.failed.remove(&name),
                Err(error) => self.failed.insert(name, Failure { cause: format!("{error:#}"), may_retry: false }),
            };
        }
        for (name, _) in store.volumes().iter().filter(|(_, stored)| stored.stage == Some(Stage::Erasing)) {
            let rests = self.failed.get(name).is_some_and(|failure| !failure.may_retry);
            if rests || self.running.contains_key(name) || self.running.len() == MAX_AT_ONCE {
                continue;
            }
            let (path, wake) = (store.data_path(name), self.wake.clone());
            let (sender, receiver) = mpsc::channel();
            self.running.insert(name.clone(), receiver);
            thread::spawn(move || {
                if sender.send(remove_tree(&path)).is_ok() {
                    wake.notify_one();
                }
            });
        }
    }

    pub fn failure(&self, name: &VolumeName) -> Option<&str> {
        self.failed.get(name).map(|failure| failure.cause.as_str())
    }

    pub fn retry_failures(&mut self) {
        self.failed.values_mut().for_each(|failure| failure.may_retry = true);
    }
}

fn remove_tree(path: &Path) -> Result<()> {
    // `remove_dir_all` follows no symbolic link, but it does descend into mounts.
    if let Some(mount) = MountTable::read()?.iter().find(|mount| mount.point.starts_with(path)) {
        bail!("something is mounted at {}", mount.point.display());
    }
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
