//! Volumes that cannot grow, and PVs that do not go.

use std::collections::HashMap;

use berth_k8s::{address, claim, pv};
use berth_model::Driver;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::checkup::{Check, Status};
use crate::output::count;

/// Erasing takes a while, and so does a resize of which the driver says nothing.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
const GROW: &str = "This gives the figures, and says how much room to add, what size would fit, or where to move it.";
const BOUND: &str =
    "Each goes once its claim is deleted, and its reclaim policy then applies. This keeps the data in that case.";
const RELEASED: &str =
    "Its driver cannot erase it, most often since its node or disk is away. This shows the driver's events.";

pub fn check(claims: &[PersistentVolumeClaim], volumes: &[PersistentVolume], now: Timestamp) -> Check {
    let is_followed =
        |volume: &&PersistentVolume| pv::csi(volume).is_some_and(|csi| Driver::named(&csi.driver).is_some());
    let by_name = HashMap::<_, _>::from_iter(volumes.iter().filter(is_followed).map(|it| (it.name_any(), it)));
    let mut check = Check::new(count(by_name.len(), "PersistentVolume"));
    for (object, volume) in claims.iter().filter_map(|it| Some((it, by_name.get(claim::pv(it)?)?))) {
        let is_short = claim::request(object).and_then(Result::ok) > pv::capacity(volume);
        let is_old = berth_k8s::unchanged_for(&object.metadata, Some(now)) > PATIENCE.unsigned_abs();
        if let Some(cause) = claim::resize_error(object).or((is_short && is_old).then_some("its driver has not acted"))
        {
            let at = address(&object.metadata);
            let finding = check.note(Status::Fault, "growth is stuck", GROW).about(format!("{at} ({cause})"));
            finding.run(&["berth", "explain", "-n", &at.namespace, &format!("pvc/{}", at.name)]);
        }
    }
    for volume in volumes.iter().filter(is_followed) {
        let (Some(deleted), name) = (&volume.metadata.deletion_timestamp, volume.name_any()) else { continue };
        match pv::bound_claim(volume) {
            Some(link) => {
                let finding = check
                    .note(Status::Warning, "terminating, but still bound to a claim", BOUND)
                    .about(format!("{name} of {}", link.at));
                finding.run(&["patch", "pv", &name, "-p", r#"{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}"#]);
            }
            None if now.duration_since(deleted.0) > PATIENCE => {
                check.note(Status::Fault, "stuck terminating", RELEASED).about(&name).run(&["describe", "pv", &name]);
            }
            None => {}
        }
    }
    check
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::trial::fixtures::{bound, with};

    #[test]
    fn a_released_volume_and_a_silent_resize_are_stuck_only_after_a_while() {
        const THEN: &str = "2026-01-01T00:00:00Z";
        let [claim, volume] = bound("data", "1Gi", "a");
        let raised =
            [("spec/resources/requests/storage", json!("2Gi")), ("metadata/managedFields", json!([{"time": THEN}]))];
        let released = [("metadata/deletionTimestamp", json!(THEN)), ("status/phase", json!("Released"))];
        let (claim, volume) =
            ([from_value(with(&claim, raised)).unwrap()], [from_value(with(&volume, released)).unwrap()]);
        let after = |minutes| {
            let now = THEN.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
            Vec::from_iter(check(&claim, &volume, now).findings.into_iter().map(|finding| finding.message))
        };
        assert_eq!((after(1).len(), after(6)), (0, vec!["growth is stuck".into(), "stuck terminating".into()]));
    }
}
