//! Nodes by their labels, so that finding a topology's nodes does not try every node.

use std::collections::{HashMap, HashSet};

use berth_model::{Labels, NodeName};

use super::capacity::Topology;

#[derive(Default)]
pub struct LabelIndex {
    labels: HashMap<NodeName, Labels>,
    nodes: HashMap<(String, String), HashSet<NodeName>>,
}

impl LabelIndex {
    pub fn get(&self, node: &NodeName) -> Option<&Labels> {
        self.labels.get(node)
    }

    /// Returns the node's former labels.
    pub fn set(&mut self, node: &NodeName, labels: Option<&Labels>) -> Option<Labels> {
        let former = self.labels.remove(node);
        for label in former.clone().into_iter().flatten() {
            if self.nodes.get_mut(&label).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
                self.nodes.remove(&label);
            }
        }
        for label in labels.cloned().into_iter().flatten() {
            self.nodes.entry(label).or_default().insert(node.clone());
        }
        self.labels.extend(labels.map(|labels| (node.clone(), labels.clone())));
        former
    }

    /// Tries only the nodes that have the topology's rarest label.
    pub fn select<'a>(&'a self, topology: &'a Topology) -> impl Iterator<Item = &'a NodeName> {
        let holders = topology.labels.clone().into_iter().map(|label| self.nodes.get(&label));
        let candidates: Box<dyn Iterator<Item = &NodeName>> =
            match holders.min_by_key(|nodes| nodes.map_or(0, HashSet::len)) {
                Some(nodes) => Box::new(nodes.into_iter().flatten()),
                None => Box::new(self.labels.keys()),
            };
        candidates.filter(|node| topology.selects(self.get(node)))
    }
}
