//! The parts of Kubernetes' objects that the ledger reads.

use std::{sync::Arc, time::Duration};

use berth_model::{
    Bytes, ClaimUid, Class, ClassName, Driver, LabelSelector, Labels, NodeName, NodeSelector, ObjectRef, Plan, PodUid,
    PoolId, PoolName, RemoteAccess, VolumeKey, VolumeName,
};
use berth_placement::Preferences;

#[derive(Clone, Debug)]
pub enum ClassEntry {
    /// Its volumes take space in pools that Berth knows, even if it has opted out of filtering.
    Known(Arc<Class>),
    /// A class of a known driver that cannot be read, and why.
    Invalid(Arc<str>),
    Foreign,
}

impl ClassEntry {
    pub(crate) fn known(&self) -> Option<&Arc<Class>> {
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
    pub source: Option<Box<Source>>,
    pub selected_node: Option<NodeName>,
    pub plan: Option<Arc<Plan>>,
    /// The PV that it is bound to, or is about to be.
    pub volume: Option<VolumeName>,
    /// Its PV is gone.
    pub lost: bool,
    pub deleting: bool,
    /// The pod that it was made for, if it is ephemeral.
    pub owner: Option<PodUid>,
}

/// What a claim's volume is to be a copy of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Claim(ObjectRef),
    Snapshot(ObjectRef),
}

impl Claim {
    /// Whether the scheduler may yet give it a node.
    pub(crate) fn is_open(&self) -> bool {
        self.selected_node.is_none() && self.volume.is_none()
    }

    pub(crate) fn can_be_made_by(&self, driver: Driver) -> bool {
        !driver.is_own() || (self.selector.is_none() && self.source.is_none() && self.modes.suit(driver))
    }
}

/// Access modes and the volume mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessModes {
    access: u8,
    pub(crate) block: bool,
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
        Self::new(driver.access_modes(), None).satisfy(Self { block: false, ..self })
    }

    pub(crate) fn satisfy(self, wanted: Self) -> bool {
        self.block == wanted.block && self.access & wanted.access == wanted.access
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug)]
pub struct Volume {
    pub bytes: Bytes,
    pub class: Option<ClassName>,
    pub claim: Option<ClaimLink>,
    /// Its claim is gone and its driver may be deleting it.
    pub released: bool,
    pub age: Duration,
    /// Where its bytes are. If the PV does not say, they are taken to be on the node that its claim was given.
    pub home: Option<Home>,
    pub replicated: Option<Box<Replicated>>,
    /// Given if a claim could bind it.
    pub available: Option<Box<Available>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimLink {
    pub at: ObjectRef,
    pub uid: ClaimUid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub node: NodeName,
    pub pool: PoolKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolKey {
    Id(PoolId),
    /// An OpenEBS volume group. The volume's class says whether it is in the group's thin pool.
    Group(PoolName),
    /// Whichever pool serves the volume's class.
    Class,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicated {
    pub key: VolumeKey,
    pub access: RemoteAccess,
}

#[derive(Clone, Debug)]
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
    pub preferences: Preferences,
    /// It is scheduled all at once with other pods.
    pub in_gang: bool,
    /// It may run only where each of its replicated volumes has a current replica.
    pub local_only: bool,
    pub ignores_locality: bool,
    pub nominated_node: Option<NodeName>,
    /// Changes when the scheduler reports a new failure to place the pod.
    pub last_failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodClaim {
    pub at: ObjectRef,
    pub ephemeral: bool,
}
