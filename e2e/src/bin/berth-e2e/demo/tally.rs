//! What became of the burst, as the Kubernetes API tells it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_model::Bytes;

#[derive(Clone, Debug)]
pub struct Claim {
    pub pod: String,
    pub size: Bytes,
    /// The node that the scheduler chose.
    pub node: Option<String>,
    pub has_volume: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeUse {
    pub used: Bytes,
    pub size: Bytes,
}

pub struct Outcome {
    pub placed: usize,
    pub stranded: usize,
    pub refused: usize,
    /// From the start of the burst to the last placement.
    pub time: Duration,
    pub nodes: BTreeMap<String, NodeUse>,
}

#[derive(Default)]
pub struct Tally {
    claims: BTreeMap<String, Claim>,
    placed: BTreeSet<String>,
    refused: usize,
    last_placement: Duration,
}

impl Tally {
    /// A provisioner refuses a claim by taking its node away.
    pub fn see_claim(&mut self, name: String, claim: Claim) {
        let has_node = claim.node.is_some();
        let had_node = self.claims.insert(name, claim).is_some_and(|before| before.node.is_some());
        self.refused += usize::from(had_node && !has_node);
    }

    pub fn see_placement(&mut self, pod: String, since_start: Duration) {
        if self.placed.insert(pod) {
            self.last_placement = since_start;
        }
    }

    pub fn claims(&self) -> usize {
        self.claims.len()
    }

    pub fn volumes(&self) -> usize {
        self.claims.values().filter(|claim| claim.has_volume).count()
    }

    pub fn placed(&self) -> usize {
        self.placed.len()
    }

    pub fn refused(&self) -> usize {
        self.refused
    }

    pub fn outcome(&self, nodes: BTreeMap<String, NodeUse>) -> Outcome {
        let is_stuck = |made: &&Claim| {
            let missing = self.claims.values().filter(|claim| claim.pod == made.pod && !claim.has_volume);
            let missing: Bytes = missing.map(|claim| claim.size).sum();
            made.node.as_ref().and_then(|node| nodes.get(node)).is_some_and(|node| node.size - node.used < missing)
        };
        let made = self.claims.values().filter(|claim| claim.has_volume);
        let stranded = made.filter(is_stuck).map(|claim| &claim.pod).collect::<BTreeSet<_>>().len();
        Outcome { placed: self.placed(), stranded, refused: self.refused, time: self.last_placement, nodes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(pod: &str, node: Option<&str>, has_volume: bool) -> Claim {
        Claim { pod: pod.into(), size: Bytes::mib(10), node: node.map(Into::into), has_volume }
    }

    #[test]
    fn a_pod_is_stranded_only_if_its_node_cannot_take_the_rest() {
        let mut tally = Tally::default();
        for (pod, node, complete) in [("stuck", "full", false), ("slow", "roomy", false), ("done", "full", true)] {
            tally.see_claim(format!("{pod}-0"), claim(pod, Some(node), true));
            tally.see_claim(format!("{pod}-1"), claim(pod, Some(node), complete));
        }
        let node = |used| NodeUse { used: Bytes::mib(used), size: Bytes::mib(35) };
        assert_eq!(tally.outcome([("full".into(), node(30)), ("roomy".into(), node(25))].into()).stranded, 1);
    }

    #[test]
    fn each_handing_back_counts_once() {
        let mut tally = Tally::default();
        for node in [None, Some("a"), Some("a"), None, None, Some("b"), None] {
            tally.see_claim("claim".into(), claim("pod", node, false));
        }
        assert_eq!(tally.refused(), 2);
    }
}
