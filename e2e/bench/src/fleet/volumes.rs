//! Claims and what belongs to them, as Kubernetes and Berth leave them. They are dealt to nodes and classes in turn.

use berth_crds::LocalVolume;
use berth_e2e::fixtures;
use berth_model::{Bytes, Driver, keys};
use serde_json::{Value, json};

use super::{
    Size, class_name,
    nodes::{node_name, pool_id},
    stored::{CREATED, stored, uid},
};

pub const VOLUME_SIZE: Bytes = Bytes::gib(10);
const CLAIM: &str = "PersistentVolumeClaim";
const NAMESPACES: usize = 100;
/// Keeps the indices of held claims, and so their names and UIDs, apart from those of bound ones.
const FIRST_HELD: usize = 1 << 30;

pub fn volume_name(claim: usize) -> String {
    format!("pvc-{}", uid(CLAIM, claim))
}

fn claim_name(index: usize) -> String {
    format!("data-database-{index}")
}

fn namespace(index: usize) -> String {
    format!("team-{}", index % NAMESPACES)
}

fn planned_claim(index: usize, size: Size) -> Value {
    let (name, node) = (claim_name(index), index % size.nodes);
    let class = class_name(index % size.classes);
    let mut claim = fixtures::claim_on(&node_name(node), &name, &class, &VOLUME_SIZE.to_quantity());
    let volume = json!({"claim": name, "uid": uid(CLAIM, index), "pool": pool_id(node), "bytes": VOLUME_SIZE.get()});
    let metadata = &mut claim["metadata"];
    metadata["namespace"] = namespace(index).into();
    metadata["labels"] = json!({"app.kubernetes.io/name": "database"});
    metadata["finalizers"] = json!(["kubernetes.io/pvc-protection"]);
    metadata["annotations"][keys::PLAN] = json!({"node": node_name(node), "volumes": [volume]}).to_string().into();
    metadata["annotations"]["volume.kubernetes.io/storage-provisioner"] = Driver::Local.name().into();
    claim["spec"]["volumeMode"] = "Filesystem".into();
    claim["status"] = json!({"phase": "Pending"});
    claim
}

pub fn held_claim(hold: usize, size: Size) -> Value {
    stored(planned_claim(FIRST_HELD + hold, size), FIRST_HELD + hold, "kube-scheduler")
}

pub fn pending_pod(hold: usize) -> Value {
    let index = FIRST_HELD + hold;
    let mut pod = fixtures::pod(&format!("database-{index}"), &[&claim_name(index)]);
    pod["metadata"]["namespace"] = namespace(index).into();
    pod["status"] = json!({"phase": "Pending"});
    stored(pod, index, "kube-controller-manager")
}

pub fn bound_claim(index: usize, size: Size) -> Value {
    let mut claim = planned_claim(index, size);
    claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
    claim["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] = "yes".into();
    claim["spec"]["volumeName"] = volume_name(index).into();
    claim["status"] =
        json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": VOLUME_SIZE.to_quantity()}});
    stored(claim, index, "kube-controller-manager")
}

fn claim_reference(index: usize) -> Value {
    json!({"namespace": namespace(index), "name": claim_name(index), "uid": uid(CLAIM, index)})
}

pub fn persistent_volume(index: usize, size: Size) -> Value {
    let (name, node, driver) = (volume_name(index), node_name(index % size.nodes), Driver::Local.name());
    let on_node = json!({"matchExpressions": [{"key": keys::NODE_TOPOLOGY, "operator": "In", "values": [node]}]});
    let attributes = json!({keys::POOL_ID: pool_id(index % size.nodes), keys::NODE_TOPOLOGY: node});
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "annotations": {"pv.kubernetes.io/provisioned-by": driver},
            "labels": {
                "berth.storage/volume": name,
                "berth.storage/claim-namespace": namespace(index),
                "berth.storage/claim-name": claim_name(index),
                keys::NODE_TOPOLOGY: node,
            },
            "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-protection"],
        },
        "spec": {
            "capacity": {"storage": VOLUME_SIZE.to_quantity()},
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Filesystem",
            "storageClassName": class_name(index % size.classes),
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": claim_reference(index),
            "csi": {"driver": driver, "volumeHandle": name, "volumeAttributes": attributes},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
        "status": {"phase": "Bound", "lastPhaseTransitionTime": CREATED},
    });
    stored(volume, index, "provisioner")
}

pub fn local_volume(index: usize, size: Size) -> Value {
    let (node, bytes) = (index % size.nodes, VOLUME_SIZE.get());
    let ready = json!({
        "type": LocalVolume::READY, "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": CREATED,
    });
    let volume = json!({
        "apiVersion": "berth.storage/v1",
        "kind": "LocalVolume",
        "metadata": {"name": volume_name(index), "generation": 2, "finalizers": [LocalVolume::FINALIZER]},
        "spec": {
            "node": node_name(node), "poolId": pool_id(node), "bytes": bytes, "intent": "Keep",
            "claim": claim_reference(index),
        },
        "status": {"phase": "Ready", "bytes": bytes, "poolName": "fast", "conditions": [ready]},
    });
    stored(volume, index, "provisioner")
}
