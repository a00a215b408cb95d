//! One thing that an operator can do to make room.

use std::fmt;

use berth_ledger::Supposition;
use berth_model::{Bytes, Health, ObjectRef, Pool, PoolId};
use serde::{Serialize, Serializer};

/// Sizes are advised in steps of this.
pub const STEP: Bytes = Bytes::mib(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Change {
    Shrink {
        #[serde(serialize_with = "as_text")]
        claim: ObjectRef,
        from_bytes: Bytes,
        to_bytes: Bytes,
    },
    /// Deleting another pod's claim ends its hold.
    Withdraw {
        #[serde(serialize_with = "as_text")]
        claim: ObjectRef,
        bytes: Bytes,
    },
    AddRoom {
        #[serde(flatten)]
        pool: PoolAt,
        bytes: Bytes,
    },
    LowerReserve {
        #[serde(flatten)]
        pool: PoolAt,
        from_bytes: Bytes,
        to_bytes: Bytes,
    },
    AllowVolumes {
        #[serde(flatten)]
        pool: PoolAt,
        volumes: u32,
    },
    Uncordon {
        #[serde(flatten)]
        pool: PoolAt,
    },
    Repair {
        #[serde(flatten)]
        pool: PoolAt,
        health: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PoolAt {
    pub node: String,
    pub pool: String,
    #[serde(skip)]
    pub id: PoolId,
}

pub fn as_text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub fn steps_in(bytes: Bytes) -> u64 {
    bytes.get().div_ceil(STEP.get())
}

impl Change {
    /// How far it goes: in steps, in volumes, or 1 if it is all or nothing.
    pub fn extent(&self) -> u64 {
        match self {
            Self::Shrink { from_bytes, to_bytes, .. } | Self::LowerReserve { from_bytes, to_bytes, .. } => {
                steps_in(*from_bytes) - steps_in(*to_bytes)
            }
            Self::AddRoom { bytes, .. } => steps_in(*bytes),
            Self::AllowVolumes { volumes, .. } => u64::from(*volumes),
            Self::Withdraw { .. } | Self::Uncordon { .. } | Self::Repair { .. } => 1,
        }
    }

    /// The same change, going only so far. `None` if that is nowhere.
    pub fn with_extent(&self, extent: u64) -> Option<Self> {
        let mut change = self.clone();
        match &mut change {
            Self::Shrink { from_bytes, to_bytes, .. } | Self::LowerReserve { from_bytes, to_bytes, .. } => {
                *to_bytes = STEP * steps_in(*from_bytes).saturating_sub(extent);
            }
            Self::AddRoom { bytes, .. } => *bytes = STEP * extent,
            Self::AllowVolumes { volumes, .. } => *volumes = u32::try_from(extent).unwrap_or(u32::MAX),
            Self::Withdraw { .. } | Self::Uncordon { .. } | Self::Repair { .. } => {}
        }
        (extent > 0).then_some(change)
    }

    /// Whether it only makes room usable that is there already.
    pub fn opens(&self) -> bool {
        !matches!(self, Self::Shrink { .. } | Self::Withdraw { .. } | Self::AddRoom { .. })
    }

    /// The bytes that someone has to give up or find.
    pub fn price(&self) -> Bytes {
        match self {
            Self::Shrink { from_bytes, to_bytes, .. } | Self::LowerReserve { from_bytes, to_bytes, .. } => {
                *from_bytes - *to_bytes
            }
            Self::Withdraw { bytes, .. } | Self::AddRoom { bytes, .. } => *bytes,
            Self::AllowVolumes { .. } | Self::Uncordon { .. } | Self::Repair { .. } => Bytes::ZERO,
        }
    }

    /// The supposition must list the pool that this is about, and those that share its space.
    pub fn apply(&self, supposition: &mut Supposition) {
        let pools = &mut supposition.pools;
        let mut edit = |at: &PoolAt, edit: &dyn Fn(&mut Pool)| {
            pools.iter_mut().filter(|pool| pool.id == at.id).for_each(edit);
        };
        match self {
            Self::Shrink { claim, to_bytes, .. } => supposition.requests.push((claim.clone(), *to_bytes)),
            Self::Withdraw { claim, .. } => supposition.withdrawn.push(claim.clone()),
            Self::AddRoom { pool, bytes } => add_room(pools, &pool.id, *bytes),
            Self::LowerReserve { pool, to_bytes, .. } => edit(pool, &|pool| pool.reserve = *to_bytes),
            Self::AllowVolumes { pool, volumes } => edit(pool, &|pool| {
                pool.volume_limit.iter_mut().for_each(|limit| limit.max = limit.max.saturating_add(*volumes));
            }),
            Self::Uncordon { pool } => edit(pool, &|pool| pool.cordoned = false),
            Self::Repair { pool, .. } => edit(pool, &|pool| pool.health = Health::Healthy),
        }
    }
}

fn add_room(pools: &mut [Pool], id: &PoolId, bytes: Bytes) {
    let Some(pool) = pools.iter_mut().find(|pool| pool.id == *id) else { return };
    // A cap below what is free is the source's own, and more room does not move it.
    pool.largest_volume = pool.largest_volume.map(|cap| if cap < pool.free { cap } else { cap + bytes });
    pool.free += bytes;
    if pool.driver.rules().reports_sizes {
        pool.size += bytes;
    }
    let space = pool.shared.as_ref().map(|shared| shared.id.clone());
    let sharing = pools.iter_mut().filter_map(|pool| pool.shared.as_mut());
    sharing.filter(|shared| Some(&shared.id) == space.as_ref()).for_each(|shared| shared.free += bytes);
}

impl fmt::Display for PoolAt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "pool {} on {}", self.pool, self.node)
    }
}

/// A size to act on is rounded to the side on which the advice still works.
impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shrink { claim, from_bytes, to_bytes } => {
                write!(out, "recreate claim {} with {} instead of {from_bytes}", claim.name, to_bytes.shown_as_room())
            }
            Self::Withdraw { claim, bytes } => write!(out, "delete claim {claim}, which holds {bytes}"),
            Self::AddRoom { pool, bytes } => write!(out, "free or add {} in {pool}", bytes.shown_as_need()),
            Self::LowerReserve { pool, from_bytes, to_bytes } => {
                write!(out, "lower the reserve of {pool} from {from_bytes} to {}", to_bytes.shown_as_room())
            }
            Self::AllowVolumes { pool, volumes } => write!(out, "raise the limit of volumes in {pool} by {volumes}"),
            Self::Uncordon { pool } => write!(out, "uncordon {pool}"),
            Self::Repair { pool, health } if *health == Health::Stale.into_str() => {
                write!(out, "get {pool} to report again")
            }
            Self::Repair { pool, health } => write!(out, "repair {pool} ({health})"),
        }
    }
}
