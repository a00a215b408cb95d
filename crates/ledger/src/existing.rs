//! PVs that exist and are free to bind. The scheduler prefers one to provisioning, and it costs no space.

use std::collections::BTreeMap;

use berth_model::{Available, Bytes, ClassName, NodeName, PvName};
use foldhash::HashMap;

use crate::{Ledger, Need, nodes::Node};

struct Candidate {
    bytes: Bytes,
    terms: Available,
}

/// By class, then by node. `None` stands for a node that only the PV's affinity can tell.
#[derive(Default)]
pub struct AvailableVolumes {
    by_class: HashMap<ClassName, HashMap<Option<NodeName>, BTreeMap<PvName, Candidate>>>,
    places: HashMap<PvName, (ClassName, Option<NodeName>)>,
}

impl AvailableVolumes {
    pub fn insert(&mut self, name: PvName, class: ClassName, node: Option<NodeName>, bytes: Bytes, terms: Available) {
        self.places.insert(name.clone(), (class.clone(), node.clone()));
        self.by_class.entry(class).or_default().entry(node).or_default().insert(name, Candidate { bytes, terms });
    }

    pub fn remove(&mut self, name: &PvName) {
        let Some((class, node)) = self.places.remove(name) else { return };
        let Some(by_node) = self.by_class.get_mut(&class) else { return };
        if by_node.get_mut(&node).is_some_and(|volumes| volumes.remove(name).is_some() && volumes.is_empty()) {
            by_node.remove(&node);
        }
        if by_node.is_empty() {
            self.by_class.remove(&class);
        }
    }

    pub fn any_for(&self, needs: &[Need]) -> bool {
        needs.iter().any(|need| self.by_class.contains_key(&need.class.name))
    }
}

impl Ledger {
    /// The PV that each need would bind on the node, matched as the scheduler does: the smallest claim first, each
    /// to the smallest PV that will do.
    pub(crate) fn existing_for(
        &self,
        needs: &[Need],
        node: &Node,
        is_free: impl Fn(&PvName) -> bool,
    ) -> Vec<Option<&PvName>> {
        let mut matched = vec![None; needs.len()];
        let mut claims: Vec<_> =
            (0..needs.len()).filter_map(|need| Some((need, self.claims.get(&needs[need].at)?))).collect();
        claims.sort_by_key(|(_, claim)| claim.request);
        for (need, claim) in claims {
            let Some(by_node) = self.available.by_class.get(&needs[need].class.name) else { continue };
            let suits = |(name, candidate): &(&PvName, &Candidate)| {
                let Available { labels, modes, affinity } = &candidate.terms;
                candidate.bytes >= claim.request
                    && modes.satisfy(claim.modes)
                    && claim.selector.as_ref().is_none_or(|selector| selector.matches(labels))
                    && affinity
                        .as_ref()
                        .is_none_or(|rule| node.labels.as_ref().is_some_and(|labels| rule.matches(labels)))
                    && !matched.contains(&Some(*name))
                    && is_free(name)
            };
            let candidates =
                [Some(node.name.clone()), None].into_iter().filter_map(|place| by_node.get(&place)).flatten();
            matched[need] = candidates.filter(suits).min_by_key(|(_, candidate)| candidate.bytes).map(|(name, _)| name);
        }
        matched
    }
}
