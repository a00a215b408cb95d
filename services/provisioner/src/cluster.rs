//! What the watches have shown, indexed so that no question reads more than one node's objects.
//!
//! A claim, its LocalVolume and its PV share one key: the volume's name. Each setter returns the keys that the
//! change may let move on.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use berth_crds::{LocalVolume, LocalVolumeSpec, NodeStorage};
use berth_model::{ClassName, NodeName, ObjectRef, Pool, VolumeName};

use crate::{claim::Claim, class::LocalClass, index::Index, lifecycle::Facts, published::Published};

#[derive(Default)]
pub struct Cluster {
    claims: HashMap<VolumeName, Claim>,
    claims_by_address: HashMap<ObjectRef, VolumeName>,
    unbound_by_class: Index<ClassName, VolumeName>,
    waiting_by_node: Index<NodeName, VolumeName>,
    selected_at: HashMap<VolumeName, Instant>,
    pods: HashMap<ObjectRef, Vec<ObjectRef>>,
    pods_by_claim: Index<ObjectRef, ObjectRef>,
    classes: HashMap<ClassName, LocalClass>,
    pools: HashMap<NodeName, Vec<Pool>>,
    volumes: HashMap<VolumeName, LocalVolume>,
    volumes_by_node: Index<NodeName, VolumeName>,
    /// LocalVolumes being written, which take room before the watch shows them, and when to stop expecting them.
    admitted: HashMap<VolumeName, (LocalVolumeSpec, Instant)>,
    published: HashMap<VolumeName, Published>,
    published_by_handle: Index<VolumeName, VolumeName>,
}

impl Cluster {
    pub fn set_claim(&mut self, at: &ObjectRef, claim: Option<Claim>, now: Instant) -> Vec<VolumeName> {
        let mut woken = Vec::new();
        let mut selected_at = now;
        if let Some(old) = self.claims_by_address.remove(at).and_then(|name| self.claims.remove(&name)) {
            let name = old.volume_name();
            let same_choice = claim.as_ref().is_some_and(|new| new.uid == old.uid && new.node == old.node);
            selected_at = self.selected_at.remove(&name).filter(|_| same_choice).unwrap_or(now);
            old.class.iter().for_each(|class| self.unbound_by_class.remove(class, &name));
            old.node.iter().for_each(|node| self.waiting_by_node.remove(node, &name));
            woken.extend(self.concerned_with(&old));
        }
        if let Some(claim) = claim {
            let name = claim.volume_name();
            if let Some(class) = claim.class.as_ref().filter(|_| claim.needs_volume()) {
                self.unbound_by_class.insert(class, &name);
            }
            if let Some(node) = claim.waiting_on() {
                self.waiting_by_node.insert(node, &name);
                self.selected_at.insert(name.clone(), selected_at);
            }
            woken.extend(self.concerned_with(&claim));
            self.claims_by_address.insert(at.clone(), name.clone());
            self.claims.insert(name, claim);
        }
        woken
    }

    pub fn set_pod(&mut self, at: &ObjectRef, claims: Vec<ObjectRef>) -> Vec<VolumeName> {
        let old = self.pods.remove(at).unwrap_or_default();
        old.iter().for_each(|claim| self.pods_by_claim.remove(claim, at));
        claims.iter().for_each(|claim| self.pods_by_claim.insert(claim, at));
        let woken = old.iter().chain(&claims).filter_map(|claim| self.claims_by_address.get(claim)).cloned().collect();
        if !claims.is_empty() {
            self.pods.insert(at.clone(), claims);
        }
        woken
    }

    pub fn set_class(&mut self, name: &ClassName, class: Option<LocalClass>) -> Vec<VolumeName> {
        match class {
            Some(class) => self.classes.insert(name.clone(), class),
            None => self.classes.remove(name),
        };
        self.unbound_by_class.get(name).cloned().collect()
    }

    pub fn set_storage(&mut self, node: &NodeName, storage: Option<&NodeStorage>) -> Vec<VolumeName> {
        match storage {
            Some(storage) => self.pools.insert(node.clone(), pools_under_policy(storage)),
            None => self.pools.remove(node),
        };
        self.waiting_by_node.get(node).filter(|name| !self.volumes.contains_key(*name)).cloned().collect()
    }

    pub fn set_volume(&mut self, name: &VolumeName, volume: Option<LocalVolume>) -> Vec<VolumeName> {
        let mut woken = self.claims.get(name).map_or_else(|| vec![name.clone()], |claim| self.concerned_with(claim));
        if let Some(old) = self.volumes.remove(name) {
            self.volumes_by_node.remove(&old.spec.node, name);
            woken.extend(old.spec.together);
        }
        if let Some(volume) = volume {
            self.forget_admission(name);
            self.volumes_by_node.insert(&volume.spec.node, name);
            self.volumes.insert(name.clone(), volume);
        }
        woken
    }

    pub fn set_published(&mut self, name: &VolumeName, published: Option<Published>) -> Vec<VolumeName> {
        let mut woken = vec![name.clone()];
        if let Some(old) = self.published.remove(name) {
            self.published_by_handle.remove(&old.handle, name);
            woken.push(old.handle);
        }
        if let Some(published) = published {
            self.published_by_handle.insert(&published.handle, name);
            self.published.insert(name.clone(), published);
        }
        woken
    }

    pub fn admit(&mut self, name: &VolumeName, spec: LocalVolumeSpec, until: Instant) {
        self.volumes_by_node.insert(&spec.node, name);
        self.admitted.insert(name.clone(), (spec, until));
    }

    pub fn forget_admission(&mut self, name: &VolumeName) {
        if let Some((spec, _)) = self.admitted.remove(name) {
            self.volumes_by_node.remove(&spec.node, name);
        }
    }

    pub fn admitted_until(&self, name: &VolumeName) -> Option<Instant> {
        self.admitted.get(name).map(|(_, until)| *until)
    }

    pub fn claim(&self, name: &VolumeName) -> Option<&Claim> {
        self.claims.get(name)
    }

    pub fn class_of(&self, claim: &Claim) -> Option<&LocalClass> {
        self.classes.get(claim.class.as_ref()?)
    }

    pub fn volume(&self, name: &VolumeName) -> Option<&LocalVolume> {
        self.volumes.get(name)
    }

    /// Whether the volume has a LocalVolume or a PV, or is about to.
    pub fn is_begun(&self, name: &VolumeName) -> bool {
        self.admitted.contains_key(name) || self.volumes.contains_key(name) || self.published.contains_key(name)
    }

    /// When this process first saw the claim on its present node.
    pub fn selected_at(&self, name: &VolumeName) -> Option<Instant> {
        self.selected_at.get(name).copied()
    }

    pub fn pools(&self, node: &NodeName) -> &[Pool] {
        self.pools.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn waiting_on(&self, node: &NodeName) -> impl Iterator<Item = &Claim> {
        self.waiting_by_node.get(node).filter_map(|name| self.claims.get(name))
    }

    pub fn intents_on(&self, node: &NodeName) -> impl Iterator<Item = (&VolumeName, &LocalVolumeSpec)> {
        let spec =
            |name| self.volumes.get(name).map(|volume| &volume.spec).or_else(|| Some(&self.admitted.get(name)?.0));
        self.volumes_by_node.get(node).filter_map(move |name| Some((name, spec(name)?)))
    }

    /// The claims of the unscheduled pods that use this one, itself included. Empty if no such pod is known.
    pub fn claims_beside(&self, claim: &Claim) -> BTreeSet<&VolumeName> {
        let addresses = self.pods_by_claim.get(&claim.at).filter_map(|pod| self.pods.get(pod)).flatten();
        addresses.filter_map(|at| self.claims_by_address.get(at)).collect()
    }

    pub fn facts(&self, name: &VolumeName) -> Facts {
        let (volume, published) = (self.volumes.get(name).cloned(), self.published.get(name).cloned());
        let together = volume.iter().flat_map(|volume| &volume.spec.together);
        let batch = together.filter_map(|other| self.volumes.get(other)).cloned().collect();
        let mut facts = Facts { volume, published, batch, ..Facts::default() };
        facts.claim = facts.owner().and_then(|owner| self.claims.get(&VolumeName::for_claim(&owner.uid))).cloned();
        facts.terms = facts.claim.as_ref().and_then(|claim| self.class_of(claim)).map(|class| class.terms.clone());
        facts.aliased = self.published_by_handle.get(name).any(|other| other != name);
        facts
    }

    fn concerned_with(&self, claim: &Claim) -> Vec<VolumeName> {
        let planned = claim.plan.iter().flat_map(|plan| &plan.volumes).map(|other| VolumeName::for_claim(&other.uid));
        let own = [claim.volume_name()].into_iter().chain(claim.bound_to.clone());
        own.chain(planned).chain(self.claims_beside(claim).into_iter().cloned()).collect()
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
