//! Keeps the harm of a write that fails to the pod whose claim it is.
//!
//! An offer is revoked so that no write of the scheduler's can land after its room is given away. If the revocation
//! fails, the offer stands until that is known in another way: the scheduler makes one attempt for a pod at a time, so
//! when it asks about the pod again, the attempt that had the offer is over. If the claim is then read and found
//! unchanged, no write of that attempt has landed, and none will.

use std::time::Instant;

use berth_model::{ObjectRef, PodUid};

use crate::state::{
    Ledger, Offer, Unwritable,
    offers::{GANG_OFFER_LIFE, OFFER_LIFE},
    pods::rewakes_from,
    unwritable::WriteFailure,
};

impl Ledger {
    /// The outcome of any write to a claim, other than a conflict.
    pub fn wrote(&mut self, claim: &ObjectRef, outcome: Result<(), WriteFailure>, now: Instant) {
        let earlier = self.unwritable.remove(claim);
        let was_wake = self.last_wake.take_if(|woken| woken == claim).is_some();
        match outcome {
            Ok(()) if earlier.is_none() => return,
            // The write has woken its pods, perhaps before this was known.
            Ok(()) => {
                let pods = self.users.get(claim).into_iter().flatten();
                self.rewakes.extend(pods.map(|pod| (pod.clone(), rewakes_from(now))));
            }
            Err(failure) => {
                self.unwritable.insert(claim.clone(), Unwritable::after(earlier, failure, now));
                for refused in self.refused.values_mut().filter(|_| was_wake) {
                    (refused.is_woken, refused.changed) = (false, true);
                }
            }
        }
        self.users.get(claim).cloned().into_iter().flatten().for_each(|pod| self.reseat(&pod));
    }

    pub(crate) fn take_turn(&mut self, claim: &ObjectRef, now: Instant) -> bool {
        self.unwritable.get_mut(claim).is_none_or(|unwritable| unwritable.take_turn(now))
    }

    /// A claim that is in an offer is tried by its revocation.
    pub(crate) fn probes(&mut self, now: Instant) -> Vec<ObjectRef> {
        let mut claims = Vec::from_iter(self.unwritable.keys().filter(|at| !self.offers.include(at)).cloned());
        claims.retain(|claim| self.take_turn(claim, now));
        claims
    }

    /// The scheduler is asking about the pod again. Returns whether an offer that cannot be revoked must end first.
    pub(crate) fn end_attempt(&mut self, pod: &PodUid, now: Instant) -> bool {
        let is_obstructed = self.offers.open.get(pod).is_some_and(|offer| self.obstacles_to(offer).next().is_some());
        if let Some(offer) = self.offers.open.get_mut(pod).filter(|offer| is_obstructed && !offer.is_attempt_over) {
            offer.end_attempt(now);
            for claim in &offer.claims {
                self.unwritable.entry(claim.need.at.clone()).and_modify(|unwritable| unwritable.next_write = now);
            }
        }
        is_obstructed
    }

    /// The scheduler may never ask again. Once revocations have failed for an offer's life, its attempt is over.
    pub(crate) fn review_unwritable(&mut self, now: Instant) {
        let is_over = |offer: &Offer| {
            let life = if offer.in_gang { GANG_OFFER_LIFE } else { OFFER_LIFE };
            self.obstacles_to(offer).any(|unwritable| now >= unwritable.since.max(offer.made) + life)
        };
        for pod in Vec::from_iter(self.offers.open.iter().filter(|(_, it)| is_over(it)).map(|(pod, _)| pod.clone())) {
            self.end_attempt(&pod, now);
        }
        self.unwritable.retain(|at, _| self.users.contains_key(at) || self.offers.include(at));
    }

    fn obstacles_to<'a>(&'a self, offer: &'a Offer) -> impl Iterator<Item = &'a Unwritable> {
        offer.claims.iter().filter(|claim| !claim.revoked).filter_map(|claim| self.unwritable.get(&claim.need.at))
    }
}
