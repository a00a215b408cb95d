//! Each kind of local volume, on one node.

use anyhow::Result;
use berth_model::Bytes;
use serde_json::json;

use crate::{
    data, disks, network,
    stage::{Setup, Stage, named},
};

/// Each has a class of its name.
pub const FILESYSTEMS: [&str; 6] = ["thick-ext4", "thick-xfs", "thin-ext4", "thin-xfs", "dir-ext4", "dir-xfs"];

#[tokio::test]
async fn local_volumes_on_a_real_node() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let stage = &Stage::boot().await?;
    stage.prepare(&setup()).await?;
    start_agent(stage).await?;
    let side_by_side = vec![
        named!(data::outlives_its_pod(stage)),
        named!(data::grows_while_mounted(stage)),
        named!(data::raw_block(stage)),
        named!(disks::pulled(stage)),
        named!(disks::shared_with_others(stage)),
        named!(disks::tight_fit(stage)),
    ];
    // These disturb the others.
    let restart = named!(data::outlives_the_agent(stage));
    let cut_off = named!(network::is_confined(stage));
    stage.play(vec![side_by_side, vec![restart], vec![cut_off]]).await
}

pub async fn start_agent(stage: &Stage) -> Result<()> {
    stage.node.start_agent(&json!({"pools": setup().pools})).await.map(drop)
}

fn setup() -> Setup {
    let disks = [
        ("main", 8, "vgcreate main $disk"),
        ("sparse", 4, "vgcreate sparse $disk; lvcreate --type thin-pool --size 2g --name pool sparse"),
        ("ten", 10, "vgcreate tight10 $disk"),
        ("six", 6, "vgcreate tight6 $disk"),
        ("doomed", 1, "vgcreate fragile $disk"),
        ("survivor", 1, "vgextend fragile $disk"),
        ("used", 1, "vgcreate used $disk"),
        ("xfs", 2, "mkfs.xfs $disk; mount --mkdir -o prjquota $disk /mnt/xfs"),
        ("ext4", 2, "mkfs.ext4 $disk; mount --mkdir $disk /mnt/ext4"),
    ];
    let fs_type = "csi.storage.k8s.io/fstype";
    Setup {
        disks: disks.map(|(name, gib, script)| (name, Bytes::gib(gib), script.into())).into(),
        pools: json!([
            {"volumeGroup": "main"},
            {"volumeGroupPattern": "tight[0-9]+|fragile|used"},
            {"thinPool": "sparse/pool", "overcommit": 2},
            {"name": "on-xfs", "directory": "/mnt/xfs", "layout": "directory"},
            {"name": "on-ext4", "directory": "/mnt/ext4", "layout": "directory"},
        ]),
        classes: vec![
            ("thick-ext4", json!({"pools": "main"})),
            ("thick-xfs", json!({"pools": "main", fs_type: "xfs"})),
            ("thin-ext4", json!({"poolKind": "thin", fs_type: "ext4"})),
            ("thin-xfs", json!({"poolKind": "thin", fs_type: "xfs"})),
            ("dir-ext4", json!({"pools": "on-ext4"})),
            ("dir-xfs", json!({"pools": "on-xfs"})),
            ("tight", json!({"poolPattern": "tight.*"})),
            ("fragile", json!({"pools": "fragile"})),
            ("used", json!({"pools": "used"})),
        ],
    }
}
