//! Merges what the sources found into one set of pools per node.

use std::collections::{BTreeMap, HashMap, HashSet};

use berth_model::{Health, MAX_POOLS_PER_NODE, NodeFacts, NodeName, Pool};

use crate::sources::{Finding, ThinUse};

/// Findings by node, then source.
#[derive(Default)]
pub struct Inventory(HashMap<NodeName, BTreeMap<&'static str, Finding>>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Merged {
    pub pools: Vec<Pool>,
    pub facts: NodeFacts,
    pub faults: Vec<String>,
}

impl Inventory {
    pub fn record(&mut self, source: &'static str, node: &NodeName, finding: Finding) {
        let findings = self.0.entry(node.clone()).or_default();
        findings.insert(source, finding);
        findings.retain(|_, finding| *finding != Finding::default());
        if findings.is_empty() {
            self.0.remove(node);
        }
    }

    pub fn nodes(&self) -> Vec<NodeName> {
        self.0.keys().cloned().collect()
    }

    pub fn findings(&self, node: &NodeName) -> impl Iterator<Item = &Finding> {
        self.0.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn pools_not_found(&self) -> u64 {
        self.0.values().flat_map(BTreeMap::values).map(|finding| finding.pools_not_found).sum()
    }

    pub fn thin_use(&self) -> impl Iterator<Item = &ThinUse> {
        self.0.values().flat_map(BTreeMap::values).flat_map(|finding| &finding.thin_use)
    }

    /// The result does not depend on the order in which a source lists pools or volumes.
    pub fn merge(&self, node: &NodeName) -> Merged {
        let findings = || self.findings(node);
        let mut pools: Vec<Pool> = findings().flat_map(|finding| finding.pools.clone()).collect();
        let mut faults: Vec<String> = findings().flat_map(|finding| finding.faults.clone()).collect();
        for policy in findings().filter_map(|finding| finding.policy.as_ref()) {
            faults.extend(pools.iter_mut().flat_map(|pool| policy.apply_to(pool)).map(|error| error.to_string()));
            let unknown = policy.pools.keys().filter(|name| !pools.iter().any(|pool| pool.name.as_str() == *name));
            faults.extend(
                unknown.map(|name| format!("the policy for pool {name:?} is unused: no such pool is reported")),
            );
        }
        let is_silent = |pool: &&mut Pool| findings().any(|finding| finding.silent.contains(&pool.driver));
        pools.iter_mut().filter(is_silent).for_each(|pool| pool.health = Health::Stale);
        pools.iter_mut().for_each(|pool| pool.volumes.sort_by(|a, b| a.name.cmp(&b.name)));
        sort(&mut pools);
        drop_repeats(&mut pools, &mut faults);
        keep_to_limit(&mut pools, &mut faults);
        let facts = NodeFacts {
            satellite: findings().find_map(|finding| finding.facts.satellite),
            shared_by: findings().find_map(|finding| finding.facts.shared_by.clone()),
        };
        Merged { pools, facts, faults }
    }
}

fn sort(pools: &mut [Pool]) {
    pools.sort_by(|a, b| (a.driver, &a.name, &a.id).cmp(&(b.driver, &b.name, &b.id)));
}

/// Two pools of one id are one disk, which must not be promised twice.
fn drop_repeats(pools: &mut Vec<Pool>, faults: &mut Vec<String>) {
    let mut ids = HashSet::new();
    let repeats = pools.extract_if(.., |pool| !ids.insert(pool.id.clone()));
    faults.extend(repeats.map(|pool| format!("pool {:?} is set aside: another has its id {:?}", pool.name, pool.id)));
}

/// Pools that can take volumes are kept first. Free space plays no part, so that the choice is steady.
fn keep_to_limit(pools: &mut Vec<Pool>, faults: &mut Vec<String>) {
    if pools.len() > MAX_POOLS_PER_NODE {
        pools.sort_by_key(|pool| pool.cordoned || pool.health != Health::Healthy);
        let excess = pools.split_off(MAX_POOLS_PER_NODE);
        let (count, first) = (excess.len(), &excess[0].name);
        faults
            .push(format!("{count} pools, from {first:?} on, are set aside: the limit is {MAX_POOLS_PER_NODE} a node"));
        sort(pools);
    }
}

#[cfg(test)]
pub mod tests {
    use berth_model::{Bytes, Driver, PoolKind};
    use serde_json::json;

    use super::*;

    pub fn pool(name: &str, driver: Driver, free_gib: u64) -> Pool {
        Pool::new(name.into(), name.into(), driver, PoolKind::Thick, Bytes::gib(32), Bytes::gib(free_gib))
    }

    fn merged(findings: impl IntoIterator<Item = Finding>) -> Merged {
        let mut inventory = Inventory::default();
        for (source, finding) in ["first", "second"].into_iter().zip(findings) {
            inventory.record(source, &"a".into(), finding);
        }
        inventory.merge(&"a".into())
    }

    fn found(pools: impl IntoIterator<Item = Pool>) -> Finding {
        Finding { pools: pools.into_iter().collect(), ..Finding::default() }
    }

    #[test]
    fn policy_reaches_another_sources_pools_and_its_slips_are_named() {
        let spec = json!({"pools": {"vg": {"cordon": true, "reserve": "2Gi", "overcommit": "x"}, "gv": {}}});
        let policy = Finding { policy: serde_json::from_value(spec).ok(), ..found([pool("own", Driver::Local, 1)]) };
        let Merged { pools, faults, .. } = merged([policy, found([pool("vg", Driver::OpenEbsLvm, 9)])]);
        let policies: Vec<_> = pools.iter().map(|pool| (pool.cordoned, pool.reserve)).collect();
        assert_eq!(policies, [(false, Bytes::ZERO), (true, Bytes::gib(2))]);
        assert!(faults[0].contains("overcommit") && faults[1].contains(r#""gv" is unused"#), "{faults:?}");
    }

    #[test]
    fn order_does_not_matter_and_one_id_counts_once() {
        let [a, b] = ["a", "b"].map(|name| pool(name, Driver::Local, 1));
        let copy = Pool { name: "c".into(), ..a.clone() };
        let Merged { pools, faults, .. } = merged([found([copy, b.clone(), a.clone()])]);
        assert_eq!((pools, faults.len()), (vec![a, b], 1));
    }

    #[test]
    fn past_the_limit_closed_pools_go_first() {
        let pools = (0..66).map(|at| Pool { cordoned: at == 0, ..pool(&format!("vg{at:02}"), Driver::OpenEbsLvm, 1) });
        let Merged { pools, faults, .. } = merged([found(pools)]);
        assert_eq!((pools.len(), pools[0].name.as_str()), (MAX_POOLS_PER_NODE, "vg01"));
        assert_eq!(faults, [r#"2 pools, from "vg65" on, are set aside: the limit is 64 a node"#]);
    }

    #[test]
    fn a_node_that_no_source_knows_is_forgotten() {
        let mut inventory = Inventory::default();
        inventory.record("first", &"a".into(), found([pool("vg", Driver::Local, 1)]));
        inventory.record("first", &"a".into(), Finding::default());
        assert_eq!(inventory.nodes(), []);
    }
}
