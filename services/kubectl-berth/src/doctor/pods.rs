//! Pods with managed claims that Berth's scheduler does not see.

use std::collections::HashSet;

use berth_k8s::pod::scheduler;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use super::{
    checkup::{Check, Status},
    scheduler::PASS_CONFIG,
    wiring,
};
use crate::output::count;

/// How long a pod may go without a word from a scheduler that has never spoken, and from one that has.
const UNKNOWN_SCHEDULER_WAIT: SignedDuration = SignedDuration::from_secs(5);
const KNOWN_SCHEDULER_WAIT: SignedDuration = SignedDuration::from_mins(2);

/// `ours` are the names of the scheduler that has the gateway, if they are known.
pub fn check(
    pods: &[Pod],
    claims: &[PersistentVolumeClaim],
    classes: &[StorageClass],
    ours: Option<&[String]>,
    now: Timestamp,
) -> Check {
    let managed = with_managed_claims(pods, claims, classes);
    let mut check = Check::new(format!("{} with managed claims", count(managed.len(), "pod")));
    let alive: HashSet<&str> = pods.iter().filter(|pod| is_answered(pod)).map(scheduler).collect();
    let remedy = match ours.and_then(<[_]>::first) {
        Some(name) => format!("Set schedulerName: {name} or use the admission webhook, and make the pods again."),
        None => "Name the scheduler that has the gateway in schedulerName, and make the pods again.".into(),
    };
    for pod in managed {
        let (name, at) = (scheduler(pod), berth_k8s::address(&pod.metadata));
        let is_ours = ours.map(|ours| ours.iter().any(|ours| ours == name));
        let is_placed = berth_k8s::pod::node(pod).is_some();
        let wait =
            if is_ours == Some(true) || alive.contains(name) { KNOWN_SCHEDULER_WAIT } else { UNKNOWN_SCHEDULER_WAIT };
        let has_waited = pod.creation_timestamp().is_some_and(|made| now.duration_since(made.0) > wait);
        let finding = match is_ours {
            _ if has_waited && !is_placed && !is_answered(pod) => check.note(
                Status::Fault,
                format!("no scheduler named {name} has taken up these pods"),
                if is_ours == Some(true) { "See the scheduler's log." } else { &remedy },
            ),
            Some(false) if is_placed => {
                check.note(Status::Warning, format!("placed without Berth, as pods of {name}"), &remedy)
            }
            Some(false) => check.note(Status::Fault, format!("waiting for {name}, which holds no room"), &remedy),
            Some(true) => continue,
            None => {
                check.note(Status::Unknown, "it is not known which scheduler has the gateway", PASS_CONFIG);
                continue;
            }
        };
        finding.about(&at).run(&["berth", "explain", "-n", &at.namespace, &at.name]);
    }
    check
}

fn with_managed_claims<'a>(
    pods: &'a [Pod],
    claims: &[PersistentVolumeClaim],
    classes: &[StorageClass],
) -> Vec<&'a Pod> {
    let classes = classes.iter().filter_map(|class| berth_k8s::class::parse(class).ok()?);
    let classes: HashSet<_> = classes.filter(|class| class.managed).map(|class| class.name).collect();
    let is_managed =
        |claim: &&PersistentVolumeClaim| berth_k8s::claim::class(claim).is_some_and(|it| classes.contains(it));
    let claims: HashSet<_> = claims.iter().filter(is_managed).map(|it| berth_k8s::address(&it.metadata)).collect();
    let has_ended = |pod: &Pod| pod.metadata.deletion_timestamp.is_some() || berth_k8s::pod::has_ended(pod);
    let uses_one = |pod: &Pod| berth_k8s::pod::claims(pod).iter().any(|claim| claims.contains(&claim.at));
    // The default scheduler places Berth's own pods, so that they start without Berth.
    pods.iter().filter(|pod| !has_ended(pod) && wiring::component(*pod).is_none() && uses_one(pod)).collect()
}

fn is_answered(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "PodScheduled")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::trial::fixtures::*;

    #[test]
    fn berths_own_postgres_may_be_placed_without_berth() {
        let labels = json!({"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "postgres"});
        let findings = |pod| {
            let state = state(&[("a", &[1])], &[&bound("data", "1Gi", "a")[..], &[pod]].concat());
            check(&state.pods, &state.claims, &state.classes, Some(&["berth".into()]), Timestamp::UNIX_EPOCH)
                .findings
                .len()
        };
        let tenant = running("db", "a", &["data"]);
        assert_eq!([findings(with(&tenant, [("metadata/labels", labels)])), findings(tenant)], [0, 1]);
    }
}
