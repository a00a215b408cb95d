//! What has been promised on every node, and what may still be. `docs/ledger.md` gives the rules.
//!
//! The ledger does no I/O and reads no clock. Its owner tells it what the API server and the ranker say, asks it the
//! scheduler's questions, and carries out the writes that [`Ledger::chores`] asks for.

mod account;
mod answer;
mod chores;
mod demand;
mod existing;
mod name_index;
mod nodes;
mod observe;
mod offers;
mod outside;
mod pods;
mod queries;
mod question;
mod scores;
#[cfg(test)]
mod tests;
mod ties;
mod trial;
mod what_if;

use std::time::{Duration, Instant};

pub use answer::{Answer, NodeVerdict, Unanswerable, Unknown};
use berth_model::{Claim, ClaimUid, ClassEntry, ClassName, ObjectRef, PodUid, PvName, VolumeKey, VolumeRanking};
pub use chores::{Chores, Fence, OutsideChange, PlanWrite, Totals};
pub use demand::Need;
use foldhash::HashMap;
pub use queries::{HoldKind, Holder, PoolUse};
pub use trial::Landing;
pub use what_if::{NODES_WITH_RIVALS, Rival, Supposition};

/// How long an undecided offer is worth waiting for, from the last sign that the scheduler is making progress.
pub const PATIENCE: Duration = Duration::from_millis(1500);
/// After this long without progress, an offer that keeps another pod off a node is fenced.
pub const CONTENDED_OFFER_LIFE: Duration = Duration::from_secs(3);
/// After this long any offer is fenced.
pub const OFFER_LIFE: Duration = Duration::from_secs(60);
/// The same for a member of a gang, which may wait in the scheduler's Permit phase for 15 minutes.
pub const GANG_OFFER_LIFE: Duration = Duration::from_secs(16 * 60);
/// How long a deleted claim keeps its hold, in case its volume is being made.
pub const LINGER: Duration = Duration::from_secs(5);
/// The oldest that another driver's report is taken to be.
pub const REPORT_AGE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Ledger {
    classes: HashMap<ClassName, ClassEntry>,
    nodes: nodes::Nodes,
    claims: HashMap<ObjectRef, Claim>,
    volumes: HashMap<PvName, observe::KnownPv>,
    /// The PV that refers to each claim.
    provisioned: HashMap<ClaimUid, PvName>,
    locality: HashMap<VolumeKey, VolumeRanking>,
    available: existing::AvailableVolumes,
    pods: HashMap<PodUid, pods::PendingPod>,
    /// The pending pods that use each claim.
    users: HashMap<ObjectRef, Vec<PodUid>>,
    offers: offers::Offers,
    refused: HashMap<PodUid, chores::Refused>,
    books: account::Books,
    /// Until every cache has been listed, figures from one would be set against gaps in another.
    synced: bool,
    rankings_complete: bool,
    locality_complete: bool,
    reviewed_at: Option<Instant>,
    /// While rankings cannot arrive, the passing of time says nothing about what they include.
    stale_since: Option<Instant>,
}
