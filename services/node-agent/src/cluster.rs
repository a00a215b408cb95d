//! The agent's dealings with the Kubernetes API. Every watch selects this node's objects alone.

mod controller;
mod lease;
mod node_storage;
mod topology;
mod volume_writer;

use std::time::Duration;

use berth_model::NodeName;
use berth_runtime::Service;
use tokio::sync::watch;

pub use self::controller::Inputs;
use crate::volumes::SharedAllocator;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn start(service: &Service, node: NodeName, allocator: SharedAllocator, inputs: Inputs) {
    let (scanned_sender, scanned) = watch::channel(None);
    let (policy_sender, policy) = watch::channel(None);
    let (published_sender, published) = watch::channel(None);
    let (labels_sender, labels) = watch::channel(None);
    let pulse = lease::Pulse { published, allocator: allocator.clone(), scan_interval: inputs.scan_interval };
    let ready = service.gate("pools reported");
    service.spawn("lease", lease::renew(service.clone(), node.clone(), pulse, ready));
    service.spawn("topology", topology::label(service.kube(), node.clone(), labels_sender));
    service.spawn(
        "node storage",
        node_storage::publish(service.kube(), node.clone(), scanned, policy_sender, published_sender),
    );
    service.spawn(
        "volumes",
        controller::run(
            service.clone(),
            node,
            allocator,
            inputs,
            controller::Watched { policy, labels },
            scanned_sender,
        ),
    );
}
