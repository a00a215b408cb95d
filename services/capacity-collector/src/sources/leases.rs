//! Which node agents are alive. A node's clock may be wrong, so only the time at which a renewal was seen counts.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;

const DEFAULT_DURATION: Duration = Duration::from_secs(40);

/// Leases by name.
#[derive(Default)]
pub struct Leases(HashMap<String, Renewal>);

struct Renewal {
    /// Compared only for equality, to tell a renewal from a repeat.
    stamp: Option<MicroTime>,
    seen: Instant,
    duration: Duration,
}

impl Leases {
    pub fn observe(&mut self, lease: Lease, now: Instant) {
        let name = lease.name_any();
        let spec = lease.spec.unwrap_or_default();
        let seen = self.0.get(&name).filter(|last| last.stamp == spec.renew_time).map_or(now, |last| last.seen);
        let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let duration = seconds.map_or(DEFAULT_DURATION, Duration::from_secs);
        self.0.insert(name, Renewal { stamp: spec.renew_time, seen, duration });
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn is_live(&self, name: &str, now: Instant) -> bool {
        self.0.get(name).is_some_and(|renewal| now.duration_since(renewal.seen) <= renewal.duration)
    }
}
