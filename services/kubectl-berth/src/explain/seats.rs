//! The seat that is kept for a pod, and the one that it was turned away from.

use berth_crds::Seat;
use berth_model::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use super::{explanation::Explanation, failure::Failure};
use crate::{advice::Problem, context::Context};

/// How the API server quotes one of Berth's webhooks.
const DENIED: &str = r#".berth.storage" denied the request: "#;

/// Why the webhook refused the scheduler's last attempt, if it did.
pub fn refusal(pod: &Pod) -> Option<&str> {
    Some(Failure::of(pod)?.message.split_once(DENIED)?.1)
}

pub async fn explain(context: &Context, explanation: &mut Explanation, refusal: Option<&str>) {
    let seats = match Api::<Seat>::all(context.kube()).list(&Default::default()).await {
        Ok(list) => Vec::from_iter(list.into_iter().map(|seat| seat.spec)),
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => {
            explanation.notes.push(format!("Seats cannot be read: {}", Problem::of(&error.into())));
            Vec::new()
        }
    };
    if let Some(refusal) = refusal {
        explanation
            .find("turned-away", format!("Berth refused its scheduler's last choice: {refusal}. It will try again."));
    }
    for seat in seats {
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
