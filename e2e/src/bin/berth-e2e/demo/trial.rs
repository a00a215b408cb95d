//! One run of the burst, on a cluster of its own.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Cluster, DirectoryNode, Kind, Logs, Program, Sandbox, Scheduler, Service, eventually, fixtures};
use berth_model::{Bytes, Driver, keys};
use futures::{Stream, StreamExt, TryStreamExt, future::try_join_all, stream};
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    LARGE_NODE, NODES_OF_EACH_SIZE, PODS, SMALL_NODE, VOLUMES, explain, retire,
    tally::{Claim, NodeUse, Outcome, Tally},
};

/// Longer than the scheduler's longest backoff, so every waiting pod gets another try.
pub const TIMEOUT: Duration = Duration::from_secs(15);
pub const LONGEST_RUN: Duration = Duration::from_secs(40);
const CLASS: &str = "local";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Stock,
    Berth,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "Stock scheduler, capacity tracking on",
            Self::Berth => "The same scheduler with Berth",
        }
    }
}

/// If Berth has placed every pod, also returns what it says of one more, and of a node that is retired.
pub async fn run(contender: Contender) -> Result<(Outcome, Option<String>)> {
    println!("\n{}", contender.name());
    let sandbox = Arc::new(Sandbox::new(Logs::Quiet)?);
    let trial = async {
        println!("  Starting etcd, kube-apiserver and kube-controller-manager");
        let cluster = Cluster::start_empty(sandbox.clone()).await?;
        cluster.start_controller_manager()?;
        let _running = prepare(&cluster, contender).await?;
        println!("  Creating {PODS} pods");
        let tally = burst(&cluster).await?;
        let outcome = tally.outcome(node_use(&cluster, tally.volumes()).await?);
        let is_full = contender == Contender::Berth && outcome.placed == PODS;
        if !is_full {
            return anyhow::Ok((outcome, None));
        }
        let explanation = explain::one_pod_more(&cluster).await?;
        println!("  Emptying a node");
        let retirement = retire::one_node(&cluster).await?;
        Ok((outcome, Some(format!("\nOne more such pod cannot fit. Why not?\n\n{explanation}\n{retirement}"))))
    };
    trial.await.inspect_err(|_| eprintln!("{}", sandbox.log_tails()))
}

/// Both contenders get the same nodes, provisioner and CSIStorageCapacity. Only the extender differs.
async fn prepare(cluster: &Cluster, contender: Contender) -> Result<(Vec<DirectoryNode>, Vec<Service>)> {
    println!("  Starting {} node agents and the provisioner", 2 * NODES_OF_EACH_SIZE);
    cluster.install_berth().await?;
    let mut class = fixtures::class(CLASS, Driver::Local, json!({}));
    // Otherwise the provisioner would hold up the stock scheduler's claims, waiting for a gateway's plan.
    class["metadata"]["annotations"] = json!({keys::MANAGED: (contender == Contender::Berth).to_string()});
    cluster.create(class).await?;

    let sizes = [("large", LARGE_NODE), ("small", SMALL_NODE)];
    let nodes = sizes.into_iter().flat_map(|size| (1..=NODES_OF_EACH_SIZE).map(move |number| (size, number)));
    let nodes = try_join_all(nodes.map(async |((kind, size), number)| {
        cluster.add_image_node(&format!("{kind}-{number}"), &[("disk", &size.to_quantity())]).await
    }))
    .await?;
    for (name, node) in node_use(cluster, 0).await? {
        ensure!(node.used == Bytes::ZERO, "{} has too little room for node {name}", cluster.sandbox.path().display());
    }
    if contender == Contender::Berth {
        println!("  Starting Postgres, for the history of decisions");
        cluster.postgres.start().await?;
    }
    let mut services = Vec::from(cluster.start_services([Program::Collector, Program::Provisioner]).await?);
    eventually("every node's capacity to be published", async || {
        let published = cluster.capacities_of_nodes().await?.len();
        ensure!(published == nodes.len(), "{published} are");
        Ok(())
    })
    .await?;

    let scheduler = match contender {
        Contender::Stock => Scheduler::stock(),
        Contender::Berth => {
            println!("  Starting the ranker and the gateway");
            let [ranker, gateway] = cluster.start_services([Program::Ranker, Program::Gateway]).await?;
            let scheduler = Scheduler::berth(&gateway.extender_url());
            services.extend([ranker, gateway]);
            scheduler
        }
    };
    println!("  Starting kube-scheduler");
    cluster.start_scheduler(scheduler).await?;
    Ok((nodes, services))
}

enum Seen {
    Claim(Box<PersistentVolumeClaim>),
    Pod(Box<Pod>),
}

pub fn pod_with_claims(number: usize) -> Vec<Value> {
    let sizes = VOLUMES.map(Bytes::to_quantity);
    fixtures::pod_with_claims(&format!("db-{number}"), CLASS, &sizes.each_ref().map(String::as_str))
}

async fn burst(cluster: &Cluster) -> Result<Tally> {
    let objects = (0..PODS).flat_map(pod_with_claims);
    let (pods, claims): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Pod");
    cluster.create_all(claims).await?;

    let mut tally = Tally::default();
    let mut changes = pin!(stream::select(follow(cluster, Seen::Claim), follow(cluster, Seen::Pod)));
    while tally.claims() < PODS * VOLUMES.len() {
        record(&mut tally, changes.next().await.context("the watch ended")??, Duration::ZERO)?;
    }

    let progress = Progress::new()?;
    let start = Instant::now();
    let measure = async {
        let mut deadline = start + TIMEOUT;
        while tally.placed() < PODS || tally.volumes() < tally.claims() {
            let Ok(Some(seen)) = timeout_at(deadline, changes.next()).await else { break };
            let before = (tally.placed(), tally.volumes());
            record(&mut tally, seen?, start.elapsed())?;
            if (tally.placed(), tally.volumes()) != before {
                deadline = (Instant::now() + TIMEOUT).min(start + LONGEST_RUN);
            }
            progress.show(&tally);
        }
        Ok(())
    };
    tokio::try_join!(cluster.create_all(pods), measure)?;
    progress.finish();
    Ok(tally)
}

fn follow<K: Kind + Send + 'static>(cluster: &Cluster, wrap: fn(Box<K>) -> Seen) -> impl Stream<Item = Result<Seen>> {
    watcher(cluster.api::<K>(), Default::default()).applied_objects().map_ok(Box::new).map_ok(wrap).err_into()
}

fn record(tally: &mut Tally, seen: Seen, since_start: Duration) -> Result<()> {
    match seen {
        Seen::Pod(pod) if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) => {
            tally.see_placement(pod.name_any(), since_start);
        }
        Seen::Pod(_) => {}
        Seen::Claim(claim) => {
            let name = claim.name_any();
            let (pod, index) = name.rsplit_once('-').context("a claim that is not the demo's")?;
            let claim = Claim {
                pod: pod.into(),
                size: VOLUMES[index.parse::<usize>()?],
                node: claim.annotations().get(keys::SELECTED_NODE).cloned(),
                has_volume: claim.spec.is_some_and(|spec| spec.volume_name.is_some()),
            };
            tally.see_claim(name, claim);
        }
    }
    Ok(())
}

/// What the agents report, once they have reported this many volumes.
async fn node_use(cluster: &Cluster, volumes: usize) -> Result<BTreeMap<String, NodeUse>> {
    eventually("the agents to report every volume", async || {
        let (mut nodes, mut listed) = (BTreeMap::new(), 0);
        for node in cluster.list::<NodeStorage>().await? {
            let pool = node.pools()?.pop().context("a node has no pool")?;
            listed += pool.volumes.len();
            nodes.insert(node.name_any(), NodeUse { used: pool.size - pool.free, size: pool.size });
        }
        ensure!(listed >= volumes, "they list {listed} of {volumes}");
        Ok(nodes)
    })
    .await
}

/// A bar on a terminal; elsewhere, a line for each placement.
struct Progress(ProgressBar);

impl Progress {
    fn new() -> Result<Self> {
        let style = ProgressStyle::with_template("  {bar:24} {pos}/{len} placed, {msg} [{elapsed}]")?;
        let bar = ProgressBar::new(PODS as u64).with_style(style);
        bar.enable_steady_tick(Duration::from_millis(200));
        Ok(Self(bar))
    }

    fn show(&self, tally: &Tally) {
        let placed = tally.placed() as u64;
        let detail = format!("{} volumes made, {} claims refused", tally.volumes(), tally.refused());
        if self.0.is_hidden() && placed != self.0.position() {
            println!("  {placed:2}/{PODS} placed, {detail}");
        }
        self.0.set_position(placed);
        self.0.set_message(detail);
    }

    fn finish(self) {
        let (elapsed, placed, detail) = (self.0.elapsed(), self.0.position(), self.0.message());
        self.0.finish_and_clear();
        println!("  Ended after {elapsed:.0?}: {placed}/{PODS} placed, {detail}");
    }
}
