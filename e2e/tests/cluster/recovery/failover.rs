use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, eventually, fixtures};
use berth_model::Driver;
use k8s_openapi::{
    api::{core::v1::Node, storage::v1::VolumeAttachment},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::json;

use super::{is_told, start_brokers};
use crate::attachments::attachment;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

async fn set_ready(cluster: &Cluster, node: &str, status: &str, since: Timestamp) -> Result<()> {
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
    cluster.patch_status::<Node>(node, json!({"status": {"conditions": [ready]}})).await.map(drop)
}

async fn attach(cluster: &Cluster, node: &str, driver: &str) -> Result<()> {
    let name = format!("{node}.{driver}");
    let mut object = attachment(&name);
    object["spec"] = json!({"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": name}});
    cluster.create(object).await?;
    cluster.patch_status::<VolumeAttachment>(&name, json!({"status": {"attached": true}})).await.map(drop)
}

async fn tainted(cluster: &Cluster) -> Result<Vec<String>> {
    let has_taint =
        |node: &Node| node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|it| it.key == OUT_OF_SERVICE);
    Ok(cluster.list::<Node>().await?.into_iter().filter(has_taint).map(|node| node.name_any()).collect())
}

async fn tainted_become(cluster: &Cluster, expected: &[&str]) -> Result<()> {
    eventually(&format!("{expected:?} to be out of service"), async || {
        let tainted = tainted(cluster).await?;
        ensure!(tainted == expected, "they are {tainted:?}");
        Ok(())
    })
    .await
}

/// The failure of piraeusdatastore/piraeus-ha-controller#20: evictions in a loop, of what had never been ready.
#[tokio::test]
async fn never_ready_is_not_failed_and_the_rest_fail_over_after_a_grace_period_under_a_cap() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.nats.start().await?;
    let nodes = ["a", "admin", "b", "mixed", "new", "spare-0", "spare-1", "spare-2"];
    cluster.create_all(nodes.map(fixtures::node)).await?;
    set_ready(&cluster, "new", "False", Timestamp::UNIX_EPOCH).await?;
    for node in ["a", "b", "mixed", "new"] {
        attach(&cluster, node, Driver::Rbd.name()).await?;
    }
    attach(&cluster, "mixed", "disk.example.com").await?;
    let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"});
    cluster.patch::<Node>("admin", json!({"spec": {"taints": [taint]}})).await?;
    let brokers = start_brokers(&cluster, "--failover-after 2s").await?;

    let failed = Instant::now();
    for node in ["a", "b", "mixed"] {
        set_ready(&cluster, node, "Unknown", Timestamp::now()).await?;
    }
    tainted_become(&cluster, &["a", "admin"]).await?;
    ensure!(failed.elapsed() >= Duration::from_secs(2), "the grace period was cut short");
    is_told(&cluster, "b", "--failover-limit (1) is reached").await?;
    is_told(&cluster, "mixed", "would also detach volumes of disk.example.com").await?;
    ensure!(tainted(&cluster).await? == ["a", "admin"]);

    // New brokers know the taint for their own, and pass its place on.
    tokio::try_join!(brokers[0].restart(), brokers[1].restart())?;
    set_ready(&cluster, "a", "True", Timestamp::now()).await?;
    tainted_become(&cluster, &["admin", "b"]).await
}
