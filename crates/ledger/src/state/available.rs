//! PVs that exist and are free to bind.

use std::collections::BTreeMap;

use berth_model::{Available, Bytes, ClassName, LabelSelector, NodeName, PvName};
use foldhash::HashMap;

use crate::state::need::Need;

#[derive(Clone)]
pub struct Candidate {
    pub bytes: Bytes,
    pub terms: Available,
}

/// By class, then by node. `None` stands for a node that only the PV's affinity can tell.
#[derive(Clone, Default)]
pub struct AvailableVolumes {
    pub by_class: HashMap<ClassName, HashMap<Option<NodeName>, BTreeMap<PvName, Candidate>>>,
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

    pub fn any_matches(&self, class: &ClassName, selector: &LabelSelector) -> bool {
        let mut all = self.by_class.get(class).into_iter().flat_map(HashMap::values).flat_map(BTreeMap::values);
        all.any(|candidate| selector.matches(&candidate.terms.labels))
    }

    pub fn any_for(&self, needs: &[Need]) -> bool {
        needs.iter().any(|need| self.by_class.contains_key(&need.class.name))
    }
}
