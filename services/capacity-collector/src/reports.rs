//! The current report of each node. A report takes a new version only when its pools or facts change.

use std::collections::HashMap;

use berth_model::{NodeFacts, NodeName, NodeReport, Pool, Version};

pub struct Reports {
    current: HashMap<NodeName, NodeReport>,
    last: Version,
}

impl Reports {
    /// Goes on from an earlier collector's reports. The epoch is the clock's reading, unless that lies behind theirs.
    pub fn resume(earlier: Vec<NodeReport>, clock: u64) -> Self {
        let epoch = earlier.iter().map(|report| report.version.epoch.saturating_add(1)).fold(clock, u64::max);
        let current = earlier.into_iter().map(|report| (report.node.clone(), report)).collect();
        Self { current, last: Version { epoch, sequence: 0 } }
    }

    pub fn get(&self, node: &NodeName) -> Option<&NodeReport> {
        self.current.get(node)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &NodeReport> {
        self.current.values()
    }

    /// Returns the node's former pools if the report changes. A node with no pools and no facts has no report.
    pub fn set(&mut self, node: &NodeName, facts: NodeFacts, pools: Vec<Pool>) -> Option<Vec<Pool>> {
        let is_empty = pools.is_empty() && facts == NodeFacts::default();
        if self.get(node).map_or(is_empty, |report| report.pools == pools && report.facts == facts) {
            return None;
        }
        let former = self.current.remove(node).map(|report| report.pools);
        if !is_empty {
            self.last.sequence += 1;
            self.current.insert(node.clone(), NodeReport { node: node.clone(), version: self.last, facts, pools });
        }
        Some(former.unwrap_or_default())
    }

    /// If another collector has used a higher epoch, readers ignore ours, also after it has gone. Then every report
    /// moves to a higher one still, and this returns true.
    pub fn overtake(&mut self, epoch: u64) -> bool {
        if epoch <= self.last.epoch {
            return false;
        }
        self.last = Version { epoch: epoch.saturating_add(1), sequence: 0 };
        self.current.values_mut().for_each(|report| report.version = self.last);
        true
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Driver, Satellite};

    use super::*;
    use crate::inventory::tests::pool;

    fn pools(free_gib: u64) -> Vec<Pool> {
        vec![pool("vg", Driver::Local, free_gib)]
    }

    #[test]
    fn only_a_change_takes_a_version_and_a_slow_clock_cannot_lower_it() {
        let node = NodeName::from("a");
        let earlier = NodeReport {
            node: node.clone(),
            version: Version { epoch: 50, sequence: 9 },
            facts: Default::default(),
            pools: pools(8),
        };
        let mut reports = Reports::resume(vec![earlier.clone()], 20);
        assert_eq!(reports.set(&node, NodeFacts::default(), pools(8)), None);
        assert_eq!(reports.get(&node), Some(&earlier));
        assert_eq!(reports.set(&node, NodeFacts::default(), pools(7)), Some(pools(8)));
        assert_eq!(reports.get(&node).unwrap().version, Version { epoch: 51, sequence: 1 });
        assert_eq!(reports.set(&node, NodeFacts::default(), Vec::new()), Some(pools(7)));
        assert_eq!((reports.set(&node, NodeFacts::default(), Vec::new()), reports.get(&node)), (None, None));
    }

    #[test]
    fn a_satellite_with_no_pools_has_a_report() {
        let (mut reports, node) = (Reports::resume(Vec::new(), 20), NodeName::from("a"));
        let facts = |online| NodeFacts { satellite: Some(Satellite { online, stale: false }), shared_by: None };
        let changed = [true, true, false].map(|online| reports.set(&node, facts(online), Vec::new()).is_some());
        assert_eq!(changed, [true, false, true]);
    }

    #[test]
    fn another_collectors_higher_epoch_is_overtaken() {
        let mut reports = Reports::resume(Vec::new(), 20);
        reports.set(&"a".into(), NodeFacts::default(), pools(8));
        assert!(!reports.overtake(20) && reports.overtake(30) && !reports.overtake(31));
        assert_eq!(reports.get(&"a".into()).unwrap().version.epoch, 31);
    }
}
