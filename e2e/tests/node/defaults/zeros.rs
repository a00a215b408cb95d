//! A raw device holds zeros, or what its pod wrote.

use std::fs;

use anyhow::{Result, ensure};
use berth_e2e::{fixtures, vm::VmNode};

use crate::stage::Stage;

pub async fn thick(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    stage.start_pod("secretive", "dirty", "24Mi").await?;
    node.exec("secretive", "yes secret | head -c 12000000 >/secretive/file; sync /secretive/file").await?;
    let extents = stage.logical_volume(&cluster.bound("secretive").await?, "seg_pe_ranges").await?;
    stage.erase("secretive").await?;
    let middle = fs::read(node.home().join("dirty.disk"))?[7 << 20..19 << 20].to_vec();
    ensure!(middle.windows(7).any(|bytes| bytes == b"secret\n"), "the file is not on the disk to be found");

    cluster.create_all([fixtures::raw_claim("thick", "dirty", "24Mi"), VmNode::raw_pod("thick", &["thick"])]).await?;
    holds_only(stage, "thick", "thick", "", 24).await?;
    let volume = cluster.bound("thick").await?;
    ensure!(stage.logical_volume(&volume, "seg_pe_ranges").await? == extents, "the extents were not used again");

    // The pod reads as soon as it can, without waiting for its claim.
    node.exec("thick", "printf own >/dev/thick; sync /dev/thick").await?;
    let pounce = "until [ $(blockdev --getsize64 /dev/thick) -gt 25165824 ]; do sleep 0.5; done; md5sum </dev/thick";
    let (read, ()) = tokio::try_join!(node.exec("thick", pounce), stage.ask_for("thick", "40Mi"))?;
    ensure!(read == digest(stage, "own", 40).await?, "the growth shows earlier bytes");
    stage.grown("thick", "40Mi").await?;
    let volumes = node.run("lvs --noheadings --options lv_name dirty").await?;
    ensure!(volumes == volume, "the group has {volumes:?}");
    node.delete_pod("thick").await
}

/// In a pool that was made without zeroing.
pub async fn thin(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let pool_zeroes = async || anyhow::Ok(node.run("lvs --noheadings --options zero dirtythin/pool").await? == "zero");
    stage.start_pod("thin-files", "dirty-thin", "16Mi").await?;
    node.exec("thin-files", "echo secret >/thin-files/file").await?;
    ensure!(!pool_zeroes().await?, "a filesystem needs no zeroing");
    stage.erase("thin-files").await?;

    cluster.create_all([fixtures::raw_claim("thin", "dirty-thin", "8Mi"), VmNode::raw_pod("thin", &["thin"])]).await?;
    // Each write takes a whole block of the pool.
    let scatter = "for at in $(seq 15); do dd if=/dev/zero of=/dev/thin bs=4k count=1 seek=$((at * 128)); done";
    node.exec("thin", &format!("printf own >/dev/thin; {scatter}; sync /dev/thin")).await?;
    node.run(&format!("blockdev --flushbufs /dev/dirtythin/{}", cluster.bound("thin").await?)).await?;
    holds_only(stage, "thin", "thin", "own", 8).await?;
    node.delete_pod("thin").await
}

/// Fails unless the pod reads this text from the claim's device, and then zeros to its end.
pub async fn holds_only(stage: &Stage, pod: &str, claim: &str, text: &str, mib: usize) -> Result<()> {
    let read = stage.node.exec(pod, &format!("md5sum </dev/{claim}")).await?;
    ensure!(read == digest(stage, text, mib).await?, "{claim} holds more than {text:?} and zeros");
    Ok(())
}

async fn digest(stage: &Stage, text: &str, mib: usize) -> Result<String> {
    stage.node.run(&format!("{{ printf '{text}'; head -c {} /dev/zero; }} | md5sum", (mib << 20) - text.len())).await
}
