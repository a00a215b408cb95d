//! The allocator as the controller and the CSI server share it.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use berth_crds::{Intent, Layout, NodeStorageSpec, Phase};
use berth_model::{Bytes, PoolId, VolumeName};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
};

use super::{
    Allocator, Pass, Volumes,
    step::{Found, pool_not_found},
};
use crate::{
    backend::{Backend, Depth, Source, Stage, VolumeMode, Zeroed},
    config::Pools,
};

#[derive(Clone)]
pub struct SharedAllocator {
    allocator: Arc<Mutex<Allocator>>,
    progress: watch::Receiver<Instant>,
}

/// A volume that is ready to mount. It is not erased while this lives, nor afterwards while it is mounted.
#[derive(Debug)]
pub struct Opened {
    pub source: Source,
    pub bytes: Bytes,
    pub layout: Option<Layout>,
    /// Why writes to it may soon fail.
    pub warning: Option<String>,
    _pin: Arc<()>,
}

impl Opened {
    /// For a volume that is not the allocator's to erase.
    pub fn unpinned(source: Source, bytes: Bytes) -> Self {
        Self { source, bytes, layout: None, warning: None, _pin: Arc::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("no pool on this node holds the volume")]
    Unknown,
    #[error("{0}")]
    Lost(String),
    #[error("the volume is being erased")]
    Erasing,
    #[error("the volume is being moved or filled, and can be mounted once that has ended; see kubectl get volumemoves")]
    Sealed,
    #[error("a snapshot cannot be mounted; restore it to a claim")]
    Snapshot,
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl SharedAllocator {
    pub fn new(allocator: Allocator) -> Self {
        Self { progress: allocator.progress.subscribe(), allocator: Arc::new(Mutex::new(allocator)) }
    }

    /// When the disks last answered. Does not wait for a pass.
    pub fn last_progress(&self) -> Instant {
        *self.progress.borrow()
    }

    pub async fn reconcile(&self, volumes: Volumes, policy: NodeStorageSpec, depth: Depth) -> anyhow::Result<Pass> {
        self.with(move |allocator| allocator.reconcile(&volumes, &policy, depth)).await
    }

    pub async fn add_pools(&self, all: Pools) -> anyhow::Result<()> {
        self.with(move |allocator| allocator.backends.iter_mut().for_each(|backend| backend.add_pools(&all))).await
    }

    /// Answers from the disks, so it works before the API server does.
    pub async fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable> {
        let name = name.clone();
        self.with(move |allocator| allocator.open(&name)).await?
    }

    /// As [`Self::open`], for a new mount.
    pub async fn open_to_mount(&self, name: &VolumeName) -> Result<Opened, Unavailable> {
        let name = name.clone();
        self.with(move |allocator| allocator.open_to_mount(&name)).await?
    }

    /// For a thread of its own.
    pub fn blocking<T>(&self, work: impl FnOnce(&mut Allocator) -> T) -> T {
        work(&mut self.allocator.blocking_lock())
    }

    /// Likewise. `work` is given the volume's backend and pool.
    pub fn on_volume<T>(
        &self,
        name: &VolumeName,
        work: impl FnOnce(&mut dyn Backend, &PoolId) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.blocking(|allocator| {
            let (pool, _) = allocator.locate(name)?;
            work(allocator.backend(&pool)?, &pool)
        })
    }

    /// Must return `None` before the volume is staged.
    pub async fn prepare(&self, name: &VolumeName, mode: VolumeMode) -> Result<Option<Zeroed>, Unavailable> {
        self.with_volume(name, move |backend, pool, name| backend.prepare(pool, name, mode)).await
    }

    /// Must succeed before a blank device is first mounted or published.
    pub async fn mark_used(&self, name: &VolumeName, mode: VolumeMode) -> Result<(), Unavailable> {
        self.with_volume(name, move |backend, pool, name| backend.mark_used(pool, name, mode)).await
    }

    pub async fn close(&self, name: &VolumeName) -> Result<(), Unavailable> {
        self.with_volume(name, |backend, pool, name| backend.close(pool, name)).await
    }

    async fn with_volume<T: Send + 'static>(
        &self,
        name: &VolumeName,
        work: impl FnOnce(&mut dyn Backend, &PoolId, &VolumeName) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let name = name.clone();
        self.with(move |allocator| {
            let (pool, _) = allocator.locate(&name)?;
            Ok(work(allocator.backend(&pool)?, &pool, &name)?)
        })
        .await?
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut allocator = self.allocator.clone().lock_owned().await;
        Ok(spawn_blocking(move || work(&mut allocator)).await?)
    }
}

impl Allocator {
    pub fn open(&mut self, name: &VolumeName) -> Result<Opened, Unavailable> {
        self.locate(name).and_then(|place| self.open_at(name, place))
    }

    fn open_at(&mut self, name: &VolumeName, (pool, bytes): (PoolId, Bytes)) -> Result<Opened, Unavailable> {
        let source = self.backend(&pool)?.open(&pool, name)?;
        let pin = self.pins.get(name).and_then(Weak::upgrade).unwrap_or_default();
        self.pins.insert(name.clone(), Arc::downgrade(&pin));
        let scanned = self.pool(&pool).map(|(_, pool)| pool);
        let (layout, warning) =
            (scanned.and_then(|it| it.volumes.get(name)?.layout), scanned.and_then(|it| it.status.warning.clone()));
        Ok(Opened { source, bytes, layout, warning, _pin: pin })
    }

    pub fn open_to_mount(&mut self, name: &VolumeName) -> Result<Opened, Unavailable> {
        let place = self.locate(name)?;
        match self.seal_of(name) {
            _ if name.is_snapshot() => Err(Unavailable::Snapshot),
            Some(_) => Err(Unavailable::Sealed),
            None => self.open_at(name, place),
        }
    }

    pub(super) fn locate(&mut self, name: &VolumeName) -> Result<(PoolId, Bytes), Unavailable> {
        self.scan(Depth::Quick);
        let (id, found) = match self.known.get(name) {
            Some(volume) if volume.spec.intent == Intent::Erase => return Err(Unavailable::Erasing),
            Some(volume) => match self.found(volume) {
                Some(found) if found.stored.is_some_and(|it| it.stage == Some(Stage::Made)) => {
                    (volume.spec.pool_id.clone(), found)
                }
                _ if volume.spec.intent == Intent::Create && volume.phase() != Phase::Lost => {
                    return Err(Unavailable::Unknown);
                }
                found => return Err(Unavailable::Lost(found.map_or(pool_not_found(volume), |it| it.loss()).message)),
            },
            None => {
                let mut holders = self.pools.iter().map(|(_, pool)| pool).filter(|it| it.volumes.contains_key(name));
                let pool = holders.next().ok_or(Unavailable::Unknown)?;
                if holders.next().is_some() {
                    return Err(anyhow::anyhow!("two pools hold a volume of this name").into());
                }
                (pool.status.id.clone().ok_or(Unavailable::Unknown)?, Found::in_pool(pool, name))
            }
        };
        match found.stored.map(|stored| (stored.stage, stored.has_data, stored.bytes)) {
            Some((Some(Stage::Made), true, bytes)) => Ok((id, bytes)),
            Some((Some(Stage::Made), false, _)) => Err(Unavailable::Lost(found.loss().message)),
            Some((Some(Stage::Erasing), ..)) => Err(Unavailable::Erasing),
            _ => Err(Unavailable::Unknown),
        }
    }
}
