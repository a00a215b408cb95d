//! Nodes and segments, and what is known to be on each.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Instant,
};

use berth_model::{
    Bytes, ClaimUid, ClassUid, Domain, Health, Labels, NodeName, NodeRanking, ObjectRef, Plan, PodUid, PoolId, PvName,
    Satellite, VolumeKey, VolumeName,
};
use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};

use crate::state::{
    account::Account,
    need::Need,
    outside::Outside,
    slots::{NameIndex, Slot},
};

/// A node, or a segment: pools that several nodes share, which are accounted for as if they were one more node.
#[derive(Clone, Default)]
pub struct Node {
    pub name: NodeName,
    /// Present while the Node object exists.
    pub labels: Option<Labels>,
    pub domain: Domain,
    /// The nodes that share it, if it is a segment.
    pub members: FixedBitSet,
    /// Those and its former members, whose volumes are still in its pools.
    users: FixedBitSet,
    pub ranking: Option<NodeRanking>,
    /// When this version of the ranking arrived.
    pub reported_at: Option<Instant>,
    /// Claims that name this node in `selected-node` and have no PV.
    pub claims: HashSet<ObjectRef>,
    pub volumes: HashSet<PvName>,
    /// The replicated volumes that have a replica here.
    pub replicas: HashSet<VolumeKey>,
    /// The claims that have this node and await a stand-in.
    pub awaiting: HashMap<ClaimUid, Awaiting>,
    /// When one of its volumes last lost its claim, or went.
    pub freed_at: Option<Instant>,
    /// Pending pods that have a seat here.
    pub seated: HashSet<PodUid>,
    pub lingering: Vec<Lingering>,
    pub departed: Vec<Departed>,
    pub plans: HashMap<ClaimUid, Arc<Plan>>,
    pub outside: HashMap<PoolId, Outside>,
    pub account: Account,
    /// When the account goes out of date by time alone.
    pub review_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Awaiting {
    pub since: Instant,
    /// Pinned claims that were there first, and so do not stand in for it. Unknown after a restart.
    pub earlier: Vec<ClaimUid>,
}

/// The hold of a claim that was deleted before its volume was seen.
#[derive(Clone)]
pub struct Lingering {
    pub need: Need,
    pub until: Instant,
}

/// A deleted PV that a late report may still include.
#[derive(Clone)]
pub struct Departed {
    pub pool: PoolId,
    pub bytes: Bytes,
    pub until: Instant,
}

#[derive(Clone, Default)]
pub struct Nodes {
    slots: NameIndex,
    nodes: Vec<Node>,
    vacant: Vec<Slot>,
    /// The node whose current report lists each volume.
    listed_on: HashMap<VolumeName, Slot>,
    /// Nodes whose account must be worked out again.
    pub dirty: FixedBitSet,
    pub segments: Vec<Slot>,
    pub ranked: usize,
    pub satellites: usize,
}

impl Node {
    pub fn satellite(&self) -> Option<Satellite> {
        self.ranking.as_ref()?.facts.satellite
    }

    fn shares_with(&self, node: &Self) -> bool {
        let selector = self.ranking.as_ref().and_then(|ranking| ranking.facts.shared_by.as_ref());
        selector.zip(node.labels.as_ref()).is_some_and(|(selector, labels)| selector.matches(labels))
    }

    fn is_empty(&self) -> bool {
        let has_objects = self.labels.is_some() || self.ranking.is_some() || !self.claims.is_empty();
        !has_objects
            && self.replicas.is_empty()
            && self.volumes.is_empty()
            && self.seated.is_empty()
            && self.lingering.is_empty()
    }
}

impl Nodes {
    #[inline]
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.slots.find(name)
    }

    pub fn find_all(&self, names: &[impl AsRef<str>]) -> Vec<Option<Slot>> {
        self.slots.find_all(names)
    }

    /// The node, about to be changed.
    pub fn edit(&mut self, name: &NodeName) -> &mut Node {
        let slot = self.touch_name(name);
        &mut self.nodes[slot.0]
    }

    fn touch_name(&mut self, name: &NodeName) -> Slot {
        let slot = self.find(name.as_str()).unwrap_or_else(|| self.add(name));
        self.touch(slot);
        slot
    }

    pub fn set_labels(&mut self, name: &NodeName, labels: Option<Labels>) {
        let slot = self.touch_name(name);
        self[slot].domain = labels.as_ref().map(Domain::of).unwrap_or_default();
        self[slot].labels = labels;
        for segment in self.segments.clone() {
            let is_member = self[segment].shares_with(&self[slot]);
            if is_member != self[segment].members.contains(slot.0) {
                self[segment].members.grow(slot.0 + 1);
                self[segment].members.set(slot.0, is_member);
                self[segment].users.grow_and_insert(slot.0);
                self.touch(segment);
            }
        }
    }

    pub fn set_ranking(&mut self, name: &NodeName, ranking: Option<NodeRanking>) {
        let slot = self.touch_name(name);
        let before = std::mem::replace(&mut self[slot].ranking, ranking);
        for name in listed_volumes(before.as_ref()) {
            if self.listed_on.get(name) == Some(&slot) {
                self.listed_on.remove(name);
            }
        }
        self.listed_on.extend(listed_volumes(self.nodes[slot.0].ranking.as_ref()).map(|name| (name.clone(), slot)));
        let facts = |ranking: &Option<NodeRanking>| ranking.as_ref().map(|ranking| ranking.facts.clone());
        let (before, after) = (facts(&before), facts(&self[slot].ranking));
        self.ranked = self.ranked + usize::from(after.is_some()) - usize::from(before.is_some());
        let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
        self.satellites =
            self.satellites + usize::from(after.satellite.is_some()) - usize::from(before.satellite.is_some());
        if before.shared_by != after.shared_by {
            self[slot].members =
                self.iter().filter(|(_, node)| self[slot].shares_with(node)).map(|(slot, _)| slot.0).collect();
            let Node { members, users, .. } = &mut self[slot];
            users.union_with(members);
            self.segments.retain(|segment| *segment != slot);
            self.segments.extend(after.shared_by.map(|_| slot));
        }
    }

    /// The node that has a volume made for this claim. An unbound claim has one if etcd has lost its PV.
    pub fn node_with_volume_for(&self, claim: &ClaimUid) -> Option<Slot> {
        self.listed_on.get(&VolumeName::for_claim(claim)).copied().filter(|slot| self[*slot].labels.is_some())
    }

    pub fn segments_of(&self, node: Slot) -> impl Iterator<Item = Slot> {
        self.segments.iter().copied().filter(move |segment| self[*segment].members.contains(node.0))
    }

    /// Where a volume of this class is made for a pod on the node.
    #[inline]
    pub fn segment_for(&self, node: Slot, class: &ClassUid) -> Slot {
        let serves = |slot: &Slot| !self[*slot].account.pools(class).is_empty();
        if self.segments.is_empty() || serves(&node) {
            node
        } else {
            self.segments_of(node).find(serves).unwrap_or(node)
        }
    }

    pub fn is_shared(&self, class: &ClassUid) -> bool {
        let pools = self
            .segments
            .iter()
            .filter_map(|segment| self[*segment].ranking.as_ref())
            .flat_map(|ranking| &ranking.pools);
        pools.flat_map(|pool| &pool.classes).any(|served| served.uid == *class)
    }

    pub fn with_segments(&self, mut nodes: FixedBitSet) -> FixedBitSet {
        for segment in &self.segments {
            if !self[*segment].users.is_disjoint(&nodes) {
                nodes.grow_and_insert(segment.0);
            }
        }
        nodes
    }

    /// The nodes whose claims and volumes count here: the node itself, or a segment's users.
    pub fn drawing_on(&self, slot: Slot) -> impl Iterator<Item = &Node> {
        [slot.0].into_iter().chain(self[slot].users.ones()).map(|slot| &self.nodes[slot])
    }

    pub fn touch(&mut self, slot: Slot) {
        self.dirty.grow_and_insert(slot.0);
    }

    pub fn touch_all(&mut self) {
        self.dirty = self.all();
    }

    pub fn all(&self) -> FixedBitSet {
        self.slots.slots().map(|slot| slot.0).collect()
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
        let unused: FixedBitSet = self.slots.slots().filter(is_unused).map(|slot| slot.0).collect();
        if !unused.is_clear() {
            self.slots.retain(|slot| !unused.contains(slot.0));
        }
        for slot in unused.ones().map(Slot) {
            self[slot] = Node { name: self[slot].name.clone(), ..Node::default() };
            self.vacant.push(slot);
            for segment in &self.segments {
                let users = &mut self.nodes[segment.0].users;
                users.set_range(slot.0.min(users.len())..(slot.0 + 1).min(users.len()), false);
            }
        }
    }

    fn add(&mut self, name: &NodeName) -> Slot {
        let slot = self.vacant.pop().unwrap_or(Slot(self.nodes.len()));
        match self.nodes.get_mut(slot.0) {
            Some(node) => node.name = name.clone(),
            None => self.nodes.push(Node { name: name.clone(), ..Node::default() }),
        }
        self.slots.insert(name.as_str(), slot);
        slot
    }
}

/// A stale pool is left out: its volume may be one that was given up when its agent fell silent.
fn listed_volumes(ranking: Option<&NodeRanking>) -> impl Iterator<Item = &VolumeName> {
    let pools = ranking.into_iter().flat_map(|ranking| &ranking.pools).map(|ranked| &ranked.pool);
    pools
        .filter(|pool| pool.health != Health::Stale)
        .flat_map(|pool| &pool.volumes)
        .filter(|volume| !volume.unmade)
        .map(|volume| &volume.name)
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
