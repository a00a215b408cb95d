use std::{
    thread,
    time::{Duration, Instant},
};

use berth_model::Bytes;
use parking_lot::Mutex;

/// So that many small files do not each sleep for less than a timer can.
const BURST: Duration = Duration::from_millis(20);

/// Holds all who share it to one rate.
pub struct Throttle {
    per_second: Bytes,
    /// When all that was sent will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(per_second: Bytes) -> Self {
        Self { per_second, paid_at: Mutex::new(Instant::now()) }
    }

    pub fn pay(&self, bytes: u64) {
        thread::sleep(self.debt(bytes, Instant::now()));
    }

    fn debt(&self, bytes: u64, now: Instant) -> Duration {
        if self.per_second == Bytes::ZERO || bytes == 0 {
            return Duration::ZERO;
        }
        let paid_at = &mut *self.paid_at.lock();
        *paid_at = (*paid_at).max(now) + Duration::from_secs_f64(bytes as f64 / self.per_second.get() as f64);
        (*paid_at - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn senders_share_the_rate_and_idle_time_earns_nothing() {
        let throttle = Throttle::new(Bytes::new(1000));
        let later = Instant::now() + Duration::from_secs(60);
        assert_eq!([10, 990, 1000].map(|bytes| throttle.debt(bytes, later).as_millis()), [0, 980, 1980]);
        assert_eq!(Throttle::new(Bytes::ZERO).debt(u64::MAX, later), Duration::ZERO);
    }
}
