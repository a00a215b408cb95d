//! Pods, objects, data and nodes that go away.

use berth_crds::agent_lease_name;
use berth_e2e::{NAMESPACE, Scheduler, scenario, scenarios};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        coordination::v1::Lease,
        core::v1::{Node, PersistentVolume, Pod},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Api;

use super::*;

#[tokio::test]
async fn data_is_found_again_and_gone_nodes_leave_nothing() -> Result<()> {
    scenarios(async |run| {
        // The agent renews its Lease every 10 s.
        let (cluster, _provisioner) = start_with(&["--agent-wait", "14s", "--node-gone-after", "2s"]).await?;
        let (a, b) = tokio::try_join!(
            cluster.add_directory_node("a", &[("disk", "30Mi")]),
            cluster.add_directory_node("b", &[("disk", "30Mi")]),
        )?;
        cluster.start_services([Program::Collector, Program::Ranker]).await?;
        let gateway = cluster.service(Program::Gateway)?.start().await?;
        cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;

        scenario!(run, pods_return_to_their_data(&cluster), "a_deleted_node_strands_nothing");
        scenario!(
            run,
            a_retained_volume_is_bound_again(&cluster, &a),
            "objects_come_back_after_their_definition_is_deleted"
        );
        scenario!(run, objects_come_back_after_their_definition_is_deleted(&cluster, &a));
        scenario!(run, a_deleted_node_strands_nothing(&cluster, &b));
        scenario!(run, a_silent_agent_strands_nothing_and_loses_nothing(&cluster));
        Ok(())
    })
    .await
}

async fn pods_return_to_their_data(cluster: &Cluster) -> Result<()> {
    cluster.create(fixtures::stateful_set("db", 2, "local", &["20Mi"])).await?;
    let places = async || {
        let nodes = tokio::try_join!(cluster.scheduled("db-0"), cluster.scheduled("db-1"))?;
        anyhow::Ok((nodes, cluster.bound("v0-db-0").await?, cluster.bound("v0-db-1").await?))
    };
    let scale_down = async || {
        cluster.patch::<StatefulSet>("db", json!({"spec": {"replicas": 0}})).await?;
        tokio::try_join!(cluster.gone::<Pod>("db-0"), cluster.gone::<Pod>("db-1"))
    };
    let before = places().await?;
    scale_down().await?;
    cluster.patch::<StatefulSet>("db", json!({"spec": {"replicas": 2}})).await?;
    assert_eq!(places().await?, before);
    scale_down().await.map(drop)
}

async fn a_retained_volume_is_bound_again(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let volume = claim_on(cluster, node, "old", "1Mi").await?;
    cluster.bound("old").await?;
    fs::write(node.volume_path("disk", &volume).join("rows"), "precious")?;
    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
    cluster.delete::<PersistentVolumeClaim>("old").await?;
    cluster.gone::<PersistentVolumeClaim>("old").await?;
    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"claimRef": null}})).await?;

    let mut heir = fixtures::claim("heir", "local", "1Mi");
    heir["spec"]["selector"] = json!({"matchLabels": {"berth.storage/claim-name": "old"}});
    cluster.create_all([heir, fixtures::pod("reader", &["heir"])]).await?;
    assert_eq!([cluster.scheduled("reader").await?, cluster.bound("heir").await?], [node.name.clone(), volume]);
    Ok(())
}

async fn objects_come_back_after_their_definition_is_deleted(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let volume = cluster.bound("heir").await?;
    cluster.delete::<CustomResourceDefinition>("localvolumes.berth.storage").await?;
    cluster.gone::<CustomResourceDefinition>("localvolumes.berth.storage").await?;
    cluster.install_berth().await?;
    for published in cluster.list::<PersistentVolume>().await? {
        reaches(cluster, &published.name_any(), Phase::Ready).await?;
    }
    assert_eq!(fs::read_to_string(node.volume_path("disk", &volume).join("rows"))?, "precious");

    fs::remove_dir_all(node.volume_path("disk", &volume))?;
    node.agent.restart().await?;
    has_event(cluster, "heir", "VolumeLost", &["node a", "data is not in pool disk"]).await
}

/// kubernetes#100485 and local-path-provisioner#215
async fn a_deleted_node_strands_nothing(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let mut volumes = cluster.list::<LocalVolume>().await?.into_iter();
    let kept = volumes.find(|volume| volume.spec.node.as_str() == node.name).expect("one pod of each node");
    let (volume, owner) = (kept.name_any(), kept.spec.claim.expect("it has a claim").name);
    fs::write(node.volume_path("disk", &volume).join("rows"), "deleted")?;
    let retained = claim_on(cluster, node, "retained", "1Mi").await?;
    cluster.bound("retained").await?;
    fs::write(node.volume_path("disk", &retained).join("rows"), "precious")?;
    cluster.patch::<PersistentVolume>(&retained, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
    node.agent.kill();
    let begun = claim_on(cluster, node, "during", "1Mi").await?;
    reaches(cluster, &begun, Phase::Pending).await?;
    cluster.delete::<Node>(&node.name).await?;
    claim_on(cluster, node, "before", "1Mi").await?;
    for claim in ["during", "before"] {
        warned(cluster, claim, &["node b no longer exists"]).await?;
        cluster.create(fixtures::pod(claim, &[claim])).await?;
    }
    assert_eq!([cluster.scheduled("during").await?, cluster.scheduled("before").await?], ["a"; 2]);

    has_event(cluster, &owner, "VolumeLost", &["node b", "no longer exists"]).await?;
    for claim in ["retained", &owner] {
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
    }
    tokio::try_join!(cluster.gone::<PersistentVolume>(&volume), cluster.gone::<LocalVolume>(&volume))?;
    cluster.gone::<NodeStorage>(&node.name).await?;
    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    eventually("the Lease to be gone", async || {
        ensure!(leases.get_opt(&agent_lease_name(&node.name)).await?.is_none());
        Ok(())
    })
    .await?;

    // It returns after all.
    cluster.create(fixtures::node(&node.name)).await?;
    node.agent.restart().await?;
    eventually("the tombstones to be spent", async || {
        ensure!(cluster.list::<LocalVolume>().await?.iter().all(|volume| volume.tombstone_of().is_none()));
        Ok(())
    })
    .await?;
    assert_eq!(on_disk(node, "disk")?, [retained.as_str()]);
    assert_eq!(fs::read_to_string(node.volume_path("disk", &retained).join("rows"))?, "precious");

    let reserved = json!({"namespace": "default", "name": "rescuer", "uid": null, "resourceVersion": null});
    cluster.patch::<PersistentVolume>(&retained, json!({"spec": {"claimRef": reserved}})).await?;
    cluster.create(fixtures::claim("rescuer", "local", "1Mi")).await?;
    assert_eq!(cluster.bound("rescuer").await?, retained);
    Ok(())
}

async fn a_silent_agent_strands_nothing_and_loses_nothing(cluster: &Cluster) -> Result<()> {
    let node = cluster.add_directory_node("c", &[("disk", "30Mi")]).await?;
    let released = claim_on(cluster, &node, "released", "1Mi").await?;
    cluster.bound("released").await?;
    node.agent.kill();
    cluster
        .patch_status::<Node>("c", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}))
        .await?;
    cluster.delete::<PersistentVolumeClaim>("released").await?;
    let begun = claim_on(cluster, &node, "waiting", "1Mi").await?;
    reaches(cluster, &begun, Phase::Pending).await?;
    handed_back(cluster, "waiting", &["node c", "no longer answers"]).await?;
    cluster.gone::<LocalVolume>(&begun).await?;

    let mut volumes = cluster.list::<LocalVolume>().await?.into_iter();
    let tombstone = volumes.find(|it| it.tombstone_of().is_some_and(|of| of.as_str() == begun)).expect("a tombstone");
    // As if the agent had begun the volume before it fell silent.
    std::fs::create_dir(node.volume_path("disk", &begun))?;

    // NotReady is not gone: the PV waits until its data has really been erased.
    cluster.get::<PersistentVolume>(&released).await?;
    node.agent.restart().await?;
    cluster.gone::<PersistentVolume>(&released).await?;
    cluster.gone::<LocalVolume>(&tombstone.name_any()).await?;
    assert_eq!(on_disk(&node, "disk")?, [""; 0]);
    Ok(())
}
