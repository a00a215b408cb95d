//! Why Berth has not been asked about a pod.

use std::collections::BTreeSet;

use berth_k8s::pod::scheduler;
use berth_model::ClassEntry;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Live, explanation::Explanation};
use crate::output::some_of;

/// Finds what keeps a pending pod from every scheduler's filters.
pub fn blockers(explanation: &mut Explanation, pod: &Pod, live: Option<&Live>) {
    if pod.metadata.deletion_timestamp.is_some() || berth_k8s::pod::has_ended(pod) {
        return explanation.find("ended", "It has ended or is being deleted, so no scheduler will place it.");
    }
    let gates = Vec::from_iter(pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).flatten());
    if !gates.is_empty() {
        let names = some_of(gates.iter().map(|gate| &gate.name), usize::MAX);
        explanation.find("gated", format!("No scheduler looks at it until its scheduling gates are removed: {names}."));
    }
    let Some(Live { capture, wanted, .. }) = live else { return };
    for used in &wanted.claims {
        let name = &used.at.name;
        let (code, text) = match capture.ledger.claim(&used.at) {
            None if used.ephemeral => (
                "missing-claim",
                format!("Its ephemeral claim {name} has not been made. The pod's events say why not."),
            ),
            None => ("missing-claim", format!("Claim {name} does not exist. Create it, or correct the pod.")),
            Some(claim) if claim.deleting => {
                ("missing-claim", format!("Claim {name} is being deleted. Create it again once it has gone."))
            }
            Some(claim) if used.ephemeral && claim.owner.as_ref() != Some(&wanted.uid) => {
                ("missing-claim", format!("Claim {name} belongs to another pod. Delete it, or rename this pod."))
            }
            Some(claim) => {
                let Some(class) = claim.class.as_ref().filter(|_| claim.volume.is_none()) else { continue };
                match capture.classes.get(class.as_str()).map(berth_k8s::class::read) {
                    None => (
                        "missing-class",
                        format!(
                            "Claim {name} names storage class {class}, which does not exist. Create the class, or \
                             recreate the claim with one that `kubectl get storageclass` lists."
                        ),
                    ),
                    Some(ClassEntry::Invalid(cause)) => (
                        "invalid-class",
                        format!("Storage class {class} of claim {name} is not valid: {cause}. Recreate the class."),
                    ),
                    Some(ClassEntry::Known(_) | ClassEntry::Foreign) => continue,
                }
            }
        };
        explanation.find(code, text);
    }
}

/// Says so if the schedulers that are known to ask Berth are not the pod's.
pub fn other_scheduler(explanation: &mut Explanation, pod: &Pod, live: &Live) -> bool {
    let is_known = |other: &&Pod| other.uid().is_some_and(|uid| live.recent_pods.contains(&uid));
    let asking = BTreeSet::from_iter(live.pods.iter().filter(is_known).map(scheduler));
    let own = scheduler(pod);
    let Some(first) = asking.first().filter(|_| !asking.contains(own)) else { return false };
    let text = format!(
        "Its scheduler is {own}, but Berth's recent decisions are all for pods of {}. To use Berth, recreate the pod \
         with schedulerName: {first}.",
        some_of(&asking, usize::MAX)
    );
    explanation.find("other-scheduler", text);
    true
}

/// For a placed pod that has no decision.
pub fn placed(explanation: &mut Explanation, pod: &Pod, live: Option<&Live>, has_history: bool) {
    if let Some(live) = live {
        let Live { capture, wanted, .. } = live;
        let claims = wanted.claims.iter().filter_map(|used| capture.ledger.claim(&used.at));
        let is_managed = |class: &str| matches!(capture.classes.get(class).map(berth_k8s::class::read), Some(ClassEntry::Known(it)) if it.managed);
        let managed = Vec::from_iter(claims.filter(|it| it.class.as_ref().is_some_and(|it| is_managed(it.as_str()))));
        if managed.is_empty() {
            let text = "It has no claim of a class that Berth manages, so Berth had no part in placing it.";
            return explanation.find("no-managed-claim", text);
        }
        if other_scheduler(explanation, pod, live) {
            return;
        }
        let mut volumes = managed.iter().map(|claim| capture.volumes.get(claim.volume.as_ref()?.as_str()));
        if volumes.all(|volume| volume.is_some_and(|volume| volume.creation_timestamp() < pod.creation_timestamp())) {
            let text = "Its volumes existed before it did. It needed no room, and went where they can be reached.";
            return explanation.find("volumes-existed", text);
        }
    }
    let text = match has_history {
        true => format!(
            "No decision is stored for it. History may be lagging or have expired, the pod may have named its node or \
             bound existing volumes, or scheduler {} does not ask Berth; `kubectl berth doctor` checks that.",
            scheduler(pod)
        ),
        false => "Why it went there cannot be told without the history of decisions.".into(),
    };
    explanation.find("no-decision", text);
}
