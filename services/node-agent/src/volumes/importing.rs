//! Takes over another driver's volume where it lies.

use anyhow::{Context, Result, ensure};
use berth_crds::{Intent, LocalVolume, Phase, Transfer, TransferStage};

use super::{Allocator, Outcome};
use crate::backend::{Depth, VolumeMode};

impl Allocator {
    /// It changes nothing on the disk until the intent is Keep. `None` once the volume is in the pool under its new name.
    pub(super) fn import(&mut self, volume: &LocalVolume) -> Option<Outcome> {
        let failure = |error: anyhow::Error| match volume.spec.transfer.as_ref().map(|orders| orders.stage) {
            Some(TransferStage::Live) => Outcome::new(Phase::Refused, "NotImportable", format!("{error:#}")),
            // A refusal is final, and the import may have been committed.
            _ => Outcome::unchanged(volume, "ImportFailed", format!("{error:#}")),
        };
        self.try_import(volume).unwrap_or_else(|error| Some(failure(error)))
    }

    fn try_import(&mut self, volume: &LocalVolume) -> Result<Option<Outcome>> {
        let Some(Transfer { origin: Some(origin), stage, block, .. }) = &volume.spec.transfer else {
            anyhow::bail!("there is nothing to import");
        };
        let (pool, name) = (&volume.spec.pool_id, &volume.volume_name());
        let pool_name = self.found(volume).context("the pool has gone")?.pool;
        let backend = self.backend(pool)?;
        if *stage == TransferStage::Final {
            backend.ensure_foreign_unused(pool, name, origin)?;
        }
        if volume.spec.intent == Intent::Keep {
            backend.take_over(pool, name, origin, if *block { VolumeMode::Block } else { VolumeMode::Filesystem })?;
            self.scan(Depth::Quick);
            ensure!(self.found(volume).is_some_and(|found| found.stored.is_some()), "the pool does not list it yet");
            return Ok(None);
        }
        let reason = if *stage == TransferStage::Final { LocalVolume::UNUSED } else { LocalVolume::IMPORTABLE };
        Ok(Some(match backend.find_foreign(pool, name, origin)? {
            Some(bytes) => Outcome::importable(pool_name, bytes, reason, format!("{origin} has been found")),
            None => Outcome::new(Phase::Pending, "Measuring", format!("{origin} is being measured")),
        }))
    }
}
