//! The RBD driver's writes, to the API and to Ceph.

use std::sync::Arc;

use anyhow::{Context, Result};
use berth_ceph::{Ceph, Error as CephError, Image, Origin, Snapshot};
use berth_crds::{ImageSource, Intent, LocalVolume, NetworkVolume, NetworkVolumeStatus, Phase, set_condition};
use berth_model::{Bytes, Driver, VolumeName};
use berth_runtime::set_finalizer;
use kube::{Api, ResourceExt};
use tokio::sync::Semaphore;
use tracing::info;

use crate::{
    actions::Actions,
    claim::Claim,
    pv::{Pv, rbd_manifest},
    rbd::lifecycle::{FINALIZER, Facts, Step, erases_only_if_blank},
    resize::{Progress, Resize},
};

/// Also the most programs that a hung Ceph can keep waiting.
const MAX_RUNNING: usize = 8;
/// Beside those, since a copy can take hours.
const MAX_COPYING: usize = 2;

#[derive(Clone)]
pub struct RbdActions {
    pub(super) shared: Actions,
    volumes: Api<NetworkVolume>,
    pub(super) ceph: Ceph,
    pub(super) turns: Arc<Semaphore>,
    copies: Arc<Semaphore>,
}

impl RbdActions {
    pub fn new(shared: Actions, ceph: Ceph) -> Self {
        let [turns, copies] = [MAX_RUNNING, MAX_COPYING].map(|permits| Semaphore::new(permits).into());
        Self { volumes: Api::all(shared.client.clone()), shared, ceph, turns, copies }
    }

    /// Takes the step that the live objects call for, and returns whether there was one.
    pub async fn advance(&self, name: &VolumeName, cached: Facts) -> Result<bool> {
        let is_copy = matches!(cached.next_step(), Some(Step::MakeImage(volume)) if volume.spec.source.is_some());
        let _turn = if is_copy { &self.copies } else { &self.turns }.acquire().await?;
        let watched = cached.pv.clone();
        let facts = self.read_again(name, cached).await?;
        let may_miss_alias = Pv::is_newer_than(facts.pv.as_ref(), watched.as_ref());
        match facts.next_step() {
            Some(Step::SetIntent(_, Intent::Erase)) if may_miss_alias => return Ok(false),
            None | Some(Step::Explain(..)) => return Ok(false),
            Some(Step::WriteIntent(spec)) => {
                let mut volume = NetworkVolume::new(name.as_str(), spec);
                volume.finalizers_mut().push(FINALIZER.into());
                self.volumes.create(&Default::default(), &volume).await?;
            }
            Some(Step::MakeImage(volume)) => self.make(volume, facts.claim.as_ref()).await?,
            Some(Step::FindImage(volume)) => self.find(volume).await?,
            Some(Step::Publish(volume, claim, class)) => {
                let bytes = volume.status.as_ref().and_then(|status| status.bytes).unwrap_or(volume.spec.bytes);
                if volume.spec.source.is_some() {
                    self.call(volume, Ceph::adopt_draft).await??;
                }
                let note = format!("made {name} of {bytes} in Ceph pool {}", volume.spec.pool);
                self.shared.publish(Some(volume), &rbd_manifest(name, bytes, claim, class)?, claim, note).await?;
            }
            Some(Step::SetIntent(volume, intent)) => drop(self.shared.set_intent(volume, intent, None).await?),
            Some(Step::Undo(volume)) => {
                self.shared.set_intent(volume, Intent::Erase, Some(LocalVolume::ONLY_IF_BLANK)).await?;
            }
            Some(Step::GrowImage(volume, claim, bytes)) => self.grow(volume, claim, bytes).await?,
            Some(Step::Resize(step)) => return Ok(self.shared.resize(*step).await?),
            Some(Step::Retire(pv)) => self.shared.retire(pv).await?,
            Some(Step::SetFinalizer(pv, is_wanted)) => self.shared.set_finalizer(pv, is_wanted).await?,
            Some(Step::RemoveImage(volume)) => self.remove(volume, facts.pv.as_ref()).await?,
            Some(Step::Forget(volume)) if volume.is_deleting() => {
                set_finalizer(&self.volumes, volume, FINALIZER, false).await?;
            }
            Some(Step::Forget(volume)) => self.shared.remove(volume).await?,
        }
        Ok(true)
    }

    async fn read_again(&self, name: &VolumeName, cached: Facts) -> Result<Facts> {
        let (volume, pv) = self.shared.read_both::<NetworkVolume>(name, cached.pv.as_ref(), Driver::Rbd).await?;
        let waiting = || cached.claim.as_ref().filter(|claim| claim.volume_name() == *name).map(Claim::reference);
        let owner = match &pv {
            Some(pv) => pv.claim.clone(),
            None => volume.as_ref().and_then(|volume| volume.spec.claim.clone()).or_else(waiting),
        };
        let claim = if let Some(owner) = owner { self.shared.read_claim(&owner).await? } else { None };
        Ok(Facts { volume, pv, claim, ..cached })
    }

    async fn make(&self, volume: &NetworkVolume, claim: Option<&Claim>) -> Result<()> {
        let (wanted, origin) = (volume.spec.bytes, volume.spec.source.as_ref().map(origin).transpose()?);
        if let Some((ImageSource { pool, image, .. }, claim)) = volume.spec.source.as_ref().zip(claim) {
            self.shared.events.normal(&claim.object(), "Copying", format!("copying {pool}/{image} within Ceph"));
        }
        let make = move |ceph: &Ceph, image: &Image| match origin {
            Some(origin) => ceph.copy_to_draft(&origin, image, wanted),
            None => ceph.create(image, wanted).map(|bytes| (bytes, false)),
        };
        match self.call(volume, make).await? {
            Ok((bytes, has_data)) => {
                let made = |status: &mut NetworkVolumeStatus| {
                    set_size(status, bytes);
                    status.used |= has_data;
                };
                self.record(volume, made).await
            }
            Err(error) => Err(self.failed(volume, error).await),
        }
    }

    async fn find(&self, volume: &NetworkVolume) -> Result<()> {
        match self.call(volume, Ceph::size).await? {
            Ok(bytes) => {
                let restore = |status: &mut NetworkVolumeStatus| {
                    set_size(status, bytes);
                    status.used = true;
                };
                self.record(volume, restore).await
            }
            Err(error) => Err(self.failed(volume, error).await),
        }
    }

    /// A refusal is a failure too, so that the request is met when the pool has grown.
    async fn grow(&self, volume: &NetworkVolume, claim: &Claim, wanted: Bytes) -> Result<()> {
        let Err(error) = self.resize_image(volume, wanted).await else { return Ok(()) };
        let refusal = Progress::Refused(error.to_string());
        match error.downcast_ref() {
            Some(CephError::TooLarge { .. }) if refusal.is_known_refusal(claim) => {}
            Some(CephError::TooLarge { .. }) => {
                self.shared.resize(Resize::Report(claim.clone(), refusal)).await?;
            }
            Some(_) => self.shared.events.warning(&claim.object(), "VolumeResizeFailed", &error),
            None => {}
        }
        Err(error)
    }

    async fn resize_image(&self, volume: &NetworkVolume, wanted: Bytes) -> Result<()> {
        self.call(volume, move |ceph, image| ceph.check_size(image, wanted)).await??;
        self.shared.set_bytes(volume, wanted).await?;
        let bytes = self.call(volume, move |ceph, image| ceph.resize(image, wanted)).await??;
        self.record(volume, |status| set_size(status, bytes)).await
    }

    async fn remove(&self, volume: &NetworkVolume, pv: Option<&Pv>) -> Result<()> {
        let only_if_blank = erases_only_if_blank(volume);
        // Once it has been published, nothing of it is left on its source.
        let origin = volume.spec.source.as_ref().filter(|_| only_if_blank).map(origin).transpose()?;
        let remove = move |ceph: &Ceph, image: &Image| {
            if only_if_blank && ceph.holds_data(image)? {
                return Ok(false);
            }
            ceph.remove(image)?;
            origin.iter().try_for_each(|origin| ceph.forget_origin(origin, image)).map(|()| true)
        };
        match self.call(volume, remove).await? {
            Ok(true) => info!(volume = volume.name_any(), pool = volume.spec.pool, "removed the image"),
            Ok(false) => return self.spare(volume).await,
            // The name was taken, so Berth never made an image of its own.
            Err(CephError::Foreign(_)) if volume.phase() == Phase::Pending => {}
            Err(error) => {
                pv.iter().for_each(|pv| self.shared.warn_of_reclaim(pv, &error.to_string()));
                return Err(self.failed(volume, error).await);
            }
        }
        self.record(volume, |status| {
            status.phase = Phase::Erased;
            set_condition(&mut status.conditions, NetworkVolume::READY, false, "Erased", "");
        })
        .await
    }

    async fn spare(&self, volume: &NetworkVolume) -> Result<()> {
        let mark = LocalVolume::ONLY_IF_BLANK;
        let note = format!("the image holds data, so it stays; to have it removed, take off the annotation {mark}");
        info!(volume = volume.name_any(), pool = volume.spec.pool, note, "spared the image");
        self.record(volume, |status| {
            set_condition(&mut status.conditions, NetworkVolume::READY, false, LocalVolume::SPARED, &note);
        })
        .await
    }

    /// Shows the error in kubectl. Each write brings an attempt at once, so one of the same kind is not written again.
    async fn failed(&self, volume: &NetworkVolume, error: CephError) -> anyhow::Error {
        let reason = match error {
            CephError::Config { .. } | CephError::KeyType { .. } => "BadConnection",
            CephError::NoSuchPool(_) => "PoolNotFound",
            CephError::Unreachable(_) => "CephUnreachable",
            CephError::TooLarge { .. } => "TooLarge",
            CephError::InUse(_) => "InUse",
            _ => "CephRefused",
        };
        if !volume.status.iter().flat_map(|status| &status.conditions).any(|shown| shown.reason == reason) {
            let message = error.to_string();
            let show = |status: &mut NetworkVolumeStatus| {
                set_condition(&mut status.conditions, NetworkVolume::READY, false, reason, &message);
            };
            // Ceph's error matters more, and the next attempt writes again.
            self.record(volume, show).await.ok();
        }
        error.into()
    }

    async fn call<T: Send + 'static>(
        &self,
        volume: &NetworkVolume,
        call: impl FnOnce(&Ceph, &Image) -> berth_ceph::Result<T> + Send + 'static,
    ) -> Result<berth_ceph::Result<T>> {
        let (ceph, image) = (self.ceph.clone(), Image::new(&volume.spec.pool, &volume.name_any())?);
        Ok(tokio::task::spawn_blocking(move || call(&ceph, &image)).await?)
    }

    /// Others write the status too, and may have done so while Ceph was at work.
    async fn record(&self, volume: &NetworkVolume, edit: impl FnOnce(&mut NetworkVolumeStatus)) -> Result<()> {
        let live = self.volumes.get_opt(&volume.name_any()).await?;
        let mut live = live.filter(|live| live.uid() == volume.uid()).context("the NetworkVolume is gone")?;
        live.edit_status(edit);
        self.volumes.replace_status(&volume.name_any(), &Default::default(), &live).await?;
        Ok(())
    }
}

fn set_size(status: &mut NetworkVolumeStatus, bytes: Bytes) {
    (status.phase, status.bytes, status.size) = (Phase::Ready, Some(bytes), Some(bytes.to_string()));
    set_condition(&mut status.conditions, NetworkVolume::READY, true, "Made", "");
}

fn origin(ImageSource { pool, image, snapshot }: &ImageSource) -> berth_ceph::Result<Origin> {
    let image = Image::new(pool, image)?;
    Ok(match snapshot {
        Some(name) => Origin::Snapshot(Snapshot::new(image, name)?),
        None => Origin::Image(image),
    })
}
