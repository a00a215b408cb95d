//! Berth's vocabulary. Plain data and parsing, with no I/O.

mod bytes;
mod class;
mod client_address;
mod driver;
mod ids;
pub mod keys;
mod locality;
mod plan;
mod pool;
mod quantity;
mod ratio;
mod report;
mod selector;

pub use bytes::Bytes;
pub use class::{Class, ClassError, ClassSource, Policy, PoolSelector, XFS_MINIMUM};
pub use client_address::{AddressError, ClientAddress};
pub use driver::Driver;
pub use ids::{
    ClaimUid, ClassName, ClassUid, NodeName, ObjectRef, PodUid, PoolId, PoolName, SpaceId, VolumeKey, VolumeName,
};
pub use locality::{Domain, RemoteAccess, RemoteAccessError, Replica, VolumeRanking, VolumeReport, parse_go_bool};
pub use plan::{Plan, PlannedVolume};
pub use pool::{CountedVolume, Health, Pool, PoolKind, SharedSpace, VolumeLimit};
pub use quantity::SizeError;
pub use ratio::{Ratio, RatioError};
pub use report::{MAX_POOLS_PER_NODE, NodeFacts, NodeRanking, NodeReport, RankedPool, Satellite, ServedClass, Version};
pub use selector::{LabelSelector, Labels, NodeSelector};
