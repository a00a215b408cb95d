use berth_e2e::Objects;
use kube::{Api, api::DeleteParams};

use super::*;

fn reference(claim: &PersistentVolumeClaim) -> Value {
    json!({"namespace": "default", "name": claim.name_any(), "uid": claim.uid(), "resourceVersion": null})
}

/// kubevirt/containerized-data-importer#4282
pub async fn an_import_has_room_for_its_twin_and_its_scratch(cluster: &Cluster) -> Result<()> {
    let mut disk = fixtures::claim("disk", "populated", "40Mi");
    disk["spec"]["dataSourceRef"] =
        json!({"apiGroup": "cdi.kubevirt.io", "kind": "VolumeImportSource", "name": "image"});
    cluster.create_all([disk, fixtures::pod("vm", &["disk"])]).await?;
    let (node, disk) = (selected(cluster, "disk").await?, cluster.get::<PersistentVolumeClaim>("disk").await?);

    let prime = format!("prime-{}", disk.uid().unwrap_or_default());
    cluster.create(fixtures::claim_on(&node, &prime, "populated", "40Mi")).await?;
    cluster
        .create_all([fixtures::claim("scratch", "populated", "40Mi"), fixtures::pod("importer", &[&prime, "scratch"])])
        .await?;
    cluster.scheduled("importer").await?;

    let volume = cluster.bound(&prime).await?;
    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"claimRef": reference(&disk)}})).await?;
    cluster.delete::<Pod>("importer").await?;
    cluster.delete::<PersistentVolumeClaim>(&prime).await?;
    assert_eq!((cluster.scheduled("vm").await?, cluster.bound("disk").await?), (node, volume));
    Ok(())
}

/// vmware-tanzu/velero#7561
pub async fn a_restore_hands_its_volume_over(cluster: &Cluster) -> Result<()> {
    let labels = json!({"velero.io/dynamic-pv-restore": "default.data.x1"});
    let mut data = fixtures::claim("data", "restored", "60Mi");
    data["spec"]["selector"] = json!({"matchLabels": labels});
    cluster.create_all([data, fixtures::pod("db", &["data"])]).await?;
    let node = selected(cluster, "data").await?;

    let mut download = fixtures::claim_on(&node, "download", "restored", "60Mi");
    download["metadata"]["namespace"] = json!("velero");
    cluster.create(download).await?;
    let downloads = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), "velero");
    let volume = eventually("the second claim to be bound", async || {
        downloads.get("download").await?.spec.and_then(|spec| spec.volume_name).ok_or(anyhow::anyhow!("it is not"))
    })
    .await?;
    cluster.create_all(fixtures::pod_with_claims("beside", "restored", &["40Mi"])).await?;
    cluster.scheduled("beside").await?;

    set_policy(cluster, &volume, "Retain").await?;
    downloads.delete("download", &DeleteParams::default()).await?;
    eventually("the second claim to be gone", async || {
        ensure!(downloads.get_opt("download").await?.is_none());
        Ok(())
    })
    .await?;
    cluster.patch::<PersistentVolumeClaim>("data", json!({"spec": {"volumeName": volume}})).await?;
    let kept_for = json!({"namespace": "default", "name": "data", "uid": null, "resourceVersion": null});
    cluster
        .patch::<PersistentVolume>(&volume, json!({"metadata": {"labels": labels}, "spec": {"claimRef": kept_for}}))
        .await?;
    assert_eq!(cluster.bound("data").await?, volume);
    set_policy(cluster, &volume, "Delete").await?;
    assert_eq!(cluster.scheduled("db").await?, node);
    Ok(())
}

async fn set_policy(objects: &Objects, volume: &str, policy: &str) -> Result<()> {
    objects
        .patch::<PersistentVolume>(volume, json!({"spec": {"persistentVolumeReclaimPolicy": policy}}))
        .await
        .map(drop)
}
