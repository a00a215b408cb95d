//! What is remembered of pods that have no node.

use std::time::{Duration, Instant};

use berth_model::{NodeName, Pod, PvName};
use fixedbitset::FixedBitSet;
use foldhash::HashSet;

#[derive(Clone)]
pub struct PendingPod {
    pub pod: Pod,
    /// When the scheduler last asked about it, while the watch has not shown it.
    pub unconfirmed_since: Option<Instant>,
    pub seat: Option<Seat>,
    /// Since when it has had its seat with no sign that it can take it.
    pub seated_since: Option<Instant>,
    /// That has lasted too long.
    pub has_lost_seat: bool,
    pub reservation: Option<Reservation>,
    pub lapses: Lapses,
    /// The node that the scheduler chose from the pod's offer.
    pub proved_on: Option<NodeName>,
    /// The nodes that have handed one of its claims back.
    pub handed_back_by: HashSet<NodeName>,
    /// Its next offer is suspect.
    pub abandoned_an_offer: bool,
    /// One of its claims was bound while it waited.
    pub saw_binding: bool,
    /// Other pods' offers have kept it off a node.
    pub met_doubt: bool,
}

/// Holds a pod's other claims on the node that one of them has.
#[derive(Clone, PartialEq, Eq)]
pub struct Seat {
    pub node: NodeName,
    pub kind: SeatKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SeatKind {
    /// The pod has a volume there. It counts only while it fits, and gives way to a higher priority.
    BesideData,
    /// The scheduler is evicting pods there for it. It counts as the last does.
    Nominated,
    /// It counts even though it does not fit yet, and only against a lower priority.
    Reserved,
    /// An offer proved it, so it counts whatever the figures say now.
    Guaranteed,
}

/// The node where freed room is kept for a pod that waits.
#[derive(Clone)]
pub struct Reservation {
    pub node: NodeName,
    /// The volumes whose going it waits for. Each that goes gives it more time.
    pub awaited: Vec<PvName>,
    pub until: Instant,
}

/// What a pod's lapsed reservations have shown.
#[derive(Clone, Default)]
pub struct Lapses {
    pub count: u32,
    /// Volumes that outlasted one, and are taken to stay.
    pub lasting: HashSet<PvName>,
    /// Nodes where the room was there, and the pod did not come.
    pub unused: HashSet<NodeName>,
}

/// A pod that no node could take.
#[derive(Clone, Default)]
pub struct Refused {
    /// The nodes that the scheduler would have accepted. `None` if one of them was unknown.
    pub nodes: Option<FixedBitSet>,
    /// More than the room on those nodes decides, such as the place of its data.
    pub is_tied: bool,
    /// Its claims, the classes or the existing PVs have changed, so any node may now do.
    pub changed: bool,
    /// Other pods' offers kept it from evicting, so it is not woken while they stand.
    pub is_in_doubt: bool,
    /// A wake is on its way or done, so it needs no other.
    pub is_woken: bool,
}

/// When to wake a pod that the scheduler should be about to try, if it does not. The last is first.
pub fn rewakes_from(now: Instant) -> Vec<Instant> {
    [15, 7, 3, 1].map(|seconds| now + Duration::from_secs(seconds)).into()
}
