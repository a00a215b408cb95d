//! Offers: the nodes that filter returned for a pod, each of which may be about to get its claims.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use berth_model::{Bytes, ClaimUid, ObjectRef, PodUid, PvName};
use berth_placement::Item;
use fixedbitset::FixedBitSet;

use crate::state::{account::Account, need::Need, nodes::Nodes, slots::Slot};

/// How long an undecided offer is worth waiting for, from the last sign that the scheduler is making progress.
pub const DECISION_WAIT: Duration = Duration::from_millis(1500);
/// After this long without progress, an offer that keeps another pod off a node is revoked.
pub const CONTENDED_OFFER_LIFE: Duration = Duration::from_secs(3);
/// After this long any offer is revoked.
pub const OFFER_LIFE: Duration = Duration::from_secs(60);
/// The same for a member of a gang, which may wait in the scheduler's Permit phase for 15 minutes.
pub const GANG_OFFER_LIFE: Duration = Duration::from_secs(16 * 60);
/// A pod's failure is reported late, so it may be about the attempt before this one.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long a revocation is worth waiting for, once it is due.
const REVOCATION_WAIT: Duration = Duration::from_secs(1);
/// In place of [`CONTENDED_OFFER_LIFE`], so short that the revocation lands while the other pod still waits.
const SUSPECT_OFFER_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Offer {
    /// A revocation releases the offer only if this has not changed meanwhile.
    pub number: u64,
    pub claims: Vec<OfferedClaim>,
    pub nodes: FixedBitSet,
    /// The existing PVs that the scheduler may bind the claims to.
    pub existing: Vec<PvName>,
    /// The node that scored best.
    pub favourite: Option<Slot>,
    pub in_gang: bool,
    /// The pod's last offer was abandoned in another pod's way. The two may retry in step for ever.
    pub suspect: bool,
    /// The scheduler will make no more writes under it.
    pub is_attempt_over: bool,
    /// When it first kept another pod off a node.
    contended: Option<Instant>,
    pub made: Instant,
    /// When it was made, or an earlier offer was last decided: the scheduler's writes wait in one queue.
    progress: Instant,
    expires: Instant,
    /// Revocations that were asked for before this may still be on their way.
    pub quiet_until: Instant,
}

#[derive(Clone)]
pub struct OfferedClaim {
    pub need: Need,
    /// No write of the scheduler's under this offer can succeed.
    pub revoked: bool,
}

impl Offer {
    pub fn new(needs: &[Need], nodes: FixedBitSet, now: Instant, life: Duration) -> Self {
        Self {
            number: 0,
            claims: needs.iter().map(|need| OfferedClaim { need: need.clone(), revoked: false }).collect(),
            nodes,
            existing: Vec::new(),
            favourite: None,
            in_gang: false,
            suspect: false,
            is_attempt_over: false,
            contended: None,
            made: now,
            progress: now,
            expires: now + life,
            quiet_until: now,
        }
    }

    /// It keeps another pod off a node.
    pub fn contend(&mut self, since: Instant) {
        self.contended.get_or_insert(since);
    }

    /// Until when another pod should wait for its decision or its revocation. A gang's decision needs those other pods
    /// answered first.
    pub fn worth_waiting_until(&self, now: Instant) -> Option<Instant> {
        let revoked = self.is_due(now).then(|| self.due() + REVOCATION_WAIT);
        revoked.max(Some(self.progress + DECISION_WAIT)).filter(|_| !self.in_gang)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due()
    }

    /// Whether its end without a decision makes the pod's next offer suspect. Never twice running: the scheduler may only be slow.
    pub fn casts_suspicion(&self) -> bool {
        let is_assumed = self.expires == self.made;
        self.contended.is_some() && !self.suspect && !is_assumed
    }

    fn due(&self) -> Instant {
        let stalled = self.progress + if self.suspect { SUSPECT_OFFER_LIFE } else { CONTENDED_OFFER_LIFE };
        self.contended.filter(|_| !self.in_gang).map_or(self.expires, |since| since.max(stalled).min(self.expires))
    }

    /// The scheduler seems to have given up this attempt.
    pub fn expire_soon(&mut self) {
        self.expires = self.expires.min(self.made + FAILURE_GRACE);
    }

    pub fn end_attempt(&mut self, now: Instant) {
        (self.is_attempt_over, self.expires, self.quiet_until) = (true, self.expires.min(now), now);
    }

    pub fn bytes(&self) -> Bytes {
        self.claims.iter().map(|claim| claim.need.bytes).sum()
    }

    pub fn has(&self, claim: &ClaimUid) -> bool {
        self.claims.iter().any(|offered| offered.need.uid == *claim)
    }
}

#[derive(Clone, Default)]
pub struct Offers {
    pub open: BTreeMap<PodUid, Offer>,
    last_number: u64,
}

impl Offers {
    /// A write under the pod's earlier offer may still land, so the new one takes over its nodes.
    pub fn make(&mut self, pod: &PodUid, mut offer: Offer) {
        if let Some(earlier) = self.open.remove(pod) {
            if offer.in_gang && !earlier.nodes.is_subset(&offer.nodes) {
                // Only an offer of one node may stand for as long as a gang waits.
                (offer.in_gang, offer.expires) = (false, offer.made + OFFER_LIFE);
            }
            offer.suspect |= earlier.suspect || earlier.casts_suspicion();
            offer.nodes.union_with(&earlier.nodes);
            offer.existing.extend(earlier.existing);
            offer.existing.sort_unstable();
            offer.existing.dedup();
        }
        self.last_number += 1;
        self.open.insert(pod.clone(), Offer { number: self.last_number, ..offer });
    }

    /// Takes a claim out of every offer. Returns the pod whose cycle chose `node`, if there is only one it can be.
    pub fn decide(&mut self, claim: &ClaimUid, node: Option<Slot>, all: &Nodes, now: Instant) -> Option<PodUid> {
        let pods: Vec<PodUid> =
            self.open.iter().filter(|(_, offer)| offer.has(claim)).map(|(pod, _)| pod.clone()).collect();
        let (mut chooser, mut first) = (None, u64::MAX);
        for pod in &pods {
            let Some(offer) = self.open.get_mut(pod) else { continue };
            first = first.min(offer.number);
            offer.claims.retain(|offered| offered.need.uid != *claim);
            if let Some(Slot(node)) = node.filter(|node| pods.len() == 1 && offer.nodes.contains(node.0)) {
                offer.nodes = all.with_segments([node].into_iter().collect());
                offer.favourite = None;
                chooser = Some(pod.clone());
            }
            if offer.claims.is_empty() {
                self.open.remove(pod);
            }
        }
        for offer in self.open.values_mut().filter(|offer| offer.number >= first) {
            offer.progress = now;
        }
        chooser
    }

    pub fn include(&self, claim: &ObjectRef) -> bool {
        self.open.values().flat_map(|offer| &offer.claims).any(|offered| offered.need.at == *claim)
    }

    /// The offers of every pod but this one.
    pub fn besides<'a>(&'a self, pod: &'a PodUid) -> impl Iterator<Item = &'a Offer> + Clone {
        self.open.iter().filter(move |(other, _)| *other != pod).map(|(_, offer)| offer)
    }
}

/// The `wanted` claims that these offers may bring to the node, each once. Those that it holds against a pod of
/// this priority are left out.
pub fn items_offered<'a>(
    account: &Account,
    slot: Slot,
    priority: i32,
    offers: impl Iterator<Item = &'a Offer>,
    wanted: impl Fn(&ClaimUid) -> bool,
) -> Vec<Item> {
    let claims = offers.filter(|offer| offer.nodes.contains(slot.0)).flat_map(|offer| &offer.claims);
    let is_held = |claim| account.holds(claim) && !account.yields(claim, priority);
    let mut needs: Vec<&Need> =
        claims.map(|claim| &claim.need).filter(|need| wanted(&need.uid) && !is_held(&need.uid)).collect();
    needs.sort_by_key(|need| &need.uid);
    needs.dedup_by_key(|need| &need.uid);
    needs
        .into_iter()
        .filter(|need| !need.may_be_remote() || account.could_take(need))
        .map(|need| account.item(need))
        .filter(|item| !item.pools.is_empty())
        .collect()
}
