//! Volumes that begin as a **copy** of a **source**: clones, restores and local snapshots.
//!
//! `source` finds what a claim names. A thin volume is copied within its pool by its agent alone. For any other local
//! copy, `wiring` has the source's agent **lend** its data to the copy's. A copy that cannot be made has a **setback**,
//! and rests before it is tried again.

mod actions;
pub mod source;
#[cfg(test)]
mod tests;
pub mod wiring;

use berth_crds::{LocalVolume, LocalVolumeSpec, Transfer};
use berth_model::VolumeName;

use crate::{
    decision::Decision,
    snapshots::api::{Content, Status},
};

/// Each but the first is conditional on the version that it was decided on.
#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a Decision has it boxed")]
pub enum Write {
    Create(VolumeName, LocalVolumeSpec),
    Order(LocalVolume, Option<Transfer>),
    Keep(LocalVolume),
    /// Have it erased, unless somebody has had it.
    Undo(LocalVolume),
    /// Have a snapshot erased, as this content's deletion policy says.
    Erase(LocalVolume, Content),
    /// The same for one that has a later copy.
    Supersede(LocalVolume),
    /// Only the object, of a volume that was never made.
    Remove(LocalVolume),
    /// Whether the content is to have its finalizer.
    Guard(Content, bool),
    Report(Content, Status),
}

impl From<Write> for Decision {
    fn from(write: Write) -> Self {
        Self::Write(write.into())
    }
}
