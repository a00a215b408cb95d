//! Whether a batch fits the pools that it names.

use std::collections::BTreeMap;

use berth_crds::{LocalVolume, NodeStorageSpec};
use berth_model::{
    Bytes, Health, Pool, PoolId, PoolName, VolumeLimit, VolumeName,
    cost::{NoGrowth, growth_fits},
};

use crate::backend::{ScannedPool, Stage};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("no pool on the node has the id {0}")]
    PoolNotFound(PoolId),
    #[error("pool {0} is {health}", health = .1.into_str())]
    Unhealthy(PoolName, Health),
    #[error("pool {0} is cordoned")]
    Cordoned(PoolName),
    #[error("pool {pool} already holds something named {volume}")]
    NameTaken { pool: PoolName, volume: VolumeName },
    #[error("{} is needed in pool {pool}, which has {} to give", .needed.shown_as_need(), .room.shown_as_room())]
    PoolFull { pool: PoolName, needed: Bytes, room: Bytes },
    #[error(
        "{} is needed in the space that pool {pool} shares, which has {} to give",
        .needed.shown_as_need(),
        .room.shown_as_room()
    )]
    SharedSpaceFull { pool: PoolName, needed: Bytes, room: Bytes },
    #[error("pool {pool} has {used} of the {max} logical volumes that its group allows")]
    TooManyVolumes { pool: PoolName, used: u32, max: u32 },
}

impl Refusal {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PoolNotFound(_) => "PoolNotFound",
            Self::Unhealthy(..) => "PoolUnhealthy",
            Self::Cordoned(_) => "Cordoned",
            Self::NameTaken { .. } => LocalVolume::NAME_TAKEN,
            Self::PoolFull { .. } | Self::SharedSpaceFull { .. } | Self::TooManyVolumes { .. } => "NoRoom",
        }
    }
}

/// The bytes that each volume takes. One that is reserved already keeps its room and needs no more.
pub fn admit(
    batch: &[&LocalVolume],
    scanned: &[&ScannedPool],
    policy: &NodeStorageSpec,
) -> Result<Vec<Bytes>, Refusal> {
    let mut sizes = Vec::new();
    let mut needs = BTreeMap::<PoolId, (Pool, Bytes)>::new();
    let mut added_to_group = BTreeMap::new();
    for volume in batch {
        if let Some(bytes) = reservation(volume, scanned)? {
            sizes.push(bytes);
            continue;
        }
        let pool = healthy_pool(&volume.spec.pool_id, scanned, policy)?;
        if pool.cordoned {
            return Err(Refusal::Cordoned(pool.name));
        }
        if let Some(VolumeLimit { max, used }) = pool.volume_limit {
            let added = added_to_group.entry(pool.group().to_owned()).or_insert(0);
            *added += 1;
            if used.saturating_add(*added) > max {
                return Err(Refusal::TooManyVolumes { pool: pool.name, used, max });
            }
        }
        let bytes = pool.cost(volume.spec.bytes);
        needs.entry(pool.id.clone()).or_insert((pool, Bytes::ZERO)).1 += bytes;
        sizes.push(bytes);
    }
    check_room(&needs).map(|()| sizes)
}

/// The size that a volume grows to.
pub fn admit_growth(
    volume: &LocalVolume,
    from: Bytes,
    scanned: &[&ScannedPool],
    policy: &NodeStorageSpec,
) -> Result<Bytes, Refusal> {
    let pool = healthy_pool(&volume.spec.pool_id, scanned, policy)?;
    let bytes = pool.cost(volume.spec.bytes);
    match growth_fits(bytes - from, &pool, pool.usable()) {
        Ok(()) => Ok(bytes),
        Err(NoGrowth::Unhealthy(health)) => Err(Refusal::Unhealthy(pool.name, health)),
        Err(NoGrowth::NoRoom { room }) => Err(Refusal::PoolFull { pool: pool.name, needed: bytes - from, room }),
    }
}

fn check_room(needs: &BTreeMap<PoolId, (Pool, Bytes)>) -> Result<(), Refusal> {
    for (pool, needed) in needs.values() {
        if let Some(space) = &pool.shared {
            let sharing = needs.values().filter(|(other, _)| other.shared.as_ref().is_some_and(|it| it.id == space.id));
            let needed = sharing.map(|(_, needed)| *needed).sum();
            if needed > space.free {
                return Err(Refusal::SharedSpaceFull { pool: pool.name.clone(), needed, room: space.free });
            }
        }
        let room = pool.usable() - pool.reserve;
        if *needed > room {
            return Err(Refusal::PoolFull { pool: pool.name.clone(), needed: *needed, room });
        }
    }
    Ok(())
}

fn reservation(volume: &LocalVolume, scanned: &[&ScannedPool]) -> Result<Option<Bytes>, Refusal> {
    let name = volume.volume_name();
    let mut reserved = None;
    for pool in scanned {
        let Some(stored) = pool.volumes.get(&name) else { continue };
        match stored.stage {
            Some(Stage::Reserved) if pool.status.id.as_ref() == Some(&volume.spec.pool_id) => {
                reserved = Some(stored.bytes);
            }
            _ => return Err(Refusal::NameTaken { pool: pool.status.name.clone(), volume: name }),
        }
    }
    Ok(reserved)
}

fn healthy_pool(id: &PoolId, scanned: &[&ScannedPool], policy: &NodeStorageSpec) -> Result<Pool, Refusal> {
    let status = scanned.iter().map(|pool| &pool.status).find(|status| status.id.as_ref() == Some(id));
    let pool = status.and_then(|status| status.to_pool().ok().flatten());
    let mut pool = pool.ok_or_else(|| Refusal::PoolNotFound(id.clone()))?;
    // A setting that cannot be read is reported in a condition of the NodeStorage.
    policy.apply_to(&mut pool);
    match pool.health {
        Health::Healthy => Ok(pool),
        health => Err(Refusal::Unhealthy(pool.name, health)),
    }
}

#[cfg(test)]
mod tests;
