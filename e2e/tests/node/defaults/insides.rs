//! What a tenant writes in a raw volume never passes for the node's.

use anyhow::{Result, ensure};
use berth_e2e::{
    fixtures,
    vm::{VmNode, eventually},
};
use berth_model::Health;
use serde_json::json;

use crate::stage::Stage;

const CLAIMS: [&str; 2] = ["in-lvm", "in-image"];

pub async fn are_ignored(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let claims =
        CLAIMS.into_iter().zip(["own", "image"]).map(|(claim, class)| fixtures::raw_claim(claim, class, "16Mi"));
    let mut pod = VmNode::raw_pod("nested", &CLAIMS);
    cluster.create_all(claims.chain([pod.clone()])).await?;
    node.running("nested").await?;

    // The pod's image has no LVM, so the guest's writes for it, through the kubelet's loop devices.
    let mut script = String::new();
    for (claim, variable) in CLAIMS.into_iter().zip(["lvm", "image"]) {
        let staged =
            format!("/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/staging/{}", cluster.bound(claim).await?);
        script += &format!("{variable}=$(losetup --noheadings --output NAME --associated {staged}/device)\n");
    }
    let groups = "vgcreate --devices $lvm halfdone $lvm; vgcreate --devices $image added1 $image
        truncate --size 16M /admins; admins=$(losetup --find --show /admins); vgcreate --devices $admins added2 $admins";
    node.run(&(script.clone() + groups)).await?;
    // The admin's group was made last, so a scan that has it has had the chance to find the others.
    stage.pool_where("added2", |pool| pool.health() == Health::Healthy).await?;
    let pools = stage.pools().await?;
    let named = |name: &str| Vec::from_iter(pools.iter().filter(|it| it.name.as_str() == name).map(|it| it.health()));
    ensure!((named("halfdone"), named("added1")) == (vec![Health::Healthy], vec![]), "the pools are {pools:?}");

    let labels = "mkfs.ext4 -qF -L tenant-1 $lvm; mkfs.ext4 -qF -L tenant-2 $image
        truncate --size 16M /labelled; mkfs.ext4 -q -L admin /labelled; losetup --find /labelled
        udevadm trigger --settle /sys/block/{loop,dm-}*; ls /dev/disk/by-label";
    let labels = node.run(&(script + labels)).await?;
    ensure!(labels.contains("admin") && !labels.contains("tenant"), "the host has the labels {labels:?}");

    node.delete_pod("nested").await?;
    (0..2).for_each(|volume| pod["spec"]["volumes"][volume]["persistentVolumeClaim"]["readOnly"] = json!(true));
    cluster.create(pod).await?;
    readers_see_growth(stage).await
}

async fn readers_see_growth(stage: &Stage) -> Result<()> {
    stage.node.running("nested").await?;
    for claim in CLAIMS {
        stage.ask_for(claim, "48Mi").await?;
    }
    for claim in CLAIMS {
        stage.grown(claim, "48Mi").await?;
        let has_grown = format!("test $(blockdev --getsize64 /dev/{claim}) = {}", 48 << 20);
        eventually("the reader to see the growth", async || stage.node.exec("nested", &has_grown).await).await?;
    }
    stage.node.delete_pod("nested").await
}
