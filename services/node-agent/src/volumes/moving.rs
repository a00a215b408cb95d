//! Seals the volumes that are moving, and lends them to the copier.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use anyhow::{Context, Result, ensure};
use berth_crds::{Intent, LocalVolume, Phase, Role, Seal, Transfer};
use berth_model::{Bytes, VolumeName};

use super::{Allocator, Outcome, Volumes};
use crate::backend::{Contents, Depth, Stage};

/// A volume that is being copied from or to. While this lives it is not erased, and keeps its seal.
pub struct Lent {
    pub contents: Contents,
    pub bytes: Bytes,
    /// The one to make, should a device be filled from a directory.
    pub filesystem: Option<String>,
    _pin: Arc<()>,
}

impl Allocator {
    /// Brings the seals on the disks in line with the LocalVolumes.
    pub(super) fn settle_seals(&mut self, volumes: &Volumes, outcomes: &mut BTreeMap<VolumeName, Outcome>) {
        for (name, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.phase == Phase::Ready) {
            if let Some(Err(error)) = volumes.get(name).map(|volume| self.settle_seal(volume)) {
                outcome.message = format!("cannot change the volume's seal: {error:#}");
            }
        }
    }

    fn settle_seal(&mut self, volume: &LocalVolume) -> Result<()> {
        let (pool, name) = (&volume.spec.pool_id, volume.volume_name());
        let stored = self.found(volume).and_then(|found| found.stored);
        let Some(stored) = stored.filter(|it| it.stage == Some(Stage::Made) && it.has_data) else { return Ok(()) };
        let (wanted, is_lent) = (volume.spec.transfer.as_ref().and_then(Transfer::seal), self.lent.contains_key(&name));
        let is_new_copy = volume.spec.source.is_some() && volume.spec.intent == Intent::Create;
        let keeps_seal = is_new_copy || stored.seal == Some(Seal::Partial) || (is_lent && stored.seal.is_some());
        if volume.spec.intent == Intent::Erase || keeps_seal {
            return Ok(());
        }
        if stored.seal != wanted {
            let backend = self.backend(pool)?;
            // As after a restore of etcd, which may have forgotten that the move ended.
            ensure!(wanted != Some(Seal::Incoming) || backend.is_blank(pool, &name)?, "the target has data of its own");
            backend.seal(pool, &name, wanted)?;
            self.scan(Depth::Quick);
        }
        if stored.has_snapshots && volume.spec.transfer.is_none() && !is_lent {
            self.backend(pool)?.drop_snapshots(pool, &name)?;
        }
        Ok(())
    }

    pub(super) fn seal_of(&self, name: &VolumeName) -> Option<Seal> {
        self.pools.iter().find_map(|(_, pool)| pool.volumes.get(name)?.seal)
    }

    /// For the final pass, it must be sealed and unused. It then stays unused until it is unsealed.
    pub fn open_to_send(&mut self, name: &VolumeName, is_final: bool) -> Result<Lent> {
        let (pool, _) = self.locate(name)?;
        if is_final {
            ensure!(self.seal_of(name) == Some(Seal::Outgoing), "the volume is not sealed yet");
            ensure!(self.pins.get(name).is_none_or(|pin| pin.strong_count() == 0), "the volume is being mounted");
            let backend = self.backend(&pool)?;
            if backend.ensure_unused(&pool, name).is_err() {
                crate::csi::unstage_unpublished(&backend.open(&pool, name)?)?;
                backend.close(&pool, name)?;
                backend.ensure_unused(&pool, name)?;
            }
        }
        self.lend(name, Role::Send)
    }

    pub fn open_to_lend(&mut self, name: &VolumeName) -> Result<Lent> {
        self.locate(name)?;
        ensure!(self.seal_of(name).is_none(), "the volume is sealed, and so may not be whole");
        self.lend(name, Role::Lend)
    }

    pub fn open_to_receive(&mut self, name: &VolumeName, role: Role) -> Result<Lent> {
        self.locate(name)?;
        let seal = if role == Role::Fill { Seal::Partial } else { Seal::Incoming };
        ensure!(self.seal_of(name) == Some(seal), "the target is not sealed, so a pod may have had it");
        self.lend(name, role)
    }

    fn lend(&mut self, name: &VolumeName, role: Role) -> Result<Lent> {
        let transfer = self.known.get(name).and_then(|volume| volume.spec.transfer.as_ref());
        transfer.filter(|transfer| transfer.role == role).context("the volume is not part of a move or a copy")?;
        let (pool, bytes) = self.locate(name)?;
        let contents = self.backend(&pool)?.contents(&pool, name)?;
        let pin = self.lent.get(name).and_then(Weak::upgrade).unwrap_or_default();
        self.lent.insert(name.clone(), Arc::downgrade(&pin));
        let filesystem = self.known.get(name).and_then(|volume| volume.spec.source.as_ref()?.filesystem.clone());
        Ok(Lent { contents, bytes, filesystem, _pin: pin })
    }
}
