//! Nodes, numbered densely so that sets of them are bitsets and per-class figures are arrays.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Instant,
};

use berth_model::{Bytes, ClaimUid, Labels, NodeName, NodeRanking, ObjectRef, Plan, PodUid, PoolId, VolumeName};
use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};

use crate::{Need, account::View, outside::Outside};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub usize);

pub struct Node {
    pub name: NodeName,
    /// Present while the Node object exists.
    pub labels: Option<Labels>,
    pub ranking: Option<NodeRanking>,
    /// When this version of the ranking arrived.
    pub reported_at: Option<Instant>,
    /// Claims that name this node in `selected-node`.
    pub claims: HashSet<ObjectRef>,
    pub volumes: HashSet<VolumeName>,
    /// Pending pods that can go nowhere else, or have been nominated for it.
    pub seated: HashSet<PodUid>,
    pub lingering: Vec<Lingering>,
    pub departed: Vec<Departed>,
    pub plans: HashMap<ClaimUid, Arc<Plan>>,
    pub outside: HashMap<PoolId, Outside>,
    pub view: View,
    /// When the view goes out of date by time alone.
    pub review_at: Option<Instant>,
}

/// The hold of a claim that was deleted before its volume was seen.
pub struct Lingering {
    pub need: Need,
    pub until: Instant,
}

/// A deleted PV that a late report may still include.
pub struct Departed {
    pub pool: PoolId,
    pub bytes: Bytes,
    pub until: Instant,
}

#[derive(Default)]
pub struct Nodes {
    slots: HashMap<NodeName, Slot>,
    nodes: Vec<Node>,
    vacant: Vec<Slot>,
    /// Nodes whose view must be worked out again.
    pub dirty: FixedBitSet,
    pub ranked: usize,
}

impl Node {
    fn new(name: NodeName) -> Self {
        Self {
            name,
            labels: None,
            ranking: None,
            reported_at: None,
            claims: HashSet::default(),
            volumes: HashSet::default(),
            seated: HashSet::default(),
            lingering: Vec::new(),
            departed: Vec::new(),
            plans: HashMap::default(),
            outside: HashMap::default(),
            view: View::default(),
            review_at: None,
        }
    }

    fn is_empty(&self) -> bool {
        let has_objects = self.labels.is_some() || self.ranking.is_some() || !self.claims.is_empty();
        !has_objects && self.volumes.is_empty() && self.seated.is_empty() && self.lingering.is_empty()
    }
}

impl Nodes {
    #[inline]
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    /// The node, about to be changed.
    pub fn edit(&mut self, name: &NodeName) -> &mut Node {
        let slot = self.find(name.as_str()).unwrap_or_else(|| self.add(name));
        self.touch(slot);
        &mut self.nodes[slot.0]
    }

    pub fn touch(&mut self, slot: Slot) {
        self.dirty.grow_and_insert(slot.0);
    }

    pub fn touch_all(&mut self) {
        self.dirty = self.all();
    }

    pub fn all(&self) -> FixedBitSet {
        self.slots.values().map(|slot| slot.0).collect()
    }

    /// One more than the highest slot.
    pub fn span(&self) -> usize {
        self.nodes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Node)> {
        self.nodes.iter().enumerate().map(|(slot, node)| (Slot(slot), node))
    }

    /// Frees the slots of nodes that nothing refers to any more.
    pub fn retire(&mut self, is_offered: impl Fn(Slot) -> bool) {
        let is_unused = |slot: &Slot| self[*slot].is_empty() && self[*slot].outside.is_empty() && !is_offered(*slot);
        for slot in self.slots.values().copied().filter(is_unused).collect::<Vec<_>>() {
            let node = &self.nodes[slot.0];
            self.slots.remove(&node.name);
            self.nodes[slot.0] = Node::new(node.name.clone());
            self.vacant.push(slot);
        }
    }

    fn add(&mut self, name: &NodeName) -> Slot {
        let slot = self.vacant.pop().unwrap_or(Slot(self.nodes.len()));
        match self.nodes.get_mut(slot.0) {
            Some(node) => node.name = name.clone(),
            None => self.nodes.push(Node::new(name.clone())),
        }
        self.slots.insert(name.clone(), slot);
        slot
    }
}

impl Index<Slot> for Nodes {
    type Output = Node;

    fn index(&self, slot: Slot) -> &Node {
        &self.nodes[slot.0]
    }
}

impl IndexMut<Slot> for Nodes {
    fn index_mut(&mut self, slot: Slot) -> &mut Node {
        &mut self.nodes[slot.0]
    }
}
