use std::fmt;

use berth_model::{Bytes, Health};

/// Why volumes do not fit on a node, with the figures. It is an answer, not a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub reason: Reason,
    /// The position of the volume that the reason is about, or of the first of several.
    pub volume: usize,
    pub needed: Bytes,
    /// What new volumes could take.
    pub free: Bytes,
    /// What is set aside for other volumes that are not made yet.
    pub held: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    NoPool,
    Unhealthy(Health),
    Cordoned,
    VolumeLimit,
    NoRoom,
    /// It would fit, but for room that is kept for a waiting pod of higher priority.
    Reserved,
    /// Too few nodes have room for the volume's other replicas.
    NoRoomForReplicas,
    /// The bytes are there, but not in the pieces that are needed.
    Fragmented,
    /// The volumes fit, but the driver's own choice of pools can leave one out or break a cordon or reserve.
    DriverChoice,
    SearchLimit,
    /// Another node has been selected for one of the pod's claims.
    SelectedElsewhere,
    /// The driver makes no such volume, and the node has no PV that would do.
    Unsupported,
    /// The node has no LINSTOR satellite that is online.
    Offline,
    /// A volume may be used only on or near its replicas.
    FarFromData,
    /// A clone or a restored snapshot can be made only where its source is.
    FarFromSource,
}

impl Refusal {
    pub fn without_figures(reason: Reason, volume: usize, needed: Bytes) -> Self {
        Self { reason, volume, needed, free: Bytes::ZERO, held: Bytes::ZERO }
    }
}

impl Reason {
    /// The name of the reason in history and metrics.
    pub fn code(self) -> &'static str {
        match self {
            Self::NoPool => "no-pool",
            Self::Unhealthy(health) => health.into_str(),
            Self::Cordoned => "cordoned",
            Self::VolumeLimit => "volume-limit",
            Self::NoRoom => "no-room",
            Self::Reserved => "reserved",
            Self::NoRoomForReplicas => "no-room-for-replicas",
            Self::Fragmented => "fragmented",
            Self::DriverChoice => "driver-choice",
            Self::SearchLimit => "search-limit",
            Self::SelectedElsewhere => "selected-elsewhere",
            Self::Unsupported => "unsupported",
            Self::Offline => "offline",
            Self::FarFromData => "far-from-data",
            Self::FarFromSource => "far-from-source",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoPool => "no pool serves the class",
            Self::Unhealthy(Health::MissingDisk) => "the pool is missing a disk",
            Self::Unhealthy(Health::ReadOnly) => "the pool is read-only",
            Self::Unhealthy(Health::Stale) => "the pool has stopped reporting",
            Self::Unhealthy(_) => "the pool is unavailable",
            Self::Cordoned => "the pool is cordoned",
            Self::VolumeLimit => "the pool is at its limit of volumes",
            Self::NoRoom => "not enough room",
            Self::Reserved => "the room is kept for a pod of higher priority",
            Self::NoRoomForReplicas => "too few nodes have room for its replicas",
            Self::Fragmented => "the room is split over pools that are too small",
            Self::DriverChoice => "the driver's own choice of pool could fail",
            Self::SearchLimit => "no packing was found within the search limit",
            Self::Offline => "the node has no LINSTOR satellite that is online",
            Self::FarFromData => "the node has no usable replica of the pod's volumes",
            Self::FarFromSource => "the source of a clone or restore is not on the node",
            Self::SelectedElsewhere => "a claim has been given another node",
            Self::Unsupported => "the driver cannot make such a volume; see the claim's events",
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {} needed, {} free", self.reason, self.needed.shown_as_need(), self.free.shown_as_room())?;
        if self.held > Bytes::ZERO {
            write!(out, " after {} held for other claims", self.held)?;
        }
        Ok(())
    }
}

impl std::error::Error for Refusal {}
