//! Which node agents are alive. A node's clock may be wrong, so what it writes as the time is never read.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::ResourceExt;

const DEFAULT_DURATION: Duration = Duration::from_secs(40);

/// Leases by name.
#[derive(Default)]
pub struct Leases(HashMap<String, Renewal>);

struct Renewal {
    /// Compared only for equality, to tell a renewal from a repeat.
    stamp: Option<MicroTime>,
    seen: Instant,
    /// How old it was then.
    age: Duration,
    duration: Duration,
}

impl Leases {
    /// A Lease that is seen for the first time may be long dead. `server_time` is the API server's, which stamped it.
    pub fn observe(&mut self, lease: Lease, now: Instant, server_time: Option<Timestamp>) {
        let name = lease.name_any();
        let age = berth_k8s::unchanged_for(&lease.metadata, server_time);
        let spec = lease.spec.unwrap_or_default();
        let (seen, age) = match self.0.get(&name) {
            Some(last) if last.stamp == spec.renew_time => (last.seen, last.age),
            Some(_) => (now, Duration::ZERO),
            None => (now, age),
        };
        let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let duration = seconds.map_or(DEFAULT_DURATION, Duration::from_secs);
        self.0.insert(name, Renewal { stamp: spec.renew_time, seen, age, duration });
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn is_live(&self, name: &str, now: Instant) -> bool {
        self.0.get(name).is_some_and(|renewal| now.duration_since(renewal.seen) + renewal.age <= renewal.duration)
    }
}
