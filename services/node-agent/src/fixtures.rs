//! A node for tests: real pools in a temporary directory, on filesystems whose figures the test states.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use berth_crds::{Intent, Layout, LocalVolume, LocalVolumeSpec, NodeStorageSpec, Phase, PoolStatus};
use berth_model::Bytes;
use tempfile::TempDir;

use crate::{
    backend::Depth,
    config::PoolConfig,
    directory::{Directories, Filesystem, Gauge},
    volumes::{Allocator, Volumes},
};

/// By the directory that each is taken to be mounted on.
#[derive(Default)]
pub struct Disks(Mutex<BTreeMap<PathBuf, Filesystem>>);

impl Gauge for Disks {
    fn read(&self, path: &Path) -> io::Result<Filesystem> {
        let disks = self.0.lock().unwrap();
        Ok(*disks.iter().find(|(mount, _)| path.starts_with(mount)).ok_or(io::ErrorKind::NotFound)?.1)
    }
}

pub struct Node {
    root: TempDir,
    disks: Arc<Disks>,
    pub allocator: Allocator,
    pub config: Vec<PoolConfig>,
    pub policy: NodeStorageSpec,
    pub volumes: Volumes,
    pub pools: Vec<PoolStatus>,
}

impl Node {
    /// Each pool is `disk/name`, and each disk has this size.
    pub fn new(size: Bytes, pools: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut disks = BTreeMap::new();
        let mut config = Vec::new();
        for pool in pools {
            let (disk, name) = pool.split_once('/').unwrap();
            let mount = root.path().canonicalize().unwrap().join(disk);
            let directory = mount.join(name);
            fs::create_dir_all(&directory).unwrap();
            // The first disk has the real device number, so that its files can be surveyed.
            let device = directory.metadata().unwrap().dev() + disks.len() as u64;
            disks.entry(mount).or_insert(Filesystem { device, total: size, available: size, ..Default::default() });
            config.push(PoolConfig {
                name: name.into(),
                directory,
                layout: Layout::Directory,
                budget: None,
                keep_free: None,
                reserve: None,
            });
        }
        let (disks, allocator) = (Arc::new(Disks(Mutex::new(disks))), Allocator::new(Vec::new()));
        let (policy, volumes, pools) = Default::default();
        let mut node = Self { root, disks, allocator, config, policy, volumes, pools };
        node.restart();
        node
    }

    /// Forgets all that the agent held in memory.
    pub fn stop(&mut self) {
        self.allocator = Allocator::new(Vec::new());
    }

    pub fn directories(&self) -> Directories {
        Directories::new(self.config.clone(), self.disks.clone(), Arc::default())
    }

    pub fn restart(&mut self) {
        self.allocator = Allocator::new(vec![Box::new(self.directories())]);
        self.pass();
    }

    /// One pass, with its statuses written back as the API would keep them.
    pub fn pass(&mut self) {
        let pass = self.allocator.reconcile(&self.volumes, &self.policy, Depth::Full);
        for (name, outcome) in pass.outcomes {
            self.edit(name.as_str(), |volume| volume.status = Some(outcome.status_of(volume)));
        }
        self.pools = pass.pools;
    }

    pub fn pass_until(&mut self, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        self.pass();
        while !holds(self) {
            assert!(Instant::now() < deadline, "never came true: {:#?} {:#?}", self.pools, self.volumes);
            std::thread::yield_now();
            self.pass();
        }
    }

    /// Adds one batch of `(volume, pool, bytes)`, without a pass.
    pub fn ask(&mut self, batch: &[(&str, &str, Bytes)]) {
        for (name, pool, bytes) in batch {
            let spec =
                LocalVolumeSpec::new("node".into(), self.pool(pool).id.clone().unwrap(), *bytes, Intent::Create, None);
            let spec = LocalVolumeSpec { together: batch.iter().map(|(name, ..)| (*name).into()).collect(), ..spec };
            let mut volume = LocalVolume::new(name, spec);
            volume.metadata.uid = Some(uuid::Uuid::new_v4().to_string());
            volume.metadata.finalizers = Some(vec![LocalVolume::FINALIZER.into()]);
            self.volumes.insert((*name).into(), Arc::new(volume));
        }
    }

    pub fn create(&mut self, name: &str, pool: &str, bytes: Bytes) -> Phase {
        self.ask(&[(name, pool, bytes)]);
        self.pass();
        self.phase(name)
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut LocalVolume)) {
        edit(Arc::make_mut(self.volumes.get_mut(name).unwrap()));
    }

    pub fn intend(&mut self, name: &str, intent: Intent) {
        self.edit(name, |volume| volume.spec.intent = intent);
    }

    pub fn edit_disk(&self, disk: &str, edit: impl FnOnce(&mut Filesystem)) {
        edit(self.disks.0.lock().unwrap().get_mut(&self.path(disk)).unwrap());
    }

    pub fn set_used(&self, disk: &str, used: Bytes) {
        self.edit_disk(disk, |disk| (disk.used, disk.available) = (used, disk.total - used));
    }

    pub fn phase(&self, name: &str) -> Phase {
        self.volumes[name].phase()
    }

    pub fn pool(&self, name: &str) -> &PoolStatus {
        self.pools.iter().find(|pool| pool.name.as_str() == name).unwrap()
    }

    pub fn listed(&self, pool: &str) -> Vec<&str> {
        self.pool(pool).volumes.iter().map(|volume| volume.name.as_str()).collect()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(relative)
    }
}

/// Writes bytes that no filesystem can compress.
pub fn fill(path: &Path, mib: u64) {
    let mut file = fs::File::create(path).unwrap();
    io::copy(&mut io::Read::take(fs::File::open("/dev/urandom").unwrap(), mib << 20), &mut file).unwrap();
    file.sync_all().unwrap();
}
