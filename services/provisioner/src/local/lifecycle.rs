//! Decides the next step for a volume that has a LocalVolume or a PV.
//!
//! Each step leaves the objects in a state from which the next one follows, so nothing is remembered between them.

use berth_crds::{ClaimReference, Intent, LocalVolume, Phase};
use berth_k8s::pv::PROVISIONER_FINALIZER;
use berth_model::NodeName;
use kube::ResourceExt;

use crate::{
    claim::Claim,
    class::Terms,
    nodes::Presence,
    pv::{Place, Pv, Reclaim},
};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub volume: Option<LocalVolume>,
    /// Those named in the volume's `together` that exist, if it [heeds them](heeds_batch).
    pub batch: Vec<LocalVolume>,
    pub pv: Option<Pv>,
    /// The claim that [`Facts::owner`] names, if it still exists.
    pub claim: Option<Claim>,
    /// Those of the claim's class.
    pub terms: Option<Terms>,
    /// A PV of another name refers to the same data.
    pub aliased: bool,
    /// That of [`Facts::node`].
    pub presence: Presence,
    /// Where the agents' reports list the volume.
    pub places: Vec<Place>,
    /// A report that lists it may be on its way.
    pub awaits_reports: bool,
    /// A copy of it is not whole yet.
    pub is_source: bool,
    /// An erasure has waited long enough for its pool, or a tombstone is one too many.
    pub is_overdue: bool,
}

#[derive(Debug)]
pub enum Step<'a> {
    /// Set the intent to Keep, then create the PV.
    Publish(&'a LocalVolume, &'a Claim, &'a Terms),
    ConfirmPublished(&'a LocalVolume),
    Explain(&'a Claim, String),
    HandBack(&'a LocalVolume, &'a Claim),
    Retire(&'a Pv),
    Erase(&'a LocalVolume),
    /// Have the volume erased if it is blank. No object can prove that: etcd may have lost the PV that a pod had.
    Undo(&'a LocalVolume),
    /// Write a LocalVolume in place of a deleted one, to keep the data or to have it erased.
    Restore(&'a Pv, &'a Place, Intent),
    /// Replace the LocalVolume with a tombstone without its agent, after handing back the claim that waits for it.
    Abandon(&'a LocalVolume, Option<&'a Claim>),
    /// Whether to keep the PV until its data is erased.
    SetFinalizer(&'a Pv, bool),
    RemoveVolume(&'a LocalVolume),
}

impl Facts {
    pub fn owner(&self) -> Option<&ClaimReference> {
        match &self.pv {
            Some(pv) => pv.claim.as_ref(),
            None => self.volume.as_ref()?.spec.claim.as_ref(),
        }
    }

    pub fn node(&self) -> Option<&NodeName> {
        self.volume.as_ref().map(|volume| &volume.spec.node).or_else(|| Some(&self.pv.as_ref()?.place.as_ref()?.node))
    }

    pub fn bound_claim(&self) -> Option<&Claim> {
        let pv = self.pv.as_ref()?;
        self.claim.as_ref().filter(|claim| claim.bound_to.as_ref() == Some(&pv.name))
    }

    /// Why a bound claim's data cannot be reached.
    pub fn loss(&self) -> Option<(&Claim, String)> {
        let (claim, node) = (self.bound_claim()?, self.node()?);
        if self.presence == Presence::Gone {
            return Some((claim, format!("the volume is on node {node}, which no longer exists")));
        }
        let volume = self.volume.as_ref().filter(|volume| volume.phase() == Phase::Lost)?;
        Some((claim, format!("the volume on node {node} is lost: {}", volume.message())))
    }

    /// Data of a bound claim that is in another place than its volume, as when its node was away during a restore.
    pub fn duplicate(&self) -> Option<(&Claim, String)> {
        let (claim, Place { node, pool, .. }) = (self.bound_claim()?, self.place_elsewhere(self.volume.as_ref()?)?);
        let name = &self.pv.as_ref()?.handle;
        let note = format!(
            "pool {pool} on node {node} holds another volume named {name}, which may have this claim's earlier data. \
             It is kept, and is not the one that pods get"
        );
        Some((claim, note))
    }

    fn place_elsewhere(&self, volume: &LocalVolume) -> Option<&Place> {
        self.places.iter().find(|copy| !copy.is_place_of(volume))
    }

    /// Why a released PV does not go, and the way out.
    pub fn stalled_reclaim(&self) -> Option<(&Pv, String)> {
        let pv = self.pv.as_ref().filter(|pv| pv.released && pv.has_finalizer())?;
        let volume = self.volume.as_ref().filter(|volume| volume.erasure_lacks_pool())?;
        let (name, node, pool) = (&pv.handle, &volume.spec.node, &volume.spec.pool_id);
        let note = format!(
            "the volume cannot be erased until pool {pool} returns to node {node}. After --node-gone-after a \
             tombstone waits in this PV's place. To give the erasure up now, remove this PV's finalizer {PROVISIONER_FINALIZER}, then run: kubectl delete localvolume {name}"
        );
        Some((pv, note))
    }

    pub fn next_step(&self) -> Option<Step<'_>> {
        match (&self.pv, &self.volume) {
            (Some(pv), _) => self.after_publishing(pv).or_else(|| self.restoration(pv)),
            (None, Some(volume)) => self.before_publishing(volume),
            (None, None) => None,
        }
    }

    fn restoration<'a>(&'a self, pv: &'a Pv) -> Option<Step<'a>> {
        let is_due = self.volume.is_none() && self.presence != Presence::Gone && !(pv.deleting && pv.released);
        pv.place.as_ref().filter(|_| is_due).map(|place| Step::Restore(pv, place, Intent::Keep))
    }

    /// Only for a volume that nobody is known to have had, or that is to be erased anyway.
    fn abandonment<'a>(&'a self, volume: &'a LocalVolume) -> Option<Step<'a>> {
        let is_unwanted = volume.spec.intent == Intent::Erase || is_unpublished(volume);
        let waiting = self.claim.as_ref().filter(|claim| claim.needs_volume());
        let is_stuck = self.presence.trouble().is_some() || volume.erasure_lacks_pool();
        let is_due = self.presence == Presence::Gone || self.is_overdue || (waiting.is_some() && is_stuck);
        let selected = waiting.filter(|claim| claim.node.as_ref() == Some(&volume.spec.node));
        (is_unwanted && is_due).then_some(Step::Abandon(volume, selected))
    }

    fn before_publishing<'a>(&'a self, volume: &'a LocalVolume) -> Option<Step<'a>> {
        let phase = volume.phase();
        if phase == Phase::Erased {
            return (!volume.is_deleting()).then_some(Step::RemoveVolume(volume));
        }
        if volume.tombstone_of().is_some() {
            let is_dropped = self.is_overdue || (self.presence == Presence::Gone && volume.is_deleting());
            return is_dropped.then_some(Step::Abandon(volume, None));
        }
        // Its move decides what becomes of it. Once it is to be erased, it is nothing to its claim's PV.
        if volume.is_moving() {
            return self.abandonment(volume).filter(|_| volume.spec.intent == Intent::Erase && !self.aliased);
        }
        let bound = self.claim.as_ref().is_some_and(|claim| claim.bound_to == Some(volume.volume_name().pv()));
        if bound || self.aliased {
            return None;
        }
        if let Some(step) = self.abandonment(volume) {
            return Some(step);
        }
        if volume.spec.intent == Intent::Erase || volume.spec.claim.is_none() {
            return None;
        }
        if !is_unpublished(volume) {
            return self.recovery(volume);
        }
        let undo = Some(Step::Undo(volume));
        let wanted = self.claim.as_ref().filter(|claim| claim.waiting_on() == Some(&volume.spec.node));
        let batch = volume.batch(|name| self.batch.iter().find(|other| other.name_any() == name.as_str()));
        match (phase, wanted) {
            (Phase::Refused, _) if volume.is_deleting() => None,
            (Phase::Refused, None) => Some(Step::RemoveVolume(volume)),
            // The claim keeps its node, where a volume of its batch is about to be found.
            (Phase::Refused, _) if volume.reason() == LocalVolume::NAME_TAKEN => Some(Step::RemoveVolume(volume)),
            // A claim that kept its node would pin the pod there, so wait until the whole batch can go back.
            (Phase::Refused, Some(_)) if batch.iter().flatten().any(|other| other.phase() == Phase::Pending) => None,
            (Phase::Refused, Some(claim)) => Some(Step::HandBack(volume, claim)),
            (_, None) | (Phase::Lost, _) => undo,
            // The claim's data is in that other place.
            _ if self.place_elsewhere(volume).is_some() => undo,
            // The agent waits for the whole batch. The claims that remain form a new one.
            (Phase::Pending, Some(_)) if batch.is_none() => undo,
            (Phase::Pending, Some(claim)) if volume.reason() == LocalVolume::MAKE_FAILED => {
                let note =
                    format!("node {} cannot make the volume, and tries again: {}", volume.spec.node, volume.message());
                Some(Step::Explain(claim, note))
            }
            (Phase::Ready, Some(claim))
                if claim.source.is_some() && volume.spec.intent == Intent::Create && !volume.is_copied() =>
            {
                let note = format!(
                    "the volume is still empty: the agent of node {}, or Berth's CRDs, are of a release that makes no copies",
                    volume.spec.node
                );
                Some(Step::Explain(claim, note))
            }
            (Phase::Ready, Some(claim)) if !volume.is_deleting() && !self.awaits_reports => {
                Some(self.publication(volume, claim))
            }
            _ => None,
        }
    }

    /// For a volume that is kept and has no PV. Its claim gets it, whatever node the scheduler has chosen.
    fn recovery<'a>(&'a self, volume: &'a LocalVolume) -> Option<Step<'a>> {
        if volume.is_deleting() {
            return None;
        }
        let was_found = volume.status.as_ref().is_some_and(|status| status.bytes.is_some());
        let is_listed = self.places.iter().any(|copy| copy.is_place_of(volume));
        if volume.reason() == LocalVolume::DATA_MISSING && !was_found && !is_listed {
            return Some(Step::RemoveVolume(volume));
        }
        let (claim, node) = (self.claim.as_ref().filter(|claim| claim.needs_volume())?, &volume.spec.node);
        let why = match volume.phase() {
            Phase::Ready => return Some(self.publication(volume, claim)),
            Phase::Lost => format!("where it is lost: {}", volume.message()),
            _ => format!("which {}", self.presence.trouble()?),
        };
        let note = format!("the claim has a volume on node {node}, {why}. To start afresh, delete the claim");
        Some(Step::Explain(claim, note))
    }

    fn publication<'a>(&'a self, volume: &'a LocalVolume, claim: &'a Claim) -> Step<'a> {
        match &self.terms {
            Some(terms) => Step::Publish(volume, claim, terms),
            None => {
                Step::Explain(claim, "the volume is made, but cannot be bound until its StorageClass is back".into())
            }
        }
    }

    fn after_publishing<'a>(&'a self, pv: &'a Pv) -> Option<Step<'a>> {
        if let Some(volume) = self.volume.as_ref().filter(|volume| is_unpublished(volume)) {
            return Some(Step::ConfirmPublished(volume));
        }
        let drop_finalizer = pv.has_finalizer().then_some(Step::SetFinalizer(pv, false));
        let Some(place) = &pv.place else { return drop_finalizer.filter(|_| pv.deleting) };
        let is_undone = match pv.reclaim(self.claim.as_ref(), self.aliased)? {
            Reclaim::SetFinalizer(is_wanted) => return Some(Step::SetFinalizer(pv, is_wanted)),
            Reclaim::Retire => return Some(Step::Retire(pv)),
            Reclaim::Erase => false,
            Reclaim::Undo => true,
        };
        // The intent outlasts the PV, and then becomes a tombstone.
        let is_gone = self.presence == Presence::Gone || self.is_overdue;
        match &self.volume {
            Some(volume) if volume.phase() == Phase::Erased => drop_finalizer,
            Some(volume) if is_gone && volume.spec.intent == Intent::Erase => drop_finalizer,
            Some(volume) if volume.spec.intent == Intent::Erase => None,
            Some(_) if self.is_source => None,
            Some(volume) if is_undone => Some(Step::Undo(volume)),
            Some(volume) => Some(Step::Erase(volume)),
            None if is_undone => pv.has_finalizer().then_some(Step::Restore(pv, place, Intent::Keep)),
            None => pv.has_finalizer().then_some(Step::Restore(pv, place, Intent::Erase)),
        }
    }
}

/// Whether the volume's next step can depend on the others of its batch.
pub fn heeds_batch(volume: &LocalVolume) -> bool {
    matches!(volume.phase(), Phase::Pending | Phase::Refused)
}

fn is_unpublished(volume: &LocalVolume) -> bool {
    crate::pv::is_unpublished(volume.spec.intent, &volume.spec.claim, &volume.metadata)
}

#[cfg(test)]
mod tests;
