//! What the eviction API makes of a pod's disruption budgets.

use anyhow::Result;
use berth_filters::label_selector;
use berth_k8s::pod::{is_ready, phase};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;

/// Why the pod's eviction would be refused. If it `will_wait` for its node, its budget never gets that eviction back.
pub fn objection(pod: &Pod, budgets: &mut [PodDisruptionBudget], will_wait: bool) -> Result<Option<String>> {
    if phase(pod) == Some("Pending") {
        return Ok(None);
    }
    let mut covering = Vec::new();
    for budget in budgets.iter_mut().filter(|budget| budget.metadata.namespace == pod.metadata.namespace) {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(label_selector).transpose()?;
        covering.extend(selector.filter(|selector| selector.matches(pod.labels())).map(|_| budget));
    }
    Ok(match covering.as_mut_slice() {
        [] => None,
        [budget] if !allows(budget, pod) => Some(format!("disruption budget {} allows no eviction", budget.name_any())),
        [budget] => {
            for status in budget.status.iter_mut().filter(|_| will_wait && is_ready(pod)) {
                (status.disruptions_allowed, status.current_healthy) =
                    (status.disruptions_allowed - 1, status.current_healthy - 1);
            }
            None
        }
        several => {
            let names = Vec::from_iter(several.iter().map(|budget| budget.name_any())).join(", ");
            Some(format!("a pod with several disruption budgets cannot be evicted: {names}"))
        }
    })
}

fn allows(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let status = budget.status.clone().unwrap_or_default();
    let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    let is_healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    status.disruptions_allowed > 0 || (!is_ready(pod) && (policy == Some("AlwaysAllow") || is_healthy))
}
