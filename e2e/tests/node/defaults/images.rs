//! Volumes of the default pool, on the node's root filesystem, which is ext4.

use anyhow::{Result, ensure};
use berth_e2e::{
    fixtures,
    vm::{VmNode, eventually},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use crate::stage::Stage;

pub async fn stop_root(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let mut pod = VmNode::pod("greedy", &["greedy", "portable"]);
    pod["spec"]["securityContext"] = json!({});
    let claims = [fixtures::claim("greedy", "image", "8Mi"), fixtures::claim("portable", "image-xfs", "300Mi")];
    cluster.create_all(claims.into_iter().chain([pod])).await?;
    ensure!(node.exec("greedy", "id -u").await? == "0", "the pod does not run as root");
    let root = node.exec("greedy", "for new in /greedy /portable; do ls -A $new; stat -c %a $new; done").await?;
    ensure!(root == "777\n777", "a new volume is not empty and open to any user: {root:?}");
    let write = "dd if=/dev/zero of=/greedy/fill bs=1M count=40 conv=fsync";
    stage.refused("greedy", write, "No space left").await?;
    ensure!(node.exec("greedy", "rm /greedy/fill; stat -fc %S /greedy").await? == "4096", "its blocks are not 4Ki");

    let image = image_of(stage, "greedy").await?;
    let device = node.run(&format!("losetup --noheadings --output NAME,DIO --associated {image}")).await?;
    ensure!(device.ends_with(" 1"), "it has no direct I/O: {device}");
    node.run(&format!("! blkdiscard --force {}", device.trim_end_matches('1'))).await?;
    let features = node.run(&format!("xfs_db -r -c version {}", image_of(stage, "portable").await?)).await?;
    ensure!(features.contains("CRC") && !features.contains("BIGTIME"), "an old kernel cannot mount {features}");

    stage.ask_for("greedy", "64Mi").await?;
    stage.grown("greedy", "64Mi").await?;
    node.exec("greedy", write).await?;
    let is_set_aside = format!("test $(du --block-size=1M {image} | cut -f1) -ge 64");
    eventually("all of the image to be set aside", async || node.run(&is_set_aside).await).await?;
    stage.erase("greedy").await?;
    node.run(&format!("test ! -e {image}; ! losetup | grep {image}")).await.map(drop)
}

/// The volume grows while it is not mounted, and its claim goes before a kubelet has grown the filesystem.
pub async fn grow_when_staged(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    stage.start_pod("small", "image", "40Mi").await?;
    node.exec("small", "echo kept >/small/file").await?;
    node.delete_pod("small").await?;
    let (volume, image) = (cluster.bound("small").await?, image_of(stage, "small").await?);
    eventually("the image to be detached", async || node.run(&format!("! losetup | grep {image}")).await).await?;
    stage.ask_for("small", "400Mi").await?;
    eventually("the PV to grow", async || {
        let capacity = &json!(cluster.get::<PersistentVolume>(&volume).await?.spec)["capacity"];
        ensure!(capacity["storage"] == "400Mi", "it has {capacity}");
        Ok(())
    })
    .await?;
    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
    cluster.delete::<PersistentVolumeClaim>("small").await?;
    node.gone::<PersistentVolumeClaim>("small").await?;
    let heir = json!({"name": "large", "uid": null, "resourceVersion": null});
    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"claimRef": heir}})).await?;
    let mut claim = fixtures::claim("large", "image", "400Mi");
    claim["spec"]["volumeName"] = json!(volume);
    cluster.create_all([claim, VmNode::pod("large", &["large"])]).await?;
    let mib = node.exec("large", "grep -q kept /large/file; df -Pm /large | awk 'END { print $2 }'").await?;
    ensure!(mib.parse::<u32>()? > 350, "the filesystem has {mib}Mi");
    node.delete_pod("large").await
}

async fn image_of(stage: &Stage, claim: &str) -> Result<String> {
    Ok(format!("/var/lib/berth/images/{}.berth", stage.cluster.bound(claim).await?))
}
