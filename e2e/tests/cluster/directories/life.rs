use berth_e2e::{Scheduler, scenario, scenarios};
use berth_model::{Plan, PlannedVolume};
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};

use super::*;

#[tokio::test]
async fn claims_become_directories_and_are_reclaimed_by_their_policy() -> Result<()> {
    scenarios(async |run| {
        let (cluster, _provisioner) = start().await?;
        cluster.apply(fixtures::csi_driver(Driver::Local, false)).await?;
        let node = cluster.add_directory_node("a", &[("ten", "10Mi"), ("six", "6Mi")]).await?;
        cluster.start_scheduler(Scheduler::stock()).await?;

        scenario!(run, a_pods_claims_are_packed_bound_and_erased(&cluster, &node));
        scenario!(run, a_plan_is_followed(&cluster, &node), "retained_data_outlives_its_claim_and_its_pv");
        scenario!(run, what_cannot_be_served_is_explained(&cluster));
        scenario!(run, retained_data_outlives_its_claim_and_its_pv(&cluster, &node));
        Ok(())
    })
    .await
}

async fn a_pods_claims_are_packed_bound_and_erased(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    // Only one packing holds all three.
    for object in fixtures::pod_with_claims("db", "local", &["5Mi", "6Mi", "4.5Mi"]) {
        cluster.create(object).await?;
    }
    assert_eq!(cluster.scheduled("db").await?, "a");
    let mut volumes = Vec::new();
    for (claim, pool, size) in [("db-0", "ten", "5Mi"), ("db-1", "six", "6Mi"), ("db-2", "ten", "5Mi")] {
        let volume = cluster.bound(claim).await?;
        fs::write(node.volume_path(pool, &volume).join("rows"), claim)?;
        let spec = json!(cluster.get::<PersistentVolume>(&volume).await?.spec);
        assert_eq!(spec["capacity"]["storage"], size);
        let pool_id = fs::read_to_string(node.pool_path(pool).join("pool-id"))?;
        assert_eq!(spec["csi"]["volumeAttributes"][keys::POOL_ID], pool_id.trim());
        assert_eq!(
            spec["nodeAffinity"]["required"]["nodeSelectorTerms"],
            json!([{"matchExpressions": [{"key": keys::NODE_TOPOLOGY, "operator": "In", "values": ["a"]}]}])
        );
        volumes.push((claim, volume));
    }

    // Neither deleting a PV in use nor deleting a LocalVolume loses data, or stops it from being erased later.
    cluster.delete::<PersistentVolume>(&volumes[0].1).await?;
    let deleted = cluster.get::<LocalVolume>(&volumes[1].1).await?.uid();
    cluster.delete::<LocalVolume>(&volumes[1].1).await?;
    eventually("the LocalVolume to come back", async || {
        let volume = cluster.get::<LocalVolume>(&volumes[1].1).await?;
        ensure!(volume.uid() != deleted && volume.phase() == Phase::Ready, "it is {volume:?}");
        Ok(())
    })
    .await?;
    assert_eq!(fs::read_to_string(node.volume_path("ten", &volumes[0].1).join("rows"))?, "db-0");
    assert_eq!(fs::read_to_string(node.volume_path("six", &volumes[1].1).join("rows"))?, "db-1");

    cluster.delete::<Pod>("db").await?;
    for (claim, volume) in &volumes {
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
        cluster.gone::<PersistentVolume>(volume).await?;
        assert!(!node.volume_path("ten", volume).exists() && !node.volume_path("six", volume).exists());
        cluster.gone::<LocalVolume>(volume).await?;
    }
    all_is_free(cluster, node).await
}

async fn a_plan_is_followed(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let mut volumes = Vec::new();
    for (claim, pool) in [("left", "six"), ("right", "ten")] {
        let uid = cluster.create(fixtures::claim(claim, "local", "1Mi")).await?.uid().unwrap_or_default().into();
        let pool = fs::read_to_string(node.pool_path(pool).join("pool-id"))?.trim().into();
        volumes.push(PlannedVolume { claim: claim.into(), uid, pool, bytes: Bytes::mib(1) });
    }
    let plan = Plan { node: "a".into(), volumes }.to_string();
    for claim in ["left", "right"] {
        let annotations = json!({keys::SELECTED_NODE: "a", keys::PLAN: plan});
        cluster.patch::<PersistentVolumeClaim>(claim, json!({"metadata": {"annotations": annotations}})).await?;
    }
    for (claim, pool) in [("left", "six"), ("right", "ten")] {
        let volume = cluster.bound(claim).await?;
        assert_eq!(cluster.get::<LocalVolume>(&volume).await?.spec.together.len(), 2);
        assert_eq!(on_disk(node, pool)?, [volume]);
    }
    Ok(())
}

async fn what_cannot_be_served_is_explained(cluster: &Cluster) -> Result<()> {
    cluster.create(fixtures::class("misspelt", Driver::Local, json!({"pool": "ten"}))).await?;
    let mut clone = fixtures::claim("clone", "local", "1Mi");
    clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": "absent"});
    let mut selective = fixtures::claim("selective", "local", "1Mi");
    selective["spec"]["selector"] = json!({"matchLabels": {"restored": "yes"}});
    cluster.create_all([clone, selective, fixtures::claim("typo", "misspelt", "1Mi")]).await?;

    warned(cluster, "typo", &[r#"unknown parameter "pool""#, "pools, poolPattern"]).await?;
    warned(cluster, "clone", &["to be cloned, does not exist"]).await?;
    warned(cluster, "selective", &["selector"]).await
}

async fn retained_data_outlives_its_claim_and_its_pv(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let mut class = fixtures::class("kept", Driver::Local, json!({"pools": "ten"}));
    class["reclaimPolicy"] = "Retain".into();
    cluster.create_all([class, fixtures::claim_on("a", "archive", "kept", "1Mi")]).await?;
    let volume = cluster.bound("archive").await?;
    let file = node.volume_path("ten", &volume).join("rows");
    fs::write(&file, "precious")?;

    cluster.delete::<PersistentVolumeClaim>("archive").await?;
    eventually("the PV to be released", async || {
        let status = json!(cluster.get::<PersistentVolume>(&volume).await?.status);
        ensure!(status["phase"] == "Released", "it is {status}");
        Ok(())
    })
    .await?;
    cluster.delete::<PersistentVolume>(&volume).await?;
    cluster.gone::<PersistentVolume>(&volume).await?;

    // A later claim is served, so the provisioner has had its chance at all the earlier ones.
    claim_on(cluster, node, "later", "1Mi").await?;
    cluster.bound("later").await?;
    let owners = cluster.list::<LocalVolume>().await?.into_iter().filter_map(|volume| volume.spec.claim);
    let mut owners: Vec<_> = owners.map(|claim| claim.name).collect();
    owners.sort();
    assert_eq!(owners, ["archive", "later", "left", "right"]);
    assert_eq!(fs::read_to_string(&file)?, "precious");

    cluster.patch::<LocalVolume>(&volume, json!({"spec": {"intent": "Erase"}})).await?;
    cluster.gone::<LocalVolume>(&volume).await?;
    assert!(!file.exists());
    Ok(())
}
