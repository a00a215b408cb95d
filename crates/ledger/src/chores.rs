//! The writes that the ledger needs its owner to make.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{Bytes, ClaimUid, NodeName, ObjectRef, Plan, PodUid, PoolId};
use fixedbitset::FixedBitSet;

use crate::{Ledger, NodeVerdict, OFFER_LIFE, nodes::Slot, offers::Offer, question::Question};

/// How long a write is given before it is asked for again.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Chores {
    pub fences: Vec<Fence>,
    pub plans: Vec<PlanWrite>,
    pub outside: Vec<OutsideChange>,
}

/// Change the claim, on condition that it still has this resource version. Then call [`Ledger::fenced`].
#[derive(Clone, Debug)]
pub struct Fence {
    pub claim: ObjectRef,
    pub resource_version: Box<str>,
    uid: ClaimUid,
    pod: PodUid,
    offer: u64,
}

/// Annotate the claim, on condition that it still has this resource version.
#[derive(Clone, Debug)]
pub struct PlanWrite {
    pub claim: ObjectRef,
    pub resource_version: Box<str>,
    pub plan: Arc<Plan>,
}

/// Keep this for [`Ledger::restore_outside`]; forget the pool if there are no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutsideChange {
    pub node: NodeName,
    pub pool: PoolId,
    pub bytes: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub offers: usize,
    pub holds: usize,
    pub held_bytes: Bytes,
    pub refused_pods: usize,
    pub ranked_nodes: usize,
}

/// A pod that no node could take.
pub struct Refused {
    /// The nodes that the scheduler would have accepted. `None` if one of them was unknown.
    pub nodes: Option<FixedBitSet>,
    /// The place of some data limits it to certain nodes.
    pub is_tied: bool,
    /// Its claims, the classes or the existing PVs have changed, so any node may now do.
    pub changed: bool,
}

impl Ledger {
    /// An earlier gateway may have offered any pending pod any node. Call this on gaining the right to write.
    pub fn assume_offers(&mut self, now: Instant) {
        let everywhere = self.nodes.all();
        let pending: Vec<_> =
            self.pods.iter().map(|(uid, pending)| (uid.clone(), self.open_needs(&pending.pod))).collect();
        for (pod, needs) in pending.into_iter().filter(|(_, needs)| !needs.is_empty()) {
            self.offers.make(&pod, Offer::new(&needs, everywhere.clone(), now, Duration::ZERO));
        }
    }

    /// Call after changes, and a few times a second. A write that fails is asked for again.
    pub fn chores(&mut self, now: Instant) -> Chores {
        self.settle(now);
        let (fences, plans) = (self.fences(now), self.plan_writes(now));
        Chores { fences, plans, outside: std::mem::take(&mut self.books.outside_changes) }
    }

    /// Lets time take effect. Its cost grows with the cluster, so call it about once a second.
    pub fn review(&mut self, now: Instant) {
        self.reviewed_at = Some(now);
        self.refused.values_mut().for_each(|refused| refused.changed |= refused.is_tied);
        let due = self.nodes.iter().filter(|(_, node)| node.review_at.is_some_and(|at| at <= now));
        for slot in due.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.nodes.touch(slot);
        }
        // The watch may have shown such a pod's deletion before the scheduler asked about it.
        let unconfirmed =
            self.pods.iter().filter(|(_, pod)| pod.unconfirmed_since.is_some_and(|at| now >= at + OFFER_LIFE));
        for pod in unconfirmed.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.remove_pod(&pod);
        }
        self.settle(now);
        if self.synced {
            self.nodes.retire(|slot| self.offers.open.values().any(|offer| offer.nodes.contains(slot.0)));
        }
    }

    pub fn fenced(&mut self, fence: &Fence) {
        let Some(offer) = self.offers.open.get_mut(&fence.pod).filter(|offer| offer.number == fence.offer) else {
            return;
        };
        offer.claims.iter_mut().filter(|claim| claim.need.uid == fence.uid).for_each(|claim| claim.fenced = true);
        // Not claim by claim: the scheduler may yet write one that is not fenced, and the rest must then follow it.
        if offer.claims.iter().all(|claim| claim.fenced) {
            if let Some(pending) = self.pods.get_mut(&fence.pod) {
                pending.abandoned_an_offer = offer.casts_suspicion();
            }
            self.offers.open.remove(&fence.pod);
        }
    }

    /// If a refused pod now fits somewhere, a claim of it to touch. The scheduler then retries every refused pod.
    pub fn wake(&mut self, now: Instant) -> Option<ObjectRef> {
        self.settle(now);
        let changed = std::mem::take(&mut self.books.changed);
        let claim = self.refused.iter().find_map(|(uid, refused)| {
            let pod = &self.pods.get(uid).filter(|_| refused.changed || !changed.is_clear())?.pod;
            let demand = self.demand(pod).ok()?;
            let question = Question::new(self, &demand, Vec::new());
            let is_candidate = |slot: &usize| refused.nodes.as_ref().is_none_or(|nodes| nodes.contains(*slot));
            let fits = |slot| question.ask(Some(Slot(slot)), &mut Vec::new()) == NodeVerdict::Fits;
            let found = match refused.changed {
                true => (0..self.nodes.span()).filter(is_candidate).any(fits),
                false => changed.ones().filter(is_candidate).any(fits),
            };
            Some(pod.claims.first().filter(|_| found)?.at.clone())
        });
        self.refused.retain(|_, refused| {
            refused.changed = false;
            claim.is_none()
        });
        claim
    }

    pub fn totals(&self) -> Totals {
        let views = || self.nodes.iter().map(|(_, node)| &node.view);
        Totals {
            offers: self.offers.open.len(),
            holds: views().map(|view| view.floating.len() + view.pinned.len()).sum(),
            held_bytes: views().map(|view| view.held_bytes).sum(),
            refused_pods: self.refused.len(),
            ranked_nodes: self.nodes.ranked,
        }
    }

    fn fences(&mut self, now: Instant) -> Vec<Fence> {
        let (mut fences, mut spent) = (Vec::new(), Vec::new());
        for (pod, offer) in
            self.offers.open.iter_mut().filter(|(_, offer)| offer.is_due(now) && offer.quiet_until <= now)
        {
            offer.quiet_until = now + RETRY;
            let before = fences.len();
            for need in offer.claims.iter().filter(|claim| !claim.fenced).map(|claim| &claim.need) {
                let Some(claim) = self.claims.get(&need.at).filter(|claim| claim.uid == need.uid) else { continue };
                let resource_version = claim.resource_version.clone();
                fences.push(Fence {
                    claim: need.at.clone(),
                    resource_version,
                    uid: need.uid.clone(),
                    pod: pod.clone(),
                    offer: offer.number,
                });
            }
            if fences.len() == before {
                spent.push(pod.clone());
            }
        }
        for pod in spent {
            self.offers.open.remove(&pod);
        }
        fences
    }

    fn plan_writes(&mut self, now: Instant) -> Vec<PlanWrite> {
        let mut writes = Vec::new();
        self.books.unwritten_plans.retain(|at, quiet_until| {
            let write = self.claims.get(at).filter(|claim| claim.volume.is_none()).and_then(|claim| {
                let slot = self.nodes.find(claim.selected_node.as_ref()?.as_str())?;
                let plan = self.nodes[slot].plans.get(&claim.uid).filter(|plan| claim.plan.as_ref() != Some(*plan))?;
                Some(PlanWrite {
                    claim: at.clone(),
                    resource_version: claim.resource_version.clone(),
                    plan: plan.clone(),
                })
            });
            let Some(write) = write else { return false };
            // A claim that has changed since the last write made that one conflict, so there is no point in waiting.
            if quiet_until.as_ref().is_none_or(|(version, until)| *version != write.resource_version || *until <= now) {
                *quiet_until = Some((write.resource_version.clone(), now + RETRY));
                writes.push(write);
            }
            true
        });
        writes
    }
}
