//! `records/NAME.outgoing`, `.incoming` or `.partial` exists while the volume may not be mounted.

use std::path::PathBuf;

use anyhow::Result;
use berth_crds::Seal;
use berth_model::VolumeName;

use super::{RECORDS, Store, remove_durably, write_durably};

/// A crash in the midst of a change leaves two, of which the later in this list counts.
const SEALS: [(Seal, &str); 3] =
    [(Seal::Outgoing, ".outgoing"), (Seal::Incoming, ".incoming"), (Seal::Partial, ".partial")];

impl Store {
    pub fn seal(&mut self, name: &VolumeName, seal: Option<Seal>) -> Result<()> {
        let path = |suffix| self.root.join(RECORDS).join(format!("{name}{suffix}"));
        let (own, others): (Vec<_>, Vec<_>) = SEALS.into_iter().partition(|(kind, _)| Some(*kind) == seal);
        own.into_iter().try_for_each(|(_, suffix)| write_durably(&path(suffix), b""))?;
        others.into_iter().try_for_each(|(_, suffix)| remove_durably(&path(suffix)))?;
        self.volumes.entry(name.clone()).and_modify(|stored| stored.seal = seal);
        Ok(())
    }

    /// `records` has the name of each file there.
    pub(super) fn read_seals(&mut self, records: &[(String, PathBuf)]) {
        for (seal, suffix) in SEALS {
            for name in records.iter().filter_map(|(file, _)| file.strip_suffix(suffix)) {
                self.volumes.entry(name.into()).and_modify(|stored| stored.seal = Some(seal));
            }
        }
    }
}
