//! Restores of real etcd snapshots.

mod each_write;
mod running;
pub mod turnstile;

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use berth_crds::{Intent, LocalVolume};
use berth_e2e::{Cluster, DirectoryNode, Program, Scheduler, ServiceBuilder, eventually, fixtures};
use berth_model::{Driver, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

/// Together they fill node `a`.
const CLAIMS: [(&str, &str); 2] = [("data", "20Mi"), ("log", "10Mi")];

/// With the wait for reports that it has by default, and the harness turns off.
fn provisioner(cluster: &Cluster) -> Result<ServiceBuilder> {
    Ok(cluster.service(Program::Provisioner)?.without_env("BERTH_REPORT_WAIT"))
}

async fn create_class(cluster: &Cluster) -> Result<()> {
    let mut class = fixtures::class("local", Driver::Local, json!({}));
    (class["reclaimPolicy"], class["allowVolumeExpansion"]) = (json!("Retain"), json!(true));
    cluster.create(class).await.map(drop)
}

/// The volumes of [`CLAIMS`], each with a file that holds its claim's name.
struct Data(Vec<(&'static str, String, PathBuf)>);

impl Data {
    async fn write(cluster: &Cluster, node: &DirectoryNode) -> Result<Self> {
        let mut written = Vec::new();
        for (claim, _) in CLAIMS {
            let volume = cluster.bound(claim).await?;
            let file = node.volume_path("disk", &volume).join("rows");
            fs::write(&file, claim)?;
            written.push((claim, volume, file));
        }
        Ok(Self(written))
    }

    async fn is_with_its_claims(&self, cluster: &Cluster) -> Result<()> {
        for (claim, volume, file) in &self.0 {
            ensure!(cluster.bound(claim).await? == *volume);
            let node = cluster.get::<PersistentVolume>(volume).await?.labels().get(keys::NODE_TOPOLOGY).cloned();
            ensure!(node.as_deref() == Some("a"), "{claim} has a volume on {node:?}");
            ensure!(cluster.get::<LocalVolume>(volume).await?.spec.intent == Intent::Keep);
            ensure!(fs::read_to_string(file).is_ok_and(|rows| rows == *claim), "the file of {claim} is lost");
        }
        Ok(())
    }
}
