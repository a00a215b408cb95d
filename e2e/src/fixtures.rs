//! Objects as JSON, to be adjusted by indexing and passed to [`Objects::create`](crate::Objects::create).

use berth_model::{Driver, keys};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// With `tracks_capacity`, the scheduler checks each of the driver's claims against CSIStorageCapacity.
pub fn csi_driver(driver: Driver, tracks_capacity: bool) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": {"name": driver.name()},
        "spec": {"attachRequired": false, "fsGroupPolicy": "File", "storageCapacity": tracks_capacity},
    })
}

/// A ready node with 16 processors and no kubelet.
pub fn node(name: &str) -> Value {
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let label = berth_crds::topology_value(name);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": label, keys::NODE_TOPOLOGY: label}},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A class that waits for the first consumer.
pub fn class(name: &str, driver: Driver, parameters: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": driver.name(),
        "volumeBindingMode": "WaitForFirstConsumer",
        "parameters": parameters,
    })
}

pub fn claim(name: &str, class: &str, size: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": claim_spec(class, size),
    })
}

pub fn raw_claim(name: &str, class: &str, size: &str) -> Value {
    let mut claim = claim(name, class, size);
    claim["spec"]["volumeMode"] = json!("Block");
    claim
}

/// A claim that has been given a node, as the scheduler would leave it.
pub fn claim_on(node: &str, name: &str, class: &str, size: &str) -> Value {
    let mut claim = claim(name, class, size);
    claim["metadata"]["annotations"] = json!({keys::SELECTED_NODE: node});
    claim
}

pub fn pod(name: &str, claims: &[&str]) -> Value {
    let volume = |(index, claim)| json!({"name": format!("v{index}"), "persistentVolumeClaim": {"claimName": claim}});
    let mut spec = pod_spec();
    spec["volumes"] = claims.iter().enumerate().map(volume).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

/// A pod, after its claims `NAME-0`, `NAME-1` and so on.
pub fn pod_with_claims(name: &str, class: &str, sizes: &[&str]) -> Vec<Value> {
    let names: Vec<_> = (0..sizes.len()).map(|index| format!("{name}-{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    names.iter().zip(sizes).map(|(name, size)| claim(name, class, size)).chain([pod(name, &names)]).collect()
}

/// Its pods are `NAME-0` onward, with claims `v0-NAME-0` onward. They start together, as none ever becomes ready.
pub fn stateful_set(name: &str, replicas: u32, class: &str, sizes: &[&str]) -> Value {
    let template = |(index, size): (usize, &&str)| json!({"metadata": {"name": format!("v{index}")}, "spec": claim_spec(class, size)});
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "replicas": replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec()},
            "volumeClaimTemplates": sizes.iter().enumerate().map(template).collect::<Value>(),
        },
    })
}

/// Sends every new pod to a webhook at this URL, which adds the `caBundle` itself.
pub fn webhook_configuration(url: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "berth"},
        "webhooks": [{
            "name": "scheduler.berth.storage",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "clientConfig": {"url": url},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    })
}

fn claim_spec(class: &str, size: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

fn pod_spec() -> Value {
    let requests = json!({"cpu": "100m", "memory": "128Mi"});
    json!({
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "main", "image": "never-pulled", "resources": {"requests": requests}}],
    })
}

/// A CRD that takes any content.
pub fn definition(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "names": {"plural": plural, "kind": kind},
            "scope": scope,
            "versions": [{"name": version, "schema": schema, "served": true, "storage": true}],
        },
    })
}
