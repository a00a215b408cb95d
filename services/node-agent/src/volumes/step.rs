//! What to do about one LocalVolume, given what is on the disk.

use berth_crds::{Intent, Layout, LocalVolume, LocalVolumeStatus, Phase, TransferStatus, set_condition};
use berth_model::{Bytes, Driver, Health, PoolName, VolumeName, cost};

use crate::backend::{ScannedPool, Stage, Stored};

/// The volume's pool, and what that holds under the volume's name.
pub struct Found {
    pub pool: PoolName,
    pub stored: Option<Stored>,
    lacks_disk: bool,
}

impl Found {
    pub fn in_pool(pool: &ScannedPool, name: &VolumeName) -> Self {
        let lacks_disk = pool.status.health() == Health::MissingDisk;
        Self { pool: pool.status.name.clone(), stored: pool.volumes.get(name).copied(), lacks_disk }
    }

    /// For a volume whose data is not there.
    pub fn loss(&self) -> Outcome {
        let pool = &self.pool;
        if self.lacks_disk && self.stored.is_some() {
            let message = format!("the volume is on a disk that is missing from pool {pool}, and returns with it");
            return Outcome::new(Phase::Lost, "DiskMissing", message);
        }
        let message = format!("the volume's data is not in pool {pool}, and no empty volume will take its place");
        Outcome::new(Phase::Lost, LocalVolume::DATA_MISSING, message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Report(Outcome),
    /// Reserve and make the volume, with its batch, or refuse it.
    Allocate,
    /// Write the record of data that has lost it.
    Adopt(Bytes),
    /// The volume is in this pool at this size, which is less than is asked.
    Grow(PoolName, Bytes),
    /// Look for another driver's volume, or take it over.
    Import,
    Erase,
    /// Erase the volume unless a pod may have had it.
    EraseIfBlank,
}

/// What the volume's status is to say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub layout: Option<Layout>,
    pub is_sealed: bool,
    pub is_copied: bool,
    pub transfer: Option<Box<TransferStatus>>,
    place: Option<(PoolName, Bytes)>,
    /// Why the volume is smaller than is asked: a reason and a message.
    not_resized: Option<(&'static str, String)>,
}

pub fn is_guarded(volume: &LocalVolume) -> bool {
    berth_k8s::has_finalizer(&volume.metadata, LocalVolume::FINALIZER)
}

/// `found` is `None` if the node has no pool of the volume's id just now.
pub fn next(volume: &LocalVolume, found: Option<Found>) -> Step {
    let stored = found.as_ref().and_then(|found| found.stored);
    let stage = stored.and_then(|stored| stored.stage);
    let erased = || Step::Report(Outcome::new(Phase::Erased, "Erased", "nothing of the volume is left on the node"));
    match (volume.spec.intent, volume.phase()) {
        (_, Phase::Erased) if volume.reason() == LocalVolume::SPARED => Step::Report(Outcome::as_reported(volume)),
        (_, Phase::Erased) => erased(),
        // Unrecorded data under a refused name was never this volume's.
        (Intent::Erase, Phase::Refused) if stage.is_none() => erased(),
        (Intent::Erase, _) if found.is_none() => Step::Report(pool_not_found(volume)),
        (Intent::Erase, _) if stored.is_none() => erased(),
        (Intent::Erase, _) if volume.may_erase_data() || stage == Some(Stage::Erasing) => Step::Erase,
        (Intent::Erase, _) => Step::EraseIfBlank,
        (_, Phase::Refused) => Step::Report(Outcome::as_reported(volume)),
        _ if stored.is_none() && volume.spec.transfer.as_ref().is_some_and(|it| it.origin.is_some()) => {
            found.map_or_else(|| Step::Report(pool_not_found(volume)), |_| Step::Import)
        }
        (Intent::Create, Phase::Pending) if stage != Some(Stage::Made) => {
            let waiting = |reason, message| Step::Report(Outcome::new(Phase::Pending, reason, message));
            match stage {
                _ if volume.is_deleting() || !is_guarded(volume) => waiting("Waiting", "the volume is not made yet"),
                Some(Stage::Erasing) => waiting("Erasing", "an earlier volume of this name is being erased"),
                _ => Step::Allocate,
            }
        }
        _ => found.map_or_else(|| Step::Report(pool_not_found(volume)), |found| keep(volume, found)),
    }
}

/// For a volume that may hold a user's data, and so is never made again.
fn keep(volume: &LocalVolume, found: Found) -> Step {
    let is_growing = found.stored.is_some_and(|stored| stored.is_growing);
    match found.stored.filter(|stored| stored.has_data).map(|stored| (stored.stage, stored.bytes)) {
        Some((Some(Stage::Made), bytes)) if is_growing || bytes < volume.spec.bytes => Step::Grow(found.pool, bytes),
        Some((Some(Stage::Made), bytes)) => Step::Report(Outcome::ready(found.pool, bytes)),
        Some((Some(Stage::Reserved), bytes)) => Step::Adopt(bytes),
        Some((None, _)) => Step::Adopt(cost::of_driver(Driver::Local, volume.spec.bytes, None)),
        Some((Some(Stage::Erasing), _)) | None => Step::Report(found.loss()),
    }
}

pub fn spared() -> Outcome {
    Outcome::new(Phase::Erased, LocalVolume::SPARED, "a pod may have had the volume, so its data stays on the node")
}

pub fn pool_not_found(volume: &LocalVolume) -> Outcome {
    let message = format!("no pool on the node has the id {}; its disk is absent or was wiped", volume.spec.pool_id);
    Outcome::new(Phase::Lost, LocalVolume::POOL_NOT_FOUND, message)
}

impl Outcome {
    pub fn new(phase: Phase, reason: &str, message: impl Into<String>) -> Self {
        Self {
            phase,
            reason: reason.into(),
            message: message.into(),
            layout: None,
            is_sealed: false,
            is_copied: false,
            transfer: None,
            place: None,
            not_resized: None,
        }
    }

    pub fn ready(pool: PoolName, bytes: Bytes) -> Self {
        let outcome = Self::new(Phase::Ready, "Made", format!("the volume is in pool {pool}"));
        Self { place: Some((pool, bytes)), ..outcome }
    }

    /// For another driver's volume, which has been found.
    pub fn importable(pool: PoolName, bytes: Bytes, reason: &str, message: impl Into<String>) -> Self {
        Self { place: Some((pool, bytes)), ..Self::new(Phase::Pending, reason, message) }
    }

    /// For a volume that is in its place, and not to be handed out yet.
    pub fn delay(&mut self, reason: &str, message: String) {
        (self.phase, self.reason, self.message) = (Phase::Pending, reason.into(), message);
    }

    pub fn not_resized(self, reason: &'static str, message: String) -> Self {
        Self { not_resized: Some((reason, message)), ..self }
    }

    /// Explains a delay or a failure, in the phase that the volume has.
    pub fn unchanged(volume: &LocalVolume, reason: &str, message: impl Into<String>) -> Self {
        Self::new(volume.phase(), reason, message)
    }

    fn as_reported(volume: &LocalVolume) -> Self {
        let reason = Some(volume.reason()).filter(|reason| !reason.is_empty()).unwrap_or("Refused");
        Self::unchanged(volume, reason, volume.message())
    }

    pub fn status_of(&self, volume: &LocalVolume) -> LocalVolumeStatus {
        let mut status = LocalVolumeStatus { phase: self.phase, ..volume.status.clone().unwrap_or_default() };
        status.layout = self.layout.or(status.layout);
        (status.sealed, status.copied, status.transfer) = (self.is_sealed, self.is_copied, self.transfer.clone());
        if let Some((pool, bytes)) = &self.place {
            (status.pool_name, status.bytes, status.size) =
                (Some(pool.to_string()), Some(*bytes), Some(bytes.to_string()));
        }
        let is_ready = self.place.is_some() && self.phase == Phase::Ready;
        set_condition(&mut status.conditions, LocalVolume::READY, is_ready, &self.reason, &self.message);
        match &self.not_resized {
            Some((reason, message)) => {
                set_condition(&mut status.conditions, LocalVolume::RESIZED, false, reason, message);
                let resized = status.conditions.iter_mut().filter(|it| it.type_ == LocalVolume::RESIZED);
                resized.for_each(|it| it.observed_generation = volume.metadata.generation);
            }
            None => status.conditions.retain(|it| it.type_ != LocalVolume::RESIZED),
        }
        status
    }
}
