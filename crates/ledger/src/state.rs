//! All that the ledger remembers, and ways to look it up. The rules are in the other modules.

pub mod account;
pub mod available;
pub mod need;
pub mod nodes;
pub mod offers;
pub mod outside;
pub mod pods;
pub mod slots;
pub mod unwritable;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_model::{
    Claim, ClaimLink, ClaimUid, Class, ClassEntry, ClassName, Location, NodeName, ObjectRef, Pod, PodUid, Pv, PvName,
    VolumeKey, VolumeRanking, keys,
};
use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use self::{account::Summaries, available::AvailableVolumes, offers::Offers};
pub use self::{
    account::{Account, Summary},
    need::{Guess, Hold, Need},
    nodes::{Node, Nodes},
    offers::Offer,
    outside::OutsideChange,
    pods::{PendingPod, Refused, Seat, SeatKind},
    slots::Slot,
    unwritable::Unwritable,
};

#[derive(Clone, Default)]
pub struct Ledger {
    pub(crate) classes: HashMap<ClassName, ClassEntry>,
    pub(crate) nodes: Nodes,
    pub(crate) claims: HashMap<ObjectRef, Claim>,
    pub(crate) volumes: HashMap<PvName, KnownPv>,
    /// The PV that refers to each claim.
    pub(crate) provisioned: HashMap<ClaimUid, PvName>,
    /// The claim that says it stands in for each.
    pub(crate) stand_ins: HashMap<ClaimUid, ObjectRef>,
    pub(crate) locality: HashMap<VolumeKey, VolumeRanking>,
    /// The PV of each replicated volume.
    pub(crate) replicated: HashMap<VolumeKey, PvName>,
    /// For claims that have a node, and whose further replicas are not reported yet.
    pub(crate) guesses: BTreeMap<ObjectRef, Guess>,
    pub(crate) available: AvailableVolumes,
    pub(crate) pods: HashMap<PodUid, PendingPod>,
    /// The pending pods that use each claim.
    pub(crate) users: HashMap<ObjectRef, Vec<PodUid>>,
    pub(crate) offers: Offers,
    pub(crate) refused: HashMap<PodUid, Refused>,
    /// When to wake each pod again, last first, if the scheduler has not come back to it.
    pub(crate) rewakes: BTreeMap<PodUid, Vec<Instant>>,
    /// The claim whose write is to wake the refused pods.
    pub(crate) last_wake: Option<ObjectRef>,
    pub(crate) unwritable: BTreeMap<ObjectRef, Unwritable>,
    /// Of any pod so far. Room need be kept only for pods above it.
    pub(crate) lowest_priority: i32,
    pub(crate) summaries: Summaries,
    /// Nodes that have changed since refused pods were last looked at.
    pub(crate) changed: FixedBitSet,
    /// Nodes with a claim that cannot be planned until some offer is decided or revoked.
    pub(crate) postponed: FixedBitSet,
    /// Claims that lack their plan's annotation, with the version last written to and how long that write may take.
    pub(crate) unwritten_plans: BTreeMap<ObjectRef, Option<(Box<str>, Instant)>>,
    /// Claims whose annotation does not show their pod's reservation.
    pub(crate) unwritten_reservations: BTreeMap<ObjectRef, Option<NodeName>>,
    pub(crate) outside_changes: Vec<OutsideChange>,
    /// Until every cache has been listed, figures from one would be set against gaps in another.
    pub(crate) synced: bool,
    pub(crate) rankings_complete: bool,
    pub(crate) locality_complete: bool,
    pub(crate) reviewed_at: Option<Instant>,
    /// While rankings cannot arrive, the passing of time says nothing about what they include.
    pub(crate) stale_since: Option<Instant>,
}

#[derive(Clone)]
pub struct KnownPv {
    pub volume: Pv,
    /// From when every report must include it.
    pub old_at: Instant,
}

impl Ledger {
    pub(crate) fn class_of(&self, claim: &Claim) -> Option<&Arc<Class>> {
        self.classes.get(claim.class.as_ref()?)?.known()
    }

    pub(crate) fn need(&self, at: &ObjectRef, claim: &Claim) -> Option<Need> {
        let class = self.class_of(claim)?.clone();
        // A selector is for a PV that exists, or that Berth has labelled. Any other is for one that a restore will bring.
        let is_for_existing = claim.selector.as_ref().is_some_and(|selector| {
            selector.mentions(keys::PREFIX) || self.available.any_matches(&class.name, selector)
        });
        Some(Need {
            at: at.clone(),
            uid: claim.uid.clone(),
            request: claim.request,
            bytes: class.with_metadata(class.volume_size(claim.request)),
            block: claim.modes.block,
            can_be_made: claim.can_be_made_by(class.driver) && !is_for_existing,
            awaits_stand_in: claim.awaits_stand_in(),
            class,
        })
    }

    /// The claim that says that the need's volume is made through it.
    pub(crate) fn stand_in_of(&self, need: &Need) -> Option<&Claim> {
        self.claims.get(self.stand_ins.get(&need.uid).filter(|_| need.awaits_stand_in)?)
    }

    pub(crate) fn location_of(&self, claim: &Claim) -> Option<&Location> {
        self.volumes.get(claim.volume.as_ref()?)?.volume.location.as_ref()
    }

    pub(crate) fn linked_claim(&self, link: &ClaimLink) -> Option<&Claim> {
        self.claims.get(&link.at).filter(|claim| claim.uid == link.uid)
    }

    /// The pending pods that use a claim.
    pub(crate) fn pods_using(&self, claim: &ObjectRef) -> impl Iterator<Item = &Pod> {
        self.users.get(claim).into_iter().flatten().filter_map(|pod| Some(&self.pods.get(pod)?.pod))
    }
}
