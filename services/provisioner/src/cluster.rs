//! What the watches have shown, indexed so that no question reads more than one node's objects.
//!
//! Work is keyed by the name of a volume. A claim is kept under that of the first volume to be made for it, and a PV
//! goes with the volume that its handle names.

mod at_rest;
mod changes;
mod copies;
mod disks;
pub mod erasures;
mod moves;
pub mod pvs;
mod report_wait;
mod residents;
mod shelf;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use berth_crds::{Intent, LocalVolume, LocalVolumeSpec, Phase};
use berth_model::{Bytes, ClassName, MultiMap, NodeName, ObjectRef, Pool, PoolId, PvName, VolumeName};

use self::{
    copies::Copies, erasures::Erasures, moves::Moves, report_wait::ReportWait, residents::Residents, shelf::Shelf,
};
use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    cluster::pvs::Pvs,
    local::{
        growth,
        lifecycle::{self, Facts},
    },
    nodes::{Nodes, Presence},
    pv::Pv,
    rbd,
};

#[derive(Default)]
pub struct Cluster {
    pub nodes: Nodes,
    pub rbd: rbd::objects::Objects,
    pub moves: Moves,
    pub copies: Copies,
    /// The pods on nodes are to be watched from now on.
    pub needs_residents: bool,
    claims: Shelf<VolumeName, Claim>,
    claims_by_address: HashMap<ObjectRef, VolumeName>,
    unbound_by_class: MultiMap<ClassName, VolumeName>,
    waiting_by_node: MultiMap<NodeName, VolumeName>,
    /// Of each claim that needs a volume.
    selected_at: HashMap<VolumeName, Instant>,
    handed_back_at: HashMap<VolumeName, Instant>,
    short_of_room: BTreeSet<VolumeName>,
    short_of_source: BTreeSet<VolumeName>,
    pods: HashMap<ObjectRef, PendingPod>,
    pods_by_claim: MultiMap<ObjectRef, ObjectRef>,
    residents: Residents,
    classes: HashMap<ClassName, OwnClass>,
    pools: HashMap<NodeName, Vec<Pool>>,
    /// The nodes whose reports list each volume.
    listed_by: MultiMap<VolumeName, NodeName>,
    report_wait: ReportWait,
    erasures: Erasures,
    volumes: Shelf<VolumeName, LocalVolume>,
    volumes_by_node: MultiMap<NodeName, VolumeName>,
    /// LocalVolumes being written, which take room before the watch shows them, and when to stop expecting them.
    admitted: HashMap<VolumeName, (LocalVolumeSpec, Instant)>,
    /// New sizes being written, which take room before the watch shows them.
    resizing: HashMap<VolumeName, Bytes>,
    pvs: Pvs,
    pvs_by_node: MultiMap<NodeName, VolumeName>,
}

impl Cluster {
    /// Frees what reading has unpacked.
    pub fn fold(&mut self) {
        self.claims.fold();
        self.volumes.fold();
        self.pvs.fold();
        self.rbd.pvs.fold();
    }

    /// The same name, in memory that some index has already.
    pub fn shared(&self, name: &str) -> VolumeName {
        let known = self.claims.key(name).or(self.volumes.key(name)).or(self.listed_by.key(name));
        known.cloned().or_else(|| self.pvs.name(name).map(PvName::volume)).unwrap_or_else(|| name.into())
    }

    pub fn is_being_resized(&self, name: &VolumeName) -> bool {
        self.resizing.contains_key(name)
    }

    /// What the volume takes, or is about to. Growth that its agent has refused does not count.
    pub fn promised(&self, name: &VolumeName) -> Bytes {
        self.promised_to(name, self.volumes.get(name))
    }

    fn promised_to(&self, name: &VolumeName, volume: Option<&LocalVolume>) -> Bytes {
        let sizes = [
            volume.and_then(|volume| volume.status.as_ref()?.bytes),
            volume.filter(|volume| growth::refusal(volume).is_none()).map(|volume| volume.spec.bytes),
            self.admitted.get(name).map(|(spec, _)| spec.bytes),
            self.resizing.get(name).copied(),
        ];
        sizes.into_iter().flatten().max().unwrap_or_default()
    }

    pub fn handed_back_at(&self, name: &VolumeName) -> Option<Instant> {
        self.handed_back_at.get(name).copied()
    }

    pub fn has_claim_at(&self, at: &ObjectRef) -> bool {
        self.claims_by_address.contains_key(at)
    }

    /// The nodes that have stayed gone and still have a report or a Lease.
    pub fn departed_nodes(&self) -> BTreeSet<NodeName> {
        let known = self.reporting_nodes().chain(self.nodes.lease_holders());
        known.filter(|node| self.nodes.presence(node) == Presence::Gone).cloned().collect()
    }

    pub fn reporting_nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.pools.keys()
    }

    pub fn admitted_until(&self, name: &VolumeName) -> Option<Instant> {
        self.admitted.get(name).map(|(_, until)| *until)
    }

    pub fn claim(&self, name: &VolumeName) -> Option<&Claim> {
        self.claims.get(name)
    }

    pub fn class_of(&self, claim: &Claim) -> Option<&OwnClass> {
        self.classes.get(claim.class.as_ref()?)
    }

    pub fn volume(&self, name: &VolumeName) -> Option<&LocalVolume> {
        self.volumes.get(name)
    }

    /// Whether the volume has a LocalVolume or a PV, or is about to.
    pub fn is_begun(&self, name: &VolumeName) -> bool {
        self.admitted.contains_key(name) || self.volumes.contains_key(name) || self.pvs.get(&name.pv()).is_some()
    }

    /// When this process first saw the claim on its present node, or with none.
    pub fn selected_at(&self, name: &VolumeName) -> Option<Instant> {
        self.selected_at.get(name).copied()
    }

    /// The node of its volume, or the one that its claim waits on.
    pub fn node_of(&self, name: &VolumeName) -> Option<&NodeName> {
        let claim = self.claim(name)?;
        match &claim.bound_to {
            Some(pv) => Some(&self.pvs.get(pv)?.place.as_ref()?.node),
            None => {
                let written = self.volumes.get(name).map(|volume| &volume.spec).filter(|it| it.intent == Intent::Keep);
                written.or(self.admitted.get(name).map(|(spec, _)| spec)).map(|spec| &spec.node).or(claim.node.as_ref())
            }
        }
    }

    /// Whether the claim's selector asks for a PV that is free to bind.
    pub fn has_pv_for(&self, claim: &Claim) -> bool {
        let Some(selector) = &claim.selector else { return false };
        let is_alike =
            |pv: &&Pv| pv.class == claim.class && pv.provisioned.is_none_or(|has| Some(has) >= claim.size.wanted);
        self.pvs
            .available()
            .filter(is_alike)
            .filter_map(|pv| pv.available.as_ref())
            .any(|it| selector.matches(&it.labels))
    }

    pub fn pools(&self, node: &NodeName) -> &[Pool] {
        self.pools.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn waiting_on(&self, node: &NodeName) -> impl Iterator<Item = &Claim> {
        self.waiting_by_node.get(node).filter_map(|name| self.claims.get(name))
    }

    /// Those that have a LocalVolume there, or are about to.
    pub fn volumes_on(&self, node: &NodeName) -> impl Iterator<Item = &VolumeName> {
        self.volumes_by_node.get(node)
    }

    /// The pool of each of those that takes room, and what it is [promised](Self::promised).
    pub fn promises_on(&self, node: &NodeName) -> impl Iterator<Item = (&VolumeName, PoolId, Bytes)> {
        self.volumes_on(node).filter_map(|name| {
            let volume = self.volumes.peek(name);
            let volume = volume.as_deref();
            let spec = volume.map(|volume| &volume.spec).or_else(|| Some(&self.admitted.get(name)?.0))?;
            let takes_room = spec.intent != Intent::Erase && volume.is_none_or(|it| it.phase() != Phase::Refused);
            takes_room.then(|| (name, spec.pool_id.clone(), self.promised_to(name, volume)))
        })
    }

    /// Whether the target of a move is being written for the node.
    pub fn expects_target_on(&self, node: &NodeName, now: Instant) -> bool {
        self.admitted.values().any(|(spec, until)| spec.node == *node && spec.transfer.is_some() && now < *until)
    }

    /// Until when the watch may yet show another volume of this one's batch.
    pub fn batch_admitted_until(&self, volume: &LocalVolume, now: Instant) -> Option<Instant> {
        volume.spec.together.iter().filter_map(|other| self.admitted_until(other)).find(|until| now < *until)
    }

    pub fn pods_using<'a>(&'a self, claim: &Claim) -> impl Iterator<Item = &'a PendingPod> + use<'a> {
        self.pods_by_claim.get(&claim.at).filter_map(|pod| self.pods.get(pod))
    }

    pub fn volumes_of<'a>(&'a self, pod: &'a PendingPod) -> impl Iterator<Item = &'a VolumeName> {
        pod.claims.iter().filter_map(|at| self.claims_by_address.get(at))
    }

    /// The claims of the pod that this one got its node for, itself included. Empty if no pod is known to use it.
    /// Of several pods, that is the one with the most claims on the node, and then with the fewest still to come.
    pub fn claims_beside(&self, claim: &Claim) -> BTreeSet<&VolumeName> {
        let likelihood = |pod: &&PendingPod| {
            let unbound = || self.volumes_of(pod).filter_map(|name| self.claim(name)).filter(|it| it.needs_volume());
            let elsewhere = unbound().any(|other| other.node.is_some() && other.node != claim.node);
            (!elsewhere, unbound().filter(|other| other.node == claim.node).count(), Reverse(unbound().count()))
        };
        self.pods_using(claim).max_by_key(likelihood).into_iter().flat_map(|pod| self.volumes_of(pod)).collect()
    }

    pub fn facts(&self, name: &VolumeName) -> Facts {
        let (volume, pv) = (self.volumes.get(name).cloned(), self.pvs.of(name).cloned());
        let together = volume.iter().filter(|it| lifecycle::heeds_batch(it)).flat_map(|volume| &volume.spec.together);
        let batch = together.filter_map(|other| self.volumes.get(other)).cloned().collect();
        let mut facts = Facts { volume, pv, batch, ..Facts::default() };
        facts.claim = facts.owner().and_then(|owner| self.claims.get(&VolumeName::for_claim(&owner.uid))).cloned();
        facts.terms = facts.claim.as_ref().and_then(|claim| self.class_of(claim)).map(|class| class.terms.clone());
        facts.aliased = self.pvs.is_aliased(name);
        facts.presence = facts.node().map(|node| self.nodes.presence(node)).unwrap_or_default();
        facts.places = self.places_of(name);
        facts.awaits_reports = self.awaits_reports(name);
        facts.is_source = self.copies.awaiting(name).next().is_some();
        facts.is_overdue = self.erasures.is_overdue(name);
        facts
    }
}
