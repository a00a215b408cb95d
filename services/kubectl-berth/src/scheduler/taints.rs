//! Whether a pod puts up with a taint.

use k8s_openapi::api::core::v1::{Taint, Toleration};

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
