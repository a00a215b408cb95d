use berth_crds::{Intent, LocalVolumeSpec};
use berth_e2e::{scenario, scenarios};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::*;

#[tokio::test]
async fn work_that_is_cut_short_leaks_nothing() -> Result<()> {
    scenarios(async |run| {
        let (cluster, provisioner) = start().await?;
        let node = cluster.add_directory_node("a", &[("disk", "100Mi")]).await?;

        scenario!(run, a_claim_deleted_in_mid_creation(&cluster, &provisioner, &node));
        scenario!(run, a_create_that_comes_after_the_delete(&cluster, &node));
        scenario!(run, a_batch_that_was_half_written(&cluster, &provisioner, &node));
        scenario!(run, kills_in_a_burst(&cluster, &provisioner, &node));
        scenario!(run, the_agent_refuses_last(&cluster, &node));
        Ok(())
    })
    .await
}

/// external-provisioner#486: the volume is made, and its claim deleted, while the provisioner is down.
async fn a_claim_deleted_in_mid_creation(cluster: &Cluster, provisioner: &Service, node: &DirectoryNode) -> Result<()> {
    node.agent.kill();
    let volume = claim_on(cluster, node, "fleeting", "1Mi").await?;
    reaches(cluster, &volume, Phase::Pending).await?;
    provisioner.kill();
    node.agent.restart().await?;
    reaches(cluster, &volume, Phase::Ready).await?;
    assert_eq!(on_disk(node, "disk")?, [volume.as_str()]);
    cluster.delete::<PersistentVolumeClaim>("fleeting").await?;
    cluster.gone::<PersistentVolumeClaim>("fleeting").await?;

    provisioner.restart().await?;
    nothing_is_left(cluster, node).await
}

/// external-provisioner#1469. A volume that was made for no claim is not such a leftover.
async fn a_create_that_comes_after_the_delete(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let volume = claim_on(cluster, node, "brief", "1Mi").await?;
    cluster.bound("brief").await?;
    let spec = LocalVolumeSpec { intent: Intent::Create, ..cluster.get::<LocalVolume>(&volume).await?.spec };
    cluster.delete::<PersistentVolumeClaim>("brief").await?;
    nothing_is_left(cluster, node).await?;

    cluster.create(LocalVolume::new("unclaimed", LocalVolumeSpec { claim: None, ..spec.clone() })).await?;
    reaches(cluster, "unclaimed", Phase::Ready).await?;
    cluster.create(LocalVolume::new(&volume, spec)).await?;
    cluster.gone::<LocalVolume>(&volume).await?;
    assert_eq!(on_disk(node, "disk")?, ["unclaimed"]);
    cluster.patch::<LocalVolume>("unclaimed", json!({"spec": {"intent": "Erase"}})).await?;
    nothing_is_left(cluster, node).await
}

async fn a_batch_that_was_half_written(cluster: &Cluster, provisioner: &Service, node: &DirectoryNode) -> Result<()> {
    provisioner.kill();
    cluster.create(fixtures::pod("pair", &["first", "second"])).await?;
    let together = [claim_on(cluster, node, "first", "1Mi").await?, claim_on(cluster, node, "second", "1Mi").await?];
    let spec = json!({
        "node": "a",
        "poolId": fs::read_to_string(node.pool_path("disk").join("pool-id"))?.trim(),
        "bytes": Bytes::mib(1),
        "intent": "Create",
        "claim": {"namespace": "default", "name": "first", "uid": together[0].trim_start_matches("pvc-")},
        "together": together,
    });
    cluster.create(LocalVolume::new(&together[0], serde_json::from_value(spec)?)).await?;

    provisioner.restart().await?;
    for claim in ["first", "second"] {
        cluster.bound(claim).await?;
    }
    assert_eq!(on_disk(node, "disk")?.len(), 2);
    for claim in ["first", "second"] {
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
    }
    nothing_is_left(cluster, node).await
}

async fn kills_in_a_burst(cluster: &Cluster, provisioner: &Service, node: &DirectoryNode) -> Result<()> {
    let claims: Vec<_> = (0..12).map(|number| format!("burst-{number}")).collect();
    let mut volumes = Vec::new();
    for some in claims.chunks(4) {
        for claim in some {
            volumes.push(claim_on(cluster, node, claim, "1Mi").await?);
        }
        let first = &volumes[volumes.len() - some.len()];
        eventually("work to begin", async || cluster.get::<LocalVolume>(first).await).await?;
        provisioner.restart().await?;
    }
    for claim in &claims {
        cluster.bound(claim).await?;
    }
    let mut made = on_disk(node, "disk")?;
    made.sort();
    volumes.sort();
    assert_eq!(made, volumes);

    for some in claims.chunks(4) {
        for claim in some {
            cluster.delete::<PersistentVolumeClaim>(claim).await?;
        }
        cluster.gone::<PersistentVolumeClaim>(&some[some.len() - 1]).await?;
        provisioner.restart().await?;
    }
    nothing_is_left(cluster, node).await
}

async fn the_agent_refuses_last(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    node.agent.kill();
    fs::write(&node.config, fs::read_to_string(&node.config)?.replace("100Mi", "30Mi"))?;
    cluster.create(fixtures::pod("late", &["late-0", "late-1"])).await?;
    cluster.create(fixtures::claim("late-1", "local", "20Mi")).await?;
    let volume = claim_on(cluster, node, "late-0", "20Mi").await?;
    let selected = json!({"metadata": {"annotations": {keys::SELECTED_NODE: "a"}}});
    cluster.patch::<PersistentVolumeClaim>("late-1", selected).await?;
    assert_eq!(reaches(cluster, &volume, Phase::Pending).await?.spec.together.len(), 2);

    node.agent.restart().await?;
    for claim in ["late-0", "late-1"] {
        handed_back(cluster, claim, &["40Mi", "30Mi"]).await?;
    }
    nothing_is_left(cluster, node).await
}

async fn nothing_is_left(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    eventually("every volume to be gone", async || {
        let (volumes, published) = (cluster.list::<LocalVolume>().await?, cluster.list::<PersistentVolume>().await?);
        ensure!(volumes.is_empty() && published.is_empty(), "there are {volumes:?} and {published:?}");
        Ok(())
    })
    .await?;
    assert_eq!(on_disk(node, "disk")?, [""; 0]);
    all_is_free(cluster, node).await
}
