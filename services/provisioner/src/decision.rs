//! What to do next about one volume. `local::decide` and `rbd::decide` say, and the controller does it.

use std::time::Instant;

use berth_crds::{LocalVolume, LocalVolumeSpec};
use berth_model::VolumeName;

use crate::{claim::Claim, copies::Write, pv::Pv, resize::Resize};

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Nothing to do until an object changes.
    Idle,
    WaitUntil(Instant),
    /// No node could help; the user has to change something.
    Explain(Claim, String),
    /// As `Explain`, but to be tried again when a node or its room changes.
    NoRoom(Claim, String),
    /// As `Explain`, but to be tried again when the claim's source may have changed.
    NoSource(Claim, String),
    /// For a snapshot: look again when room or a source changes.
    AwaitRoom,
    Write(Box<Write>),
    /// With this write, the copy rests for this reason.
    GiveUp(VolumeName, String, Box<Write>),
    /// How far a copy is, for its claim if it has one, and when to look again at the latest.
    Tell(Option<Claim>, String, Option<Instant>),
    /// With the Event's reason and note.
    Warn(Claim, &'static str, String),
    WarnOfReclaim(Pv, String),
    /// Read the volume's objects again, and take the step of its lifecycle that they then call for.
    Advance,
    Resize(Resize),
    /// A claim that has no node yet is given that of its new volume.
    Create(Vec<(Claim, LocalVolumeSpec)>),
    /// Its node depends on which pods run where, and that is not known yet.
    AwaitResidents,
    HandBack(Vec<Claim>, String),
    /// Undo a move's target whose room the gateway had promised to a claim.
    Displace(Box<LocalVolume>),
    /// Touch a claim that was handed back, so that the scheduler tries its pod again.
    Wake(Claim),
}
