//! A volume group and a directory pool as version 1 of the formats left them.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    fixtures,
    vm::{VmNode, eventually},
};
use berth_model::Driver;
use serde_json::{Value, json};

use super::zeros::holds_only;
use crate::stage::{Stage, container};

/// Returns a script that puts the group on `$disk` and the directory pool in place. The group's backup has no data, so
/// the script writes what the pod and the agent had.
pub fn stage_fixtures(stage: &Stage) -> Result<String> {
    let (fixtures, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1"), stage.node.home().join("v1"));
    ensure!(Command::new("cp").arg("-R").args([&fixtures, &copy]).status()?.success(), "cannot copy the fixtures");
    let backup = fs::read_to_string(fixtures.join("volume-group.txt"))?;
    let disk = backup.split("pv0 {").nth(1).and_then(|disk| disk.split('"').nth(1)).context("it has no disk")?;
    Ok(format!(
        "cd {}; cp -R directory-pool /var/lib/berth
        pvcreate --yes --uuid {disk} --restorefile volume-group.txt $disk; vgcfgrestore --file volume-group.txt first
        vgchange --activate y first
        of() {{ lvs --noheadings --options lv_path @berth.storage/claim=default/$1; }}
        mkfs.ext4 -qF -d directory-pool/volumes/* $(of files); printf precious >$(of raw | xargs)
        for at in 0 3; do dd if=/dev/zero of=$(of unused | xargs) bs=1M seek=$at count=5; done",
        copy.display()
    ))
}

pub async fn volumes_open(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let logical =
        async |claim| node.run(&format!("lvs --noheadings -o lv_name @berth.storage/claim=default/{claim}")).await;
    let directory = node.run("ls /var/lib/berth/volumes").await?;
    for (claim, volume, mode) in [
        ("old-files", logical("files").await?, "Filesystem"),
        ("old-data", directory.clone(), "Filesystem"),
        ("old-raw", logical("raw").await?, "Block"),
        ("old-unused", logical("unused").await?, "Block"),
    ] {
        cluster.create_all(bound(claim, &volume, mode)).await?;
    }
    let mut pod = VmNode::pod("heir", &["old-files", "old-data", "new-data", "old-raw", "old-unused"]);
    container(&mut pod)["volumeMounts"].as_array_mut().context("the pod has no mounts")?.truncate(3);
    container(&mut pod)["volumeDevices"] =
        json!([{"name": "v3", "devicePath": "/dev/old-raw"}, {"name": "v4", "devicePath": "/dev/old-unused"}]);
    cluster.create_all([fixtures::claim("new-data", "image", "8Mi"), pod]).await?;

    let read = node.exec("heir", "cat /old-files/rows /old-data/rows; head -c 8 /dev/old-raw").await?;
    ensure!(read == ["precious"; 3].join("\n"), "the pod read {read:?}");
    holds_only(stage, "heir", "old-unused", "", 8).await?;
    let new = cluster.bound("new-data").await?;
    node.run(&format!("cd /var/lib/berth; test -f images/{new}.berth -a -d volumes/{directory}")).await?;
    let are_skipped = "test $(lvs --noheadings --select skip_activation=1 first | wc --lines) = 3";
    eventually("the host to leave the old volumes inactive", async || node.run(are_skipped).await).await?;
    node.delete_pod("heir").await
}

/// A claim, and a PV for it that leads to this volume.
fn bound(claim: &str, volume: &str, mode: &str) -> [Value; 2] {
    let mut claim = fixtures::claim(claim, "", "8Mi");
    (claim["spec"]["volumeMode"], claim["spec"]["volumeName"]) = (json!(mode), json!(volume));
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["vm"]});
    let spec = json!({
        "capacity": {"storage": "8Mi"},
        "accessModes": ["ReadWriteOnce"],
        "volumeMode": mode,
        "csi": {"driver": Driver::Local.name(), "volumeHandle": volume},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    });
    [claim, json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec})]
}
