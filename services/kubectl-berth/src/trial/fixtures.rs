//! A cluster in memory, for the tests of `fit` and `drain-check`.

use berth_model::{Bytes, Driver, NodeFacts, NodeReport, Pool, PoolKind, Version, keys};
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::Trial;
use crate::capture::{Capture, Objects, Rankings};

/// Each node has four processors and pools of these sizes in GiB. The class `fast` is the default, and takes any pool.
pub fn trial(nodes: &[(&str, &[u64])], objects: &[Value], mut rankings: Rankings) -> (Trial, Vec<Pod>) {
    let mut all = objects.to_vec();
    all.push(class("fast", json!({"storageclass.kubernetes.io/is-default-class": "true"})));
    for (name, sizes) in nodes {
        all.push(json!({
            "kind": "Node",
            "metadata": {"name": name, "labels": {keys::NODE_TOPOLOGY: name, "kubernetes.io/hostname": name}},
            "status": {"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        let pool = |(index, size): (usize, &u64)| {
            let (name, size) = (format!("p{index}"), Bytes::gib(*size));
            Pool::new(name.as_str().into(), name.into(), Driver::Local, PoolKind::Thick, size, size)
        };
        let pools = sizes.iter().enumerate().map(pool).collect();
        let (version, facts) = (Version::default(), NodeFacts::default());
        rankings.reports.push(NodeReport { node: (*name).into(), version, facts, pools });
    }
    fn of<K: DeserializeOwned + k8s_openapi::Resource>(all: &[Value]) -> Vec<K> {
        all.iter().filter(|it| it["kind"] == K::KIND).map(|it| from_value(it.clone()).unwrap()).collect()
    }
    let objects =
        Objects { classes: of(&all), nodes: of(&all), claims: of(&all), volumes: of(&all), pods: of(&all), time: None };
    let pods = of(&all);
    (Trial::new(Capture::of(objects, rankings).unwrap(), &pods, &[]).unwrap(), pods)
}

pub fn class(name: &str, annotations: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "uid": name, "annotations": annotations, "creationTimestamp": "2026-01-01T00:00:00Z"},
        "provisioner": Driver::Local.name(),
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}

pub fn claim(name: &str, size: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

/// A claim and its PV, in the node's first pool.
pub fn bound(name: &str, size: &str, node: &str) -> [Value; 2] {
    let mut claim = claim(name, size);
    (claim["metadata"]["uid"], claim["status"]) = (json!(name), json!({"phase": "Bound"}));
    (claim["spec"]["volumeName"], claim["spec"]["storageClassName"]) = (json!(format!("pvc-{name}")), json!("fast"));
    let term = json!({"matchExpressions": [{"key": keys::NODE_TOPOLOGY, "operator": "In", "values": [node]}]});
    let volume = json!({
        "kind": "PersistentVolume",
        "metadata": {"name": format!("pvc-{name}")},
        "spec": {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "fast",
            "claimRef": {"namespace": "shop", "name": name, "uid": name},
            "csi": {"driver": Driver::Local.name(), "volumeHandle": name, "volumeAttributes": {keys::POOL_ID: "p0"}},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
        "status": {"phase": "Bound"},
    });
    [claim, volume]
}

pub fn pod(name: &str, claims: &[&str]) -> Value {
    let volumes = claims.iter().map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": name},
        "spec": {"containers": [{"name": "main"}], "volumes": Value::from_iter(volumes)},
    })
}

pub fn ephemeral(size: &str) -> Value {
    json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", size)["spec"]}}}])
}

/// A copy with these fields set, each given as a path such as `spec/replicas`.
pub fn with<const N: usize>(object: &Value, changes: [(&str, Value); N]) -> Value {
    let mut object = object.clone();
    for (path, value) in changes {
        let field = path.split('/').fold(&mut object, |parent, key| match key.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[key],
        });
        *field = value;
    }
    object
}
