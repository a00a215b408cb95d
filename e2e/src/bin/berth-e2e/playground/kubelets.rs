//! Tells the API server what the nodes' kubelets would. No container is run and no volume is mounted.

use std::time::Duration;

use anyhow::Result;
use berth_e2e::Objects;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
};
use serde_json::json;

use super::{layout::NODES, rounds};

const PAUSE: Duration = Duration::from_secs(1);
const ROUNDS_PER_HEARTBEAT: u64 = 10;

pub async fn run(cluster: &Objects) -> Result<()> {
    rounds::repeat(PAUSE, async |round| {
        if round % ROUNDS_PER_HEARTBEAT == 0 {
            for (node, _) in NODES {
                heartbeat(cluster, node).await?;
            }
        }
        let mut outcome = Ok(());
        for pod in Api::<Pod>::all(cluster.client()).list(&Default::default()).await? {
            outcome = outcome.and(advance(cluster, &pod).await);
        }
        outcome
    })
    .await
}

async fn heartbeat(cluster: &Objects, node: &str) -> Result<()> {
    // Someone may delete a Node to see what Berth does.
    if cluster.api::<Node>().get_opt(node).await?.is_none() {
        return Ok(());
    }
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.patch_status::<Node>(node, ready).await?;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node, "namespace": "kube-node-lease"},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
    });
    cluster.apply(lease).await.map(drop)
}

async fn advance(cluster: &Objects, pod: &Pod) -> Result<()> {
    if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()) {
        return Ok(());
    }
    let (api, name) = (Api::<Pod>::namespaced(cluster.client(), &pod.namespace().unwrap_or_default()), pod.name_any());
    // Both writes name the pod's UID, since a StatefulSet reuses names.
    let written = if pod.metadata.deletion_timestamp.is_some() {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await.map(drop)
    } else if !is_ready(pod) {
        let now = Timestamp::now().to_string();
        let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
            let (name, image, state) = (&container.name, &container.image, json!({"running": {"startedAt": now}}));
            json!({"name": name, "image": image, "imageID": "", "ready": true, "restartCount": 0, "state": state})
        });
        let containers: Vec<_> = containers.collect();
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": containers});
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
        api.patch_status(&name, &Default::default(), &patch).await.map(drop)
    } else {
        Ok(())
    };
    match written {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
        other => Ok(other?),
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
