//! Snapshots and clones on directory pools, with the chart's scheduler and webhooks.
//!
//! The snapshot-controller is a stand-in. No Velero or CloudNativePG runs: the tests make the writes that they make.

mod kills;
mod life;
mod peers;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, NodeStorage};
use berth_e2e::{Cluster, DirectoryNode, Program, Service, Snapshots, eventually, fixtures, scenario, scenarios};
use berth_model::Driver;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

const DRIVER: &str = Driver::Local.name();

struct Stage {
    cluster: Cluster,
    snapshots: Snapshots,
    /// Each with 64Mi.
    nodes: [DirectoryNode; 2],
    provisioner: Service,
}

#[tokio::test]
async fn snapshots_and_clones_restore_on_any_node() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let snapshots = Snapshots::start(&cluster).await?;
        cluster.create_all([fixtures::class("local", Driver::Local, json!({})), fixtures::namespace("velero")]).await?;
        let add = |name| cluster.add_directory_node(name, &[("disk", "64Mi")]);
        let provisioner = cluster.service(Program::Provisioner)?.args(["--plan-wait=500ms", "--leader-elect=false"]);
        let (a, b, provisioner, _) = tokio::try_join!(
            add("a"),
            add("b"),
            provisioner.start(),
            cluster.start_services([Program::Collector, Program::Ranker])
        )?;
        let _scheduler = cluster.start_chart_scheduler().await?;
        let stage = Stage { cluster, snapshots, nodes: [a, b], provisioner };

        scenario!(run, stage.a_snapshot_takes_room_and_outlives_its_volume());
        scenario!(run, stage.a_clone_leaves_a_full_node());
        scenario!(run, stage.a_directory_that_is_being_written_is_refused());
        scenario!(run, stage.velero_backs_up_and_restores_with_its_mover());
        scenario!(run, stage.velero_backs_up_restores_and_expires_without_it());
        scenario!(run, stage.a_cloudnative_pg_replica_starts_away_from_its_backup());
        scenario!(run, stage.an_evacuation_takes_snapshots_along());
        Ok(())
    })
    .await
}

impl Stage {
    /// A claim on node `a`, whose file `data` holds these words.
    async fn make(&self, claim: &str, size: &str, words: &str) -> Result<()> {
        self.cluster.create(fixtures::claim_on("a", claim, "local", size)).await?;
        self.write(claim, words).await
    }

    async fn write(&self, claim: &str, words: &str) -> Result<()> {
        Ok(fs::write(self.place(&self.cluster.bound(claim).await?).await?.1, words)?)
    }

    /// The node of the claim's volume, and what its file holds.
    async fn read(&self, claim: &str) -> Result<String> {
        self.read_pv(&self.cluster.bound(claim).await?).await
    }

    async fn read_pv(&self, pv: &str) -> Result<String> {
        let (node, file) = self.place(pv).await?;
        Ok(format!("{node}: {}", fs::read_to_string(file)?))
    }

    async fn place(&self, pv: &str) -> Result<(&str, PathBuf)> {
        let pv = self.cluster.get::<PersistentVolume>(pv).await?;
        let handle = &berth_k8s::pv::csi(&pv).context("it is no CSI volume")?.volume_handle;
        let name = self.cluster.get::<LocalVolume>(handle).await?.spec.node;
        let node = self.nodes.iter().find(|node| node.name == name.as_str()).context("no such node")?;
        Ok((&node.name, node.volume_path("disk", handle).join("data")))
    }

    /// With a pod of the same name.
    async fn start(&self, claim: Value) -> Result<String> {
        let name = &self.cluster.create(claim).await?.name_any();
        self.cluster.create(fixtures::pod(name, &[name])).await?;
        self.cluster.scheduled(name).await?;
        self.read(name).await
    }

    async fn restore(&self, claim: &str, size: &str, snapshot: &str) -> Result<String> {
        self.start(Snapshots::restore(fixtures::claim(claim, "local", size), snapshot)).await
    }

    /// Deletes every pod and claim of the namespace `default`, and waits until only these snapshots take room.
    async fn clear(&self, left: &[&str]) -> Result<()> {
        let at_once = kube::api::DeleteParams::default().grace_period(0);
        self.cluster.api::<Pod>().delete_collection(&at_once, &Default::default()).await?;
        self.cluster.api::<PersistentVolumeClaim>().delete_collection(&at_once, &Default::default()).await?;
        only_these_are_left(&self.cluster, left).await
    }
}

async fn only_these_are_left(cluster: &Cluster, names: &[&str]) -> Result<()> {
    eventually(&format!("only {names:?} to be left"), async || {
        let pools = cluster.list::<NodeStorage>().await?.into_iter().flat_map(|it| it.status).flat_map(|it| it.pools);
        let listed = Vec::from_iter(pools.flat_map(|pool| pool.volumes).map(|volume| volume.name.to_string()));
        ensure!(listed == names, "the nodes have {listed:?}");
        let volumes = cluster.list::<LocalVolume>().await?;
        ensure!(
            volumes.len() == names.len() && volumes.iter().all(|it| it.spec.transfer.is_none()),
            "there are {volumes:#?}"
        );
        Ok(())
    })
    .await
}
