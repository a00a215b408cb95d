//! What a pod can do with its volumes.

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    fixtures,
    vm::{VmNode, eventually},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use crate::{
    kinds::{self, FILESYSTEMS},
    stage::{Stage, container},
};

pub async fn outlives_its_pod(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    cluster.create_all(FILESYSTEMS.map(|class| fixtures::claim(class, class, "320Mi"))).await?;
    cluster.create(VmNode::pod("writer", &FILESYSTEMS)).await?;
    let each = |script: &str| format!("for volume in {}; do {script}; done", FILESYSTEMS.join(" "));
    ensure!(node.exec("writer", "id -u").await? != "0", "the pod runs as root");
    let types = node.exec("writer", &each("awk -v at=/$volume '$2 == at { print $3 }' /proc/mounts")).await?;
    ensure!(types.lines().eq(["ext4", "xfs"].repeat(3)), "the filesystems are {types:?}");
    let written = node.exec("writer", &each("head -c 1000000 /dev/urandom | tee /$volume/data | md5sum")).await?;
    for (claim, expected) in [("thick-xfs", "linear,320.00m"), ("thin-ext4", "thin,320.00m")] {
        let found = stage.logical_volume(&cluster.bound(claim).await?, "segtype,lv_size").await?;
        ensure!(found == expected, "{claim} is {found}");
    }
    node.delete_pod("writer").await?;
    eventually("the volumes to be unmounted", async || {
        let mounts = node.run("cat /proc/mounts").await?;
        for claim in FILESYSTEMS {
            let volume = cluster.bound(claim).await?;
            ensure!(!mounts.contains(&volume) && !mounts.contains(&volume.replace('-', "--")), "{claim} is mounted");
        }
        Ok(())
    })
    .await?;

    let mut reader = VmNode::pod("reader", &FILESYSTEMS);
    // Set here and not on the container's mounts, it is the driver's to enforce.
    for volume in reader["spec"]["volumes"].as_array_mut().context("the pod has no volumes")? {
        volume["persistentVolumeClaim"]["readOnly"] = json!(true);
    }
    container(&mut reader)["command"] = json!(["sh", "-c", each("md5sum </$volume/data") + "; exec sleep 1d"]);
    cluster.create(reader).await?;
    node.running("reader").await?;
    eventually("the successor to read the same bytes", async || {
        let read = node.pod_log("reader").await?;
        ensure!(read == written, "it read {read:?}, not {written:?}");
        Ok(())
    })
    .await?;
    // The runtime makes the container's own mounts read-only anyway, so this looks at the driver's.
    for claim in FILESYSTEMS {
        let target = format!("/var/lib/kubelet/pods/*/volumes/*/{}/mount", cluster.bound(claim).await?);
        node.run(&format!("cd {target}; {{ touch new 2>&1 || true; }} | grep Read-only")).await?;
    }
    Ok(())
}

/// Each volume first stops a writer at its size; for the directory, a project quota does, for inodes too.
pub async fn grows_while_mounted(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let volumes = [("grow-thick", "thick-ext4", 32), ("grow-thin", "thin-xfs", 320), ("grow-dir", "dir-xfs", 16)];
    cluster.create_all(volumes.map(|(claim, class, mib)| fixtures::claim(claim, class, &format!("{mib}Mi")))).await?;
    let pod = VmNode::pod("grower", &[&volumes.map(|(claim, ..)| claim)[..], &["few-files"]].concat());
    cluster.create_all([fixtures::claim("few-files", "dir-xfs", "2Mi"), pod]).await?;
    let first_container = node.running("grower").await?;
    ensure!(stage.pool("on-xfs").await?.size_enforced && !stage.pool("on-ext4").await?.size_enforced);
    stage.refused("grower", "dd if=/dev/zero of=/grow-dir/fill bs=1M count=17", "No space left").await?;

    // XFS charges the quota for the whole range first, even the part that the file has already.
    let overfill = |claim: &str, mib: u32| format!(": >/{claim}/fill; fallocate -l {}M /{claim}/fill", mib + 1);
    for (claim, _, mib) in volumes {
        stage.refused("grower", &overfill(claim, mib), "No space left").await?;
        stage.ask_for(claim, &format!("{}Mi", mib * 2)).await?;
    }
    for (claim, _, mib) in volumes {
        stage.grown(claim, &format!("{}Mi", mib * 2)).await?;
        node.exec("grower", &overfill(claim, mib)).await?;
    }
    stage.refused("grower", "dd if=/dev/zero of=/grow-dir/more bs=1M count=17", "No space left").await?;
    stage.refused("grower", "(cd /few-files; for file in $(seq 513); do : >$file; done)", "No space left").await?;
    ensure!(node.running("grower").await? == first_container, "the pod was restarted");
    Ok(())
}

pub async fn raw_block(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let mut pod = VmNode::raw_pod("raw", &["raw"]);
    cluster.create_all([fixtures::raw_claim("raw", "thick-ext4", "16Mi"), pod.clone()]).await?;
    let size = node.exec("raw", "test -b /dev/raw; blockdev --getsize64 /dev/raw").await?;
    ensure!(size.parse::<u64>()? == 16 << 20, "the device has {size} bytes");
    let written = node.exec("raw", "head -c 65536 /dev/urandom | tee /dev/raw | md5sum; sync /dev/raw").await?;
    node.delete_pod("raw").await?;
    pod["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = json!(true);
    cluster.create(pod).await?;
    ensure!(node.exec("raw", "head -c 65536 /dev/raw | md5sum").await? == written, "the bytes changed");
    // The runtime denies the pod writes anyway, so this tries the driver's own device, as root.
    let volume = cluster.bound("raw").await?;
    let target = format!("/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/{volume}/*");
    let write = format!("{{ dd if=/dev/zero of=$(ls {target}) count=1 2>&1 || true; }}");
    node.run(&format!("{write} | grep -E 'not permitted|Read-only'")).await?;
    node.delete_pod("raw").await?;
    eventually("the read-only device to be removed", async || {
        let loops = node.run("losetup --list --noheadings --output RO").await?;
        ensure!(!loops.contains('1'), "it is still there");
        Ok(())
    })
    .await?;
    Ok(())
}

pub async fn outlives_the_agent(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    stage.start_pod("steady", "thick-ext4", "32Mi").await?;
    node.exec("steady", "echo before >/steady/log").await?;
    node.stop("node-agent").await?;
    node.exec("steady", "echo during >>/steady/log; sync /steady/log").await?;
    kinds::start_agent(stage).await?;

    // The new agent publishes what the old one staged, and later takes it all down.
    cluster.create(VmNode::pod("second", &["steady"])).await?;
    node.running("second").await?;
    node.exec("steady", "echo after >>/steady/log").await?;
    let log = node.exec("second", "cat /steady/log").await?;
    ensure!(log == "before\nduring\nafter", "the file has {log:?}");
    let volume = cluster.bound("steady").await?;
    tokio::try_join!(node.delete_pod("steady"), node.delete_pod("second"))?;
    cluster.delete::<PersistentVolumeClaim>("steady").await?;
    node.gone::<PersistentVolume>(&volume).await?;
    ensure!(stage.logical_volume(&volume, "lv_name").await?.is_empty(), "the logical volume is still there");
    Ok(())
}
