//! Use of a pool from outside Kubernetes, worked out from reports that are late and list no volumes.

use berth_model::{Bytes, NodeName, PoolId};

/// Negative if PVs claim more than the pool holds, as after a disk is replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outside {
    pub bytes: Option<i128>,
    pub volumes: Option<i128>,
}

impl Outside {
    /// What is worth keeping across a restart.
    pub fn saved(&self) -> Option<Bytes> {
        self.bytes.map(|bytes| Bytes::new(u64::try_from(bytes).unwrap_or_default()))
    }
}

/// Keep this for `Ledger::restore_outside`; forget the pool if there are no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutsideChange {
    pub node: NodeName,
    pub pool: PoolId,
    pub bytes: Option<Bytes>,
}

/// A pool's figures in one unit: bytes, or a number of volumes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub size: i128,
    /// According to the report.
    pub used: i128,
    /// Every PV.
    pub pvs: i128,
    /// The PVs that the report must include: those that are older than any report and are not being deleted.
    pub old: i128,
    /// The part of `old` that was old already when the report arrived.
    pub old_before_report: i128,
    /// What the report may include besides: holds, and PVs that were deleted lately.
    pub in_flight: i128,
}

impl Figures {
    /// The estimate moves only as far as the figures force it, and starts from the most that they allow.
    pub fn estimate(self, last: Option<i128>) -> i128 {
        // Time alone never proves that a PV takes no space: the reports may have stopped.
        let floor = (self.used - self.old_before_report).min(0);
        let most = (self.used - self.old).min(self.size - self.pvs).max(floor);
        let least = self.used - self.pvs - self.in_flight;
        last.unwrap_or(most).max(least).min(most)
    }

    /// What is left, by this estimate and the PVs.
    pub fn left(self, outside: i128) -> u64 {
        u64::try_from(self.size - outside - self.pvs).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POOL: Figures = Figures { size: 100, used: 0, pvs: 20, old: 0, old_before_report: 0, in_flight: 0 };

    #[test]
    fn a_report_that_misses_new_volumes_does_not_lower_the_estimate() {
        assert_eq!([30, 50].map(|used| Figures { used, ..POOL }.estimate(Some(30))), [30; 2]);
    }

    #[test]
    fn the_estimate_follows_the_disk_once_the_volumes_are_old() {
        let figures = Figures { used: 50, old: 20, ..POOL };
        assert_eq!([None, Some(0), Some(70)].map(|last| figures.estimate(last)), [30; 3]);
    }

    #[test]
    fn only_a_newer_report_shows_that_old_volumes_take_no_space() {
        let silent = Figures { old: 20, ..POOL };
        let reported = Figures { old_before_report: 20, ..silent };
        assert_eq!([silent, reported].map(|figures| figures.left(figures.estimate(Some(0)))), [80, 100]);
    }
}
