//! What the eviction API makes of a pod's disruption budgets.

use anyhow::Result;
use berth_filters::label_selector;
use berth_k8s::pod::phase;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;

/// Why the pod's eviction would be refused now.
pub fn objection(pod: &Pod, budgets: &[PodDisruptionBudget]) -> Result<Option<String>> {
    if phase(pod) == Some("Pending") {
        return Ok(None);
    }
    let mut covering = Vec::new();
    for budget in budgets.iter().filter(|budget| budget.metadata.namespace == pod.metadata.namespace) {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(label_selector).transpose()?;
        covering.extend(selector.filter(|selector| selector.matches(pod.labels())).map(|_| budget));
    }
    Ok(match covering.as_slice() {
        [] => None,
        [budget] => {
            (!allows(budget, pod)).then(|| format!("disruption budget {} allows no eviction", budget.name_any()))
        }
        several => {
            let names = Vec::from_iter(several.iter().map(|budget| budget.name_any())).join(", ");
            Some(format!("a pod with several disruption budgets cannot be evicted: {names}"))
        }
    })
}

fn allows(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let status = budget.status.clone().unwrap_or_default();
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    let is_healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    status.disruptions_allowed > 0 || (!is_ready && (policy == Some("AlwaysAllow") || is_healthy))
}
