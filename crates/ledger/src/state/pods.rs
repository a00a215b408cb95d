//! What is remembered of pods that have no node.

use std::time::Instant;

use berth_model::{NodeName, Pod};
use fixedbitset::FixedBitSet;
use foldhash::HashSet;

pub struct PendingPod {
    pub pod: Pod,
    /// When the scheduler last asked about it, while the watch has not shown it.
    pub unconfirmed_since: Option<Instant>,
    pub seat: Option<Seat>,
    /// The node that the scheduler chose from the pod's offer.
    pub proved_on: Option<NodeName>,
    /// The nodes that have handed one of its claims back.
    pub handed_back_by: HashSet<NodeName>,
    /// Its next offer is suspect.
    pub abandoned_an_offer: bool,
    /// One of its claims was bound while it waited.
    pub saw_binding: bool,
}

/// Holds a pod's other claims on the node that one of them has.
#[derive(Clone, PartialEq, Eq)]
pub struct Seat {
    pub node: NodeName,
    /// It counts whatever the figures say now. Otherwise it counts only while it fits.
    pub guaranteed: bool,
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
