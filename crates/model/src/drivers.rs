//! The CSI drivers that Berth knows. Each has a module that answers every question in [`Rules`], and other code asks
//! those questions in place of asking which driver it has.

pub mod linstor;
mod local;
pub mod openebs;
mod other;
mod rbd;
pub mod topolvm;

use std::{collections::BTreeMap, fmt};

use crate::{Bytes, ClassError, ClassSource, Parameters, Pool, PoolKey, PoolSelector, Replicated};

macro_rules! drivers {
    ($($driver:ident => $module:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Driver { $($driver,)* }

        impl Driver {
            pub const ALL: &[Self] = &[$(Self::$driver,)*];

            pub const fn rules(self) -> &'static Rules {
                match self { $(Self::$driver => &$module::RULES,)* }
            }
        }
    };
}

drivers! {
    Local => local,
    Rbd => rbd,
    OpenEbsLvm => openebs,
    TopoLvm => topolvm,
    Linstor => linstor,
    Other => other,
}

/// A PV's `volumeAttributes`.
pub type Attributes = BTreeMap<String, String>;

/// What is particular to a driver. No field has a default, so that none can be forgotten.
pub struct Rules {
    /// The current name, then any earlier ones.
    pub names: &'static [&'static str],
    /// Berth itself makes the volumes.
    pub is_own: bool,
    pub access_modes: &'static [&'static str],
    pub reach: Reach,
    pub reporting: Reporting,
    /// Otherwise only what is free in a pool is known, and its size is given as zero.
    pub reports_sizes: bool,
    pub pool_choice: PoolChoice,
    /// The driver's part of [`cost`](crate::cost::cost): the size it asks a pool for, given a request and filesystem.
    pub volume_size: fn(Bytes, Option<&str>) -> Bytes,
    pub parameters: fn(&ClassSource<'_>) -> Result<Parameters, ClassError>,
    /// Whether a class with this selector may put a volume in the pool at this position among a node's pools.
    pub serves: fn(&PoolSelector, &[Pool], usize) -> bool,
    pub snapshots: Option<SnapshotRecords>,
}

/// Which nodes can use a volume.
pub enum Reach {
    /// Only the one where it was made. Its PV names that node by one of `labels`, and `pool` reads its pool.
    Node {
        labels: &'static [&'static str],
        pool: fn(&Attributes) -> Option<PoolKey>,
    },
    /// Those that run the driver's satellite, and are near enough to a replica. It reads a PV's handle and attributes.
    Replicas(fn(&str, &Attributes) -> Replicated),
    Network,
    /// Only the PV's node affinity says.
    Unknown,
}

/// Where a driver's figures come from, which decides how the collector notices that they have stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reporting {
    /// A Lease is renewed, or the collector polls.
    Heartbeat,
    /// The pod that registers the driver on a node writes them, when they change.
    NodePlugin,
    /// CSIStorageCapacity objects, which also change only with the figures.
    StorageCapacity,
}

/// Which pool gets a volume, if several of its class's could take it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PoolChoice {
    /// The one in Berth's [`Plan`](crate::Plan). The driver's reports also list their volumes.
    Planned,
    LeastFree,
    Any,
}

/// The driver's own objects that say which node a snapshot is on. Fields are given as JSON pointers.
pub struct SnapshotRecords {
    /// The API group that goes with each of the driver's names.
    pub groups: &'static [&'static str],
    pub version: &'static str,
    pub kind: &'static str,
    /// Selects them, where the kind has other uses too.
    pub label: Option<&'static str>,
    /// `None` if the handle is the object's name.
    pub handle: Option<&'static str>,
    pub node: &'static str,
    /// Given if a snapshot's CSI handle is its volume's handle, this character, and the record's.
    pub separator: Option<char>,
}

/// For a driver that judges access modes for itself.
const EVERY_ACCESS_MODE: &[&str] = &["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"];

impl Driver {
    pub const fn name(self) -> &'static str {
        self.rules().names[0]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|driver| driver.rules().names.contains(&name))
    }

    /// The driver behind a class's provisioner or a PV, whether or not Berth knows it by name.
    pub fn of(name: &str) -> Self {
        Self::named(name).unwrap_or(Self::Other)
    }

    pub fn is_node_local(self) -> bool {
        matches!(self.rules().reach, Reach::Node { .. })
    }

    pub fn is_replicated(self) -> bool {
        matches!(self.rules().reach, Reach::Replicas(_))
    }

    pub fn follows_plans(self) -> bool {
        self.rules().pool_choice == PoolChoice::Planned
    }

    /// Those whose figures are written only when they change, so that silence alone means nothing.
    pub fn without_heartbeat() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|driver| driver.rules().reporting != Reporting::Heartbeat)
    }

    /// The labels by which its PVs may name their one node.
    pub fn node_labels(self) -> impl Iterator<Item = &'static str> {
        let own = if let Reach::Node { labels, .. } = self.rules().reach { labels } else { &[] };
        own.iter().copied().chain(self.is_node_local().then_some(crate::keys::HOSTNAME))
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}
