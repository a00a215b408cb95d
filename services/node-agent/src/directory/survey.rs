//! Learns how much of each promise is already written, by walking directory volumes seldom and in the background.
//!
//! A survey only ever gives room back. Without one, written bytes count twice, which is safe.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use berth_model::Bytes;
use tokio::sync::Notify;

use super::{Filesystem, Gauge, space::noise};

/// The pause after a walk, as a multiple of the time that it took.
const REST: u32 = 50;
/// Changes that cancel out leave the filesystem's total as it was, so only a walk finds them.
const MAX_AGE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Surveyor {
    latest: Option<Survey>,
    running: Option<mpsc::Receiver<Survey>>,
}

struct Survey {
    /// By volume directory, and no more than its promise.
    written: HashMap<PathBuf, Bytes>,
    /// Of the whole filesystem: the most that was seen around the walk.
    used: Bytes,
    ended: Instant,
    took: Duration,
}

impl Surveyor {
    /// The bytes that these volumes are known to hold within their promises.
    pub fn written(&mut self, filesystem: &Filesystem, volumes: impl Iterator<Item = (PathBuf, Bytes)>) -> Bytes {
        match self.running.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Ok(survey)) => *self = Self { latest: Some(survey), running: None },
            Some(Err(mpsc::TryRecvError::Disconnected)) => self.running = None,
            Some(Err(mpsc::TryRecvError::Empty)) | None => {}
        }
        let Some(survey) = &self.latest else { return Bytes::ZERO };
        let surviving: Bytes = volumes.filter_map(|(path, _)| survey.written.get(&path).copied()).sum();
        // Space freed since the walk may have been a volume's, which is free to fill it again.
        let used_by_others = survey.used - survey.written.values().copied().sum();
        surviving.min(filesystem.used - used_by_others)
    }

    /// `filesystem` is as if without its `images`.
    pub fn start_if_due(
        &mut self,
        filesystem: &Filesystem,
        root: &Path,
        volumes: impl Iterator<Item = (PathBuf, Bytes)>,
        images: Bytes,
        gauge: &Arc<dyn Gauge>,
        wake: &Arc<Notify>,
    ) {
        if self.running.is_some() || self.latest.as_ref().is_some_and(|survey| !survey.is_due(filesystem)) {
            return;
        }
        let (volumes, root, gauge, wake) = (Vec::from_iter(volumes), root.to_owned(), gauge.clone(), wake.clone());
        let Filesystem { device, used, .. } = *filesystem;
        let (sender, receiver) = mpsc::channel();
        self.running = Some(receiver);
        thread::spawn(move || {
            let started = Instant::now();
            let measure = |(path, promised): (PathBuf, Bytes)| {
                let written = disk_usage(&path, device, promised);
                (path, written)
            };
            let written = volumes.into_iter().map(measure).collect();
            let Ok(after) = gauge.read(&root).map(|after| after.without(images)) else { return };
            let survey = Survey { written, used: used.max(after.used), ended: Instant::now(), took: started.elapsed() };
            if sender.send(survey).is_ok() {
                wake.notify_one();
            }
        });
    }
}

impl Survey {
    fn is_due(&self, filesystem: &Filesystem) -> bool {
        let moved = self.used.max(filesystem.used) - self.used.min(filesystem.used);
        let age = self.ended.elapsed();
        age >= self.took * REST && (moved > noise(filesystem.total) || age > MAX_AGE)
    }
}

/// Counts what one directory holds, in the background.
pub fn measure(root: PathBuf, wake: Arc<Notify>) -> Arc<std::sync::OnceLock<Bytes>> {
    let usage = Arc::new(std::sync::OnceLock::new());
    let result = usage.clone();
    std::thread::spawn(move || {
        result.get_or_init(|| disk_usage(&root, root.metadata().map_or(0, |found| found.dev()), Bytes::MAX));
        wake.notify_one();
    });
    usage
}

/// Counts blocks up to `limit`, each inode once, following no link or mount. What cannot be read counts as unwritten.
fn disk_usage(root: &Path, device: u64, limit: Bytes) -> Bytes {
    let mut usage = Bytes::ZERO;
    let mut linked = HashSet::new();
    let mut unread = vec![root.to_owned()];
    while let Some(directory) = unread.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let Some(found) = entry.metadata().ok().filter(|found| found.dev() == device) else { continue };
            if found.is_dir() {
                unread.push(entry.path());
            } else if found.nlink() > 1 && !linked.insert(found.ino()) {
                continue;
            }
            usage += Bytes::new(512) * found.blocks();
            if usage >= limit {
                return limit;
            }
        }
    }
    usage
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_and_links_are_not_written_bytes() {
        let (volume, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (root, device) = (volume.path(), volume.path().metadata().unwrap().dev());
        fs::create_dir(root.join("deep")).unwrap();
        crate::fixtures::fill(&root.join("deep/data"), 2);
        crate::fixtures::fill(&elsewhere.path().join("data"), 2);
        fs::hard_link(root.join("deep/data"), root.join("again")).unwrap();
        std::os::unix::fs::symlink(elsewhere.path(), root.join("away")).unwrap();
        fs::File::create(root.join("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(disk_usage(root, device, Bytes::MAX).round_down_to(Bytes::mib(1)), Bytes::mib(2));
        assert_eq!(disk_usage(root, device, Bytes::mib(1)), Bytes::mib(1));
    }
}
