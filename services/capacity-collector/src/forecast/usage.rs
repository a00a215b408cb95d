//! What was taken from a pool, or from several, in each hour up to now.

use berth_history::Closing;
use berth_model::{Bytes, Driver, Pool, PoolKind};

pub const HOURS_A_DAY: usize = 24;
/// Four whole weeks, so that a weekly habit weighs the same on every day.
pub const WINDOW_HOURS: u16 = 28 * 24;

/// Bytes by the hour, oldest first, and negative where space came back. Changes and not levels, so that a pool which
/// joins a class half full adds no growth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage(pub Vec<f64>);

impl Usage {
    pub fn of(pool: &Pool, closings: &[Closing]) -> Self {
        let by_free = is_measured_by_free(pool);
        let level = |at: &Closing| if by_free { 0.0 } else { at.size_bytes as f64 } - at.free_bytes as f64;
        let hours = closings.first().map_or(0, |oldest| oldest.hours_ago);
        let mut taken = vec![0.0; hours];
        for (before, after) in closings.iter().zip(closings.iter().skip(1)) {
            if let Some(hour) = hours.checked_sub(after.hours_ago + 1) {
                taken[hour] += level(after) - level(before);
            }
        }
        Self(taken)
    }

    pub fn add(&mut self, other: &Self) {
        let missing = other.0.len().saturating_sub(self.0.len());
        self.0.splice(..0, std::iter::repeat_n(0.0, missing));
        self.0.iter_mut().rev().zip(other.0.iter().rev()).for_each(|(sum, taken)| *sum += taken);
    }

    /// Without the oldest hours that make no whole day.
    pub fn whole_days(&self) -> &[f64] {
        &self.0[self.0.len() % HOURS_A_DAY..]
    }
}

/// Size less free is blind to an added disk, which is wanted. But some pools have no size, and that of a Ceph pool or
/// a directory shrinks as its neighbours write. Neighbours in a shared space are pools too, and count for themselves.
fn is_measured_by_free(pool: &Pool) -> bool {
    pool.driver == Driver::Rbd
        || pool.size == Bytes::ZERO
        || (pool.kind == PoolKind::Directory && pool.shared.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::tests::pool;

    #[test]
    fn a_sample_holds_until_the_next_and_only_a_pool_with_a_fixed_size_ignores_an_added_disk() {
        let closings = [(4, 100, 50), (2, 100, 40), (0, 200, 135)];
        let closings =
            closings.map(|(hours_ago, size_bytes, free_bytes)| Closing { hours_ago, size_bytes, free_bytes });
        let usage = |driver| Usage::of(&pool("vg", driver, 1), &closings).0;
        assert_eq!(usage(Driver::Local), [0.0, 10.0, 0.0, 5.0]);
        assert_eq!(usage(Driver::Rbd), [0.0, 10.0, 0.0, -95.0]);
        assert_eq!(Usage::of(&pool("vg", Driver::Local, 1), &[]), Usage::default());
    }

    #[test]
    fn histories_of_different_lengths_meet_at_the_present() {
        let mut sum = Usage(vec![1.0]);
        sum.add(&Usage(vec![10.0, 20.0, 30.0]));
        sum.add(&Usage(vec![100.0, 200.0]));
        assert_eq!(sum.0, [10.0, 120.0, 231.0]);
    }
}
