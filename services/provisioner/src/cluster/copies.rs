//! What copies and snapshots ask of the cluster's picture. Each setter returns what to look at.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_crds::{LocalVolume, LocalVolumeSpec, Role};
use berth_model::{DataSource, MultiMap, ObjectRef, SetOrRemove, VolumeName};
use kube::ResourceExt;

use super::Cluster;
use crate::{
    claim::Claim,
    pv::Place,
    snapshots::api::{self, Content, VolumeSnapshot},
};

const SHORTEST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Copies {
    snapshots: HashMap<ObjectRef, Bound>,
    /// Those of Berth's drivers.
    contents: HashMap<String, Content>,
    contents_by_handle: MultiMap<VolumeName, String>,
    /// The copies of each local snapshot that have a LocalVolume, or are about to.
    by_handle: MultiMap<VolumeName, VolumeName>,
    /// The unfinished copies of each local volume.
    by_source: MultiMap<VolumeName, VolumeName>,
    /// The unbound claims that name each claim or snapshot as their source.
    claims_by_source: MultiMap<ObjectRef, VolumeName>,
    /// Of each source that is lent.
    last_progress: HashMap<VolumeName, Instant>,
    /// By first name.
    setbacks: HashMap<VolumeName, Setback>,
}

/// What a restore reads of a VolumeSnapshot.
pub struct Bound {
    pub uid: String,
    pub content: Option<String>,
    pub is_ready: bool,
}

pub struct Setback {
    pub reason: String,
    until: Instant,
    rest: Duration,
}

impl Copies {
    pub fn bound(&self, at: &ObjectRef) -> Option<&Bound> {
        self.snapshots.get(at)
    }

    pub fn content(&self, name: &str) -> Option<&Content> {
        self.contents.get(name)
    }

    pub fn is_in_a_content(&self, handle: &VolumeName) -> bool {
        self.contents_by_handle.get(handle).next().is_some()
    }

    /// The copies that still need this volume's data.
    pub fn awaiting(&self, source: &VolumeName) -> impl Iterator<Item = &VolumeName> + use<'_> {
        self.by_source.get(source)
    }

    pub fn last_progress(&self, source: &VolumeName) -> Option<Instant> {
        self.last_progress.get(source).copied()
    }

    /// While the copy rests.
    pub fn setback(&self, copy: &VolumeName, now: Instant) -> Option<&Setback> {
        self.setbacks.get(&copy.first()).filter(|setback| now < setback.until)
    }

    /// Returns when the rest ends. It doubles with each setback, since an attempt may pause a pod.
    pub fn set_back(&mut self, copy: &VolumeName, reason: String, now: Instant) -> Instant {
        self.setbacks.retain(|_, setback| now < setback.until + LONGEST_REST * 6);
        let rest = match self.setbacks.get(&copy.first()) {
            Some(present) if now < present.until => return present.until,
            earlier => earlier.map_or(SHORTEST_REST, |earlier| (earlier.rest * 2).min(LONGEST_REST)),
        };
        self.setbacks.insert(copy.first(), Setback { reason, until: now + rest, rest });
        now + rest
    }

    /// The contents and the copies of the snapshot that this is a copy of.
    pub fn kin(&self, name: &VolumeName) -> Vec<VolumeName> {
        if !name.is_snapshot() {
            return Vec::new();
        }
        let contents = self.contents_by_handle.get(&name.first()).map(|content| api::key(content));
        contents.chain(self.by_handle.get(&name.first()).cloned()).collect()
    }

    /// For a LocalVolume that is being written, or with `is_there` false one that never was.
    pub(super) fn expect(&mut self, name: &VolumeName, spec: &LocalVolumeSpec, is_there: bool) {
        self.index(name, spec.source.as_ref().map(|source| &source.volume), is_there);
    }

    fn index(&mut self, name: &VolumeName, source: Option<&VolumeName>, is_there: bool) {
        let change = if is_there { MultiMap::insert } else { MultiMap::remove };
        if name.is_snapshot() {
            change(&mut self.by_handle, &name.first(), name);
        }
        source.into_iter().for_each(|source| change(&mut self.by_source, source, name));
    }

    pub(super) fn set_volume(
        &mut self,
        name: &VolumeName,
        old: Option<&LocalVolume>,
        new: Option<&LocalVolume>,
    ) -> Vec<VolumeName> {
        old.into_iter().for_each(|old| self.index(name, old.awaited_source(), false));
        new.into_iter().for_each(|new| self.index(name, new.awaited_source(), true));
        let lending = |volume: &LocalVolume| {
            let orders = volume.spec.transfer.as_ref().filter(|orders| orders.role == Role::Lend)?;
            Some((orders.volume_move.clone(), volume.status.as_ref().and_then(|status| status.transfer.clone())))
        };
        let (before, after) = (old.and_then(lending), new.and_then(lending));
        if before != after {
            self.last_progress.set(name.clone(), after.map(|_| Instant::now()));
        }
        let sources = [old, new].into_iter().flatten().filter_map(LocalVolume::awaited_source);
        let theirs = sources.flat_map(|source| self.kin(source).into_iter().chain([source.clone()]));
        theirs.chain(self.awaiting(name).cloned()).chain(self.kin(name)).collect()
    }

    pub(super) fn set_claim(&mut self, claim: &Claim, is_there: bool) {
        if let Some(DataSource::Claim(at) | DataSource::Snapshot(at)) =
            claim.source.as_deref().filter(|_| claim.needs_volume())
        {
            let change = if is_there { MultiMap::insert } else { MultiMap::remove };
            change(&mut self.claims_by_source, at, &claim.volume_name());
        }
    }
}

impl Cluster {
    pub fn set_snapshot(&mut self, at: ObjectRef, snapshot: Option<VolumeSnapshot>) -> Vec<VolumeName> {
        let read = |snapshot: VolumeSnapshot| {
            let (uid, status) = (snapshot.uid().unwrap_or_default(), snapshot.status.unwrap_or_default());
            Bound {
                uid,
                content: status.bound_volume_snapshot_content_name,
                is_ready: status.ready_to_use == Some(true),
            }
        };
        self.copies.snapshots.set(at.clone(), snapshot.map(read));
        self.naming_source(&at)
    }

    pub fn set_content(&mut self, name: &str, content: Option<Content>) -> Vec<VolumeName> {
        let (mut woken, name) = (Vec::new(), name.to_owned());
        if let Some(old) = self.copies.contents.remove(&name) {
            woken.extend(self.copies.kin(&old.local_handle()));
            self.copies.contents_by_handle.remove(&old.local_handle(), &name);
        }
        if let Some(mut new) = content.filter(|content| content.driver().is_some()) {
            new.metadata.managed_fields = None;
            woken.extend(self.naming_source(&new.snapshot()).into_iter().chain([api::key(&name)]));
            self.copies.contents_by_handle.insert(&new.local_handle(), &name);
            self.copies.contents.insert(name, new);
        }
        woken
    }

    /// Those of which a disk may know more than etcd does.
    pub(super) fn unsettled_handles(&self) -> impl Iterator<Item = VolumeName> {
        let unsettled = self.copies.contents.values().filter(|it| it.is_deleting() || !it.is_ready());
        unsettled.map(Content::local_handle)
    }

    /// What waits for the claim or snapshot of this name.
    pub(super) fn naming_source(&self, at: &ObjectRef) -> Vec<VolumeName> {
        self.concerned_with_all(self.copies.claims_by_source.get(at).cloned())
    }

    pub fn copy_names(&self, handle: &VolumeName) -> impl Iterator<Item = &VolumeName> + use<'_> {
        self.copies.by_handle.get(handle)
    }

    pub fn copies_of(&self, handle: &VolumeName) -> impl Iterator<Item = &LocalVolume> + use<'_> {
        self.copy_names(handle).filter_map(|name| self.volumes.get(name))
    }

    /// The latest whole copy of a local snapshot.
    pub fn snapshot(&self, handle: &VolumeName) -> Option<&LocalVolume> {
        self.copies_of(handle).filter(|copy| copy.is_kept()).max_by_key(|copy| copy.volume_name().copy_number())
    }

    /// The same among those that are on a disk and have no LocalVolume. It reads all of the agents' reports.
    pub fn listed_copy_of(&self, handle: &VolumeName) -> Option<(VolumeName, Place)> {
        let names =
            self.listed_by.keys().filter(|name| name.as_str().starts_with(handle.as_str()) && name.first() == *handle);
        let places = names
            .filter(|name| !self.volumes.contains_key(*name))
            .filter_map(|name| Some((name.clone(), self.places_of(name).pop()?)));
        places.max_by_key(|(name, _)| name.copy_number())
    }
}
