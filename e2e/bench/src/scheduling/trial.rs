//! One burst of pods, on a cluster of its own whose volumes the OpenEBS stand-in makes.

use std::{collections::HashSet, fmt, pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Logs, OpenEbs, Process, Program, Sandbox, Scheduler, Service, VolumeGroup, fixtures};
use berth_model::{Bytes, Driver};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::idle::IdleExtender;
use crate::fleet::{Usage, reaches};

/// Also the name of every node's one volume group.
const CLASS: &str = "lvm";
/// Three times the scheduler's longest backoff.
const STALL: Duration = Duration::from_secs(30);
const NODES_AT_ONCE: usize = 16;

pub struct Scenario {
    pub name: &'static str,
    /// So many nodes of each size.
    pub nodes: &'static [(usize, Bytes)],
    pub pods: usize,
    /// Each pod has one.
    pub claim: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Berth,
    IdleExtender,
    Stock,
}

pub struct Trial {
    pub scenario: &'static Scenario,
    pub contender: Contender,
    pub tracks_capacity: bool,
}

pub struct Outcome {
    /// From the first pod's creation to the last binding.
    pub time: Duration,
    pub unbound: usize,
}

impl Scenario {
    fn node_sizes(&self) -> impl Iterator<Item = Bytes> {
        self.nodes.iter().flat_map(|&(count, size)| std::iter::repeat_n(size, count))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} pods on {} {} nodes", self.pods, self.node_sizes().count(), self.name)
    }
}

impl Trial {
    /// Only the stock scheduler may leave a pod unbound or have a claim refused.
    pub async fn run(self) -> Result<Outcome> {
        let Self { scenario, contender, .. } = self;
        let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Quiet)?)).await?;
        let controllers = cluster.start_controller_manager()?;
        let openebs = self.add_nodes(&cluster).await?;
        let size = scenario.claim.to_quantity();
        let objects =
            (0..scenario.pods).flat_map(|pod| fixtures::pod_with_claims(&format!("db-{pod}"), CLASS, &[&size]));
        let (pods, claims): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Pod");
        cluster.create_all(claims).await?;

        let idle = IdleExtender::start().await?;
        let (scheduler, services) = match contender {
            Contender::Berth => self.start_berth(&cluster).await?,
            Contender::IdleExtender => (idle.scheduler(), Vec::new()),
            Contender::Stock => (Scheduler::stock(), Vec::new()),
        };
        let scheduler = cluster.start_scheduler(scheduler).await?;
        binder_runs(&cluster).await?;

        let mut processes = vec![&scheduler, cluster.api_server(), &controllers];
        processes.extend(services.iter().map(|service| &**service));
        let before = processor_times(&processes)?;
        let outcome = burst(&cluster, pods).await?;
        let (Outcome { time, unbound }, refusals) = (&outcome, openebs.refusals().await);
        eprintln!("  {scenario}, {contender:?}: {time:.2?}, {unbound} pods unbound, {refusals} claims refused");
        show_spent(&processes, before)?;

        ensure!(*unbound < scenario.pods, "no pod was bound\n{}", cluster.sandbox.log_tails());
        ensure!(contender == Contender::Stock || unbound + refusals == 0, "{contender:?} did not place the pods well");
        Ok(outcome)
    }

    async fn add_nodes(&self, cluster: &Cluster) -> Result<OpenEbs> {
        let openebs = OpenEbs::start_tracking(cluster, self.tracks_capacity).await?;
        cluster.create(fixtures::class(CLASS, Driver::OpenEbsLvm, json!({"volgroup": CLASS}))).await?;
        let add =
            async |(node, size)| openebs.add_node(&format!("node-{node}"), &[VolumeGroup::new(CLASS, size)]).await;
        let additions = stream::iter(self.scenario.node_sizes().enumerate()).map(add);
        additions.buffer_unordered(NODES_AT_ONCE).try_collect::<()>().await?;
        Ok(openebs)
    }

    /// All that works during a burst, history included.
    async fn start_berth(&self, cluster: &Cluster) -> Result<(Scheduler, Vec<Service>)> {
        tokio::try_join!(cluster.install_berth(), cluster.postgres.start())?;
        let [gateway, collector, ranker, provisioner] = cluster
            .start_services([Program::Gateway, Program::Collector, Program::Ranker, Program::Provisioner])
            .await?;
        reaches(&gateway, "berth_gateway_ranked_nodes", self.scenario.node_sizes().count()).await?;
        Ok((Scheduler::berth(&gateway.extender_url()), vec![gateway, collector, ranker, provisioner]))
    }
}

/// The controller manager has no sign of being ready but its work, so it is given a claim to hand to a provisioner.
pub async fn binder_runs(cluster: &Cluster) -> Result<()> {
    let mut class = fixtures::class("unserved", Driver::Other, json!({}));
    (class["provisioner"], class["volumeBindingMode"]) = ("unserved.example.com".into(), "Immediate".into());
    cluster.create(class).await?;
    cluster.create(fixtures::claim("unserved", "unserved", "1Gi")).await?;
    berth_e2e::eventually("the controller manager to work", async || {
        ensure!(!cluster.get::<PersistentVolumeClaim>("unserved").await?.annotations().is_empty(), "it does not");
        Ok(())
    })
    .await?;
    cluster.delete::<PersistentVolumeClaim>("unserved").await
}

/// Ends when every pod is bound, or when none has been for [`STALL`].
pub async fn burst(cluster: &Cluster, pods: Vec<Value>) -> Result<Outcome> {
    let with_node = watcher::Config::default().fields("spec.nodeName!=");
    let mut bindings = pin!(watcher(cluster.api::<Pod>(), with_node).applied_objects());
    let names =
        HashSet::<String>::from_iter(pods.iter().filter_map(|pod| Some(pod["metadata"]["name"].as_str()?.into())));
    let (count, start) = (pods.len(), Instant::now());
    let follow = async {
        let (mut bound, mut time) = (HashSet::new(), Duration::ZERO);
        while bound.len() < count {
            let Ok(Some(pod)) = timeout(STALL, bindings.next()).await else { break };
            if names.get(&pod?.name_any()).is_some_and(|name| bound.insert(name)) {
                time = start.elapsed();
            }
        }
        Ok(Outcome { time, unbound: count - bound.len() })
    };
    Ok(tokio::try_join!(follow, cluster.create_all(pods))?.0)
}

pub fn show_spent(processes: &[&Process], before: Vec<Duration>) -> Result<()> {
    let spent = processes.iter().zip(processor_times(processes)?).zip(before);
    let spent = spent.map(|((process, after), before)| format!("{} {:.2?}", process.name(), after - before));
    eprintln!("    processor time: {}", spent.collect::<Vec<_>>().join(", "));
    Ok(())
}

pub fn processor_times(processes: &[&Process]) -> Result<Vec<Duration>> {
    processes.iter().map(|process| Ok(Usage::of(process)?.cpu)).collect()
}
