use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn running_services_follow_etcd_back_and_claims_find_their_data() -> Result<()> {
    let cluster = Cluster::start().await?;
    let controllers = cluster.start_volume_controllers()?;
    create_class(&cluster).await?;
    let (a, b, [.., gateway], _provisioner) = tokio::try_join!(
        cluster.add_directory_node("a", &[("disk", "35Mi")]),
        cluster.add_directory_node("b", &[("disk", "100Mi")]),
        cluster.start_services([Program::Collector, Program::Ranker, Program::Gateway]),
        provisioner(&cluster)?.start(),
    )?;
    cluster.create_all(CLAIMS.map(|(name, size)| fixtures::claim(name, "local", size))).await?;
    let snapshot = cluster.sandbox.path().join("snapshot");
    cluster.etcd().save(&snapshot).await?;

    cluster.etcd().advance(1500).await?;
    select(&cluster, "a").await?;
    let data = Data::write(&cluster, &a).await?;
    let grown = json!({"spec": {"resources": {"requests": {"storage": "25Mi"}}}});
    cluster.patch::<PersistentVolumeClaim>("data", grown).await?;
    has_capacity(&cluster, "data", "25Mi").await?;

    // Its report comes last, so that for a time nothing says where the data is.
    a.agent.signal(Signal::STOP)?;
    controllers.kill();
    cluster.api_server().kill();
    eventually("the gateway to say that it is stale", async || {
        ensure!(gateway.metric("berth_gateway_stale_seconds", &[]).await? > 0.0);
        Ok(())
    })
    .await?;
    cluster.etcd().restore(&snapshot).await?;
    cluster.restart_api_server().await?;
    controllers.respawn()?;
    gateway.gauge_reaches("berth_gateway_stale_seconds", 0).await?;

    select(&cluster, "b").await?;
    eventually("the gateway to plan the claims", async || {
        let claims = cluster.list::<PersistentVolumeClaim>().await?;
        ensure!(claims.iter().all(|claim| claim.annotations().contains_key(keys::PLAN)));
        Ok(())
    })
    .await?;
    has_caught_up_with_claims(&cluster).await?;

    a.agent.signal(Signal::CONT)?;
    data.is_with_its_claims(&cluster).await?;
    has_capacity(&cluster, "data", "25Mi").await?;
    gateway.gauge_reaches("berth_gateway_held_bytes", 0).await?;

    cluster.create(fixtures::claim_on("b", "new", "local", "1Mi")).await?;
    let new = cluster.bound("new").await?;
    ensure!(fs::read_dir(b.volume_path("disk", ""))?.count() == 1 && b.volume_path("disk", &new).exists());
    Ok(())
}

/// The provisioner has weighed every earlier claim once it warns of a later one.
async fn has_caught_up_with_claims(cluster: &Cluster) -> Result<()> {
    let mut impossible = fixtures::claim("impossible", "local", "1Mi");
    impossible["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    cluster.create(impossible).await?;
    eventually("the provisioner's warning", async || {
        ensure!(cluster.list::<Event>().await?.iter().any(|it| it.reason.as_deref() == Some("ProvisioningFailed")));
        Ok(())
    })
    .await
}

/// As the scheduler would.
async fn select(cluster: &Cluster, node: &str) -> Result<()> {
    for (claim, _) in CLAIMS {
        let selected = json!({"metadata": {"annotations": {keys::SELECTED_NODE: node}}});
        cluster.patch::<PersistentVolumeClaim>(claim, selected).await?;
    }
    Ok(())
}

async fn has_capacity(cluster: &Cluster, claim: &str, size: &str) -> Result<()> {
    eventually(&format!("{claim} to have {size}"), async || {
        let status = json!(cluster.get::<PersistentVolumeClaim>(claim).await?.status);
        ensure!(status["capacity"]["storage"] == size, "its status is {status}");
        Ok(())
    })
    .await
}
