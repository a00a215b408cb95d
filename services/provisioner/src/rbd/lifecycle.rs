//! Decides the next step for a volume of the RBD driver. As for local volumes, nothing is remembered between steps.

#[cfg(test)]
mod tests;

use berth_crds::{ImageSource, Intent, LocalVolume, NetworkVolume, NetworkVolumeSpec, Phase};
use berth_model::{Bytes, Driver, cost};
use kube::ResourceExt;

use crate::{
    claim::Claim,
    class::OwnClass,
    pv::{Pv, Reclaim},
    resize::{Progress, Resize},
};

/// Keeps a NetworkVolume while a PV refers to it or its image is to go. Only it says where the image is.
pub const FINALIZER: &str = "berth.storage/provisioner";

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub volume: Option<NetworkVolume>,
    pub pv: Option<Pv>,
    /// The PV's claim or, without a PV, the one that the volume is named after.
    pub claim: Option<Claim>,
    pub class: Option<OwnClass>,
    /// The claim need wait for no choice of node.
    pub is_due: bool,
    /// Why the node that was chosen, or the claim's source, will not do.
    pub objection: Option<String>,
    pub source: Option<ImageSource>,
    /// A PV of another name refers to the same image.
    pub aliased: bool,
    /// A VolumeAttachment names the PV.
    pub attached: bool,
    /// A copy of it is not whole yet.
    pub is_source: bool,
}

#[derive(Debug)]
pub enum Step<'a> {
    Explain(&'a Claim, String),
    WriteIntent(NetworkVolumeSpec),
    MakeImage(&'a NetworkVolume),
    /// The object was restored without its status. Its image has had a user, so a missing one is not made again.
    FindImage(&'a NetworkVolume),
    /// Set the intent to Keep, then create the PV.
    Publish(&'a NetworkVolume, &'a Claim, &'a OwnClass),
    SetIntent(&'a NetworkVolume, Intent),
    /// Have the image removed if it is blank. No object can prove that: etcd may have lost the PV that a pod had.
    Undo(&'a NetworkVolume),
    GrowImage(&'a NetworkVolume, &'a Claim, Bytes),
    Resize(Box<Resize>),
    Retire(&'a Pv),
    SetFinalizer(&'a Pv, bool),
    RemoveImage(&'a NetworkVolume),
    /// Let the object go, whatever has become of the image.
    Forget(&'a NetworkVolume),
}

impl Facts {
    pub fn next_step(&self) -> Option<Step<'_>> {
        match (&self.volume, &self.pv) {
            (None, None) => self.admission(),
            (Some(volume), None) => self.before_publishing(volume),
            (Some(volume), Some(pv)) => self.after_publishing(volume, pv),
            (None, Some(pv)) => (pv.deleting && pv.has_finalizer()).then_some(Step::SetFinalizer(pv, false)),
        }
    }

    fn admission(&self) -> Option<Step<'_>> {
        let (claim, class) = (self.claim.as_ref().filter(|claim| claim.needs_volume())?, self.class.as_ref()?);
        let (placement, request) = match (class.request(claim), self.objection.clone()) {
            (Ok(request), None) => request,
            (Err(note), _) | (_, note) => return Some(Step::Explain(claim, note?)),
        };
        let spec = NetworkVolumeSpec {
            pool: placement.pools.names.first()?.clone(),
            bytes: placement.volume_size(request),
            intent: Intent::Create,
            claim: Some(claim.reference()),
            source: self.source.clone(),
        };
        (self.is_due && claim.source.is_some() == spec.source.is_some()).then_some(Step::WriteIntent(spec))
    }

    fn before_publishing<'a>(&'a self, volume: &'a NetworkVolume) -> Option<Step<'a>> {
        let bound = self.claim.as_ref().is_some_and(|claim| claim.bound_to == Some(volume.volume_name().pv()));
        if bound || self.aliased {
            return None;
        }
        let forget = berth_k8s::has_finalizer(&volume.metadata, FINALIZER).then_some(Step::Forget(volume));
        // A spared image's object stays, to say where it is. A claim that waits gets a new one, and finds the image.
        let is_replaced = volume.is_deleting() || self.claim.as_ref().is_some_and(Claim::needs_volume);
        if volume.phase() == Phase::Erased || (is_spared(volume) && is_replaced) {
            return if volume.is_deleting() { forget } else { Some(Step::Forget(volume)) };
        }
        if volume.spec.intent == Intent::Erase {
            return self.erasure(volume);
        }
        if !is_unpublished(volume) {
            return forget.filter(|_| volume.is_deleting());
        }
        Some(match (self.claim.as_ref().filter(|claim| claim.needs_volume() && !volume.is_deleting()), &self.class) {
            (None, _) => Step::Undo(volume),
            (Some(claim), _) if claim.source.is_some() && volume.spec.source.is_none() => Step::Explain(
                claim,
                "Berth's CRDs are of a release that makes no copies. Upgrade them, and make the claim again".into(),
            ),
            _ if volume.phase() != Phase::Ready => Step::MakeImage(volume),
            (Some(claim), Some(class)) => Step::Publish(volume, claim, class),
            (Some(claim), None) => {
                Step::Explain(claim, "the image is made, but cannot be bound until its StorageClass is back".into())
            }
        })
    }

    fn after_publishing<'a>(&'a self, volume: &'a NetworkVolume, pv: &'a Pv) -> Option<Step<'a>> {
        if is_unpublished(volume) {
            return Some(Step::SetIntent(volume, Intent::Keep));
        }
        match pv.reclaim(self.claim.as_ref(), self.aliased) {
            None if volume.spec.intent == Intent::Keep && volume.phase() == Phase::Pending => {
                Some(Step::FindImage(volume))
            }
            None => self.expansion(volume, pv),
            Some(Reclaim::SetFinalizer(is_wanted)) => Some(Step::SetFinalizer(pv, is_wanted)),
            Some(_) if self.attached => None,
            Some(Reclaim::Retire) => Some(Step::Retire(pv)),
            Some(Reclaim::Erase | Reclaim::Undo) if volume.phase() == Phase::Erased || is_spared(volume) => {
                pv.has_finalizer().then_some(Step::SetFinalizer(pv, false))
            }
            Some(Reclaim::Erase) if volume.spec.intent != Intent::Erase => Some(Step::SetIntent(volume, Intent::Erase)),
            Some(Reclaim::Undo) if volume.spec.intent != Intent::Erase => Some(Step::Undo(volume)),
            Some(Reclaim::Erase | Reclaim::Undo) => self.erasure(volume),
        }
    }

    fn erasure<'a>(&self, volume: &'a NetworkVolume) -> Option<Step<'a>> {
        (volume.may_erase() && !self.attached && !self.is_source && !is_spared(volume))
            .then_some(Step::RemoveImage(volume))
    }

    fn expansion<'a>(&'a self, volume: &'a NetworkVolume, pv: &Pv) -> Option<Step<'a>> {
        let claim = self.claim.as_ref().filter(|claim| claim.bound_to.as_ref() == Some(&pv.name))?;
        let has = volume.status.as_ref().filter(|_| volume.spec.intent == Intent::Keep)?.bytes?;
        let wanted = claim.size.wanted?;
        let step = if pv.provisioned? < has {
            Resize::Record(pv.clone(), has)
        } else if wanted <= has {
            Resize::Report(claim.clone(), Progress::once_grown(claim, has, !claim.block)?)
        } else if !Progress::is_growing(claim) && !Progress::Refused(String::new()).is_known_refusal(claim) {
            Resize::Report(claim.clone(), Progress::Growing)
        } else {
            return Some(Step::GrowImage(volume, claim, cost::of_driver(Driver::Rbd, wanted, None)));
        };
        Some(Step::Resize(Box::new(step)))
    }
}

pub fn erases_only_if_blank(volume: &NetworkVolume) -> bool {
    volume.annotations().contains_key(LocalVolume::ONLY_IF_BLANK)
}

fn is_spared(volume: &NetworkVolume) -> bool {
    let mut conditions = volume.status.iter().flat_map(|status| &status.conditions);
    erases_only_if_blank(volume) && conditions.any(|condition| condition.reason == LocalVolume::SPARED)
}

fn is_unpublished(volume: &NetworkVolume) -> bool {
    crate::pv::is_unpublished(volume.spec.intent, &volume.spec.claim, &volume.metadata)
}
