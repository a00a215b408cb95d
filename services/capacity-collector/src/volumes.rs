//! The current report of each volume, kept on the bus. A report takes a new version only when its replicas change.

use std::collections::{HashMap, HashSet};

use berth_bus::Writer;
use berth_model::{NodeName, Replica, Version, VolumeKey, VolumeReport};

pub struct Volumes {
    current: HashMap<VolumeKey, VolumeReport>,
    /// Taken over from an earlier collector, and not yet seen by a source.
    unconfirmed: HashSet<VolumeKey>,
    last: Version,
    writer: Writer<VolumeReport>,
}

impl Volumes {
    pub fn resume(earlier: Vec<VolumeReport>, clock: u64, writer: Writer<VolumeReport>) -> Self {
        let epoch = earlier.iter().map(|report| report.version.epoch.saturating_add(1)).fold(clock, u64::max);
        let current: HashMap<_, _> = earlier.into_iter().map(|report| (report.volume.clone(), report)).collect();
        current.values().for_each(|report| writer.put(report));
        Self { unconfirmed: current.keys().cloned().collect(), current, last: Version { epoch, sequence: 0 }, writer }
    }

    pub fn set(&mut self, volume: VolumeKey, replicas: Option<Vec<Replica>>) {
        self.unconfirmed.remove(&volume);
        let Some(mut replicas) = replicas else {
            self.current.remove(&volume);
            return self.writer.remove(&volume);
        };
        replicas.sort();
        if self.current.get(&volume).is_none_or(|report| report.replicas != replicas) {
            self.last.sequence += 1;
            let report = VolumeReport { volume: volume.clone(), version: self.last, replicas };
            self.writer.put(&report);
            self.current.insert(volume, report);
        }
    }

    /// For when every source has synced: what none of them has named is gone.
    pub fn drop_unconfirmed(&mut self) {
        std::mem::take(&mut self.unconfirmed).into_iter().for_each(|volume| self.set(volume, None));
    }

    /// The node of each replica.
    pub fn holders(&self) -> impl Iterator<Item = &NodeName> {
        self.current.values().flat_map(|report| &report.replicas).map(|replica| &replica.node)
    }

    pub fn complete(&self) {
        self.writer.complete();
    }

    /// See [`Reports::overtake`](crate::reports::Reports::overtake).
    pub fn overtake(&mut self) {
        let epoch = self.writer.highest_epoch();
        if epoch > self.last.epoch {
            self.last = Version { epoch: epoch.saturating_add(1), sequence: 0 };
            for report in self.current.values_mut() {
                report.version = self.last;
                self.writer.put(report);
            }
        }
    }
}
