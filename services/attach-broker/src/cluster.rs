//! What recovery and the history of local volumes know of the cluster. No I/O.

mod facts;
pub mod follow;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_model::{NodeName, ObjectRef, PvName};
pub use facts::{Attachment, Health, LocalPv, NodeFacts, OUT_OF_SERVICE, OWN_TAINT, PodFacts, Taint};

#[derive(Default)]
pub struct Cluster {
    pub nodes: BTreeMap<NodeName, NodeFacts>,
    /// Only those that have claims.
    pub pods: BTreeMap<ObjectRef, PodFacts>,
    pub attachments: HashMap<String, Attachment>,
    pub volumes: HashMap<PvName, LocalPv>,
    /// Every kind has been listed.
    is_complete: bool,
    bound: HashMap<ObjectRef, PvName>,
    /// Waits are timed by this process's clock alone, since a node's may be wrong.
    unready_since: HashMap<NodeName, Instant>,
    missing_since: HashMap<NodeName, Instant>,
}

impl Cluster {
    /// Returns every pod.
    fn complete(&mut self) -> Vec<ObjectRef> {
        self.is_complete = true;
        self.pods.keys().cloned().collect()
    }

    pub fn set_node(&mut self, name: NodeName, node: Option<NodeFacts>) {
        let old = self.nodes.remove(&name);
        if old.map(|old| old.health) != node.as_ref().map(|node| node.health) {
            self.unready_since.remove(&name);
        }
        let Some(node) = node else { return };
        for alias in node.aliases.iter().chain([&name]) {
            self.missing_since.remove(alias);
        }
        self.nodes.insert(name, node);
    }

    /// Returns the claim that the volume has just become bound to.
    pub fn set_volume(&mut self, name: PvName, volume: Option<LocalPv>) -> Option<ObjectRef> {
        let old = self.volumes.remove(&name).and_then(|old| old.claim).map(|(claim, _)| claim);
        if let Some(old) = old.as_ref().filter(|old| self.bound.get(old) == Some(&name)) {
            self.bound.remove(old);
        }
        let claim = volume.as_ref()?.claim.clone().map(|(claim, _)| claim);
        self.bound.extend(claim.clone().map(|claim| (claim, name.clone())));
        self.volumes.insert(name, volume?);
        claim.filter(|claim| old.as_ref() != Some(claim))
    }

    /// Starts the waits of nodes that are newly unready or missing.
    pub fn review(&mut self, now: Instant) {
        for (name, _) in self.nodes.iter().filter(|(_, node)| node.health != Health::Ready) {
            self.unready_since.entry(name.clone()).or_insert(now);
        }
        let present: HashSet<_> =
            self.nodes.iter().flat_map(|(name, node)| node.aliases.iter().chain([name])).collect();
        let named = self.volumes.values().filter_map(|volume| volume.node.as_ref());
        let missing = named.map(|node| &node.name).filter(|node| !present.contains(node));
        let since = |node: &NodeName| (node.clone(), self.missing_since.get(node).copied().unwrap_or(now));
        self.missing_since = missing.map(since).collect();
    }

    /// Time in which the API server was away is no evidence against a node.
    pub fn restart_waits(&mut self) {
        self.unready_since.clear();
        self.missing_since.clear();
    }

    pub fn unready_for(&self, node: &NodeName, now: Instant) -> Option<Duration> {
        Some(now.duration_since(*self.unready_since.get(node)?))
    }

    pub fn missing_for(&self, volume: &LocalPv, now: Instant) -> Option<Duration> {
        Some(now.duration_since(*self.missing_since.get(&volume.node.as_ref()?.name)?))
    }

    pub fn volume_of(&self, claim: &ObjectRef) -> Option<&LocalPv> {
        self.volumes.get(self.bound.get(claim)?)
    }

    pub fn users_of<'a>(&'a self, claim: &'a ObjectRef) -> impl Iterator<Item = &'a PodFacts> {
        let neighbours = self.pods.range(ObjectRef::new(&claim.namespace, "")..).map(|(_, pod)| pod);
        neighbours.take_while(|pod| pod.at.namespace == claim.namespace).filter(|pod| pod.claims.contains(claim))
    }
}
