//! LINSTOR's storage pools as Berth's.

use std::collections::HashMap;

use berth_model::{Bytes, Driver, Health, Pool, PoolKind, Ratio};

use super::{
    Classes,
    api::{Figures, Listing, StoragePool},
};

/// LINSTOR's for a thin pool, where no property gives one.
const DEFAULT_RATIO: f64 = 20.0;
const GROUP_PROPERTIES: [&str; 2] = ["StorDriver/LvmVg", "StorDriver/StorPoolName"];

pub struct Pools<'a> {
    view: &'a Listing,
    classes: &'a Classes,
    /// The sizes of the volumes in each pool, by the names of node and pool in lower case.
    promised: HashMap<(String, String), Bytes>,
}

impl<'a> Pools<'a> {
    pub fn new(view: &'a Listing, classes: &'a Classes) -> Self {
        let mut promised: HashMap<_, Bytes> = HashMap::new();
        for resource in &view.resources {
            for volume in &resource.volumes {
                *promised.entry(place(&resource.node_name, &volume.storage_pool_name)).or_insert(Bytes::ZERO) +=
                    volume.reserved();
            }
        }
        Self { view, classes, promised }
    }

    pub fn convert(&self, source: &StoragePool, faults: &mut Vec<String>) -> Pool {
        let name = source.storage_pool_name.as_str();
        if source.measure().is_none() {
            let cause = source.complaint().unwrap_or("the controller gave no capacity");
            faults.push(format!("LINSTOR pool {name:?} was not measured: {cause}"));
        }
        let Figures { total, free } = source.figures.unwrap_or(Figures { total: Bytes::ZERO, free: Bytes::ZERO });
        let groups = self.view.groups.iter().filter(|group| group.may_use(source));
        let mut aliases: Vec<_> = groups.map(|group| group.name.as_str().into()).collect();
        aliases.sort();
        let pool = Pool {
            aliases,
            health: if source.figures.is_some() { Health::Healthy } else { Health::Unmeasured },
            granularity: if is_lvm(source) { Bytes::mib(4) } else { Bytes::kib(1) },
            ..Pool::new(source.id().into(), name.into(), Driver::Linstor, PoolKind::Thick, total, free)
        };
        if source.is_thin() { self.oversubscribed(source, pool, faults) } else { pool }
    }

    /// With a ratio, a thin pool takes volumes by their whole size as a thick one does. With none, LINSTOR's CSI driver
    /// goes by what is physically free.
    fn oversubscribed(&self, source: &StoragePool, pool: Pool, faults: &mut Vec<String>) -> Pool {
        let mut ratio = |key| {
            let ratio = self.view.property(source, key)?.parse::<Ratio>();
            ratio.map_err(|error| faults.push(format!("LINSTOR pool {:?}: {error}", source.storage_pool_name))).ok()
        };
        let both = ratio("MaxOversubscriptionRatio");
        let of_free = ratio("MaxFreeCapacityOversubscriptionRatio").or(both);
        let of_total = ratio("MaxTotalCapacityOversubscriptionRatio").or(both);
        let classes = self.classes.values().filter(|class| class.names(&pool));
        let of_class = classes.filter_map(|class| class.footprint.overcommit).max();
        if of_free.or(of_total).or(of_class).is_none() {
            return Pool { kind: PoolKind::Thin, ..pool };
        }
        let [of_free, of_total] = [of_free, of_total].map(|ratio| ratio.unwrap_or(Ratio::nearest(DEFAULT_RATIO)));
        let size = of_class.map_or(of_total, |of_class| of_class.min(of_total)).of(pool.size);
        let promised = self.promised.get(&place(&source.node_name, &source.storage_pool_name));
        Pool { size, free: of_free.of(pool.free).min(size - promised.copied().unwrap_or_default()), ..pool }
    }
}

/// A thin pool has its space to itself, so it overlaps with no other user of its group.
pub fn volume_group(pool: &StoragePool) -> Option<String> {
    GROUP_PROPERTIES.iter().find_map(|key| pool.props.get(*key)).filter(|_| is_lvm(pool) && !pool.is_thin()).cloned()
}

fn is_lvm(pool: &StoragePool) -> bool {
    pool.provider_kind.starts_with("LVM")
}

fn place(node: &str, pool: &str) -> (String, String) {
    (node.to_ascii_lowercase(), pool.to_ascii_lowercase())
}
