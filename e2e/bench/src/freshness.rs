//! From a change in etcd until the gateway's filter shows it: through the API server's watch, the collector, NATS and the
//! ranker. The API server would need more than two cores to take the writes itself.
//!
//! Each change grows or shrinks one node's pool across the size of a claim, so the node's verdict must turn.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Service, eventually, fixtures};
use berth_model::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use crate::{
    fleet::{Etcd, Fleet, NODE_STORAGES, Size, Usage, class_name},
    table::{Figure::Time, Row, percentile},
};

fn nodes() -> usize {
    crate::size::sized(5000, 20)
}

fn changes_a_second() -> u32 {
    crate::size::sized(500, 20)
}

const LIMIT: Duration = Duration::from_millis(100);
/// A change is seen up to this much later than it shows, and that counts against Berth.
const PROBE_PERIOD: Duration = Duration::from_millis(10);
const LOST_AFTER: Duration = Duration::from_secs(30);
/// A write that has to wait for its turn is still timed from when it was due.
const WRITES_IN_FLIGHT: usize = 32;
const CLAIM: &str = "probe";
/// Larger than any pool of the fleet.
const CLAIM_SIZE: Bytes = Bytes::gib(5 * 1024);
const GROWN_POOL: Bytes = Bytes::gib(8 * 1024);
const SHRUNK_POOL: Bytes = Bytes::gib(1024);

pub async fn run() -> Result<Vec<Row>> {
    let fleet = Fleet::start(Size { nodes: nodes(), classes: 2, ..Size::default() }).await?;
    let cluster = &fleet.cluster;
    cluster.postgres.start().await?;
    cluster.create(fixtures::claim(CLAIM, &class_name(0), &CLAIM_SIZE.to_quantity())).await?;
    let [collector, ranker] = fleet.start_pipeline().await?;
    let gateway = fleet.start_gateway().await?;
    eventually("the first samples to be stored", async || {
        ensure!(cluster.postgres.count("SELECT count(DISTINCT node) FROM capacity_samples").await? == nodes() as i64);
        Ok(())
    })
    .await?;

    let mut storages = cluster.list::<NodeStorage>().await?;
    let etcd = Etcd::connect(cluster).await?;
    let roomy = resize(&etcd, storages.pop().context("no NodeStorage")?, GROWN_POOL).await?.name_any();
    let probe = Probe { gateway: &gateway, roomy };
    let processes = [cluster.api_server(), &collector, cluster.nats.process()?, &ranker, &gateway];
    let before = processes.map(Usage::of);
    let mut timings = Timings::default();
    for pool in [GROWN_POOL, SHRUNK_POOL] {
        storages = change_all(&etcd, &probe, storages, pool, &mut timings).await?;
    }

    let Timings { written, shown, writing } = timings;
    let rate = written.len() as f64 / writing.as_secs_f64();
    let after_write = shown.iter().zip(&written).map(|(shown, written)| shown.saturating_sub(*written)).collect();
    eprintln!("  {} changes at {rate:.0} a second", written.len());
    for (what, times) in [("in all", &shown), ("until etcd replied", &written), ("after that", &after_write)] {
        eprintln!("    {what}: median {:.1?}, p99 {:.1?}", percentile(times, 50), percentile(times, 99));
    }
    for (process, before) in processes.into_iter().zip(before) {
        let spent = (Usage::of(process)?.cpu - before?.cpu) / u32::try_from(written.len())?;
        eprintln!("    processor time of {}: {spent:.2?} a change", process.name());
    }
    let least = crate::size::sized(0.95 * f64::from(changes_a_second()), 0.0);
    ensure!(rate >= least, "etcd took {rate:.0} changes a second, not {}", changes_a_second());
    let what = format!("source change to answer, {} nodes, {rate:.0} changes a second, p99", nodes());
    Ok(vec![Row::absolute(what, Time(percentile(&shown, 99)), Time(LIMIT))])
}

/// Each change is timed from when it was due, whatever became of those before it.
#[derive(Default)]
struct Timings {
    written: Vec<Duration>,
    shown: Vec<Duration>,
    /// How long all the writes took.
    writing: Duration,
}

/// Gives each node's pool this size, one node after the other, and returns the objects as they are then.
async fn change_all(
    etcd: &Etcd,
    probe: &Probe<'_>,
    storages: Vec<NodeStorage>,
    pool: Bytes,
    timings: &mut Timings,
) -> Result<Vec<NodeStorage>> {
    let names: Vec<_> = storages.iter().map(ResourceExt::name_any).collect();
    let will_fit = pool >= CLAIM_SIZE;
    eventually("every node to have the other verdict", async || {
        let fitting = probe.fitting(names.iter()).await?.len();
        ensure!(fitting == if will_fit { 0 } else { names.len() }, "the claim fits on {fitting} nodes");
        Ok(())
    })
    .await?;

    let start = Instant::now();
    let due = |change: usize| start + Duration::from_secs_f64(change as f64 / f64::from(changes_a_second()));
    let write = async |(change, storage)| {
        let storage = resize(etcd, storage, pool).await?;
        let written = due(change).elapsed();
        // Otherwise a change that is still waiting to be written would be taken for lost.
        ensure!(written < LOST_AFTER / 2, "etcd took only {change} changes in {:.0?}", start.elapsed());
        anyhow::Ok((change, storage, written))
    };
    let write_all = async {
        let paced = stream::iter(storages.into_iter().enumerate()).then(async |next| {
            sleep_until(due(next.0)).await;
            next
        });
        let written: Vec<_> = paced.map(write).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await?;
        anyhow::Ok((written, start.elapsed()))
    };
    let ((mut written, writing), shown) = tokio::try_join!(write_all, probe.follow(&names, will_fit, due))?;
    written.sort_by_key(|(change, ..)| *change);
    timings.written.extend(written.iter().map(|(.., time)| time));
    timings.shown.extend(shown);
    timings.writing += writing;
    Ok(written.into_iter().map(|(_, storage, _)| storage).collect())
}

async fn resize(etcd: &Etcd, mut storage: NodeStorage, size: Bytes) -> Result<NodeStorage> {
    let pool = storage.status.as_mut().and_then(|status| status.pools.last_mut()).context("a node has no pool")?;
    (pool.size_bytes, pool.free_bytes) = (size, size);
    storage.metadata.resource_version = None;
    etcd.put(&NODE_STORAGES, &[json!(storage)]).await?;
    Ok(storage)
}

struct Probe<'a> {
    gateway: &'a Service,
    /// A node that always has room. It is in every question, so that no failure passes for a refusal.
    roomy: String,
}

impl Probe<'_> {
    /// Asks about the nodes whose change is due, and returns how long after that each verdict turned.
    async fn follow(&self, names: &[String], will_fit: bool, due: impl Fn(usize) -> Instant) -> Result<Vec<Duration>> {
        let (mut shown, mut awaited) = (vec![Duration::ZERO; names.len()], Vec::new());
        let mut upcoming = (0..names.len()).peekable();
        let mut ticks = interval(PROBE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while upcoming.peek().is_some() || !awaited.is_empty() {
            ticks.tick().await;
            awaited.extend(std::iter::from_fn(|| upcoming.next_if(|change| due(*change) <= Instant::now())));
            let fitting = self.fitting(awaited.iter().map(|change| &names[*change])).await?;
            for change in awaited.extract_if(.., |change| fitting.contains(&names[*change]) == will_fit) {
                shown[change] = due(change).elapsed();
            }
            if let Some(&oldest) = awaited.first() {
                ensure!(due(oldest).elapsed() < LOST_AFTER, "the change of {} never showed", names[oldest]);
            }
        }
        Ok(shown)
    }

    async fn fitting<'a>(&'a self, nodes: impl Iterator<Item = &'a String>) -> Result<HashSet<String>> {
        let nodes: Vec<_> = nodes.chain([&self.roomy]).collect();
        let request = json!({"Pod": fixtures::pod("probe", &[CLAIM]), "NodeNames": nodes}).to_string();
        let url = format!("{}/filter", self.gateway.extender_url());
        let body = self.gateway.http().post(url).body(request).send().await?.bytes().await?;
        let mut reply: Value = serde_json::from_slice(&body)?;
        let mut fitting: HashSet<String> =
            serde_json::from_value(reply["NodeNames"].take()).with_context(|| format!("the gateway said {reply}"))?;
        ensure!(fitting.remove(&self.roomy), "the gateway refused the node that has room");
        Ok(fitting)
    }
}
