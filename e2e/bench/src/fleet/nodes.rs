//! A node as its kubelet and its agent describe it.

use berth_crds::{agent_lease_labels, agent_lease_name};
use berth_e2e::{NAMESPACE, fixtures};
use berth_model::{Bytes, Driver, keys};
use serde_json::{Value, json};

use super::{
    Size,
    stored::{CREATED, scramble, stored, uid},
    volumes::{VOLUME_SIZE, volume_name},
};

const IMAGES: usize = 20;
/// No agent runs to renew them, and they are stored as written long ago.
const LEASE_SECONDS: i32 = i32::MAX;

pub fn node_name(index: usize) -> String {
    format!("worker-{:08x}.eu-west-1.internal", scramble(index))
}

/// The pool that holds a node's volumes.
pub fn pool_id(node: usize) -> String {
    uid("fast", node)
}

pub fn node(index: usize) -> Value {
    let (name, zone) = (node_name(index), format!("eu-west-1{}", ["a", "b", "c"][index % 3]));
    let mut node = fixtures::node(&name);
    node["metadata"]["labels"] = json!({
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/instance-type": "storage.4xlarge",
        "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "storage.4xlarge",
        "node-role.kubernetes.io/worker": "",
        keys::REGION[0]: "eu-west-1",
        keys::ZONE[0]: zone,
        keys::RACK[1]: format!("rack-{}", index % 150),
        keys::NODE_TOPOLOGY: name,
    });
    node["metadata"]["annotations"] = json!({
        "csi.volume.kubernetes.io/nodeid": json!({Driver::Local.name(): name}).to_string(),
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    });
    let subnet = format!("{}.{}", index / 256, index % 256);
    node["spec"] = json!({"podCIDR": format!("10.{subnet}.0/24"), "providerID": format!("metal:///{zone}/{name}")});
    let condition = |(kind, status, reason): (&str, &str, &str)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": format!("the kubelet reports {reason}"),
            "lastHeartbeatTime": CREATED, "lastTransitionTime": CREATED,
        })
    };
    let conditions = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    let image = |image: usize| {
        let repository = format!("registry.example/team/service-{image}");
        let names = [format!("{repository}@sha256:{:064x}", scramble(image)), format!("{repository}:v1.{image}.0")];
        json!({"names": names, "sizeBytes": 50_000_000 + image})
    };
    let status = &mut node["status"];
    status["conditions"] = conditions.into_iter().map(condition).collect();
    status["images"] = (0..IMAGES).map(image).collect();
    status["addresses"] =
        json!([{"type": "InternalIP", "address": format!("172.16.{subnet}")}, {"type": "Hostname", "address": name}]);
    status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": 10250}});
    status["nodeInfo"] = json!({
        "architecture": "amd64", "operatingSystem": "linux", "osImage": "Debian GNU/Linux 12 (bookworm)",
        "bootID": uid("boot", index), "machineID": uid("machine", index), "systemUUID": uid("system", index),
        "containerRuntimeVersion": "containerd://2.1.4", "kernelVersion": "6.1.0-40-amd64",
        "kubeletVersion": "v1.34.1", "kubeProxyVersion": "",
    });
    stored(node, index, "kubelet")
}

/// Of its two volume groups. They differ from node to node.
pub fn pool_sizes(node: usize) -> [Bytes; 2] {
    [1024, 2048].map(|gib| Bytes::gib(gib + u64::from(scramble(node)) % gib))
}

pub fn storage(index: usize, size: Size) -> Value {
    let pool = |name: &str, bytes: Bytes, volumes: Vec<Value>| {
        let bytes = bytes.get();
        let free = bytes.saturating_sub(VOLUME_SIZE.get() * volumes.len() as u64);
        json!({
            "name": name, "id": uid(name, index), "kind": "thick", "location": name, "health": "healthy",
            "sizeBytes": bytes, "freeBytes": free, "granularityBytes": Bytes::mib(4).get(), "sizeEnforced": true,
            "volumes": volumes,
        })
    };
    let [fast, bulk] = pool_sizes(index);
    let listed = |claim| json!({"name": volume_name(claim), "bytes": VOLUME_SIZE.get()});
    let volumes = (index..size.bound_claims).step_by(size.nodes).map(listed).collect();
    let storage = json!({
        "apiVersion": "berth.storage/v1",
        "kind": "NodeStorage",
        "metadata": {"name": node_name(index), "generation": 1},
        "spec": {},
        "status": {"pools": [pool("fast", fast, volumes), pool("bulk", bulk, Vec::new())]},
    });
    stored(storage, index, "node-agent")
}

pub fn lease(index: usize) -> Value {
    let node = node_name(index);
    let renewed = CREATED.replace('Z', ".000000Z");
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": agent_lease_name(&node), "namespace": NAMESPACE, "labels": agent_lease_labels(&node)},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": renewed},
    });
    stored(lease, index, "node-agent")
}
