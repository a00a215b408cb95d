//! `records/NAME.outgoing` or `records/NAME.incoming` exists while a move keeps the volume from being mounted.

use anyhow::Result;
use berth_crds::Seal;
use berth_model::VolumeName;

use super::{RECORDS, Store, remove_durably, write_durably};

const SEALS: [(Seal, &str); 2] = [(Seal::Outgoing, ".outgoing"), (Seal::Incoming, ".incoming")];

impl Store {
    pub fn seal(&mut self, name: &VolumeName, seal: Option<Seal>) -> Result<()> {
        for (kind, suffix) in SEALS {
            let path = self.root.join(RECORDS).join(format!("{name}{suffix}"));
            if Some(kind) == seal { write_durably(&path, b"")? } else { remove_durably(&path)? }
        }
        self.volumes.entry(name.clone()).and_modify(|stored| stored.seal = seal);
        Ok(())
    }

    pub(super) fn read_seals(&mut self) -> Result<()> {
        for (file, _) in self.list(RECORDS)? {
            for (name, seal) in SEALS.into_iter().filter_map(|(seal, suffix)| Some((file.strip_suffix(suffix)?, seal)))
            {
                self.volumes.entry(name.into()).and_modify(|stored| stored.seal = Some(seal));
            }
        }
        Ok(())
    }
}
