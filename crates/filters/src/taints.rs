//! Taints and tolerations.

use k8s_openapi::api::core::v1::{Taint, Toleration};

/// The first taint that keeps a pod off the node. One that names its node meets no scheduler, only the kubelet.
pub fn repelling<'a>(taints: &'a [Taint], tolerations: &[Toleration], is_scheduled: bool) -> Option<&'a Taint> {
    let repels = |taint: &&Taint| taint.effect == "NoExecute" || (taint.effect == "NoSchedule" && is_scheduled);
    taints.iter().filter(repels).find(|taint| !tolerates(tolerations, taint))
}

pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        let [key, effect, value, operator, tainted] =
            [&toleration.key, &toleration.effect, &toleration.value, &toleration.operator, &taint.value]
                .map(|text| text.as_deref().unwrap_or_default());
        (effect.is_empty() || effect == taint.effect)
            && (key.is_empty() || key == taint.key)
            && (operator == "Exists" || (matches!(operator, "" | "Equal") && value == tainted))
    })
}
