//! The parts of Kubernetes' objects that the ledger reads.

use std::{sync::Arc, time::Duration};

use berth_model::{
    Bytes, ClaimUid, Class, ClassName, Driver, LabelSelector, Labels, NodeName, NodeSelector, ObjectRef, Plan, PodUid,
    PoolId, PoolName, VolumeName,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub uid: ClaimUid,
    pub resource_version: Box<str>,
    pub class: Option<ClassName>,
    pub request: Bytes,
    pub modes: AccessModes,
    pub selector: Option<Box<LabelSelector>>,
    /// It is to be filled from a snapshot or another claim.
    pub is_copy: bool,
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

impl Claim {
    /// Whether the scheduler may yet give it a node.
    pub(crate) fn is_open(&self) -> bool {
        self.selected_node.is_none() && self.volume.is_none()
    }

    pub(crate) fn can_be_made_by(&self, driver: Driver) -> bool {
        driver != Driver::Local || (self.selector.is_none() && !self.is_copy && self.modes.is_for_one_node())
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

    fn is_for_one_node(self) -> bool {
        Self::new(&["ReadWriteOnce", "ReadWriteOncePod"], None).satisfy(Self { block: false, ..self })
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
    /// Where its bytes are, if in a pool that Berth knows.
    pub home: Option<Home>,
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
    pub driver: Driver,
    pub node: NodeName,
    pub pool: PoolKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolKey {
    Id(PoolId),
    /// A volume group. The volume's class says whether it is in the group's thin pool.
    Group(PoolName),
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
    pub nominated_node: Option<NodeName>,
    /// Changes when the scheduler reports a new failure to place the pod.
    pub last_failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodClaim {
    pub at: ObjectRef,
    pub ephemeral: bool,
}
