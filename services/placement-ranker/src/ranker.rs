//! Decides which rankings to write. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use berth_bus::Update;
use berth_model::{Class, ClassName, NodeName, NodeRanking, NodeReport};

use crate::classes::ClassChange;

#[derive(Default)]
pub struct Ranker {
    classes: BTreeMap<ClassName, Class>,
    reports: HashMap<NodeName, NodeReport>,
    rankings: HashMap<NodeName, NodeRanking>,
    changed_nodes: BTreeSet<NodeName>,
    classes_changed: bool,
    classes_synced: bool,
    reports_completed: bool,
}

impl Ranker {
    pub fn on_class(&mut self, change: ClassChange) {
        match change {
            ClassChange::Changed((name, Some(class))) => {
                self.classes.insert(name, class);
                self.classes_changed = true;
            }
            ClassChange::Changed((name, None)) => self.classes_changed |= self.classes.remove(&name).is_some(),
            ClassChange::Listed(_) => {}
            ClassChange::Synced => self.classes_synced = true,
        }
    }

    pub fn on_report(&mut self, update: Update<NodeReport>) {
        match update {
            Update::Put(report) => {
                self.changed_nodes.insert(report.node.clone());
                self.reports.insert(report.node.clone(), report);
            }
            Update::Removed(node) => {
                self.reports.remove(&node);
                self.changed_nodes.insert(node);
            }
            Update::Complete => self.reports_completed = true,
        }
    }

    /// What has changed since the last call.
    pub fn take_updates(&mut self) -> Vec<Update<NodeRanking>> {
        // A ranking made from some of the classes would tell the gateway that the others fit nowhere.
        if !self.classes_synced {
            return Vec::new();
        }
        if mem::take(&mut self.classes_changed) {
            self.changed_nodes.extend(self.reports.keys().cloned());
        }
        let updates = mem::take(&mut self.changed_nodes).into_iter().filter_map(|node| self.rank(node));
        let mut updates: Vec<_> = updates.collect();
        updates.extend(mem::take(&mut self.reports_completed).then_some(Update::Complete));
        updates
    }

    pub fn knows_all_classes(&self) -> bool {
        self.classes_synced
    }

    pub fn node_count(&self) -> usize {
        self.reports.len()
    }

    fn rank(&mut self, node: NodeName) -> Option<Update<NodeRanking>> {
        let Some(report) = self.reports.get(&node) else {
            self.rankings.remove(&node);
            return Some(Update::Removed(node));
        };
        let ranking = berth_placement::rank(report, self.classes.values());
        let before = self.rankings.insert(node, ranking.clone());
        (before.as_ref() != Some(&ranking)).then_some(Update::Put(ranking))
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Bytes, ClassSource, Driver, Pool, PoolKind, Version};

    use super::*;

    fn class(name: &str, pools: &str) -> ClassChange {
        let (parameters, annotations) = (&[("pools".into(), pools.into())].into(), &BTreeMap::new());
        let source = ClassSource { name, uid: name, provisioner: Driver::Local.name(), parameters, annotations };
        ClassChange::Changed((name.into(), Class::parse(source).unwrap()))
    }

    fn report(node: &str, pool: &str, sequence: u64) -> Update<NodeReport> {
        let size = Bytes::gib(8);
        let pools = vec![Pool::new(pool.into(), pool.into(), Driver::Local, PoolKind::Directory, size, size)];
        Update::Put(NodeReport {
            node: node.into(),
            version: Version { epoch: 1, sequence },
            facts: Default::default(),
            pools,
        })
    }

    fn updates(ranker: &mut Ranker) -> Vec<String> {
        let describe = |update: Update<NodeRanking>| match update {
            Update::Put(ranking) => {
                let classes = ranking.pools.iter().flat_map(|pool| &pool.classes).map(|class| class.name.as_str());
                format!("{}@{} [{}]", ranking.node, ranking.version.sequence, classes.collect::<Vec<_>>().join(" "))
            }
            Update::Removed(node) => format!("{node} removed"),
            Update::Complete => "complete".into(),
        };
        ranker.take_updates().into_iter().map(describe).collect()
    }

    fn two_nodes() -> Ranker {
        let mut ranker = Ranker::default();
        ranker.on_report(report("a", "ssd", 1));
        ranker.on_report(report("b", "hdd", 1));
        ranker.on_report(Update::Complete);
        ranker.on_class(class("fast", "ssd"));
        assert_eq!(updates(&mut ranker), [""; 0], "nothing is written before every class is known");
        ranker.on_class(ClassChange::Synced);
        assert_eq!(updates(&mut ranker), ["a@1 [fast]", "b@1 []", "complete"]);
        ranker
    }

    #[test]
    fn one_report_costs_one_update_and_a_repeat_none() {
        let mut ranker = two_nodes();
        ranker.on_report(report("a", "ssd", 2));
        ranker.on_report(report("a", "ssd", 3));
        ranker.on_report(report("b", "hdd", 1));
        ranker.on_class(class("fast", "ssd"));
        assert_eq!(updates(&mut ranker), ["a@3 [fast]"]);
    }

    #[test]
    fn a_class_rewrites_only_the_nodes_that_it_names() {
        let mut ranker = two_nodes();
        ranker.on_class(class("slow", "hdd"));
        assert_eq!(updates(&mut ranker), ["b@1 [slow]"]);
        ranker.on_class(ClassChange::Changed(("fast".into(), None)));
        assert_eq!(updates(&mut ranker), ["a@1 []"]);
    }

    #[test]
    fn a_vanished_node_is_removed_and_may_return() {
        let mut ranker = two_nodes();
        ranker.on_report(Update::Removed("a".into()));
        assert_eq!(updates(&mut ranker), ["a removed"]);
        ranker.on_report(report("a", "ssd", 1));
        assert_eq!(updates(&mut ranker), ["a@1 [fast]"]);
    }

    #[test]
    fn rankings_are_not_complete_before_the_reports_are() {
        let mut ranker = Ranker::default();
        ranker.on_class(ClassChange::Synced);
        ranker.on_report(report("a", "ssd", 1));
        assert_eq!(updates(&mut ranker), ["a@1 []"]);
    }
}
