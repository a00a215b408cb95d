//! A cluster in memory, for the tests of the answers.

use berth_model::{Bytes, Driver, NodeFacts, NodeReport, Pool, PoolKind, Version, keys};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::state::{State, figures::Figures};

pub const ZONE: &str = keys::ZONE[0];

/// Each node has four processors and pools of these sizes in GiB, and is in the zone of its first letter. A Node among
/// the objects replaces the one of its name. The class `fast` is the default, and takes any pool.
pub fn state(nodes: &[(&str, &[u64])], objects: &[Value]) -> State {
    let (mut all, mut figures) = (objects.to_vec(), Figures::default());
    all.push(class("fast", json!({"storageclass.kubernetes.io/is-default-class": "true"})));
    for (name, sizes) in nodes {
        if !objects.iter().any(|it| it["kind"] == "Node" && it["metadata"]["name"] == *name) {
            all.push(node(name));
        }
        let pool = |(index, size): (usize, &u64)| {
            let (name, size) = (format!("p{index}"), Bytes::gib(*size));
            Pool::new(name.as_str().into(), name.into(), Driver::Local, PoolKind::Thick, size, size)
        };
        let pools = sizes.iter().enumerate().map(pool).collect();
        let (version, facts) = (Version::default(), NodeFacts::default());
        figures.reports.push((&NodeReport { node: (*name).into(), version, facts, pools }).into());
    }
    fn of<K: DeserializeOwned + Resource<DynamicType = ()>>(all: &[Value]) -> Vec<K> {
        all.iter().filter(|it| it["kind"] == *K::kind(&())).map(|it| from_value(it.clone()).unwrap()).collect()
    }
    let state = State {
        figures: Some(figures),
        classes: of(&all),
        nodes: of(&all),
        claims: of(&all),
        volumes: of(&all),
        pods: of(&all),
        sets: of(&all),
        budgets: of(&all),
        quotas: of(&all),
        limit_ranges: of(&all),
        priority_classes: of(&all),
        seats: of(&all),
        storages: of(&all),
        moves: of(&all),
        ..State::default()
    };
    // Every test of an answer is thus one of a dump too.
    from_value(json!(state.trimmed())).unwrap()
}

pub fn node(name: &str) -> Value {
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": {keys::NODE_TOPOLOGY: name, keys::HOSTNAME: name, ZONE: name[..1]}},
        "status": {"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A report as text, with single spaces between its words.
pub fn words(report: &impl crate::output::Report) -> String {
    let mut text = crate::output::Text::new(false);
    report.render(&mut text);
    Vec::from_iter(anstream::adapter::strip_str(&text.finish()).to_string().split_whitespace()).join(" ")
}

pub fn class(name: &str, annotations: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "uid": name, "annotations": annotations, "creationTimestamp": "2026-01-01T00:00:00Z"},
        "provisioner": Driver::Local.name(),
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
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

/// A ReplicaSet's.
pub fn running(name: &str, node: &str, claims: &[&str]) -> Value {
    let changes = [
        ("metadata/labels/app", json!(name)),
        ("metadata/ownerReferences", json!([{"kind": "ReplicaSet", "name": name, "controller": true}])),
        ("spec/nodeName", json!(node)),
        ("status", json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})),
    ];
    with(&pod(name, claims), changes)
}

pub fn needing(pod: &Value, cpu: &str) -> Value {
    with(pod, [("spec/containers/0/resources/requests/cpu", json!(cpu))])
}

/// A hard spread of the pods of `db`.
pub fn spread(key: &str) -> Value {
    json!([{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "db"}}}])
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
