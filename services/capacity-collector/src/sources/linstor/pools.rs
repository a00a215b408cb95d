//! LINSTOR's storage pools as Berth's.

use std::collections::HashMap;

use berth_model::{Bytes, Driver, Health, Pool, PoolKind, Ratio};

use super::api::{Figures, Listing, StoragePool};

/// The first that is set counts.
const RATIO_PROPERTIES: [&str; 2] = ["MaxTotalCapacityOversubscriptionRatio", "MaxOversubscriptionRatio"];
const GROUP_PROPERTIES: [&str; 2] = ["StorDriver/LvmVg", "StorDriver/StorPoolName"];

pub struct Pools<'a> {
    view: &'a Listing,
    /// The sizes of the volumes in each pool, by the names of node and pool in lower case.
    promised: HashMap<(String, String), Bytes>,
}

impl<'a> Pools<'a> {
    pub fn new(view: &'a Listing) -> Self {
        let mut promised: HashMap<_, Bytes> = HashMap::new();
        for resource in &view.resources {
            for volume in &resource.volumes {
                let size = volume.usable_size_kib.and_then(|size| size.bytes()).unwrap_or(Bytes::ZERO);
                *promised.entry(place(&resource.node_name, &volume.storage_pool_name)).or_insert(Bytes::ZERO) += size;
            }
        }
        Self { view, promised }
    }

    pub fn convert(&self, source: &StoragePool, faults: &mut Vec<String>) -> Pool {
        let name = source.storage_pool_name.as_str();
        if source.measure().is_none() {
            let cause = source.complaint().unwrap_or("the controller gave no capacity");
            faults.push(format!("LINSTOR pool {name:?} was not measured: {cause}"));
        }
        let Figures { total, free } = source.figures.unwrap_or(Figures { total: Bytes::ZERO, free: Bytes::ZERO });
        let (kind, size, free) = match source.is_thin().then(|| ratio(source, faults)) {
            None => (PoolKind::Thick, total, free),
            Some(None) => (PoolKind::Thin, total, free),
            Some(Some(ratio)) => {
                let promised = self.promised.get(&place(&source.node_name, name)).copied().unwrap_or(Bytes::ZERO);
                (PoolKind::Thick, ratio.of(total), ratio.of(total) - promised)
            }
        };
        let groups = self.view.groups.iter().filter(|group| group.may_use(source));
        let mut aliases: Vec<_> = groups.map(|group| group.name.as_str().into()).collect();
        aliases.sort();
        Pool {
            aliases,
            health: if source.figures.is_some() { Health::Healthy } else { Health::Unmeasured },
            granularity: if is_lvm(source) { Bytes::mib(4) } else { Bytes::kib(1) },
            ..Pool::new(source.id().into(), name.into(), Driver::Linstor, kind, size, free)
        }
    }
}

/// A thin pool has its space to itself, so it overlaps with no other user of its group.
pub fn volume_group(pool: &StoragePool) -> Option<String> {
    GROUP_PROPERTIES.iter().find_map(|key| pool.props.get(*key)).filter(|_| is_lvm(pool) && !pool.is_thin()).cloned()
}

fn is_lvm(pool: &StoragePool) -> bool {
    pool.provider_kind.starts_with("LVM")
}

fn ratio(pool: &StoragePool, faults: &mut Vec<String>) -> Option<Ratio> {
    let ratio = RATIO_PROPERTIES.iter().find_map(|key| pool.props.get(*key))?.parse();
    ratio.map_err(|error| faults.push(format!("LINSTOR pool {:?}: {error}", pool.storage_pool_name))).ok()
}

fn place(node: &str, pool: &str) -> (String, String) {
    (node.to_ascii_lowercase(), pool.to_ascii_lowercase())
}
