//! The gateway behind the real kube-scheduler, with no permission that the scheduler lacks.

mod bursts;
mod offers;
mod requests;

use anyhow::Result;
use berth_e2e::{Cluster, OpenEbs, Program, Scheduler, Service, VolumeGroup, fixtures};
use berth_model::{Bytes, Driver};
use serde_json::json;

pub struct Stage {
    pub cluster: Cluster,
    pub openebs: OpenEbs,
    pub gateway: Service,
}

impl Stage {
    /// Nodes n0, n1 and so on, with OpenEBS volume groups of these sizes in GiB and the class `lvm`. No scheduler.
    pub async fn new(nodes: &[&[u64]]) -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let openebs = OpenEbs::start(&cluster).await?;
        for (node, sizes) in nodes.iter().enumerate() {
            let group = |(group, size): (usize, &u64)| VolumeGroup::new(&format!("vg{group}"), Bytes::gib(*size));
            openebs.add_node(&format!("n{node}"), &sizes.iter().enumerate().map(group).collect::<Vec<_>>()).await?;
        }
        cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"vgpattern": "^vg"}))).await?;
        cluster.start_services([Program::Collector, Program::Ranker]).await?;
        let account =
            cluster.service_account("scheduler", &["system:kube-scheduler", "system:volume-scheduler"]).await?;
        let gateway = cluster.service(Program::Gateway)?.env("KUBECONFIG", account).start().await?;
        let stage = Self { cluster, openebs, gateway };
        stage.gateway.gauge_reaches("berth_gateway_ranked_nodes", nodes.len() as u64).await?;
        Ok(stage)
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler::berth(&self.gateway.extender_url())
    }

    pub async fn calls(&self, verb: &str, outcome: &str) -> Result<f64> {
        self.gateway.metric("berth_gateway_request_seconds_count", &[("verb", verb), ("outcome", outcome)]).await
    }
}
