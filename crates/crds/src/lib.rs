//! The `berth.storage` API group. A NodeStorage has a node's pools and the admin's **policy** for them. A LocalVolume or
//! a NetworkVolume states an **intent** for one volume. A **grant** lets a node map an RBD image, and a **fence** is
//! a client of Ceph's that is blocklisted so that it can write no more. A Seat records a pod's place on a node, and a
//! VolumeMove takes local volumes to another pool.

#![expect(clippy::duplicated_attributes, reason = "it takes printer columns of one type for repeats")]

mod condition;
mod copy;
mod local_volume;
mod names;
mod network_volume;
mod node_storage;
mod policy;
mod portion;
mod seat;
mod transfer;
mod volume_move;

pub use berth_model::ClientAddress;
pub use condition::set_condition;
pub use copy::{ImageSource, LocalSource, SnapshotSpec};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use local_volume::{ClaimReference, Intent, LocalVolume, LocalVolumeSpec, LocalVolumeStatus, Phase};
pub use names::{AGENT_LEASE_SELECTOR, agent_lease_labels, agent_lease_name, topology_value};
pub use network_volume::{
    Access, AccessMode, AccessRefusal, AccessSummary, AttachmentReference, Boot, Fence, FenceState, Grant, Mapping,
    NetworkVolume, NetworkVolumeSpec, NetworkVolumeStatus,
};
pub use node_storage::{
    Layout, LimitStatus, ListedVolume, NodeStorage, NodeStorageSpec, NodeStorageStatus, PoolStatus, SpaceStatus,
    StatusError, Summary,
};
pub use policy::{PolicyError, PoolPolicy, Written};
pub use portion::{Portion, PortionError};
pub use seat::{Seat, SeatOwner, SeatSpec};
pub use transfer::{Peer, Progress, Role, Seal, Transfer, TransferStage, TransferStatus};
pub use volume_move::{MovePhase, MovedVolume, NamedClaim, Origin, VolumeMove, VolumeMoveSpec, VolumeMoveStatus};

pub fn definitions() -> Vec<CustomResourceDefinition> {
    vec![NodeStorage::crd(), LocalVolume::crd(), NetworkVolume::crd(), Seat::crd(), VolumeMove::crd()]
}
