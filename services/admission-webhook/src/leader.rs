//! Whether the scheduler has a leader, judged by when this process saw the Lease renewed.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;

pub struct Leader {
    /// The renewal time that was last read. The holder's clock wrote it, so only a change in it is trusted.
    renewed: Option<Timestamp>,
    live_until: Instant,
    patience: Duration,
}

impl Leader {
    pub fn new(patience: Duration, now: Instant) -> Self {
        Self { renewed: None, live_until: now, patience }
    }

    pub fn is_live(&self, now: Instant) -> bool {
        now < self.live_until
    }

    /// Whether there is one, or may soon be: a standby has to wait the Lease out, and a new install to start.
    pub fn is_awaited(&self, now: Instant) -> bool {
        now < self.live_until + self.patience
    }

    pub fn observe(&mut self, lease: LeaseSpec, now: Instant, unchanged_for: Duration) {
        let is_held = lease.holder_identity.is_some_and(|holder| !holder.is_empty());
        let Some(renewed) = lease.renew_time.filter(|_| is_held).map(|time| time.0) else {
            (self.renewed, self.live_until) = (None, self.live_until.min(now));
            return;
        };
        let age = match self.renewed.replace(renewed) {
            Some(before) if before == renewed => return,
            Some(_) => Duration::ZERO,
            // A Lease seen for the first time may be long dead.
            None => unchanged_for,
        };
        let term = lease.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or_default();
        self.live_until = now + Duration::from_secs(term).saturating_sub(age);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn only_a_renewal_keeps_a_leader_alive_however_wrong_its_clock() {
        let start = Instant::now();
        let mut leader = Leader::new(Duration::from_secs(60), start);
        assert!(!leader.is_live(start) && leader.is_awaited(start));
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut see = |holder: &str, renewed, second| {
            let lease = LeaseSpec {
                holder_identity: Some(holder.into()),
                renew_time: Some(MicroTime(time(renewed))),
                lease_duration_seconds: Some(15),
                ..LeaseSpec::default()
            };
            let now = start + Duration::from_secs(second);
            leader.observe(lease, now, Duration::from_secs(if second == 0 { 15 } else { 0 }));
            leader.is_live(now)
        };
        assert!(!see("a", 5, 0));
        assert!(see("a", 7, 2));
        assert!(see("a", 7, 16));
        assert!(!see("a", 7, 17));
        assert!(see("b", 9000, 18));
        assert!(!see("", 9001, 19));
        assert!(see("a", 1019, 20));
        assert!(!see("", 1020, 21) && !see("", 1020, 50));
        assert_eq!([80, 81].map(|second| leader.is_awaited(start + Duration::from_secs(second))), [true, false]);
    }
}
