//! Judges another's Lease by this process's own clock. No I/O.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[derive(Default)]
pub struct Observer {
    /// `None` while there is no Lease.
    version: Option<String>,
    /// The holder's own figure, since its flags may differ from ours.
    duration: Duration,
    changed: Option<Instant>,
}

impl Observer {
    /// Whether no process can still think that it leads. `now` is a time after the Lease was read.
    pub fn is_vacant(&mut self, lease: Option<&Lease>, now: Instant) -> bool {
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        if version != self.version {
            (self.version, self.changed) = (version, Some(now));
        }
        // Deleting a Lease does not stop its holder, so the last duration stands.
        if let Some(lease) = lease {
            let seconds = holder(lease).and(lease.spec.as_ref()).and_then(|spec| spec.lease_duration_seconds);
            self.duration = Duration::from_secs(seconds.unwrap_or_default().unsigned_abs().into());
        }
        self.changed.is_none_or(|changed| now.duration_since(changed) >= self.duration)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(version: &str, holder: &str) -> Option<Lease> {
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
        serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "spec": spec})).unwrap()
    }

    fn vacancies<const N: usize>(readings: [(u64, Option<Lease>); N]) -> [bool; N] {
        let (mut observer, start) = (Observer::default(), Instant::now());
        readings.map(|(second, lease)| observer.is_vacant(lease.as_ref(), start + Duration::from_secs(second)))
    }

    #[test]
    fn a_lease_lapses_by_the_observers_clock_whatever_time_it_shows() {
        let readings = [(0, "1"), (14, "2"), (28, "2"), (29, "2")].map(|(at, version)| (at, lease(version, "a")));
        assert_eq!(vacancies(readings), [false, false, false, true]);
    }

    #[test]
    fn a_new_or_released_lease_is_free_and_a_deleted_one_is_waited_out() {
        assert_eq!(vacancies([(0, None), (1, lease("1", "a")), (2, lease("2", ""))]), [true, false, true]);
        assert_eq!(vacancies([(0, lease("1", "a")), (10, None), (24, None), (25, None)]), [false, false, false, true]);
    }
}
