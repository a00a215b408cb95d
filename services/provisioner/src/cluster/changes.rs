//! Records what has changed. Each setter returns the volumes that the change may let move on.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use berth_crds::{LocalVolume, LocalVolumeSpec, NodeStorage};
use berth_model::{Bytes, ClassName, NodeName, ObjectRef, Pool, PvName, SetOrRemove, VolumeName};
use k8s_openapi::api::coordination::v1::Lease;

use super::{Cluster, report_wait::ReportWait};
use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    local::growth,
    nodes::Registered,
    pv::Pv,
    timeouts::Timeouts,
};

impl Cluster {
    pub fn set_claim(&mut self, at: &ObjectRef, mut claim: Option<Claim>, now: Instant) -> Vec<VolumeName> {
        let mut woken = self.naming_source(at);
        let mut selected_at = now;
        if let Some(old) = self.claims_by_address.remove(at).and_then(|name| self.claims.remove(&name)) {
            let name = old.volume_name();
            // A scheduler may write under any name, as k3s's does, but it never makes the claim.
            if let Some(new) = claim.as_mut().filter(|new| new.uid == old.uid) {
                new.is_pinned &= old.is_pinned;
            }
            let same_choice = claim.as_ref().is_some_and(|new| new.uid == old.uid && new.node == old.node);
            selected_at = self.selected_at.remove(&name).filter(|_| same_choice).unwrap_or(now);
            let earlier = self.handed_back_at.remove(&name);
            if claim.as_ref().is_some_and(|new| new.uid == old.uid && new.needs_volume() && new.node.is_none()) {
                self.handed_back_at.extend(old.node.as_ref().map(|_| now).or(earlier).map(|at| (name.clone(), at)));
            }
            if old.plan.is_some() && !same_choice {
                woken.extend(self.room_changed());
            }
            self.copies.set_claim(&old, false);
            old.class.iter().for_each(|class| self.unbound_by_class.remove(class, &name));
            old.node.iter().for_each(|node| self.waiting_by_node.remove(node, &name));
            woken.extend(self.concerned_with(&old));
        }
        if let Some(claim) = claim {
            let name = self.shared(claim.volume_name().as_str());
            if let Some(class) = claim.class.as_ref().filter(|_| claim.needs_volume()) {
                self.unbound_by_class.insert(class, &name);
            }
            if let Some(node) = claim.waiting_on() {
                self.waiting_by_node.insert(node, &name);
            }
            self.copies.set_claim(&claim, true);
            self.selected_at.extend(claim.needs_volume().then(|| (name.clone(), selected_at)));
            woken.extend(self.concerned_with(&claim));
            self.claims_by_address.insert(at.clone(), name.clone());
            self.claims.insert(name, claim);
        }
        woken
    }

    pub fn set_pod(&mut self, at: &ObjectRef, pod: Option<PendingPod>) -> Vec<VolumeName> {
        let old = self.pods.remove(at);
        old.iter().flat_map(|old| &old.claims).for_each(|claim| self.pods_by_claim.remove(claim, at));
        pod.iter().flat_map(|pod| &pod.claims).for_each(|claim| self.pods_by_claim.insert(claim, at));
        let mut woken = Vec::from_iter(old.iter().chain(&pod).flat_map(|pod| self.volumes_of(pod)).cloned());
        if let Some(gone) = old.as_ref().filter(|_| pod.is_none()).and_then(|old| old.wants.as_ref()) {
            woken.extend(self.kept_apart_from(gone));
        }
        self.pods.extend(pod.map(|pod| (at.clone(), pod)));
        woken
    }

    pub fn set_node(&mut self, name: &NodeName, node: Option<Registered>) -> Vec<VolumeName> {
        if self.nodes.set(name, node) { self.node_changed(name) } else { Vec::new() }
    }

    pub fn set_lease(&mut self, name: &str, lease: Option<Lease>, renewed_at: Instant) -> Vec<VolumeName> {
        let Some(renewed) = self.nodes.set_lease(name, lease, renewed_at) else { return Vec::new() };
        let released = self.report_wait.hear(&renewed);
        self.concerned_with_all(released)
    }

    /// Claims, contents or Leases have been listed, perhaps from an etcd that was restored.
    pub fn listed(&mut self, now: Instant) {
        let pending = self.selected_at.keys().cloned().chain(self.unsettled_handles());
        // One that is under way keeps its deadline, or a watch that keeps breaking would hold claims up for ever.
        let began = self.report_wait.began().unwrap_or(now);
        self.report_wait = ReportWait::new(pending.collect(), self.nodes.lease_holders().cloned().collect(), began);
        // A write that etcd has lost never shows.
        self.resizing.clear();
    }

    /// Lets time pass for the nodes.
    pub fn review_nodes(&mut self, timeouts: Timeouts, now: Instant) -> Vec<VolumeName> {
        let in_use = self.pools.keys().chain(self.volumes_by_node.keys()).chain(self.pvs_by_node.keys());
        let changed = self.nodes.review(in_use.cloned().collect(), timeouts, now);
        let waited = self.report_wait.began().map_or(Duration::MAX, |began| now - began);
        let released =
            self.report_wait.wait_only_for(|node| waited < timeouts.report_wait.min(self.nodes.worth_waiting(node)));
        let due = [self.concerned_with_all(released), self.erasures.review(timeouts.node_gone_after, now)].concat();
        changed.iter().flat_map(|node| self.node_changed(node)).chain(due).collect()
    }

    fn node_changed(&mut self, node: &NodeName) -> Vec<VolumeName> {
        let short = self.room_changed();
        let given_up = self.volumes_by_node.get(node).filter_map(|name| self.volumes.peek(name)?.tombstone_of());
        let short = short.into_iter().chain(self.concerned_with_all(given_up));
        let there = [&self.waiting_by_node, &self.volumes_by_node, &self.pvs_by_node];
        there.into_iter().flat_map(|index| index.get(node)).cloned().chain(short).collect()
    }

    /// Has the volume woken by the next change that could make room.
    pub fn await_room(&mut self, name: &VolumeName) {
        self.short_of_room.insert(name.clone());
    }

    /// Has a copy woken by that too, and by the next volume or PV that could be its source.
    pub fn await_source(&mut self, name: &VolumeName) {
        self.short_of_source.insert(name.clone());
    }

    pub(super) fn room_changed(&mut self) -> BTreeSet<VolumeName> {
        std::mem::take(&mut self.short_of_room).into_iter().chain(std::mem::take(&mut self.short_of_source)).collect()
    }

    pub fn set_class(&mut self, name: &ClassName, class: Option<OwnClass>) -> Vec<VolumeName> {
        self.classes.set(name.clone(), class);
        self.unbound_by_class.get(name).cloned().collect()
    }

    pub fn set_storage(&mut self, node: &NodeName, storage: Option<&NodeStorage>) -> Vec<VolumeName> {
        self.moves.set_policy(node, storage.map(|storage| &storage.spec));
        let before = self.listed_on(node);
        let mut pools = storage.filter(|storage| storage.status.is_some()).map(pools_under_policy);
        for volume in pools.iter_mut().flatten().flat_map(|pool| &mut pool.volumes) {
            volume.name = self.shared(volume.name.as_str());
        }
        self.pools.set(node.clone(), pools);
        let after = self.listed_on(node);
        before.difference(&after).for_each(|name| self.listed_by.remove(name, node));
        after.difference(&before).for_each(|name| self.listed_by.insert(name, node));
        let mut woken = self.concerned_with_all(before.symmetric_difference(&after).cloned());
        if storage.is_some_and(|storage| storage.spec.evacuates_any()) {
            woken.extend(after.into_iter().filter(VolumeName::is_snapshot));
        }
        woken.extend(self.room_changed());
        woken.extend(self.waiting_by_node.get(node).filter(|name| !self.volumes.contains_key(*name)).cloned());
        woken
    }

    fn listed_on(&self, node: &NodeName) -> BTreeSet<VolumeName> {
        self.pools(node).iter().flat_map(|pool| &pool.volumes).map(|volume| volume.name.clone()).collect()
    }

    pub fn set_volume(&mut self, name: &VolumeName, volume: Option<LocalVolume>) -> Vec<VolumeName> {
        let name = &self.shared(name.as_str());
        // A bound claim learns of another copy only once that has been spared: the report of an erased one may lag.
        let tombstone = volume.as_ref().or(self.volumes.get(name));
        let of = tombstone.and_then(LocalVolume::tombstone_of).filter(|of| {
            self.claim(of).is_some_and(Claim::needs_volume)
                || tombstone.is_some_and(|it| it.reason() == LocalVolume::SPARED)
        });
        let mut woken = self.concerned_with_all(of.into_iter().chain([name.clone()]));
        self.erasures.record(name, self.volumes.get(name), volume.as_ref());
        self.moves.set_volume(name, volume.as_ref());
        if let Some(volume) = volume.as_ref().filter(|_| self.admitted.contains_key(name)) {
            self.forget_admission(name);
            woken.extend(volume.spec.together.iter().cloned());
        }
        woken.extend(self.copies.set_volume(name, self.volumes.get(name), volume.as_ref()));
        if self.volumes.get(name).map(LocalVolume::is_kept) == Some(false)
            && volume.as_ref().is_some_and(LocalVolume::is_kept)
        {
            // It may be the source of a copy that waits.
            woken.extend(std::mem::take(&mut self.short_of_source));
        }
        woken.extend(self.erasures.surplus().cloned());
        if let Some(old) = self.volumes.remove(name) {
            self.volumes_by_node.remove(&old.spec.node, name);
            if volume.as_ref().is_none_or(|new| new.spec.bytes != old.spec.bytes) {
                self.resizing.remove(name);
                woken.extend(self.room_changed());
            }
            if volume.as_ref().and_then(growth::refusal).is_some() {
                woken.extend(self.room_changed());
            }
            woken.extend(old.spec.together);
        }
        if let Some(volume) = volume {
            self.volumes_by_node.insert(&volume.spec.node, name);
            self.volumes.insert(name.clone(), volume);
        }
        woken
    }

    pub fn set_pv(&mut self, name: &PvName, pv: Option<Pv>) -> Vec<VolumeName> {
        let own = self.shared(name.as_str());
        let name = &if own.first() == own { own.pv() } else { name.clone() };
        if let Some(old) = self.pvs.get(name) {
            old.place.iter().for_each(|place| self.pvs_by_node.remove(&place.node, &old.volume()));
        }
        if let Some(new) = &pv {
            let volume = if new.volume() == own { own } else { new.volume() };
            new.place.iter().for_each(|place| self.pvs_by_node.insert(&place.node, &volume));
        }
        let has_selector = |name: &&VolumeName| self.claims.get(*name).is_some_and(|claim| claim.selector.is_some());
        let waiting = self.waiting_by_node.keys().flat_map(|node| self.waiting_by_node.get(node)).filter(has_selector);
        let mut woken =
            pv.as_ref().and_then(|pv| pv.available.as_ref()).map_or(Vec::new(), |_| waiting.cloned().collect());
        woken.extend(self.pvs.set(name, pv));
        woken.extend(std::mem::take(&mut self.short_of_source));
        woken
    }

    pub fn forget_hand_back(&mut self, name: &VolumeName) {
        self.handed_back_at.remove(name);
    }

    pub fn admit(&mut self, name: &VolumeName, spec: LocalVolumeSpec, until: Instant) {
        self.volumes_by_node.insert(&spec.node, name);
        self.copies.expect(name, &spec, true);
        self.admitted.insert(name.clone(), (spec, until));
    }

    pub fn forget_admission(&mut self, name: &VolumeName) {
        if let Some((spec, _)) = self.admitted.remove(name) {
            self.volumes_by_node.remove(&spec.node, name);
            self.copies.expect(name, &spec, false);
        }
    }

    /// Notes a new size that is being written, or with `None` that the write failed.
    pub fn expect_size(&mut self, name: &VolumeName, bytes: Option<Bytes>) {
        self.resizing.set(name.clone(), bytes);
    }

    pub(super) fn concerned_with_all(&self, names: impl IntoIterator<Item = VolumeName>) -> Vec<VolumeName> {
        let concerned = |name| match self.claims.get(&name) {
            Some(claim) => self.concerned_with(claim),
            None => [self.copies.kin(&name), vec![name]].concat(),
        };
        names.into_iter().flat_map(concerned).collect()
    }

    fn concerned_with(&self, claim: &Claim) -> Vec<VolumeName> {
        let planned = claim.plan.iter().flat_map(|plan| &plan.volumes).map(|other| VolumeName::for_claim(&other.uid));
        let bound = |name: &PvName| self.pvs.get(name).map_or_else(|| name.as_str().into(), Pv::volume);
        let own = [claim.volume_name()].into_iter().chain(claim.bound_to.as_ref().map(bound));
        own.chain(planned).chain(self.pods_using(claim).flat_map(|pod| self.volumes_of(pod)).cloned()).collect()
    }
}

fn pools_under_policy(storage: &NodeStorage) -> Vec<Pool> {
    let statuses = storage.status.iter().flat_map(|status| &status.pools);
    // The collector reports pools of an unknown kind, and policy that cannot be read.
    let mut pools: Vec<Pool> = statuses.filter_map(|status| status.to_pool().ok().flatten()).collect();
    for pool in &mut pools {
        storage.spec.apply_to(pool);
    }
    pools
}
