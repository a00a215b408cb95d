//! Erasures that wait for a node or a pool to return, which it may never do.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_crds::LocalVolume;
use berth_model::{MultiMap, VolumeName};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

/// Nodes that are replaced every day would otherwise fill etcd with them.
pub const MAX_TOMBSTONES: usize = 5000;

#[derive(Default)]
pub struct Erasures {
    /// By the volume that they stand for.
    tombstones: MultiMap<VolumeName, VolumeName>,
    oldest_first: BTreeSet<(Option<Timestamp>, VolumeName)>,
    /// With the first review that found the pool missing.
    lacking_pool: HashMap<VolumeName, Option<Instant>>,
    overdue: HashSet<VolumeName>,
}

impl Erasures {
    pub fn record(&mut self, name: &VolumeName, old: Option<&LocalVolume>, new: Option<&LocalVolume>) {
        let by_age = |volume: &LocalVolume| (volume.creation_timestamp().map(|time| time.0), name.clone());
        if let Some((of, old)) = old.and_then(LocalVolume::tombstone_of).zip(old) {
            self.tombstones.remove(&of, name);
            self.oldest_first.remove(&by_age(old));
        }
        if let Some((of, new)) = new.and_then(LocalVolume::tombstone_of).zip(new) {
            self.tombstones.insert(&of, name);
            self.oldest_first.insert(by_age(new));
        }
        if new.is_some_and(|new| new.erasure_lacks_pool() && new.tombstone_of().is_none()) {
            self.lacking_pool.entry(name.clone()).or_default();
        } else {
            self.lacking_pool.remove(name);
            self.overdue.remove(name);
        }
    }

    /// Returns the volumes that have become overdue.
    pub fn review(&mut self, gone_after: Duration, now: Instant) -> Vec<VolumeName> {
        let mut due = Vec::new();
        for (name, since) in &mut self.lacking_pool {
            if now - *since.get_or_insert(now) >= gone_after && self.overdue.insert(name.clone()) {
                due.push(name.clone());
            }
        }
        due
    }

    pub fn tombstones_of(&self, volume: &VolumeName) -> impl Iterator<Item = &VolumeName> {
        self.tombstones.get(volume)
    }

    /// The tombstones that are too many.
    pub fn surplus(&self) -> impl Iterator<Item = &VolumeName> {
        self.oldest_first.iter().map(|(_, name)| name).take(self.oldest_first.len().saturating_sub(MAX_TOMBSTONES))
    }

    /// Whether the object has waited long enough: a volume for its missing pool, or a tombstone as one too many.
    pub fn is_overdue(&self, name: &VolumeName) -> bool {
        self.overdue.contains(name) || self.surplus().any(|surplus| surplus == name)
    }
}
