//! Claims on directory pools, through the real provisioner and real agents.

mod bypass;
mod capacity;
mod crashes;
mod departures;
mod life;

use std::fs;

use anyhow::{Result, ensure};
use berth_crds::{LocalVolume, NodeStorage, Phase};
use berth_e2e::{Cluster, DirectoryNode, Program, Service, eventually, fixtures};
use berth_model::{Bytes, Driver, keys};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

async fn start() -> Result<(Cluster, Service)> {
    start_with(&[]).await
}

/// A cluster with the class `local`. Most tests have no gateway, so the provisioner hardly waits for plans.
async fn start_with(flags: &[&str]) -> Result<(Cluster, Service)> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let mut class = fixtures::class("local", Driver::Local, json!({}));
    class["allowVolumeExpansion"] = true.into();
    cluster.create(class).await?;
    let provisioner = cluster.service(Program::Provisioner)?.args(["--plan-wait", "100ms"]).args(flags).start().await?;
    Ok((cluster, provisioner))
}

/// Creates a claim of class `local` on the node, and returns the name that its volume will have.
async fn claim_on(cluster: &Cluster, node: &DirectoryNode, name: &str, size: &str) -> Result<String> {
    let claim = cluster.create(fixtures::claim_on(&node.name, name, "local", size)).await?;
    Ok(format!("pvc-{}", claim.uid().unwrap_or_default()))
}

async fn warned(cluster: &Cluster, claim: &str, words: &[&str]) -> Result<()> {
    has_event(cluster, claim, "ProvisioningFailed", words).await
}

async fn has_event(cluster: &Cluster, claim: &str, reason: &str, words: &[&str]) -> Result<()> {
    eventually(&format!("a warning on {claim} with {words:?}"), async || {
        let events = cluster.list::<Event>().await?.into_iter().filter(|event| {
            event.involved_object.name.as_deref() == Some(claim) && event.reason.as_deref() == Some(reason)
        });
        let notes: Vec<_> = events.filter_map(|event| event.message).collect();
        ensure!(notes.iter().any(|note| words.iter().all(|word| note.contains(word))), "there are {notes:?}");
        Ok(())
    })
    .await
}

async fn handed_back(cluster: &Cluster, claim: &str, words: &[&str]) -> Result<()> {
    warned(cluster, claim, words).await?;
    let claim = cluster.get::<PersistentVolumeClaim>(claim).await?;
    ensure!([keys::SELECTED_NODE, keys::PLAN].iter().all(|key| !claim.annotations().contains_key(*key)), "{claim:?}");
    Ok(())
}

async fn reaches(cluster: &Cluster, volume: &str, phase: Phase) -> Result<LocalVolume> {
    eventually(&format!("{volume} to be {phase:?}"), async || {
        let volume = cluster.get::<LocalVolume>(volume).await?;
        ensure!(volume.phase() == phase, "it is {:?}", volume.status);
        Ok(volume)
    })
    .await
}

async fn all_is_free(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    eventually("all room to be reported free", async || {
        let pools = cluster.get::<NodeStorage>(&node.name).await?.pools()?;
        ensure!(!pools.is_empty() && pools.iter().all(|pool| pool.free == pool.size), "the pools are {pools:?}");
        Ok(())
    })
    .await
}

fn on_disk(node: &DirectoryNode, pool: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(node.volume_path(pool, ""))?;
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}
