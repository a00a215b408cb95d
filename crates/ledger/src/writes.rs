//! The writes that the ledger needs its owner to make.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{Bytes, ClaimUid, NodeName, ObjectRef, Plan, PodUid};

use crate::state::{Ledger, Offer, OutsideChange, offers::OFFER_LIFE};

/// How long a write is given before it is asked for again.
const RETRY: Duration = Duration::from_millis(500);
/// The controller manager annotates a claim as soon as it has a node, and warns the user if that write conflicts. So a
/// plan waits for it, but for less time than the provisioner waits for the plan.
const DELEGATION_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct PendingWrites {
    pub revocations: Vec<Revocation>,
    pub plans: Vec<PlanWrite>,
    /// Claims to annotate with the node where room is kept for them, or with none.
    pub reservations: Vec<(ObjectRef, Option<NodeName>)>,
    /// Unwritable claims to try again. A write that succeeds also wakes their pods.
    pub probes: Vec<ObjectRef>,
    pub outside: Vec<OutsideChange>,
}

/// Change the claim, on condition that it still has this resource version. Then call [`Ledger::revoked`].
#[derive(Clone, Debug)]
pub struct Revocation {
    pub claim: ObjectRef,
    pub resource_version: Box<str>,
    /// If the write fails, it is then enough to read the claim and find that it still has this version.
    pub is_attempt_over: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub offers: usize,
    pub holds: usize,
    pub held_bytes: Bytes,
    pub refused_pods: usize,
    pub ranked_nodes: usize,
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
    pub fn pending_writes(&mut self, now: Instant) -> PendingWrites {
        self.refresh(now);
        let (mut revocations, mut plans) = (self.revocations(now), self.plan_writes(now));
        let mut reservations = Vec::from_iter(std::mem::take(&mut self.unwritten_reservations));
        revocations.retain(|write| self.take_turn(&write.claim, now));
        plans.retain(|write| self.take_turn(&write.claim, now));
        reservations.retain(|(claim, _)| self.take_turn(claim, now));
        PendingWrites {
            revocations,
            plans,
            reservations,
            probes: self.probes(now),
            outside: std::mem::take(&mut self.outside_changes),
        }
    }

    /// Lets time take effect. Its cost grows with the cluster, so call it about once a second.
    pub fn review(&mut self, now: Instant) {
        self.reviewed_at = Some(now);
        self.refused.values_mut().for_each(|refused| refused.changed |= refused.is_tied || refused.is_in_doubt);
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
        self.review_unwritable(now);
        self.review_seats(now);
        self.refresh(now);
        self.review_reservations(now);
        self.refresh(now);
        if self.synced {
            self.nodes.retire(|slot| self.offers.open.values().any(|offer| offer.nodes.contains(slot.0)));
        }
    }

    pub fn revoked(&mut self, revocation: &Revocation) {
        let Some(offer) = self.offers.open.get_mut(&revocation.pod).filter(|offer| offer.number == revocation.offer)
        else {
            return;
        };
        offer.claims.iter_mut().filter(|claim| claim.need.uid == revocation.uid).for_each(|claim| claim.revoked = true);
        // Not claim by claim: the scheduler may yet write one that is not revoked, and the rest must then follow it.
        if offer.claims.iter().all(|claim| claim.revoked) {
            if let Some(pending) = self.pods.get_mut(&revocation.pod) {
                pending.abandoned_an_offer = offer.casts_suspicion();
            }
            self.offers.open.remove(&revocation.pod);
        }
    }

    pub fn totals(&self) -> Totals {
        let accounts = || self.nodes.iter().map(|(_, node)| &node.account);
        Totals {
            offers: self.offers.open.len(),
            holds: accounts().map(|account| account.unplanned.len() + account.planned.len()).sum(),
            held_bytes: accounts().map(|account| account.held_bytes).sum(),
            refused_pods: self.refused.values().filter(|refused| !refused.is_woken).count(),
            ranked_nodes: self.nodes.ranked,
        }
    }

    fn revocations(&mut self, now: Instant) -> Vec<Revocation> {
        let (mut revocations, mut spent) = (Vec::new(), Vec::new());
        for (pod, offer) in
            self.offers.open.iter_mut().filter(|(_, offer)| offer.is_due(now) && offer.quiet_until <= now)
        {
            offer.quiet_until = now + RETRY;
            let before = revocations.len();
            for need in offer.claims.iter().filter(|claim| !claim.revoked).map(|claim| &claim.need) {
                let Some(claim) = self.claims.get(&need.at).filter(|claim| claim.uid == need.uid) else { continue };
                let resource_version = claim.resource_version.clone();
                revocations.push(Revocation {
                    claim: need.at.clone(),
                    resource_version,
                    is_attempt_over: offer.is_attempt_over,
                    uid: need.uid.clone(),
                    pod: pod.clone(),
                    offer: offer.number,
                });
            }
            if revocations.len() == before {
                spent.push(pod.clone());
            }
        }
        for pod in spent {
            self.offers.open.remove(&pod);
        }
        revocations
    }

    fn plan_writes(&mut self, now: Instant) -> Vec<PlanWrite> {
        let mut writes = Vec::new();
        self.unwritten_plans.retain(|at, quiet_until| {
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
            if quiet_until.is_none() && self.claims.get(at).is_some_and(|claim| !claim.delegated) {
                *quiet_until = Some((write.resource_version.clone(), now + DELEGATION_WAIT));
            }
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
