use crate::{ClassName, ClassUid, LabelSelector, NodeName, Pool};

/// Placement keeps sets of a node's pools in one machine word.
pub const MAX_POOLS_PER_NODE: usize = 64;

/// Orders the reports of one node. A collector takes a new epoch each time it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub epoch: u64,
    pub sequence: u64,
}

/// Every source's pools on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub node: NodeName,
    pub version: Version,
    pub facts: NodeFacts,
    pub pools: Vec<Pool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    /// The node's satellite, if it has one: the program of a replicated driver, without which no pod there reaches its volumes.
    pub satellite: Option<Satellite>,
    /// Given if the report is of no node, but of pools that all the nodes with these labels share. Its name then has a
    /// slash, which no node's can.
    pub shared_by: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Satellite {
    pub online: bool,
    /// The controller has stopped answering, so this and the node's LINSTOR pools are its last word.
    pub stale: bool,
}

/// A report, with the classes that each pool serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRanking {
    pub node: NodeName,
    /// That of the report.
    pub version: Version,
    pub facts: NodeFacts,
    pub pools: Vec<RankedPool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankedPool {
    pub pool: Pool,
    pub classes: Vec<ServedClass>,
}

/// The UID tells a class from an earlier one of the same name, whose parameters may have differed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServedClass {
    pub name: ClassName,
    pub uid: ClassUid,
}
