//! The node's one allocator: brings the disks in line with the LocalVolumes, and has the last word on what fits.

mod access;
mod admission;
mod batches;
mod copying;
mod importing;
mod moving;
mod spans;
mod step;
#[cfg(test)]
mod tests;
mod tombstones;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

pub use access::{Opened, SharedAllocator, Unavailable};
use anyhow::{Context, Result};
use berth_crds::{Intent, LocalVolume, NodeStorageSpec, Phase, PoolStatus, Seal};
use berth_model::{Bytes, PoolId, VolumeName};
use kube::ResourceExt;
pub use step::{Outcome, is_guarded};
use tokio::sync::watch;

use self::step::{Found, Step};
use crate::backend::{Backend, Depth, Record, ScannedPool, Stage};

/// Mounts, statuses and the Lease all wait for a pass, so a burst on slow disks is spread over several.
const ALLOCATE_FOR: Duration = Duration::from_secs(5);

/// Then the volume is refused, so that its claim can go elsewhere.
const MAKE_ATTEMPTS: u32 = 5;

/// Every LocalVolume of this node.
pub type Volumes = BTreeMap<VolumeName, Arc<LocalVolume>>;

pub struct Allocator {
    backends: Vec<Box<dyn Backend>>,
    /// Each with the index of its backend.
    pools: Vec<(usize, ScannedPool)>,
    /// By object UID. A refusal may have been acted on before the watch shows it, so it is never reconsidered.
    refusals: HashMap<Option<String>, Outcome>,
    /// By object UID.
    failed_makes: HashMap<Option<String>, u32>,
    /// When the disks last answered, which tells a slow pass from a hung one.
    progress: watch::Sender<Instant>,
    /// As the latest pass was given them.
    known: Volumes,
    /// Alive while a volume is [`Opened`].
    pins: HashMap<VolumeName, Weak<()>>,
    /// Alive while a volume is being copied from or to.
    lent: HashMap<VolumeName, Weak<()>>,
}

pub struct Pass {
    /// Whether new volumes were left for the next pass.
    pub has_more: bool,
    pub outcomes: BTreeMap<VolumeName, Outcome>,
    /// As they are after all that the pass did.
    pub pools: Vec<PoolStatus>,
}

impl Allocator {
    pub fn new(backends: Vec<Box<dyn Backend>>) -> Self {
        Self {
            backends,
            pools: Vec::new(),
            refusals: HashMap::new(),
            failed_makes: HashMap::new(),
            progress: watch::Sender::new(Instant::now()),
            known: Volumes::new(),
            pins: HashMap::new(),
            lent: HashMap::new(),
        }
    }

    /// Blocks on the disks. `volumes` must be complete, for a reservation that none of them wants is released.
    pub fn reconcile(&mut self, volumes: &Volumes, policy: &NodeStorageSpec, depth: Depth) -> Pass {
        self.known.clone_from(volumes);
        self.pins.retain(|_, pin| pin.strong_count() > 0);
        self.lent.retain(|_, pin| pin.strong_count() > 0);
        let pool_of =
            |it: &Arc<LocalVolume>| Some((it.spec.pool_id.clone(), it.status.as_ref()?.pool_name.clone()?.into()));
        let expected = volumes.values().filter_map(pool_of).collect();
        for backend in &mut self.backends {
            backend.set_policy(policy);
            backend.expect_pools(&expected);
        }
        self.scan(depth);
        self.refusals.retain(|uid, _| volumes.values().any(|volume| volume.metadata.uid == *uid));
        self.failed_makes.retain(|uid, _| volumes.values().any(|volume| volume.metadata.uid == *uid));
        // Old promises are settled first, so that new ones are weighed against all of them.
        self.release_abandoned(volumes);
        self.erase_abandoned_copies(volumes);
        let mut outcomes = BTreeMap::new();
        let mut new = Vec::new();
        for (name, volume) in volumes {
            let settled = match volume.tombstone_of() {
                Some(of) => self.settle_tombstone(volume, &of, volumes, policy),
                None => self.settle(volume, policy),
            };
            match settled {
                Some(outcome) => drop(outcomes.insert(name.clone(), outcome)),
                None => new.push(volume),
            }
        }
        new.sort_by_key(|volume| volume.creation_timestamp());
        let (began, mut has_more) = (Instant::now(), false);
        for volume in new {
            has_more = began.elapsed() > ALLOCATE_FOR;
            if has_more {
                break;
            }
            if !outcomes.contains_key(&volume.volume_name()) {
                self.scan(Depth::Quick);
                outcomes.extend(self.allocate(volume, volumes, policy));
            }
        }
        self.scan(Depth::Quick);
        self.hold_back_batches(volumes, &mut outcomes);
        self.settle_seals(volumes, &mut outcomes);
        self.hold_back_copies(volumes, &mut outcomes);
        for (name, outcome) in &mut outcomes {
            outcome.layout = volumes.get(name).and_then(|volume| self.found(volume)?.stored?.layout);
            outcome.is_sealed = self.seal_of(name).is_some();
        }
        // An erasure that ended during the pass is reported by the next, which its end has already asked for.
        Pass { outcomes, pools: self.pools.iter().map(|(_, pool)| report(pool)).collect(), has_more }
    }

    pub fn recover(&mut self) {
        self.backends.iter_mut().for_each(|backend| backend.recover());
    }

    fn scan(&mut self, depth: Depth) {
        let backends = self.backends.iter_mut().enumerate();
        let pools = backends.flat_map(|(index, backend)| backend.scan(depth).into_iter().map(move |it| (index, it)));
        self.pools = pools.collect();
        self.pools.sort_by(|(_, one), (_, other)| one.status.name.cmp(&other.status.name));
        self.progress.send_replace(Instant::now());
    }

    fn pool(&self, id: &PoolId) -> Option<&(usize, ScannedPool)> {
        self.pools.iter().find(|(_, pool)| pool.status.id.as_ref() == Some(id))
    }

    fn backend(&mut self, id: &PoolId) -> Result<&mut dyn Backend> {
        let index = self.pool(id).with_context(|| format!("pool {id} is not on this node"))?.0;
        self.progress.send_replace(Instant::now());
        Ok(&mut *self.backends[index])
    }

    fn found(&self, volume: &LocalVolume) -> Option<Found> {
        let (_, pool) = self.pool(&volume.spec.pool_id)?;
        Some(Found::in_pool(pool, &volume.volume_name()))
    }

    fn step(&self, volume: &LocalVolume) -> Step {
        match self.refusals.get(&volume.metadata.uid).filter(|_| volume.spec.intent != Intent::Erase) {
            Some(refusal) => Step::Report(refusal.clone()),
            None if self.awaits_tombstone(volume) => {
                Step::Report(Outcome::unchanged(volume, "Erasing", "an earlier volume of this name is being erased"))
            }
            None => step::next(volume, self.found(volume)),
        }
    }

    fn release_abandoned(&mut self, volumes: &Volumes) {
        let mut abandoned = Vec::new();
        for (_, pool) in &self.pools {
            let Some(id) = &pool.status.id else { continue };
            let is_wanted = |volume: &LocalVolume, has_data: bool| {
                let can_be_made = has_data || volume.spec.intent != Intent::Keep;
                volume.spec.pool_id == *id && !volume.is_deleting() && volume.phase() != Phase::Refused && can_be_made
            };
            let reserved = pool.volumes.iter().filter(|(_, stored)| stored.stage == Some(Stage::Reserved));
            let unwanted =
                reserved.filter(|(name, stored)| !volumes.get(*name).is_some_and(|it| is_wanted(it, stored.has_data)));
            abandoned.extend(unwanted.map(|(name, _)| (id.clone(), name.clone())));
        }
        if !abandoned.is_empty() {
            abandoned.iter().for_each(|(pool, name)| self.release(pool, name));
            self.scan(Depth::Quick);
        }
    }

    fn release(&mut self, pool: &PoolId, name: &VolumeName) {
        if let Err(error) = self.backend(pool).and_then(|backend| backend.release(pool, name)) {
            tracing::warn!(volume = %name, error = format!("{error:#}"), "cannot release a reservation");
        }
    }

    /// `None` for a volume that is yet to be allocated.
    fn settle(&mut self, volume: &LocalVolume, policy: &NodeStorageSpec) -> Option<Outcome> {
        let (pool, name) = (&volume.spec.pool_id, volume.volume_name());
        Some(match self.step(volume) {
            Step::Allocate => return None,
            Step::Report(outcome) => outcome,
            Step::Import => match self.import(volume) {
                Some(outcome) => outcome,
                None => return self.settle(volume, policy),
            },
            Step::Adopt(bytes) => match self.reserve(volume, bytes) {
                Ok(()) => self.make(volume, bytes),
                Err(error) => Outcome::unchanged(volume, "AdoptFailed", format!("{error:#}")),
            },
            // The two copies of a move must keep one size.
            Step::Grow(name, bytes) if volume.spec.transfer.is_some() => Outcome::ready(name, bytes),
            Step::Grow(name, bytes) => match self.grow(volume, bytes, policy) {
                Ok(grown) => Outcome::ready(name, grown),
                Err((reason, message)) => Outcome::ready(name, bytes).not_resized(reason, message),
            },
            Step::Erase | Step::EraseIfBlank if self.pins.contains_key(&name) => {
                Outcome::unchanged(volume, "EraseFailed", "the volume is being mounted")
            }
            Step::Erase | Step::EraseIfBlank if self.lent.contains_key(&name) => {
                Outcome::unchanged(volume, "Erasing", "the volume's copying is being stopped")
            }
            step @ (Step::Erase | Step::EraseIfBlank) => match self.erase(pool, &name, step == Step::EraseIfBlank) {
                Ok(true) => Outcome::unchanged(volume, "Erasing", "the data is being erased"),
                Ok(false) => step::spared(),
                Err(error) => Outcome::unchanged(volume, "EraseFailed", format!("{error:#}")),
            },
        })
    }

    /// Returns false if the volume is spared.
    fn erase(&mut self, pool: &PoolId, name: &VolumeName, only_if_blank: bool) -> Result<bool> {
        let is_unused_copy = matches!(self.seal_of(name), Some(Seal::Incoming | Seal::Partial));
        let backend = self.backend(pool)?;
        if only_if_blank && !is_unused_copy && !backend.is_blank(pool, name)? {
            return Ok(false);
        }
        backend.erase(pool, name).map(|()| true)
    }

    /// Reserves all of a batch before making any of it. So after a crash either every member has its
    /// room, or none has data and the batch can still be refused whole.
    fn allocate(
        &mut self,
        volume: &LocalVolume,
        volumes: &Volumes,
        policy: &NodeStorageSpec,
    ) -> Vec<(VolumeName, Outcome)> {
        let is_live = |other: &&LocalVolume| !other.is_deleting() && is_guarded(other) && !self.awaits_tombstone(other);
        let batch = volume.batch(|name| volumes.get(name).map(Arc::as_ref).filter(is_live));
        let Some(mut batch) = batch.or_else(|| self.reserved_bytes(volume).map(|_| vec![volume])) else {
            let message = format!("waiting for all of {:?}", volume.spec.together);
            return vec![(volume.volume_name(), Outcome::unchanged(volume, "WaitingForBatch", message))];
        };
        batch.sort_by_key(|member| member.volume_name());
        batch.dedup_by_key(|member| member.volume_name());
        let refused = batch.iter().find_map(|member| match self.step(member) {
            Step::Report(outcome) if outcome.phase == Phase::Refused => Some(Box::new(outcome)),
            _ => None,
        });
        batch.retain(|member| self.step(member) == Step::Allocate);
        let attempts: Vec<_> = batch.iter().map(|member| spans::begin(member)).collect();
        let outcomes: Vec<_> = match refused.map_or_else(|| self.reserve_all(&batch, policy), Err) {
            Ok(sizes) => batch.iter().zip(sizes).map(|(member, bytes)| self.make_new(member, bytes)).collect(),
            Err(refusal) => {
                let refusal = *refusal;
                for member in &batch {
                    self.release(&member.spec.pool_id, &member.volume_name());
                    self.refusals.insert(member.metadata.uid.clone(), refusal.clone());
                }
                vec![refusal; batch.len()]
            }
        };
        attempts.into_iter().zip(&outcomes).for_each(|(span, outcome)| spans::end(span, outcome));
        batch.iter().map(|member| member.volume_name()).zip(outcomes).collect()
    }

    fn reserved_bytes(&self, volume: &LocalVolume) -> Option<Bytes> {
        self.found(volume)?.stored.filter(|stored| stored.stage == Some(Stage::Reserved)).map(|stored| stored.bytes)
    }

    fn reserve_all(&mut self, batch: &[&LocalVolume], policy: &NodeStorageSpec) -> Result<Vec<Bytes>, Box<Outcome>> {
        let pools: Vec<_> = self.pools.iter().map(|(_, pool)| pool).collect();
        let sizes = admission::admit(batch, &pools, policy)
            .map_err(|refusal| Outcome::new(Phase::Refused, refusal.reason(), refusal.to_string()))?;
        for (member, bytes) in batch.iter().zip(&sizes) {
            self.reserve(member, *bytes)
                .map_err(|error| Outcome::new(Phase::Refused, "ReserveFailed", format!("{error:#}")))?;
        }
        Ok(sizes)
    }

    fn reserve(&mut self, volume: &LocalVolume, bytes: Bytes) -> Result<()> {
        let (pool, record) = (&volume.spec.pool_id, Record { bytes, claim: volume.spec.claim.clone() });
        let (backend, name) = (self.backend(pool)?, &volume.volume_name());
        if let Some(source) = volume.awaited_source()
            && backend.reserve_clone(pool, name, &record, source)?
        {
            return Ok(());
        }
        backend.reserve(pool, name, &record)
    }

    /// The new size, or a reason and a message.
    fn grow(
        &mut self,
        volume: &LocalVolume,
        from: Bytes,
        policy: &NodeStorageSpec,
    ) -> Result<Bytes, (&'static str, String)> {
        self.scan(Depth::Quick);
        let pools: Vec<_> = self.pools.iter().map(|(_, pool)| pool).collect();
        let has_room = self.found(volume).and_then(|found| found.stored).is_some_and(|stored| stored.is_growing);
        let admitted = if has_room { Ok(from) } else { admission::admit_growth(volume, from, &pools, policy) };
        let bytes = admitted.map_err(|refusal| {
            (refusal.reason(), format!("cannot grow from {from} to {}: {refusal}", volume.spec.bytes))
        })?;
        let pool = &volume.spec.pool_id;
        let grown = self.backend(pool).and_then(|backend| backend.grow(pool, &volume.volume_name(), bytes));
        grown.map_err(|error| ("GrowFailed", format!("{error:#}")))
    }

    fn make_new(&mut self, volume: &LocalVolume, bytes: Bytes) -> Outcome {
        let outcome = self.make(volume, bytes);
        if outcome.phase == Phase::Ready {
            return outcome;
        }
        let failures = self.failed_makes.entry(volume.metadata.uid.clone()).or_default();
        *failures += 1;
        if *failures < MAKE_ATTEMPTS {
            return outcome;
        }
        // A step that reported failure may have taken effect.
        self.scan(Depth::Quick);
        if self.reserved_bytes(volume).is_none() {
            return outcome;
        }
        let refusal = Outcome::new(Phase::Refused, LocalVolume::MAKE_FAILED, outcome.message);
        self.release(&volume.spec.pool_id, &volume.volume_name());
        self.refusals.insert(volume.metadata.uid.clone(), refusal.clone());
        refusal
    }

    fn make(&mut self, volume: &LocalVolume, bytes: Bytes) -> Outcome {
        let pool = &volume.spec.pool_id;
        let made = self
            .seal_if_unfilled(volume)
            .and_then(|()| self.backend(pool)?.make(pool, &volume.volume_name(), volume.spec.layout));
        match made.and_then(|()| self.found(volume).context("the pool has gone")) {
            Ok(found) => Outcome::ready(found.pool, bytes),
            Err(error) => Outcome::unchanged(volume, LocalVolume::MAKE_FAILED, format!("{error:#}")),
        }
    }
}

/// Also lists a claim's or a snapshot's data that has lost its record, so that it can be found.
fn report(pool: &ScannedPool) -> PoolStatus {
    let mut status = pool.status.clone();
    for (name, stored) in &pool.volumes {
        let is_unrecorded =
            stored.stage.is_none() && stored.has_data && (name.as_str().starts_with("pvc-") || name.is_snapshot());
        if is_unrecorded && status.volumes.iter().all(|listed| listed.name != *name) {
            status.volumes.push(stored.listed(name));
        }
    }
    status
}
