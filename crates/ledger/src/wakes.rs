//! Brings the scheduler back to pods that fit now. Left alone, it would try them after five minutes.

use std::time::Instant;

use berth_model::{ObjectRef, Pod, PodUid};

use crate::{
    question::Question,
    state::{Ledger, Slot, pods::rewakes_from},
    verdict::NodeVerdict,
};

impl Ledger {
    /// If a sleeping pod fits somewhere, a claim of it to touch. The scheduler then retries every refused pod.
    pub fn wake(&mut self, now: Instant) -> Option<ObjectRef> {
        self.refresh(now);
        let claim = self.first_wake(now).or_else(|| self.second_wake(now));
        for refused in self.refused.values_mut() {
            (refused.changed, refused.is_woken) = (false, refused.is_woken || claim.is_some());
        }
        self.last_wake = claim.clone().or(self.last_wake.take());
        claim
    }

    fn first_wake(&mut self, now: Instant) -> Option<ObjectRef> {
        let changed = std::mem::take(&mut self.changed);
        let mut asleep = self.refused.iter().filter(|(_, it)| !it.is_woken && (it.changed || !changed.is_clear()));
        let (pod, claim) = asleep.find_map(|(uid, refused)| {
            let pod = &self.pods.get(uid)?.pod;
            let is_candidate = |slot: &usize| refused.nodes.as_ref().is_none_or(|nodes| nodes.contains(*slot));
            let claim = match refused.changed {
                true => self.claim_to_wake(pod, (0..self.nodes.span()).filter(is_candidate)),
                false => self.claim_to_wake(pod, changed.ones().filter(is_candidate)),
            };
            Some((uid.clone(), claim?))
        })?;
        self.rewakes.insert(pod, rewakes_from(now));
        Some(claim)
    }

    /// The scheduler may have acted on an earlier write before its cache showed what that write was about.
    fn second_wake(&mut self, now: Instant) -> Option<ObjectRef> {
        let mut due = Vec::new();
        self.rewakes.retain(|pod, times| {
            due.extend(times.pop_if(|time| *time <= now).map(|_| pod.clone()));
            !times.is_empty()
        });
        let has_node = |pod: &Pod| self.demand(pod).is_ok_and(|it| it.open.is_empty() && !it.selected.is_empty());
        due.iter().filter(|uid| !self.offers.open.contains_key(*uid)).find_map(|uid: &PodUid| {
            self.claim_to_wake(Some(&self.pods.get(uid)?.pod).filter(|pod| !has_node(pod))?, 0..self.nodes.span())
        })
    }

    /// A claim of the pod's that can be written, if the pod fits on one of these nodes.
    fn claim_to_wake(&self, pod: &Pod, mut slots: impl Iterator<Item = usize>) -> Option<ObjectRef> {
        let claim = pod.claims.iter().find(|claim| !self.unwritable.contains_key(&claim.at))?;
        let demand = self.demand(pod).ok()?;
        let is_in_doubt = self.refused.get(&pod.uid).is_some_and(|refused| refused.is_in_doubt);
        let question = Question::new(self, &demand, self.offers.besides(&pod.uid).filter(|_| is_in_doubt).collect());
        slots.any(|slot| question.ask(Some(Slot(slot)), &mut Vec::new()) == NodeVerdict::Fits).then(|| claim.at.clone())
    }
}
