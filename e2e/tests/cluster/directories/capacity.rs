use berth_e2e::{Scheduler, scenario, scenarios};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::*;

#[tokio::test]
async fn room_is_counted_as_the_disks_have_it() -> Result<()> {
    scenarios(async |run| {
        let (cluster, provisioner) = start().await?;
        let (small, large, twin) = tokio::try_join!(
            cluster.add_directory_node("small", &[("disk", "5Mi")]),
            cluster.add_directory_node("large", &[("disk", "100Mi")]),
            cluster.add_directory_node("twin", &[("one", "4Mi"), ("two", "4Mi")]),
        )?;

        scenario!(run, unwritten_volumes_fill_their_pools(&cluster, &twin));
        scenario!(run, a_small_node_is_refused_and_a_large_one_chosen(&cluster, &small), "the_count_follows_the_disk");
        scenario!(run, the_count_follows_the_disk(&cluster, &provisioner, &large));
        Ok(())
    })
    .await
}

/// local-path-provisioner#266
async fn unwritten_volumes_fill_their_pools(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    tokio::try_join!(claim_on(cluster, node, "x", "4Mi"), claim_on(cluster, node, "y", "4Mi"))?;
    tokio::try_join!(cluster.bound("x"), cluster.bound("y"))?;
    assert_eq!([on_disk(node, "one")?.len(), on_disk(node, "two")?.len()], [1, 1]);
    claim_on(cluster, node, "z", "1Mi").await?;
    handed_back(cluster, "z", &["1Mi needed, 0 free"]).await
}

/// local-path-provisioner#285
async fn a_small_node_is_refused_and_a_large_one_chosen(cluster: &Cluster, small: &DirectoryNode) -> Result<()> {
    claim_on(cluster, small, "data", "20Mi").await?;
    handed_back(cluster, "data", &["node small", "20Mi needed, 5Mi free"]).await?;

    cluster.start_services([Program::Collector]).await?;
    cluster.start_scheduler(Scheduler::stock()).await?;
    cluster.create(fixtures::pod("db", &["data"])).await?;
    assert_eq!(cluster.scheduled("db").await?, "large");
    assert_eq!(on_disk(small, "disk")?, [""; 0]);
    Ok(())
}

/// open-local#269: what is on the disk counts, with or without an object, and nothing else does.
async fn the_count_follows_the_disk(cluster: &Cluster, provisioner: &Service, node: &DirectoryNode) -> Result<()> {
    let forgotten = claim_on(cluster, node, "forgotten", "20Mi").await?;
    let erased = claim_on(cluster, node, "erased", "60Mi").await?;
    tokio::try_join!(cluster.bound("forgotten"), cluster.bound("erased"))?;
    cluster.patch::<PersistentVolume>(&forgotten, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
    cluster.delete::<PersistentVolumeClaim>("forgotten").await?;
    cluster.delete::<PersistentVolume>(&forgotten).await?;
    cluster.gone::<PersistentVolume>(&forgotten).await?;
    cluster.delete::<LocalVolume>(&forgotten).await?;
    cluster.delete::<PersistentVolumeClaim>("erased").await?;
    tokio::try_join!(cluster.gone::<LocalVolume>(&forgotten), cluster.gone::<LocalVolume>(&erased))?;
    tokio::try_join!(node.agent.restart(), provisioner.restart())?;

    assert_eq!(on_disk(node, "disk")?.len(), 2);
    claim_on(cluster, node, "too-much", "61Mi").await?;
    handed_back(cluster, "too-much", &["61Mi needed, 60Mi free"]).await?;
    claim_on(cluster, node, "the-rest", "60Mi").await?;
    cluster.bound("the-rest").await.map(drop)
}
