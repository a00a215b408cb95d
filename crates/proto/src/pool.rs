use berth_model::{CountedVolume, Driver, Health, Pool, PoolKind, Ratio, SharedSpace, VolumeLimit};

use crate::{ConversionError, v1};

impl From<&Pool> for v1::Pool {
    fn from(pool: &Pool) -> Self {
        let shared = |space: &SharedSpace| v1::SharedSpace { id: space.id.to_string(), free_bytes: space.free.get() };
        let counted = |volume: &CountedVolume| v1::CountedVolume {
            name: volume.name.to_string(),
            bytes: volume.bytes.get(),
            unmade: volume.unmade,
        };
        Self {
            id: pool.id.to_string(),
            name: pool.name.to_string(),
            driver: pool.driver.to_string(),
            kind: encode_kind(pool.kind).into(),
            makes_images: pool.makes_images,
            size_bytes: pool.size.get(),
            free_bytes: pool.free.get(),
            granularity_bytes: pool.granularity.get(),
            health: encode_health(pool.health).into(),
            cordoned: pool.cordoned,
            reserve_bytes: pool.reserve.get(),
            overcommit_thousandths: pool.overcommit.map(Ratio::thousandths),
            shared: pool.shared.as_ref().map(shared),
            volume_limit: pool.volume_limit.map(|VolumeLimit { max, used }| v1::VolumeLimit { max, used }),
            volumes: pool.volumes.iter().map(counted).collect(),
            aliases: pool.aliases.iter().map(ToString::to_string).collect(),
            largest_volume_bytes: pool.largest_volume.map(Into::into),
            physical_bytes: pool.physical_size.map(Into::into),
        }
    }
}

/// `None` for a driver or kind that a newer writer knows and this reader does not: the node's other pools still serve.
pub(crate) fn decode_pool(pool: v1::Pool) -> Result<Option<Pool>, ConversionError> {
    let (Some(driver), Some(kind)) = (Driver::named(&pool.driver), decode_kind(pool.kind())) else { return Ok(None) };
    if pool.id.is_empty() {
        return Err(ConversionError::Missing("pool id"));
    }
    let ratio = |thousandths| Ratio::from_thousandths(thousandths).ok_or(ConversionError::Overcommit(thousandths));
    let counted = |volume: v1::CountedVolume| CountedVolume {
        name: volume.name.into(),
        bytes: volume.bytes.into(),
        unmade: volume.unmade,
    };
    Ok(Some(Pool {
        health: decode_health(pool.health()),
        id: pool.id.into(),
        name: pool.name.into(),
        driver,
        kind,
        makes_images: pool.makes_images,
        size: pool.size_bytes.into(),
        free: pool.free_bytes.into(),
        granularity: pool.granularity_bytes.into(),
        cordoned: pool.cordoned,
        reserve: pool.reserve_bytes.into(),
        overcommit: pool.overcommit_thousandths.map(ratio).transpose()?,
        shared: pool.shared.map(|space| SharedSpace { id: space.id.into(), free: space.free_bytes.into() }),
        volume_limit: pool.volume_limit.map(|v1::VolumeLimit { max, used }| VolumeLimit { max, used }),
        volumes: pool.volumes.into_iter().map(counted).collect(),
        aliases: pool.aliases.into_iter().map(Into::into).collect(),
        largest_volume: pool.largest_volume_bytes.map(Into::into),
        physical_size: pool.physical_bytes.map(Into::into),
    }))
}

fn encode_kind(kind: PoolKind) -> v1::PoolKind {
    match kind {
        PoolKind::Directory => v1::PoolKind::Directory,
        PoolKind::Thick => v1::PoolKind::Thick,
        PoolKind::Thin => v1::PoolKind::Thin,
    }
}

fn decode_kind(kind: v1::PoolKind) -> Option<PoolKind> {
    PoolKind::ALL.into_iter().find(|known| encode_kind(*known) == kind)
}

fn encode_health(health: Health) -> v1::Health {
    match health {
        Health::Healthy => v1::Health::Healthy,
        Health::MissingDisk => v1::Health::MissingDisk,
        Health::ReadOnly => v1::Health::ReadOnly,
        Health::Stale => v1::Health::Stale,
        Health::Unmeasured => v1::Health::Unmeasured,
        Health::Unavailable => v1::Health::Unavailable,
    }
}

fn decode_health(health: v1::Health) -> Health {
    match health {
        v1::Health::Healthy => Health::Healthy,
        v1::Health::MissingDisk => Health::MissingDisk,
        v1::Health::ReadOnly => Health::ReadOnly,
        v1::Health::Stale => Health::Stale,
        v1::Health::Unmeasured => Health::Unmeasured,
        v1::Health::Unavailable | v1::Health::Unspecified => Health::Unavailable,
    }
}
