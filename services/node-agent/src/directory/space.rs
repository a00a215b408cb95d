//! How much of a filesystem its pools may promise. Arithmetic only.

use berth_model::Bytes;

use super::{Filesystem, GRANULARITY};

/// Neither figure moves when a volume is made, filled or erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// What the pools could promise if nothing else used the filesystem.
    size: Bytes,
    /// What they can promise in all, past promises included.
    ceiling: Bytes,
}

impl Extent {
    /// `written` is data known to lie within promises, which must not count twice.
    pub fn of(filesystem: &Filesystem, keep_free: Bytes, written: Bytes) -> Self {
        Self {
            size: filesystem.used + filesystem.available - keep_free,
            ceiling: filesystem.available + written - keep_free,
        }
    }
}

/// The change in a filesystem of this size that is not worth telling anyone about.
pub fn noise(size: Bytes) -> Bytes {
    Bytes::new(size.get() / 512).clamp(GRANULARITY, Bytes::gib(1))
}

/// Holds figures still while the filesystem wobbles. They are never above the truth, nor two noises below it.
#[derive(Default)]
pub struct Damper(Option<Extent>);

impl Damper {
    pub fn settle(&mut self, exact: Extent) -> Extent {
        let noise = noise(exact.size);
        let settle = |told: Option<Bytes>, exact: Bytes| {
            told.filter(|told| (exact - noise * 2..=exact).contains(told))
                .unwrap_or((exact - noise).round_down_to(GRANULARITY))
        };
        let ceiling = settle(self.0.map(|told| told.ceiling), exact.ceiling);
        let size = settle(self.0.map(|told| told.size), exact.size).max(ceiling);
        *self.0.insert(Extent { size, ceiling })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub size: Bytes,
    pub free: Bytes,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Division {
    pub shares: Vec<Share>,
    /// The room that the pools compete for. `None` if all their shares can be taken at once.
    pub shared: Option<Bytes>,
    /// False while budgets are the only limit, and so nothing else on the filesystem shows in the shares.
    pub is_limited_by_filesystem: bool,
}

/// Takes each pool's budget and the bytes that it has promised.
pub fn divide(extent: Extent, pools: &[(Option<Bytes>, Bytes)]) -> Division {
    let room = extent.ceiling - pools.iter().map(|(_, promised)| *promised).sum();
    let unspent = |(budget, promised): &(Option<Bytes>, Bytes)| budget.map_or(Bytes::MAX, |budget| budget - *promised);
    let is_limited_by_filesystem = pools.iter().map(unspent).sum::<Bytes>() > room;
    let share =
        |pool: &(Option<Bytes>, Bytes)| Share { size: pool.0.unwrap_or(extent.size), free: unspent(pool).min(room) };
    Division {
        shares: pools.iter().map(share).collect(),
        shared: (is_limited_by_filesystem && pools.len() > 1).then_some(room),
        is_limited_by_filesystem,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wobble_is_hidden_but_a_loss_never_is() {
        let mut damper = Damper::default();
        let mut told = |mib| damper.settle(Extent { size: Bytes::gib(512), ceiling: Bytes::mib(mib) }).ceiling;
        let first = told(100_000);
        for mib in [100_900, 99_100, 100_001] {
            assert_eq!(told(mib), first);
        }
        for mib in (0..100_000).rev().step_by(333).chain((0..100_000).step_by(777)) {
            let told = told(mib);
            assert!(told <= Bytes::mib(mib) && Bytes::mib(mib) - told <= Bytes::gib(2), "{told} of {mib}Mi");
        }
    }
}
