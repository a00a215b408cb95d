//! The names and paths that docker-compose.yml and the playground's commands agree on.

use berth_model::Bytes;

/// The user of Berth's image.
pub const SERVICE_USER: u32 = 65532;
pub const SCHEDULER: &str = "berth";
pub const WORKLOAD_NAMESPACE: &str = "workload";

pub const API_HOST: &str = "kube-apiserver";
pub const API_PORT: u16 = 6443;

pub const CONFIG: &str = "/config";
pub const SERVICES_KUBECONFIG: &str = "/config/services.kubeconfig";
pub const SCHEDULER_KUBECONFIG: &str = "/config/scheduler.kubeconfig";
pub const POOLS_DIRECTORY: &str = "/pools";
pub const PROBE: &str = "/probe/busybox";
pub const HOST_DIRECTORY: &str = "/state";
pub const TUNNEL_DIRECTORY: &str = "/tunnel";

/// Each node, with its zone.
pub const NODES: [(&str, &str); 3] = [("node-1", "a"), ("node-2", "a"), ("node-3", "b")];

/// A pool of every node, and the class of the same name that draws on it.
#[derive(Clone, Copy, PartialEq)]
pub struct Pool {
    pub name: &'static str,
    pub budget: Bytes,
    pub policy: &'static str,
}

pub const FAST: Pool = Pool { name: "fast", budget: Bytes::mib(256), policy: "spread" };
pub const BULK: Pool = Pool { name: "bulk", budget: Bytes::mib(512), policy: "binpack" };
pub const POOLS: [Pool; 2] = [FAST, BULK];
