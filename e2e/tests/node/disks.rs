//! Volume groups that change, or that Berth does not have to itself.

use anyhow::{Result, ensure};
use berth_e2e::{fixtures, vm::VmNode};
use berth_model::{Bytes, Health};
use serde_json::json;

use crate::stage::{Stage, container};

pub async fn pulled(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    // LVM fills the group's first disk first.
    stage.start_pod("victim", "fragile", "32Mi").await?;
    node.exec("victim", "echo data >/victim/file; sync /victim/file").await?;
    node.pull_disk("doomed").await?;

    let message = stage.event("victim", "VolumeLost").await?;
    ensure!(message.contains("disk"), "the event says {message:?}");
    // The agent writes a volume's status and its pool's in either order.
    stage.pool_where("fragile", |pool| pool.health() == Health::MissingDisk).await?;

    // The disk that is left has room for it.
    stage.start_pod("latecomer", "fragile", "32Mi").await?;
    cluster.unschedulable("latecomer").await?;
    let volumes = node.run("lvs --noheadings --options lv_name fragile").await?;
    ensure!(volumes == cluster.bound("victim").await?, "the group has {volumes:?}");
    Ok(())
}

pub async fn shared_with_others(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let earlier_users = "
        lvcreate --size 8m --name foreign used; echo theirs >/dev/used/foreign
        mkdir /tmp/tenant; echo secret >/tmp/tenant/secret
        lvcreate --size 32m --name tenant used; mkfs.ext4 -d /tmp/tenant /dev/used/tenant";
    node.run(earlier_users).await?;
    let extents = stage.logical_volume("tenant", "seg_pe_ranges").await?;
    node.run("lvremove --yes used/tenant").await?;

    stage.start_pod("newcomer", "used", "32Mi").await?;
    let files = node.exec("newcomer", "ls -A /newcomer").await?;
    let volume = cluster.bound("newcomer").await?;
    ensure!(stage.logical_volume(&volume, "seg_pe_ranges").await? == extents, "the extents were not used again");
    ensure!(files == "lost+found", "a new volume has {files:?}");
    stage.erase("newcomer").await?;
    let left = node.run("lvs --noheadings --options lv_name,lv_tags used | xargs; head -c 6 /dev/used/foreign").await?;
    ensure!(left == "foreign\ntheirs", "the group has {left:?}");

    let before = stage.pool("used").await?.size_bytes;
    node.run(&format!("vgextend used {}", node.attach_disk("added", Bytes::gib(1)).await?)).await?;
    stage.pool_where("used", |pool| pool.size_bytes == before + Bytes::mib(1020)).await.map(drop)
}

/// The groups have 10Gi and 6Gi.
pub async fn tight_fit(stage: &Stage) -> Result<()> {
    let claims = [("tight-a", "6Gi", "tight6"), ("tight-b", "5Gi", "tight10"), ("tight-c", "5Gi", "tight10")];
    let mut pod = VmNode::pod("tight", &claims.map(|(claim, ..)| claim));
    // Formatting this much would only cost time.
    container(&mut pod)["volumeMounts"] = json!([]);
    stage.cluster.create_all(claims.map(|(claim, size, _)| fixtures::claim(claim, "tight", size))).await?;
    stage.cluster.create(pod).await?;
    stage.node.running("tight").await?;
    for (claim, _, expected) in claims {
        let group = stage.logical_volume(&stage.cluster.bound(claim).await?, "vg_name").await?;
        ensure!(group == expected, "{claim} is in {group:?}");
    }
    Ok(())
}
