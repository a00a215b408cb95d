//! The agent is killed, and then the node is reset.

use std::fs;

use anyhow::{Result, ensure};
use berth_e2e::{
    fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Health, keys};
use serde_json::json;

use super::{LEFTOVER, start_agent, start_host_and_agent, zeros::holds_only};
use crate::stage::{Stage, container};

pub async fn lose_nothing(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let mut pod = VmNode::pod("keeper", &["kept", "kept-raw"]);
    container(&mut pod)["volumeMounts"] = json!([{"name": "v0", "mountPath": "/kept"}]);
    container(&mut pod)["volumeDevices"] = json!([{"name": "v1", "devicePath": "/dev/kept-raw"}]);
    let mut half_done = fixtures::raw_claim("half-done", "half-done", "24Mi");
    half_done["metadata"]["annotations"] = json!({keys::SELECTED_NODE: node.name});
    let claims = [
        fixtures::claim("kept", "image", "16Mi"),
        fixtures::raw_claim("kept-raw", "image", "8Mi"),
        fixtures::claim_on(&node.name, "removable", "removable", "8Mi"),
        half_done,
    ];
    cluster.create_all(claims.into_iter().chain([pod])).await?;
    node.exec("keeper", "echo before >/kept/log; printf own >/dev/kept-raw; sync /dev/kept-raw").await?;
    let (half_done, _) = tokio::try_join!(cluster.bound("half-done"), cluster.bound("removable"))?;

    node.stop("node-agent").await?;
    node.exec("keeper", "echo during >>/kept/log; sync /kept/log").await?;
    // As if the agent had died with 8Mi zeroed. The bytes before that are left dirty, to show where it goes on.
    node.run(&format!("lvchange --addtag berth.storage/zeroed={} halfdone/{half_done}", 8 << 20)).await?;
    start_agent(stage).await?;
    let mut second = VmNode::pod("second", &["kept", "half-done"]);
    container(&mut second)["volumeMounts"] = json!([{"name": "v0", "mountPath": "/kept"}]);
    container(&mut second)["volumeDevices"] = json!([{"name": "v1", "devicePath": "/dev/half-done"}]);
    cluster.create(second).await?;
    node.exec("second", "echo after >>/kept/log; sync /kept/log").await?;
    // The volume begins 1Mi into the disk.
    let disk = fs::read(node.home().join("half-done.disk"))?;
    ensure!(disk[(9 << 20) - 1] == LEFTOVER, "zeroing began again");
    ensure!(disk[9 << 20..25 << 20].iter().all(|byte| *byte == 0), "zeroing did not go on");
    node.delete_pod("second").await?;

    let first_container = node.running("keeper").await?;
    node.reboot().await?;
    let activated = node.run("vgchange --activate ay >&2; ls /dev/mapper").await?;
    ensure!(activated.contains("sparse-pool") && !activated.contains("pvc"), "the host activated {activated:?}");
    // As on a node that is itself a container, whose /dev lacks them.
    node.run("rm /dev/loop[0-9]*").await?;
    tokio::try_join!(node.start_kubelet(), start_host_and_agent(stage))?;
    eventually("the pod to start again", async || {
        ensure!(node.running("keeper").await? != first_container, "it has not");
        Ok(())
    })
    .await?;
    let log = node.exec("keeper", "cat /kept/log").await?;
    ensure!(log == "before\nduring\nafter", "the file has {log:?}");
    holds_only(stage, "keeper", "kept-raw", "own", 8).await?;

    // A raw pod may detach its loop device, which then goes with that pod.
    let image = format!("/var/lib/berth/images/{}.berth", cluster.bound("kept-raw").await?);
    node.run(&format!("losetup --detach $(losetup --noheadings --output NAME --associated {image})")).await?;
    cluster.create(VmNode::raw_pod("lurker", &["kept-raw"])).await?;
    let refusal = stage.event("lurker", "FailedMapVolume").await?;
    ensure!(refusal.contains("has detached"), "the pod is told {refusal:?}");

    // Nothing has mounted this pool's disk.
    stage.pool_where("removable", |pool| pool.message.as_ref().is_some_and(|it| it.contains("mount its disk"))).await?;
    ensure!(node.run("ls /mnt/removable").await?.is_empty(), "a pool was begun beneath the mount point");
    node.run("mount LABEL=removable /mnt/removable").await?;
    stage.pool_where("removable", |pool| pool.health() == Health::Healthy && pool.volumes.len() == 1).await.map(drop)
}
