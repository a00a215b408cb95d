//! Seats, which no scheduler sees and the webhook keeps. On paper each is a pod on its node.

use std::collections::HashSet;

use anyhow::Result;
use berth_crds::SeatSpec;
use berth_filters::Wants;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::Trial;
use crate::state::State;

impl Trial {
    pub(super) fn keep_seats(&mut self, state: &State) -> Result<()> {
        let mut seated = HashSet::new();
        for pod in state.pods.iter().filter(|pod| berth_k8s::pod::is_waiting(pod)) {
            if let Some(host) = self.seat_of(pod) {
                seated.insert(berth_k8s::address(&pod.metadata));
                self.cluster.host_mut(host).admit(Wants::of(pod)?);
            }
        }
        for seat in &state.seats {
            let wants = Wants::of(&occupant(&seat.spec)?)?;
            let Some(host) = self.position_of(seat.spec.node.as_str()).map(|host| self.cluster.host_mut(host)) else {
                continue;
            };
            // The pod that left may still be there, or its successor already.
            if !seated.contains(&wants.at) && host.residents().iter().all(|other| other.at != wants.at) {
                host.admit(wants);
            }
        }
        Ok(())
    }

    /// The host that a scheduler has chosen for a pod whose volumes are still being made, or for which it evicts others.
    pub(super) fn seat_of(&self, pod: &Pod) -> Option<usize> {
        let used = berth_k8s::pod::claims(pod);
        let claims = used.iter().filter_map(|used| self.capture.ledger.claim(&used.at));
        let selected = claims.filter(|claim| claim.volume.is_none()).find_map(|claim| claim.selected_node.as_ref());
        let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref());
        self.position_of(selected.map(|node| node.as_str()).or(nominated)?)
    }
}

fn occupant(seat: &SeatSpec) -> Result<Pod> {
    let requests = json!({"cpu": format!("{}m", seat.cpu_millis), "memory": seat.memory_bytes.to_string()});
    Ok(serde_json::from_value(json!({
        "metadata": {"namespace": seat.namespace, "name": seat.pod, "labels": seat.labels},
        "spec": {
            "priority": seat.priority,
            "containers": [{"name": "seat", "resources": {"requests": requests}}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": seat.anti_affinity}},
        },
    }))?)
}
