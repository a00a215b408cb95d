//! What never passes the scheduler: Immediate claims, pods that name their node, and expansion.

use berth_e2e::{Service, scenario, scenarios};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use serde_json::Value;

use super::*;

#[tokio::test]
async fn what_bypasses_the_scheduler_is_admitted_against_the_same_room() -> Result<()> {
    scenarios(async |run| {
        let (cluster, provisioner) = start().await?;
        let (a, b, c) = tokio::try_join!(
            cluster.add_directory_node("a", &[("disk", "30Mi")]),
            cluster.add_directory_node("b", &[("disk", "20Mi")]),
            cluster.add_directory_node("c", &[("disk", "100Mi")]),
        )?;
        cluster.patch::<Node>("c", json!({"spec": {"unschedulable": true}})).await?;

        scenario!(run, immediate_claims_get_the_best_node(&cluster, &provisioner, &a, &b));
        scenario!(run, a_pod_that_names_its_node(&cluster, &c), "a_volume_grows_while_there_is_room");
        scenario!(run, a_volume_grows_while_there_is_room(&cluster, &c));
        Ok(())
    })
    .await
}

fn immediate(name: &str, policy: &str) -> Value {
    let mut class = fixtures::class(name, Driver::Local, json!({}));
    class["volumeBindingMode"] = "Immediate".into();
    class["metadata"]["annotations"] = json!({keys::POLICY: policy});
    class
}

async fn node_of(cluster: &Cluster, claim: &str) -> Result<String> {
    Ok(cluster.get::<LocalVolume>(&cluster.bound(claim).await?).await?.spec.node.to_string())
}

async fn immediate_claims_get_the_best_node(
    cluster: &Cluster,
    provisioner: &Service,
    a: &DirectoryNode,
    b: &DirectoryNode,
) -> Result<()> {
    let mut only_b = immediate("only-b", "spread");
    only_b["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": keys::NODE_TOPOLOGY, "values": ["b"]}]}]);
    cluster.create_all([immediate("spread", "spread"), immediate("binpack", "binpack"), only_b]).await?;
    for (class, size, node) in [("only-b", "5Mi", "b"), ("binpack", "5Mi", "b"), ("spread", "10Mi", "a")] {
        cluster.create(fixtures::claim(class, class, size)).await?;
        assert_eq!(node_of(cluster, class).await?, node, "{class}");
    }

    // There is room for three of the four.
    let burst = ["burst-0", "burst-1", "burst-2", "burst-3"];
    cluster.create_all(burst.map(|name| fixtures::claim(name, "spread", "10Mi"))).await?;
    let left_out = eventually("all but one to be bound", async || {
        let mut claims = cluster.list::<PersistentVolumeClaim>().await?;
        claims.retain(|claim| json!(claim.status)["phase"] != "Bound");
        ensure!(claims.len() == 1, "{} are not", claims.len());
        Ok(claims[0].name_any())
    })
    .await?;
    warned(cluster, &left_out, &["no node can take the claim", "10Mi needed, 0 free"]).await?;
    assert_eq!([on_disk(a, "disk")?.len(), on_disk(b, "disk")?.len()], [3, 3]);
    let freed = cluster.bound("spread").await?;
    cluster.delete::<PersistentVolumeClaim>("spread").await?;
    assert_eq!(node_of(cluster, &left_out).await?, "a");
    cluster.gone::<LocalVolume>(&freed).await?;
    assert_eq!(
        provisioner.metric("berth_provisioner_actions_total", &[("action", "create"), ("outcome", "done")]).await?,
        7.0
    );
    Ok(())
}

/// lvm-localpv#379
async fn a_pod_that_names_its_node(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    for (pod, on, sizes) in
        [("fits", "c", ["10Mi", "10Mi"]), ("big", "c", ["60Mi", "60Mi"]), ("astray", "d", ["1Mi"; 2])]
    {
        let mut objects = fixtures::pod_with_claims(pod, "local", &sizes);
        objects[2]["spec"]["nodeName"] = on.into();
        cluster.create_all(objects).await?;
    }
    assert_eq!([node_of(cluster, "fits-0").await?, node_of(cluster, "fits-1").await?], ["c"; 2]);
    warned(cluster, "big-0", &["names node c", "120Mi needed"]).await?;
    warned(cluster, "astray-1", &["names node d", "no longer exists"]).await?;
    assert_eq!(on_disk(node, "disk")?.len(), 2);
    Ok(())
}

async fn a_volume_grows_while_there_is_room(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let request = async |claim: &str, size: &str| {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        cluster.patch::<PersistentVolumeClaim>(claim, patch).await
    };
    let has = async |claim: &str, size: &str| {
        eventually(&format!("{claim} to have {size}"), async || {
            let status = json!(cluster.get::<PersistentVolumeClaim>(claim).await?.status);
            let is_settled = status["conditions"].is_null() && status["allocatedResourceStatuses"].is_null();
            ensure!(status["capacity"]["storage"] == size && is_settled, "its status is {status}");
            Ok(())
        })
        .await
    };
    request("fits-0", "91Mi").await?;
    has_event(cluster, "fits-0", "VolumeResizeFailed", &["from 10Mi to 91Mi", "81Mi more needed, 80Mi free"]).await?;
    let status = json!(cluster.get::<PersistentVolumeClaim>("fits-0").await?.status);
    assert_eq!(status["allocatedResourceStatuses"]["storage"], "ControllerResizeInfeasible");
    request("fits-0", "39.5Mi").await?;
    has("fits-0", "40Mi").await?;
    let published = cluster.get::<PersistentVolume>(&cluster.bound("fits-0").await?).await?;
    assert_eq!(json!(published.spec)["capacity"]["storage"], "40Mi");

    // The report promises room that the agent turns out not to have.
    node.agent.kill();
    fs::write(&node.config, fs::read_to_string(&node.config)?.replace("100Mi", "60Mi"))?;
    request("fits-1", "50Mi").await?;
    let volume = cluster.bound("fits-1").await?;
    eventually("the agent to be asked", async || {
        ensure!(cluster.get::<LocalVolume>(&volume).await?.spec.bytes == Bytes::mib(50));
        Ok(())
    })
    .await?;
    request("fits-0", "51Mi").await?;
    has_event(cluster, "fits-0", "VolumeResizeFailed", &["11Mi more needed, 10Mi free"]).await?;
    node.agent.restart().await?;
    has_event(cluster, "fits-1", "VolumeResizeFailed", &["from 10Mi to 50Mi"]).await?;
    request("fits-1", "20Mi").await?;
    has("fits-1", "20Mi").await
}
