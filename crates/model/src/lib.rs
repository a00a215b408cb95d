//! Berth's vocabulary. Plain data and parsing, with no I/O.
//!
//! | Term | Meaning |
//! |---|---|
//! | claim, PV, class | A PersistentVolumeClaim, a PersistentVolume and a StorageClass. |
//! | volume | Data on a disk, which a PV refers to by its handle. |
//! | driver | A CSI driver. [`drivers`] has all that is particular to each. |
//! | pool | One place where a driver makes volumes, such as a volume group. |
//! | cost | What a claim takes from a pool, after rounding. See [`cost`]. |
//! | report | One node's pools, or one volume's replicas, as the collector publishes them. |
//! | ranking | A report to which the ranker has added the classes that each pool serves, or what is near each replica. |
//! | plan | The pools that the gateway chose for one pod's new volumes. |

mod bytes;
mod class;
mod client_address;
pub mod cost;
pub mod drivers;
mod ids;
pub mod keys;
mod locality;
mod maps;
mod objects;
mod plan;
mod pool;
mod quantity;
mod ratio;
mod report;
mod selector;

pub use bytes::Bytes;
pub use class::{Class, ClassError, ClassSource, Footprint, Parameters, Policy, PoolSelector, filesystem};
pub use client_address::{AddressError, ClientAddress};
pub use drivers::Driver;
pub use ids::{
    ClaimUid, ClassName, ClassUid, NodeName, ObjectRef, PodUid, PoolId, PoolName, PvName, SpaceId, VolumeKey,
    VolumeName,
};
pub use locality::{Domain, RemoteAccess, RemoteAccessError, Replica, VolumeRanking, VolumeReport, parse_go_bool};
pub use maps::{MultiMap, SetOrRemove};
pub use objects::{
    AccessModes, Available, Claim, ClaimLink, ClassEntry, DataSource, Location, Pod, PodClaim, PoolKey, Preferences,
    Pv, Replicated,
};
pub use plan::{Plan, PlannedVolume};
pub use pool::{CountedVolume, Health, Pool, PoolKind, SharedSpace, VolumeLimit};
pub use quantity::SizeError;
pub use ratio::{Ratio, RatioError};
pub use report::{MAX_POOLS_PER_NODE, NodeFacts, NodeRanking, NodeReport, RankedPool, Satellite, ServedClass, Version};
pub use selector::{LabelSelector, Labels, NodeRule, NodeSelector};
