//! Capacity history: one sample for each pool that appeared, changed or vanished.

use berth_model::{Bytes, NodeName, Pool, Ratio};
use berth_proto::v1::CapacitySample;

/// The samples have no id or time yet. A change in what history does not keep, such as a limit on volumes, gives none.
pub fn changes(node: &NodeName, before: &[Pool], after: &[Pool]) -> Vec<CapacitySample> {
    let [before, after] = [before, after].map(|pools| pools.iter().map(|pool| sample(node, pool)).collect::<Vec<_>>());
    let vanished = before.iter().filter(|old| after.iter().all(|new| new.pool_id != old.pool_id));
    let changed = after.iter().filter(|new| !before.contains(new));
    vanished.map(|last| CapacitySample { removed: true, ..last.clone() }).chain(changed.cloned()).collect()
}

fn sample(node: &NodeName, pool: &Pool) -> CapacitySample {
    CapacitySample {
        node: node.to_string(),
        pool_id: pool.id.to_string(),
        pool_name: pool.name.to_string(),
        driver: pool.driver.to_string(),
        kind: pool.kind.as_str().into(),
        health: pool.health.as_str().into(),
        size_bytes: pool.size.get(),
        free_bytes: pool.free.get(),
        reserve_bytes: pool.reserve.get(),
        cordoned: pool.cordoned,
        volume_bytes: pool.volumes.iter().map(|volume| volume.bytes.get()).reduce(u64::saturating_add),
        largest_volume_bytes: pool.largest_volume.map(Bytes::get),
        overcommit_thousandths: pool.overcommit.map(Ratio::thousandths),
        physical_bytes: pool.physical_size.map(Bytes::get),
        ..CapacitySample::default()
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Driver, VolumeLimit};

    use super::*;
    use crate::inventory::tests::pool;

    #[test]
    fn changes_are_sampled_and_repeats_are_not() {
        let before = ["same", "fuller", "gone"].map(|name| pool(name, Driver::Local, 9));
        let same = Pool { volume_limit: Some(VolumeLimit { max: 9, used: 1 }), ..before[0].clone() };
        let after = [same, pool("fuller", Driver::Local, 4), pool("new", Driver::Local, 1)];
        let samples = changes(&"a".into(), &before, &after);
        let rows: Vec<_> =
            samples.iter().map(|row| (row.pool_name.as_str(), row.free_bytes >> 30, row.removed)).collect();
        assert_eq!(rows, [("gone", 9, true), ("fuller", 4, false), ("new", 1, false)]);
    }
}
