//! The default scheduler and Berth's side by side, as the chart's defaults have them. No pod names a scheduler.

mod outages;
mod races;
mod rolls;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_crds::Seat;
use berth_e2e::{
    ChartScheduler, Cluster, OpenEbs, Program, Scheduler, Service, VolumeGroup, eventually, fixtures, scenario,
    scenarios,
};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};

const NODES: [&str; 4] = ["a", "b", "c", "d"];
const NODE_CPU: u32 = 32;
const CLASS: &str = "lvm";

struct Stage {
    cluster: Cluster,
    openebs: OpenEbs,
    chart: ChartScheduler,
    services: Vec<Service>,
}

#[tokio::test]
async fn no_room_is_given_away_twice() -> Result<()> {
    scenarios(async |run| {
        let stage = Stage::new().await?;
        scenario!(run, races::a_burst_of_two_claim_pods_has_no_claim_refused(&stage));
        scenario!(run, races::no_node_is_overbooked_and_no_loser_is_tied_to_one(&stage));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pod_gets_its_node_back_and_berth_is_never_the_outage() -> Result<()> {
    scenarios(async |run| {
        let stage = Stage::new().await?;
        scenario!(run, rolls::six_members_are_rolled_against_a_backlog_and_one_is_scaled_away(&stage));
        scenario!(run, rolls::a_bare_pods_seat_outlasts_a_restart_and_ends_with_its_claim(&stage));
        scenario!(run, outages::pods_without_volumes_are_bound_whatever_is_frozen(&stage));
        scenario!(run, outages::the_loss_of_one_pod_lets_none_slip_by(&stage));
        Ok(())
    })
    .await
}

impl Stage {
    /// Each node has 100Gi for the class.
    async fn new() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let openebs = OpenEbs::start(&cluster).await?;
        for node in NODES {
            openebs.add_node(node, &[VolumeGroup::new("vg", Bytes::gib(100))]).await?;
            let cpu = json!({"cpu": NODE_CPU.to_string()});
            cluster.patch_status::<Node>(node, json!({"status": {"capacity": cpu, "allocatable": cpu}})).await?;
        }
        cluster.create(fixtures::class(CLASS, Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
        let high = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
        cluster.create(high).await?;
        let mut services = Vec::from(cluster.start_services([Program::Collector, Program::Ranker]).await?);
        let ((chart, gateway), _) =
            tokio::try_join!(cluster.start_chart_scheduler(), cluster.start_scheduler(Scheduler::stock()))?;
        gateway.gauge_reaches("berth_gateway_ranked_nodes", NODES.len() as u64).await?;
        services.push(gateway);
        Ok(Self { cluster, openebs, chart, services })
    }

    /// The node of each pod that has one.
    async fn placed(&self) -> Result<BTreeMap<String, String>> {
        let pods = self.cluster.list::<Pod>().await?;
        Ok(pods.iter().filter_map(|pod| Some((pod.name_any(), berth_k8s::pod::node(pod)?.into()))).collect())
    }

    async fn places(&self, count: usize) -> Result<BTreeMap<String, String>> {
        eventually(&format!("{count} pods to be bound"), async || {
            let placed = self.placed().await?;
            ensure!(placed.len() >= count, "there are {placed:?}");
            Ok(placed)
        })
        .await
    }

    /// How often the first replica has answered so.
    async fn verdicts(&self, outcome: &str) -> Result<f64> {
        self.chart.webhooks[0].metric("berth_webhook_placements_total", &[("outcome", outcome)]).await
    }

    async fn has_seats(&self, pods: &[&str]) -> Result<()> {
        eventually(&format!("the seats to be for {pods:?}"), async || {
            let seats = self.cluster.list::<Seat>().await?;
            ensure!(seats.iter().map(|seat| &seat.spec.pod).eq(pods), "they are {seats:?}");
            Ok(())
        })
        .await
    }

    async fn clear(&self) -> Result<()> {
        let (cluster, now, all) = (&self.cluster, DeleteParams::default().grace_period(0), Default::default());
        cluster.api::<StatefulSet>().delete_collection(&now, &all).await?;
        eventually("every pod and volume to be gone", async || {
            cluster.api::<PersistentVolumeClaim>().delete_collection(&now, &all).await?;
            cluster.api::<Pod>().delete_collection(&now, &all).await?;
            ensure!(cluster.list::<PersistentVolumeClaim>().await?.is_empty(), "there are claims");
            ensure!(cluster.list::<PersistentVolume>().await?.is_empty(), "there are volumes");
            Ok(())
        })
        .await?;
        self.has_seats(&[]).await
    }
}

fn asking(cpu: u32, mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpu.to_string());
    pod
}

fn scheduler_of(pod: &Value) -> Result<&str> {
    pod["spec"]["schedulerName"].as_str().context("it has no scheduler")
}
