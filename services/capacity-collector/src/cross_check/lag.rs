//! The bytes of new volumes that a driver's free space has not yet fallen by. A report can come before its volume's PV
//! or after it, and a deletion can hide a creation from it, so this is a balance and no list.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_model::{Bytes, Driver, NodeName, Pool, PoolKind, drivers::Reporting};

/// A fall in free space that no PV has followed for this long was not for one.
const CREDIT_LASTS: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reporter {
    pub driver: Driver,
    /// A node, or a class if the figures are from CSIStorageCapacity.
    pub of: String,
}

#[derive(Default)]
pub struct Lag {
    balances: HashMap<Reporter, Balance>,
    /// Some drivers publish a constant as their CSIStorageCapacity. These have shown that they do not.
    measuring: HashSet<Reporter>,
}

struct Balance {
    owed: i128,
    /// When the debt began, or the credit last changed.
    since: Instant,
}

impl Reporter {
    pub fn node(&self) -> Option<&str> {
        (self.driver.rules().reporting == Reporting::NodePlugin).then_some(&self.of)
    }

    fn of(pool: &Pool, node: &NodeName) -> Option<Self> {
        let of = match (pool.driver.rules().reporting, pool.kind) {
            (Reporting::NodePlugin, PoolKind::Thick) => node.as_str(),
            (Reporting::StorageCapacity, _) => pool.name.as_str(),
            _ => return None,
        };
        Some(Self { driver: pool.driver, of: of.into() })
    }
}

impl Lag {
    pub fn made(&mut self, reporter: &Reporter, bytes: Bytes, now: Instant) {
        if reporter.node().is_some() || self.measuring.contains(reporter) {
            self.add(reporter, bytes.get().into(), now);
        }
    }

    pub fn deleted(&mut self, reporter: &Reporter, bytes: Bytes, now: Instant) {
        self.add(reporter, -i128::from(bytes.get()), now);
    }

    /// Any new figure ends a debt, since it shows that the driver lives.
    pub fn report(&mut self, node: &NodeName, before: &[Pool], after: &[Pool], now: Instant) {
        let mut rises = HashMap::<Reporter, i128>::new();
        for (pools, sign) in [(before, -1), (after, 1)] {
            for (reporter, pool) in pools.iter().filter_map(|pool| Some((Reporter::of(pool, node)?, pool))) {
                *rises.entry(reporter).or_default() += sign * i128::from(pool.free.get());
            }
        }
        for (reporter, rise) in rises.into_iter().filter(|(_, rise)| *rise != 0) {
            let owed = self.balances.get(&reporter).map_or(0, |balance| balance.owed);
            self.add(&reporter, rise.min(-owed), now);
            if reporter.node().is_none() && rise < 0 && after.len() >= before.len() {
                self.measuring.insert(reporter);
            }
        }
    }

    /// Those that have been in debt for longer than `wait`, and since when.
    pub fn overdue(&mut self, wait: Duration, now: Instant) -> HashMap<Reporter, Instant> {
        self.balances.retain(|_, it| it.owed > 0 || (it.owed < 0 && now.duration_since(it.since) < CREDIT_LASTS));
        let late = self.balances.iter().filter(|(_, it)| it.owed > 0 && now.duration_since(it.since) > wait);
        late.map(|(reporter, balance)| (reporter.clone(), balance.since)).collect()
    }

    fn add(&mut self, reporter: &Reporter, bytes: i128, now: Instant) {
        let balance = self.balances.entry(reporter.clone()).or_insert(Balance { owed: 0, since: now });
        if balance.owed <= 0 || balance.owed + bytes <= 0 {
            balance.since = now;
        }
        balance.owed += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::tests::pool;

    #[derive(Clone, Copy)]
    enum Happens {
        Made(u64),
        Deleted(u64),
        Reports(u64),
        Waits(u64),
    }
    use Happens::{Deleted, Made, Reports, Waits};

    /// The pool starts with 30Gi free. It has its node's name, so that one reporter serves for every driver.
    fn is_stale(driver: Driver, story: &[Happens]) -> bool {
        let (mut lag, mut now, mut free) = (Lag::default(), Instant::now(), 30);
        let (reporter, wait) = (Reporter { driver, of: "a".into() }, Duration::from_secs(120));
        for happens in story {
            match *happens {
                Made(gib) => lag.made(&reporter, Bytes::gib(gib), now),
                Deleted(gib) => lag.deleted(&reporter, Bytes::gib(gib), now),
                Reports(gib) => {
                    let before = pool("a", driver, std::mem::replace(&mut free, gib));
                    lag.report(&"a".into(), &[before], &[pool("a", driver, gib)], now);
                }
                Waits(minutes) => now += Duration::from_secs(60 * minutes),
            }
            lag.overdue(wait, now);
        }
        lag.overdue(wait, now).contains_key(&reporter)
    }

    #[test]
    fn a_healthy_driver_is_never_stale_however_long_it_idles() {
        let stories: [&[Happens]; 6] = [
            &[],
            &[Made(5), Waits(1), Reports(25)],
            &[Reports(25), Waits(30), Made(5)],
            &[Reports(20), Made(5), Made(5)],
            &[Deleted(5), Made(5)],
            &[Made(5), Reports(26)],
        ];
        for (at, story) in stories.into_iter().enumerate() {
            for driver in [Driver::OpenEbsLvm, Driver::TopoLvm, Driver::Other] {
                assert!(!is_stale(driver, &[story, &[Waits(10_000)]].concat()), "story {at} of {driver}");
            }
        }
        assert!(!is_stale(Driver::Other, &[Made(5), Waits(10_000)]), "its figure may be a constant");
    }

    #[test]
    fn a_volume_that_is_never_reported_makes_it_stale_until_any_new_figure() {
        for driver in [Driver::OpenEbsLvm, Driver::TopoLvm, Driver::Other] {
            let stale_after = |more: &[Happens]| is_stale(driver, &[&[Reports(25), Made(5), Made(1)], more].concat());
            assert!(!stale_after(&[Waits(1)]));
            assert!(stale_after(&[Waits(1), Made(1), Waits(2)]), "a further volume does not restart the wait");
            assert!(stale_after(&[Waits(3), Reports(25)]), "the same figure is no news");
            assert!(!stale_after(&[Waits(3), Reports(29)]));
            assert!(
                is_stale(driver, &[Reports(10), Waits(61), Made(1), Waits(3)]),
                "outside use hides nothing for long"
            );
        }
    }
}
