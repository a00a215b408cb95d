//! Which classes each of a node's pools serves.

use berth_model::{Bytes, Class, ClassUid, MAX_POOLS_PER_NODE, NodeRanking, NodeReport, RankedPool, ServedClass};

use crate::{Bins, PoolSet};

pub fn rank<'a>(report: &NodeReport, classes: impl IntoIterator<Item = &'a Class>) -> NodeRanking {
    let reported = &report.pools[..report.pools.len().min(MAX_POOLS_PER_NODE)];
    let mut pools: Vec<_> =
        reported.iter().map(|pool| RankedPool { pool: pool.clone(), classes: Vec::new() }).collect();
    for class in classes {
        for pool in class.serving(reported) {
            pools[pool].classes.push(ServedClass { name: class.name.clone(), uid: class.uid.clone() });
        }
    }
    for pool in &mut pools {
        pool.classes.sort_by(|one, other| one.name.cmp(&other.name));
    }
    NodeRanking { node: report.node.clone(), version: report.version, facts: report.facts.clone(), pools }
}

/// What a node has for a class, before holds and offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassCapacity {
    pub total: Bytes,
    /// The largest single volume.
    pub largest: Bytes,
}

/// `None` if no pool of the node serves the class.
pub fn class_capacity(ranking: &NodeRanking, class: &ClassUid) -> Option<ClassCapacity> {
    let serves = |pool: &usize| ranking.pools[*pool].classes.iter().any(|served| served.uid == *class);
    let pools: PoolSet = (0..ranking.pools.len()).filter(serves).collect();
    let bins = Bins::of(ranking.pools.iter().map(|ranked| &ranked.pool));
    (!pools.is_empty()).then(|| ClassCapacity { total: bins.total_room(pools), largest: bins.largest_room(pools) })
}
