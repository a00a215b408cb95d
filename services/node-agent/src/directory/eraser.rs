//! Deletes the data of condemned volumes in the background.

use std::{
    collections::BTreeMap,
    path::Path,
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use berth_model::VolumeName;
use tokio::sync::Notify;

use super::store::Store;
use crate::{backend::Stage, mount_table::MountTable, tool::Runner};

const MAX_AT_ONCE: usize = 4;
/// The next attempt goes on from where this one stopped.
const TIMEOUT: Duration = Duration::from_secs(6 * 3600);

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
            let path = if store.is_image(name) { store.image(name).0 } else { store.data_path(name) };
            let wake = self.wake.clone();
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
    // `rm` would descend into a bind mount of the same filesystem.
    if let Some(mount) = MountTable::read()?.iter().find(|mount| mount.point.starts_with(path)) {
        bail!("something is mounted at {}", mount.point.display());
    }
    // `fs::remove_dir_all` recurses, so a deep tree overflows the stack.
    let mut remove = Command::new("rm");
    remove.args(["-rf", "--one-file-system", "--"]).arg(path);
    Runner::default()
        .run(&mut remove, &[0], TIMEOUT)
        .map(drop)
        .with_context(|| format!("cannot remove {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use rustix::fs::{Mode, OFlags, mkdirat, openat};

    use super::*;

    #[test]
    fn a_very_deep_tree_is_removed_and_links_are_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (volume, outside) = (root.path().join("volume"), root.path().join("outside/kept"));
        [&volume, &outside].iter().for_each(|path| fs::create_dir_all(path).unwrap());
        std::os::unix::fs::symlink("../outside", volume.join("link")).unwrap();
        let mut deepest = File::open(&volume).unwrap();
        for _ in 0..20_000 {
            mkdirat(&deepest, "d", Mode::RWXU).unwrap();
            deepest = openat(&deepest, "d", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).unwrap().into();
        }
        drop(deepest);
        remove_tree(&volume).unwrap();
        assert!(!volume.exists() && outside.exists());
    }
}
