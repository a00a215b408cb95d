//! The parts of Kubernetes' objects that decide where a pod goes. The crate `berth-k8s` fills them in.

use std::{sync::Arc, time::Duration};

use crate::{
    Bytes, ClaimUid, Class, ClassName, Driver, LabelSelector, Labels, NodeName, NodeRule, NodeSelector, ObjectRef,
    Plan, PodUid, PoolId, PoolName, PvName, RemoteAccess, VolumeKey, VolumeName,
};

#[derive(Clone, Debug)]
pub enum ClassEntry {
    /// Its volumes take space in pools that Berth knows, even if it has opted out of filtering.
    Known(Arc<Class>),
    /// A class of a known driver that cannot be read, and why.
    Invalid(Arc<str>),
    Foreign,
}

impl ClassEntry {
    pub fn known(&self) -> Option<&Arc<Class>> {
        match self {
            Self::Known(class) => Some(class),
            Self::Invalid(_) | Self::Foreign => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub uid: ClaimUid,
    pub resource_version: Box<str>,
    pub class: Option<ClassName>,
    pub request: Bytes,
    pub modes: AccessModes,
    pub selector: Option<Box<LabelSelector>>,
    pub source: Option<Box<DataSource>>,
    pub has_attributes_class: bool,
    pub selected_node: Option<NodeName>,
    /// The controller manager has marked it for a provisioner.
    pub delegated: bool,
    /// Its node was written by another than the scheduler.
    pub pinned: bool,
    /// The claim that it says it stands in for.
    pub stands_for: Option<ClaimUid>,
    /// See [`RESERVED_NODE`](crate::keys::RESERVED_NODE).
    pub reserved_node: Option<NodeName>,
    pub plan: Option<Arc<Plan>>,
    /// The PV that it is bound to, or is about to be.
    pub volume: Option<PvName>,
    /// Its PV is gone.
    pub lost: bool,
    pub deleting: bool,
    /// The pod that it was made for, if it is ephemeral.
    pub owner: Option<PodUid>,
}

/// Where a claim's data is to come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataSource {
    Claim(ObjectRef),
    Snapshot(ObjectRef),
    Populator,
}

impl Claim {
    /// Whether the scheduler may yet give it a node.
    pub fn is_open(&self) -> bool {
        self.selected_node.is_none() && self.volume.is_none()
    }

    /// No driver provisions such a claim. Its volume may be made for another claim, filled, and then handed over.
    pub fn awaits_stand_in(&self) -> bool {
        self.selector.is_some() || self.source.as_deref() == Some(&DataSource::Populator)
    }

    /// Whether the driver makes volumes such as the one that it asks for.
    pub fn can_be_made_by(&self, driver: Driver) -> bool {
        !driver.rules().is_own || (!self.has_attributes_class && self.modes.suit(driver))
    }
}

/// Access modes and the volume mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessModes {
    access: u8,
    pub block: bool,
}

impl AccessModes {
    pub fn new(access: &[impl AsRef<str>], volume_mode: Option<&str>) -> Self {
        let known = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
        let bit = |mode: &str| 1 << known.iter().position(|known| *known == mode).unwrap_or(known.len());
        Self {
            access: access.iter().fold(0, |bits, mode| bits | bit(mode.as_ref())),
            block: volume_mode == Some("Block"),
        }
    }

    fn suit(self, driver: Driver) -> bool {
        Self::new(driver.rules().access_modes, None).satisfy(Self { block: false, ..self })
    }

    pub fn satisfy(self, wanted: Self) -> bool {
        self.block == wanted.block && self.access & wanted.access == wanted.access
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug)]
pub struct Pv {
    /// Given if its driver lists volumes, and this one by another name than the PV's.
    pub handle: Option<VolumeName>,
    pub bytes: Bytes,
    pub class: Option<ClassName>,
    pub claim: Option<ClaimLink>,
    /// Its claim is gone and its driver may be deleting it.
    pub released: bool,
    /// Its data outlives its claim.
    pub retained: bool,
    /// By the API server's clock. Zero if that is not known.
    pub age: Duration,
    /// Where its bytes are. If the PV does not say, they are taken to be on the node that its claim was given.
    pub location: Option<Location>,
    pub replicated: Option<Box<Replicated>>,
    /// Given if a claim could bind it.
    pub available: Option<Box<Available>>,
}

impl Pv {
    /// What its driver's reports call the volume, given the PV's own name.
    pub fn handle<'a>(&'a self, name: &'a PvName) -> &'a str {
        self.handle.as_ref().map_or(name.as_str(), VolumeName::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimLink {
    pub at: ObjectRef,
    pub uid: ClaimUid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub node: NodeName,
    pub pool: PoolKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolKey {
    Id(PoolId),
    /// A volume group of this driver's. The volume's class says whether it is in the group's thin pool.
    Group(Driver, PoolName),
    /// Whichever pool serves the volume's class.
    Class,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicated {
    pub key: VolumeKey,
    pub access: RemoteAccess,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Available {
    pub labels: Labels,
    pub modes: AccessModes,
    pub affinity: Option<NodeSelector>,
}

/// A pod that has no node yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub uid: PodUid,
    pub at: ObjectRef,
    pub claims: Vec<PodClaim>,
    pub priority: i32,
    pub node_rule: NodeRule,
    pub preferences: Preferences,
    /// It is one of a set, whose pods kube-scheduler keeps apart if it can.
    pub is_replica: bool,
    /// No controller keeps it running: it has none, or it runs to completion.
    pub is_one_off: bool,
    /// It is scheduled all at once with other pods.
    pub in_gang: bool,
    /// It may run only where each of its replicated volumes has a current replica.
    pub local_only: bool,
    pub ignores_locality: bool,
    pub nominated_node: Option<NodeName>,
    /// Changes when the scheduler reports a new failure to place the pod.
    pub last_failure: Option<String>,
}

impl Pod {
    /// In a failure: every node was tried, and none would do. The counts of each reason follow.
    pub const NO_NODE: &str = "nodes are available: ";
    /// In a failure: how the gateway's words begin.
    pub const BERTH: &str = "berth: ";
    /// In a failure: the words of kube-scheduler's own check against CSIStorageCapacity, which comes before Berth's.
    pub const NO_CAPACITY: &str = "did not have enough free storage";

    pub fn failed_with(&self, words: &str) -> bool {
        self.last_failure.as_ref().is_some_and(|message| message.contains(words))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodClaim {
    pub at: ObjectRef,
    pub ephemeral: bool,
}

/// How strongly a pod asks for some nodes over others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preferences {
    #[default]
    None,
    /// A preferred affinity of less than full weight, or a soft spread constraint.
    Light,
    /// A preferred affinity or anti-affinity of weight 100.
    Full,
}
