//! A cluster of one node, `a`, for the tests of decisions.

use std::time::{Duration, Instant};

use berth_crds::{NodeStorage, NodeStorageSpec, NodeStorageStatus};
use berth_model::{Bytes, ObjectRef, VolumeName, keys};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    cluster::Cluster,
    decision::Decision,
    local::admission,
    nodes::Registered,
    timeouts::Timeouts,
};

pub const TIMEOUTS: Timeouts = Timeouts {
    plan_wait: Duration::from_secs(2),
    sibling_wait: Duration::from_secs(15),
    report_wait: Duration::from_secs(40),
    agent_wait: Duration::from_secs(300),
    node_gone_after: Duration::from_secs(3600),
};

pub struct World {
    pub cluster: Cluster,
    pub start: Instant,
}

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn volume_of(claim: &str) -> VolumeName {
    VolumeName::for_claim(&claim.into())
}

/// A claim of class `local` on node `a`. Its UID is its name.
pub fn claim(name: &str, gib: u64) -> Value {
    json!({
        "metadata": {"namespace": "ns", "name": name, "uid": name, "annotations": {keys::SELECTED_NODE: "a"}},
        "spec": {
            "storageClassName": "local",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": format!("{gib}Gi")}},
        },
    })
}

pub fn class() -> Value {
    json!({
        "metadata": {"name": "local"},
        "provisioner": "local.berth.storage",
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}

pub fn pool(name: &str, free_gib: u64) -> Value {
    json!({
        "name": name, "id": name, "kind": "directory", "location": "/", "health": "healthy", "sizeEnforced": false,
        "sizeBytes": Bytes::gib(100), "freeBytes": Bytes::gib(free_gib), "granularityBytes": Bytes::mib(1),
    })
}

impl World {
    pub fn new(pools: &[Value]) -> Self {
        let mut world = Self { cluster: Cluster::default(), start: Instant::now() };
        world.cluster.set_node(&"a".into(), Some(Registered { schedulable: true, ..Registered::default() }));
        world.cluster.residents_listed();
        world.set_class(class());
        world.report(pools, NodeStorageSpec::default());
        world
    }

    pub fn set_class(&mut self, class: Value) -> Vec<VolumeName> {
        self.cluster.set_class(&"local".into(), OwnClass::read(&parse(class), berth_model::Driver::Local))
    }

    pub fn report(&mut self, pools: &[Value], spec: NodeStorageSpec) {
        let status = NodeStorageStatus { pools: parse(json!(pools)), ..NodeStorageStatus::default() };
        let storage = NodeStorage { status: Some(status), ..NodeStorage::new("a", spec) };
        self.cluster.set_storage(&"a".into(), Some(&storage));
    }

    pub fn set_claim(&mut self, claim: Value) -> Vec<VolumeName> {
        let claim = Claim::read(&parse(claim));
        self.cluster.set_claim(&claim.at.clone(), Some(claim), self.start)
    }

    pub fn set_pod(&mut self, claims: &[&str]) {
        let addresses = claims.iter().map(|name| ObjectRef::new("ns", name)).collect();
        self.cluster.set_pod(
            &ObjectRef::new("ns", &claims.join("-")),
            Some(PendingPod { claims: addresses, node: None, ..PendingPod::default() }),
        );
    }

    pub fn decide(&self, claim: &str, after: Duration) -> Decision {
        admission::decide(&self.cluster, &volume_of(claim), TIMEOUTS, self.start + after)
    }
}
