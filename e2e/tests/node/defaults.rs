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
use futures::FutureExt;
use serde_json::json;

use crate::stage::{Setup, Stage};

/// Full of [`LEFTOVER`] when the test begins.
const DIRTY_DISKS: [&str; 4] = ["dirty", "dirty-thin", "half-done", "first"];
const LEFTOVER: u8 = 0xAA;

pub async fn run() -> Result<()> {
    let stage = &Stage::boot().await?;
    let setup = setup(&upgrade::stage_fixtures(stage)?);
    for (name, size, _) in setup.disks.iter().filter(|(name, ..)| DIRTY_DISKS.contains(name)) {
        fs::write(stage.node.home().join(format!("{name}.disk")), vec![LEFTOVER; size.get() as usize])?;
    }
    stage.prepare(&setup).await?;
    start_host_and_agent(stage).await?;
    let side_by_side = vec![
        ("a thick raw volume shows no earlier bytes", zeros::thick(stage).boxed_local()),
        ("a thin raw volume shows no earlier bytes", zeros::thin(stage).boxed_local()),
        ("an image stops root at its size", images::stop_root(stage).boxed_local()),
        ("a filesystem grows for its next claim", images::grow_when_staged(stage).boxed_local()),
        ("what is inside a volume is ignored", insides::are_ignored(stage).boxed_local()),
        ("thin space comes back, and a full pool warns", thin::comes_back_and_warns(stage).boxed_local()),
        ("the first format's volumes open", upgrade::volumes_open(stage).boxed_local()),
        ("the host's LVM settings hold", host::settings_hold(stage).boxed_local()),
    ];
    let restarts = ("the agent and the node restart", restarts::lose_nothing(stage).boxed_local());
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
