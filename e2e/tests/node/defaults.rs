//! What keeps tenants apart and data safe, on a node that runs udev and has disks with a past.

mod host;
mod images;
mod insides;
mod restarts;
mod thin;
mod upgrade;
mod zeros;

use std::fs;

use anyhow::Result;
use berth_e2e::vm::eventually;
use berth_model::Bytes;
use serde_json::json;

use crate::stage::{Setup, Stage, named};

/// Full of [`LEFTOVER`] when the test begins.
const DIRTY_DISKS: [&str; 4] = ["dirty", "dirty-thin", "half-done", "first"];
const LEFTOVER: u8 = 0xAA;

#[tokio::test]
async fn the_defaults_are_safe_on_a_real_node() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let stage = &Stage::boot().await?;
    let setup = setup(&upgrade::stage_fixtures(stage)?);
    for (name, size, _) in setup.disks.iter().filter(|(name, ..)| DIRTY_DISKS.contains(name)) {
        fs::write(stage.node.home().join(format!("{name}.disk")), vec![LEFTOVER; size.get() as usize])?;
    }
    stage.prepare(&setup).await?;
    start_host_and_agent(stage).await?;
    let side_by_side = vec![
        named!(zeros::thick(stage)),
        named!(zeros::thin(stage)),
        named!(images::stop_root(stage)),
        named!(images::grow_when_staged(stage)),
        named!(insides::are_ignored(stage)),
        named!(thin::comes_back_and_warns(stage)),
        named!(upgrade::volumes_open(stage)),
        named!(host::settings_hold(stage)),
    ];
    let restarts = named!(restarts::lose_nothing(stage));
    stage.play(vec![side_by_side, vec![restarts]]).await
}

async fn start_host_and_agent(stage: &Stage) -> Result<()> {
    stage.node.start("udevd", "/lib/systemd/systemd-udevd --resolve-names=never")?;
    eventually("udevd to answer", async || stage.node.run("udevadm control --ping").await).await?;
    start_agent(stage).await
}

/// It takes the kernel for an old one.
async fn start_agent(stage: &Stage) -> Result<()> {
    let agent = stage.node.agent_command(&stage.node.name, &json!({"pools": setup("").pools})).await?;
    let command = format!("setarch --uname-2.6 {agent} --kubelet-dir /var/lib/kubelet --trim-interval 5s");
    stage.node.start("node-agent", &command).map(drop)
}

fn setup(restore_first_format: &str) -> Setup {
    let thin_pool =
        |group, flags| format!("vgcreate {group} $disk; lvcreate --type thin-pool {flags} --name pool {group}");
    let disks = [
        ("dirty", 64, "vgcreate dirty $disk".into()),
        ("dirty-thin", 64, thin_pool("dirtythin", "--size 48m --zero n")),
        ("half-done", 32, "vgcreate halfdone $disk".into()),
        ("own", 256, "vgcreate own $disk".into()),
        ("sparse", 128, thin_pool("sparse", "--size 96m")),
        ("removable", 64, "mkfs.ext4 -L removable $disk; mount --mkdir $disk /mnt/removable".into()),
        ("first", 252, restore_first_format.into()),
    ];
    let class = |name, pool| (name, json!({"pools": pool}));
    Setup {
        disks: disks.map(|(name, mib, script)| (name, Bytes::mib(mib), script)).into(),
        pools: json!([
            {"name": "default", "directory": "/var/lib/berth"},
            {"name": "removable", "directory": "/mnt/removable"},
            {"volumeGroup": "own"},
            {"volumeGroupPattern": "dirty|halfdone|first|added[0-9]"},
            {"thinPoolPattern": "(dirtythin|sparse)/pool", "overcommit": 4},
        ]),
        classes: vec![
            class("image", "default"),
            ("image-xfs", json!({"pools": "default", "csi.storage.k8s.io/fstype": "xfs"})),
            class("removable", "removable"),
            class("own", "own"),
            class("dirty", "dirty"),
            class("dirty-thin", "dirtythin/pool"),
            class("half-done", "halfdone"),
            class("sparse", "sparse/pool"),
        ],
    }
}
