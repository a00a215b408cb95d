//! Capacity history: one sample for each pool that appeared, changed or vanished.

use std::{collections::HashMap, time::Duration};

use berth_history::History;
use berth_model::{Bytes, Driver, NodeName, NodeReport, Pool, Ratio};
use berth_proto::v1::CapacitySample;
use futures::{StreamExt, stream, stream::BoxStream};
use tokio::time::sleep;
use uuid::Uuid;

const REVIEW_PERIOD: Duration = Duration::from_secs(300);
const REVIEW_RETRY: Duration = Duration::from_secs(5);
const KEEP_REMOVAL_MICROS: i64 = 3_600_000_000;

/// The last sample that this collector has sent of each pool, by node and id.
#[derive(Default)]
pub struct Sent(HashMap<(String, String), CapacitySample>);

impl Sent {
    /// Gives the sample its id and time.
    pub fn stamp(&mut self, sample: CapacitySample, time_unix_micros: i64) -> CapacitySample {
        let sample = CapacitySample { id: Uuid::new_v4().to_string(), time_unix_micros, ..sample };
        self.0.insert(key(&sample), sample.clone());
        sample
    }

    /// The samples that make history agree with the reports, given its last one of each pool. Samples can be lost with
    /// NATS or Postgres, and a pool can vanish while no collector runs. The pools of `unread` drivers may yet exist.
    pub fn corrections<'a>(
        &mut self,
        stored: Vec<CapacitySample>,
        reports: impl Iterator<Item = &'a NodeReport>,
        unread: &[Driver],
        now: i64,
    ) -> Vec<CapacitySample> {
        let mut stored = HashMap::<_, _>::from_iter(stored.into_iter().map(|sample| (key(&sample), sample)));
        let mut wanted = Vec::new();
        for current in reports.flat_map(|report| report.pools.iter().map(|pool| sample(&report.node, pool))) {
            let last = stored.remove(&key(&current));
            let time = last.as_ref().map(|last| last.time_unix_micros);
            if last.is_none_or(|last| CapacitySample { id: String::new(), time_unix_micros: 0, ..last } != current) {
                wanted.push((current, time));
            }
        }
        let is_gone = |last: &CapacitySample| {
            !last.removed && Driver::named(&last.driver).is_some_and(|it| !unread.contains(&it))
        };
        let gone = stored.into_values().filter(is_gone);
        wanted.extend(gone.map(|last| (CapacitySample { removed: true, ..last.clone() }, Some(last.time_unix_micros))));
        let correct = |(sample, stored_time): (CapacitySample, Option<i64>)| match self.0.get(&key(&sample)) {
            // It may only be on its way, and a copy is stored once.
            Some(sent) if Some(sent.time_unix_micros) >= stored_time => sent.clone(),
            // An earlier collector's clock may have been ahead.
            _ => self.stamp(sample, stored_time.map_or(now, |time| now.max(time + 1))),
        };
        wanted.into_iter().map(correct).collect()
    }

    pub fn forget_old_removals(&mut self, now: i64) {
        self.0.retain(|_, sample| !sample.removed || now - sample.time_unix_micros < KEEP_REMOVAL_MICROS);
    }
}

/// History's last sample of each pool, at once and then every few minutes. `None` for each time that Postgres is away.
pub fn reviews(history: History) -> BoxStream<'static, Option<Vec<CapacitySample>>> {
    let review = |(history, pause): (History, Duration)| async move {
        sleep(pause).await;
        // The task that stores the samples logs why Postgres is away.
        let stored = history.last_samples().await.ok();
        let pause = if stored.is_some() { REVIEW_PERIOD } else { REVIEW_RETRY };
        Some((stored, (history, pause)))
    };
    stream::unfold((history, Duration::ZERO), review).boxed()
}

fn key(sample: &CapacitySample) -> (String, String) {
    (sample.node.clone(), sample.pool_id.clone())
}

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
        kind: pool.kind.into_str().into(),
        health: pool.health.into_str().into(),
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
    use berth_model::VolumeLimit;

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

    #[test]
    fn history_is_corrected_once_where_it_differs_from_the_reports() {
        let node = NodeName::from("a");
        let of = |name, driver, free| sample(&node, &pool(name, driver, free));
        let stored =
            |name, driver, free, time_unix_micros| CapacitySample { time_unix_micros, ..of(name, driver, free) };
        let stored = vec![
            stored("same", Driver::Local, 9, 1),
            stored("fuller", Driver::Local, 9, 1),
            stored("gone", Driver::Local, 9, 500),
            stored("unread", Driver::Linstor, 9, 1),
            CapacitySample { removed: true, ..stored("closed", Driver::Local, 9, 1) },
        ];
        let pools = [("same", 9), ("fuller", 4), ("lost", 2)].map(|(name, free)| pool(name, Driver::Local, free));
        let report = NodeReport {
            node: node.clone(),
            version: Default::default(),
            facts: Default::default(),
            pools: pools.into(),
        };
        let mut sent = Sent::default();
        sent.stamp(of("fuller", Driver::Local, 4), 50);

        let mut correct = |now| sent.corrections(stored.clone(), [&report].into_iter(), &[Driver::Linstor], now);
        let first = correct(100);
        let rows = Vec::from_iter(first.iter().map(|row| (row.pool_name.as_str(), row.time_unix_micros, row.removed)));
        assert_eq!(rows, [("fuller", 50, false), ("lost", 100, false), ("gone", 501, true)]);
        assert_eq!(correct(900), first);
    }
}
