//! Where capacity comes from. Each source is one module that turns its own format into pools.

mod ceph;
mod csi;
mod csi_nodes;
mod leases;
mod linstor;
mod node_storage;
mod openebs;
mod silence;
mod topolvm;

use std::{collections::BTreeMap, fmt::Debug};

use berth_ceph::CephPoolsArgs;
use berth_crds::NodeStorageSpec;
use berth_model::{Bytes, Driver, NodeFacts, NodeName, Pool, PoolId, Replica, VolumeKey};
use berth_runtime::Service;
use futures::stream::BoxStream;
pub use silence::Silence;

use self::{
    ceph::CephPools,
    csi::CsiCapacities,
    csi_nodes::CsiNodes,
    linstor::{Linstor, LinstorArgs},
    node_storage::NodeStorages,
    openebs::OpenEbs,
    topolvm::TopoLvm,
};
use crate::cluster::Cluster;

#[derive(clap::Args)]
pub struct SourceArgs {
    #[command(flatten)]
    openebs: OpenEbs,
    #[command(flatten)]
    topolvm: TopoLvm,
    #[command(flatten)]
    linstor: LinstorArgs,
    #[command(flatten)]
    ceph: CephPoolsArgs,
}

/// Each with its name.
pub type Sources = Vec<(&'static str, Box<dyn Source>)>;

/// Every driver's source, unless it is turned off, and the one that says where drivers have stopped.
pub fn all(args: &SourceArgs) -> anyhow::Result<Sources> {
    let mut sources: Sources = vec![("csi-nodes", Box::new(CsiNodes))];
    for driver in Driver::ALL {
        let source: Option<Box<dyn Source>> = match driver {
            Driver::Local => Some(Box::new(NodeStorages)),
            Driver::Rbd => CephPools::new(&args.ceph).map(|it| Box::new(it) as _),
            Driver::OpenEbsLvm => Some(Box::new(args.openebs)),
            Driver::TopoLvm => Some(Box::new(args.topolvm.clone())),
            Driver::Linstor => Linstor::new(args.linstor.clone())?.map(|it| Box::new(it) as _),
            Driver::Other => Some(Box::new(CsiCapacities)),
        };
        sources.extend(source.map(|source| (name(*driver), source)));
    }
    Ok(sources)
}

/// Names a driver's source in logs, metrics and `/readyz`.
pub fn name(driver: Driver) -> &'static str {
    match driver {
        Driver::Local => "node-storage",
        Driver::Rbd => "ceph",
        Driver::OpenEbsLvm => "openebs",
        Driver::TopoLvm => "topolvm",
        Driver::Linstor => "linstor",
        Driver::Other => "csi-storage-capacity",
    }
}

pub trait Source {
    /// Only a source that is polled has one.
    fn silence(&self) -> Option<&Silence> {
        None
    }

    /// Never ends, and may repeat itself.
    fn observe(&self, service: &Service, cluster: &mut Cluster) -> BoxStream<'static, Observation>;
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "none is kept, and most are of a node")]
pub enum Observation {
    /// All that the source has on one node. A name with a slash is no node's: it stands for shared pools, or only
    /// carries faults.
    Node(NodeName, Finding),
    /// Where a volume's replicas are, or `None` if the volume is gone.
    Volume(VolumeKey, Option<Vec<Replica>>),
    /// The source cannot sync yet, and must not hold up the others. Until it has, an earlier collector's word on this
    /// driver stands.
    Unreachable(Driver),
    /// Every node and volume that the source knows has been observed.
    Synced,
}

/// Empty if the source no longer knows the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    pub pools: Vec<Pool>,
    /// Those that are configured but have no identity, and so cannot be among `pools`.
    pub pools_not_found: u64,
    pub facts: NodeFacts,
    /// The LVM volume group behind each pool, where it is known.
    pub volume_groups: BTreeMap<PoolId, String>,
    /// Applies to the pools of every source.
    pub policy: Option<NodeStorageSpec>,
    /// The drivers that cannot be reporting on this node. Applies to the pools of every source.
    pub silent: Vec<Driver>,
    /// Apart from `pools`, since it changes with every write and placement does not read it.
    pub thin_use: Vec<ThinUse>,
    /// What was set aside, and why.
    pub faults: Vec<String>,
}

/// What has been written to a thin pool of Berth's, whatever has been promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinUse {
    pub driver: Driver,
    pub written: Bytes,
    pub physical: Bytes,
    /// Its source says that its writers are about to fail, which can also be for its metadata or for one disk.
    pub has_warning: bool,
}
