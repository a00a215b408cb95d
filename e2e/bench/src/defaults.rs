//! Berth as the chart's defaults install it, with its own driver, its scheduler and its webhooks.

pub mod bursts;
pub mod crowd;
pub mod first_volume;
pub mod idle;
mod requests;

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_e2e::{ChartScheduler, Cluster, NAMESPACE, Process, Program, Service, eventually, fixtures};
use berth_model::Driver;
use k8s_openapi::api::storage::v1::{CSIDriver, CSIStorageCapacity};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    fleet::{Fleet, Size, agents, reaches},
    scheduling::trial::{binder_runs, burst},
};

pub struct Install {
    pub fleet: Fleet,
    pub gateway: Service,
    pub provisioner: Service,
    others: Vec<Service>,
    chart: ChartScheduler,
    controllers: Process,
    stand_ins: JoinSet<Result<()>>,
}

impl Install {
    /// On a fleet whose volumes are made by a stand-in for its agents.
    pub async fn with_stand_ins(nodes: usize) -> Result<Self> {
        let mut install = Self::start(nodes).await?;
        install.stand_ins.spawn(agents::make_volumes((*install.fleet.cluster).clone()));
        Ok(install)
    }

    pub async fn start(nodes: usize) -> Result<Self> {
        let fleet = Fleet::start(Size { nodes, classes: 1, ..Size::default() }).await?;
        let cluster = &fleet.cluster;
        let controllers = cluster.start_controller_manager()?;
        cluster.postgres.start().await?;
        let mut others = Vec::from(fleet.start_pipeline().await?);
        others.push(cluster.service(Program::Broker)?.start().await?);
        let provisioner = fleet.provisioner()?.start().await?;
        let (chart, gateway) = cluster.start_chart_scheduler().await?;
        reaches(&gateway, "berth_gateway_ranked_nodes", nodes).await?;
        binder_runs(cluster).await?;
        let install = Self { fleet, gateway, provisioner, others, chart, controllers, stand_ins: JoinSet::new() };
        install.track_capacity(true).await?;
        Ok(install)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.fleet.cluster
    }

    pub async fn track_capacity(&self, is_on: bool) -> Result<()> {
        let cluster = self.cluster();
        cluster.patch::<CSIDriver>(Driver::Local.name(), json!({"spec": {"storageCapacity": is_on}})).await?;
        let nodes = self.fleet.size().nodes;
        eventually("the collector to follow the CSIDriver", async || {
            let objects = Api::<CSIStorageCapacity>::namespaced(cluster.client(), NAMESPACE)
                .list(&Default::default())
                .await?
                .items;
            let is_merged = objects.iter().any(|it| it.name_any().contains("merged"));
            ensure!(if is_on { is_merged || objects.len() > nodes } else { objects.is_empty() }, "it has not");
            Ok(())
        })
        .await
    }

    /// Berth's own programs.
    pub fn services(&self) -> Vec<&Process> {
        let all = [&self.gateway, &self.provisioner].into_iter().chain(&self.others).chain(&self.chart.webhooks);
        all.map(|service| &**service).collect()
    }

    pub fn processes(&self) -> Vec<&Process> {
        let kubernetes = [self.cluster().api_server(), &self.controllers].into_iter().chain(self.chart.scheduler());
        kubernetes.chain(self.services()).collect()
    }

    /// Makes the claims of so many pods, and returns the pods.
    pub async fn prepare(&self, name: &str, count: usize, class: &str, sizes: &[&str]) -> Result<Vec<Value>> {
        let objects = (0..count).flat_map(|pod| fixtures::pod_with_claims(&format!("{name}-{pod}"), class, sizes));
        let (pods, claims): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Pod");
        self.cluster().create_all(claims).await?;
        Ok(pods)
    }

    /// From the first pod's creation to the last binding.
    pub async fn place(&self, pods: Vec<Value>) -> Result<Duration> {
        let outcome = burst(self.cluster(), pods).await?;
        ensure!(
            outcome.unbound == 0,
            "{} pods were not bound\n{}",
            outcome.unbound,
            self.cluster().sandbox.log_tails()
        );
        let refused = self.provisioner.metric("berth_provisioner_actions_total", &[("action", "refuse")]).await?;
        ensure!(refused == 0.0, "claims were handed back {refused} times");
        Ok(outcome.time)
    }
}
