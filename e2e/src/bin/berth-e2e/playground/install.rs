//! The objects that must exist before the services start.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_e2e::{NAMESPACE, Objects, fixtures, within};
use berth_model::{Driver, keys};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Node},
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::layout::{FAST, NODES, POOLS, WORKLOAD_NAMESPACE};

const API_SERVER_PATIENCE: Duration = Duration::from_secs(30);

pub async fn playground(cluster: &Objects) -> Result<()> {
    define_berth(cluster).await?;
    cluster.apply(fixtures::csi_driver(Driver::Local, true)).await?;
    for (name, zone) in NODES {
        if cluster.api::<Node>().get_opt(name).await?.is_none() {
            let mut node = fixtures::node(name);
            node["metadata"]["labels"]["topology.kubernetes.io/zone"] = json!(zone);
            cluster.create(node).await?;
        }
    }
    for pool in POOLS {
        let mut class = fixtures::class(pool.name, Driver::Local, json!({"pools": pool.name}));
        class["allowVolumeExpansion"] = json!(true);
        class["metadata"]["annotations"] = json!({
            keys::POLICY: pool.policy,
            "storageclass.kubernetes.io/is-default-class": (pool == FAST).to_string(),
        });
        cluster.apply(class).await?;
    }
    cluster.apply(fixtures::namespace(WORKLOAD_NAMESPACE)).await?;
    cluster.apply(fixtures::webhook_configuration("https://admission-webhook:8443/mutate")).await.map(drop)
}

pub async fn own_cluster(cluster: &Objects) -> Result<()> {
    within(API_SERVER_PATIENCE, "the API server of BERTH_KUBECONFIG", async || {
        Ok(cluster.client().apiserver_version().await?)
    })
    .await?;
    // Two gateways that do not know of each other would promise the same bytes.
    let of_chart = ListParams::default().labels("app.kubernetes.io/name=berth");
    for deployment in Api::<Deployment>::all(cluster.client()).list(&of_chart).await? {
        ensure!(
            deployment.spec.as_ref().and_then(|spec| spec.replicas) == Some(0),
            "Berth runs in this cluster already, as Deployment {}/{}; scale each of its Deployments to 0 first",
            deployment.namespace().unwrap_or_default(),
            deployment.name_any()
        );
    }
    define_berth(cluster).await
}

async fn define_berth(cluster: &Objects) -> Result<()> {
    if cluster.api::<Namespace>().get_opt(NAMESPACE).await?.is_none() {
        cluster.create(fixtures::namespace(NAMESPACE)).await?;
    }
    cluster.define(berth_crds::definitions()).await
}
