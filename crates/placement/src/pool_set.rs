use std::ops::{BitOr, BitOrAssign};

use berth_model::MAX_POOLS_PER_NODE;

/// Some of a node's pools, by their position in its report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolSet(u64);

impl PoolSet {
    /// Empty for a position past the limit on pools.
    pub fn only(pool: usize) -> Self {
        Self(if pool < MAX_POOLS_PER_NODE { 1 << pool } else { 0 })
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn contains(self, pool: usize) -> bool {
        self.meets(Self::only(pool))
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let nonzero = |bits: u64| (bits != 0).then_some(bits);
        std::iter::successors(nonzero(self.0), move |bits| nonzero(bits & (bits - 1)))
            .map(|bits| bits.trailing_zeros() as usize)
    }
}

impl FromIterator<usize> for PoolSet {
    fn from_iter<I: IntoIterator<Item = usize>>(pools: I) -> Self {
        pools.into_iter().map(Self::only).fold(Self::default(), BitOr::bitor)
    }
}

impl BitOr for PoolSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for PoolSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
