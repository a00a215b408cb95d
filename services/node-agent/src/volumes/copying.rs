//! Keeps a volume that begins as a copy from everyone until it is whole.
//!
//! Its seal says how far it is, so that no loss of etcd can pass a part off as the whole: Partial while it is filled,
//! Incoming once it is whole, and none from when it is kept.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_crds::{Intent, LocalVolume, Phase, Seal};
use berth_model::VolumeName;

use super::{Allocator, Outcome, Volumes};
use crate::backend::{Depth, Stage};

impl Allocator {
    /// One that has data and no seal was given to a pod, which etcd has forgotten.
    pub(super) fn seal_if_unfilled(&mut self, volume: &LocalVolume) -> Result<()> {
        if volume.spec.source.is_none() || volume.spec.intent != Intent::Create {
            return Ok(());
        }
        let (pool, name) = (&volume.spec.pool_id, &volume.volume_name());
        self.scan(Depth::Quick);
        if self.seal_of(name).is_none() && self.backend(pool)?.is_blank(pool, name)? {
            self.backend(pool)?.seal(pool, name, Some(Seal::Partial))?;
            self.scan(Depth::Quick);
        }
        Ok(())
    }

    pub(super) fn hold_back_copies(&mut self, volumes: &Volumes, outcomes: &mut BTreeMap<VolumeName, Outcome>) {
        for (name, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.phase == Phase::Ready) {
            let Some(volume) = volumes.get(name) else { continue };
            let sealed = self.seal_if_unfilled(volume);
            let is_new = volume.spec.source.is_some() && volume.spec.intent == Intent::Create;
            let is_short = || self.found(volume).and_then(|it| it.stored).is_none_or(|it| it.bytes < volume.spec.bytes);
            match (sealed, self.seal_of(name) == Some(Seal::Partial)) {
                (Err(error), _) => outcome.delay(LocalVolume::MAKE_FAILED, format!("{error:#}")),
                (_, true) if is_new => outcome.delay(LocalVolume::COPYING, "the volume is being filled".into()),
                (_, true) => {
                    *outcome = Outcome::new(Phase::Lost, "PartialCopy", "the volume is a copy that was never finished")
                }
                _ if is_new && is_short() => outcome.delay("Growing", "the copy is smaller than is asked".into()),
                _ => outcome.is_copied = volume.spec.source.is_some(),
            }
        }
    }

    /// Like a reservation, a partial copy is nothing without the LocalVolume that wants it.
    pub(super) fn erase_abandoned_copies(&mut self, volumes: &Volumes) {
        let mut abandoned = Vec::new();
        for (id, pool) in self.pools.iter().filter_map(|(_, pool)| Some((pool.status.id.as_ref()?, pool))) {
            let is_wanted =
                |name| self.lent.contains_key(name) || volumes.get(name).is_some_and(|it| it.spec.pool_id == *id);
            let partial =
                pool.volumes.iter().filter(|(_, it)| it.seal == Some(Seal::Partial) && it.stage == Some(Stage::Made));
            abandoned.extend(partial.filter(|(name, _)| !is_wanted(*name)).map(|(name, _)| (id.clone(), name.clone())));
        }
        for (pool, name) in abandoned {
            let outcome = self.backend(&pool).and_then(|backend| backend.erase(&pool, &name));
            tracing::info!(volume = %name, ?outcome, "erasing a partial copy that nothing wants");
            self.scan(Depth::Quick);
        }
    }

    /// On the word of the source's agent, once all of the data is on the disk.
    pub fn finish_copy(&mut self, name: &VolumeName) -> Result<()> {
        let (pool, _) = self.locate(name)?;
        ensure!(self.seal_of(name) == Some(Seal::Partial), "the volume is not being filled");
        self.backend(&pool)?.seal(&pool, name, Some(Seal::Incoming))
    }
}
