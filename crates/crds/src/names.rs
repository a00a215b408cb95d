//! Names derived from a node's name, which may be longer than they are allowed to be.

use std::collections::BTreeMap;

use berth_model::keys;
use sha2::{Digest, Sha256};

const MAX_LABEL_VALUE: usize = 63;
const MAX_OBJECT_NAME: usize = 253;

/// Selects the Leases of all node agents. The `holderIdentity` of each is its node's full name.
pub const AGENT_LEASE_SELECTOR: &str = "berth.storage/lease=node-agent";

/// The value of [`keys::NODE_TOPOLOGY`] for a node.
pub fn topology_value(node: &str) -> String {
    shorten(node, MAX_LABEL_VALUE)
}

pub fn agent_lease_name(node: &str) -> String {
    shorten(&format!("node-agent.{node}"), MAX_OBJECT_NAME)
}

pub fn agent_lease_labels(node: &str) -> BTreeMap<String, String> {
    let selected = AGENT_LEASE_SELECTOR.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    selected.into_iter().chain([(keys::NODE_TOPOLOGY.to_owned(), topology_value(node))]).collect()
}

fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let hash: String = Sha256::digest(name).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    let start = &name[..name.floor_char_boundary(limit - hash.len() - 1)];
    format!("{}-{hash}", start.trim_end_matches(['.', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_and_stay_distinct() {
        let fits = "a".repeat(63);
        assert_eq!(topology_value(&fits), fits);
        assert_eq!(topology_value(&"a".repeat(64)), format!("{}-ffe054fe7ae0cb6d", "a".repeat(46)));
        assert_ne!(topology_value(&format!("{fits}1")), topology_value(&format!("{fits}2")));
        assert_eq!(agent_lease_name("a"), "node-agent.a");
        let dotted = agent_lease_name(&format!("{}.{}", "a".repeat(224), "b".repeat(28)));
        assert!(dotted.len() <= 253 && !dotted.contains(".-"), "{dotted}");
    }
}
