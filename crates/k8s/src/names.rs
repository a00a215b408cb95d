//! Names that thousands of objects repeat, such as a namespace's or a node's, kept once.

use std::{borrow::Borrow, collections::HashSet, hash::Hash, sync::Arc};

use berth_model::{ClassName, NodeName, ObjectRef, PoolId, PoolKey};

/// Forgetting names only stops them from being shared, so a table that churn has filled starts again.
const MAX_NAMES: usize = 1 << 15;

#[derive(Default)]
pub struct Names {
    namespaces: HashSet<Arc<str>>,
    classes: HashSet<ClassName>,
    nodes: HashSet<NodeName>,
    pools: HashSet<PoolId>,
}

impl Names {
    pub fn address(&mut self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef { namespace: share(&mut self.namespaces, namespace), name: name.into() }
    }

    pub fn class(&mut self, name: &str) -> ClassName {
        share(&mut self.classes, name)
    }

    pub fn node(&mut self, name: &str) -> NodeName {
        share(&mut self.nodes, name)
    }

    pub fn pool(&mut self, key: PoolKey) -> PoolKey {
        if let PoolKey::Id(id) = &key { PoolKey::Id(share(&mut self.pools, id.as_str())) } else { key }
    }
}

fn share<T: Borrow<str> + Clone + Eq + Hash + for<'a> From<&'a str>>(known: &mut HashSet<T>, text: &str) -> T {
    if let Some(name) = known.get(text) {
        return name.clone();
    }
    if known.len() == MAX_NAMES {
        known.clear();
    }
    let name = T::from(text);
    known.insert(name.clone());
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_kept_once_and_churn_cannot_fill_memory() {
        let mut names = Names::default();
        assert!(std::ptr::eq(names.node("a").as_str(), names.node("a").as_str()));
        for node in (0..2 * MAX_NAMES).map(|index| index.to_string()) {
            assert_eq!(names.node(&node).as_str(), node);
        }
        assert!(names.nodes.len() <= MAX_NAMES);
    }
}
