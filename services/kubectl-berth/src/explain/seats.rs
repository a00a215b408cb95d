//! The seat that is kept for a pod, and the one that it was turned away from.

use berth_crds::Seat;
use berth_model::Bytes;
use k8s_openapi::api::core::v1::Pod;

use super::{explanation::Explanation, failure::Failure};

/// How the API server quotes one of Berth's webhooks.
const DENIED: &str = r#".berth.storage" denied the request: "#;

/// Why the webhook refused the scheduler's last attempt, if it did.
pub fn refusal(pod: &Pod) -> Option<&str> {
    Some(Failure::of(pod)?.message.split_once(DENIED)?.1)
}

pub fn explain(seats: &[Seat], explanation: &mut Explanation, refusal: Option<&str>) {
    if let Some(refusal) = refusal {
        explanation
            .find("turned-away", format!("Berth refused its scheduler's last choice: {refusal}. It will try again."));
    }
    for seat in seats.iter().map(|seat| &seat.spec) {
        let (node, pod) = (&seat.node, format!("{}/{}", seat.namespace, seat.pod));
        let size = format!("{}m of CPU and {} of memory", seat.cpu_millis, Bytes::new(seat.memory_bytes));
        if seat.namespace == explanation.namespace && seat.pod == explanation.pod {
            explanation.find("seat-kept", format!("A seat of {size} is kept for it on {node}, beside its data."));
        } else if refusal.is_some_and(|refusal| refusal.split(' ').any(|word| word == pod)) {
            let text = format!(
                "That seat has {size} on {node}. It ends when {pod} is back, or its time is up, and gives way to a priority \
                 above {}.",
                seat.priority
            );
            explanation.find("seat", text);
        }
    }
}
