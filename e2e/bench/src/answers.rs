//! How long the gateway takes to answer at 5,000 nodes, against a server that only echoes the request.

mod caller;
mod export;

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Cluster, Service, eventually, fixtures};
use berth_model::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::task::{JoinSet, block_in_place};

use self::caller::{Caller, serve_echo};
use crate::{
    fleet::{Fleet, Size, class_name, node_name, reaches},
    table::{Figure, Row, Target, percentile},
};

fn nodes() -> usize {
    crate::size::sized(5000, 50)
}

fn holds() -> usize {
    crate::size::sized(10_000, 20)
}

const CLASSES: usize = 20;
/// They take turns and none is ever placed, so each answer has the others' offers to allow for.
const PODS: usize = 4;
const FULL_EVERY: usize = 10;
const WARM_UP: usize = 100;

fn calls() -> usize {
    crate::size::sized(3000, 20)
}

/// Reading a reply takes far longer than getting it, and would leave the caches cold for the next call.
/// It is odd, so that each pod's turn comes.
const CHECK_EVERY: usize = 201;

pub async fn run() -> Result<Vec<Row>> {
    let mut fleet = Fleet::start(Size { nodes: nodes(), classes: 2, ..Size::default() }).await?;
    let (_pipeline, gateway) = (fleet.start_pipeline().await?, fleet.start_gateway().await?);
    let mut servers = JoinSet::new();
    let mut bench = Bench { echo: serve_echo(&mut servers).await?, gateway: address(&gateway)?, full: BTreeSet::new() };
    let mut foreign = fixtures::class("foreign", berth_model::Driver::Local, json!({}));
    foreign["provisioner"] = "disks.example".into();
    fleet.cluster.create(foreign).await?;
    let unmanaged = pods(&fleet.cluster, "unmanaged", ["foreign".into(), "foreign".into()]).await?;
    let managed = pods(&fleet.cluster, "managed", [class_name(0), class_name(1)]).await?;

    let mut rows = Vec::new();
    for verb in [Verb::Filter, Verb::Prioritize] {
        let times = bench.measure(verb, &unmanaged, false).await?;
        rows.push(times.against_echo(&format!("{} without managed volumes", verb.path()), 50, 1.5));
    }
    rows.extend(bench.measure(Verb::Filter, &managed, true).await?.rows("filter, every node fits"));
    rows.extend(export::rows(&fleet, &bench, &managed).await?);

    bench.full = (0..nodes()).step_by(FULL_EVERY).map(node_name).collect();
    let fillings = stream::iter(bench.full.iter().enumerate()).map(|(index, node)| fill(&fleet.cluster, node, index));
    fillings.buffer_unordered(16).try_collect::<()>().await?;
    let mut before = Vec::new();
    for (verb, what) in [(Verb::Filter, "filter, a tenth of the nodes full"), (Verb::Prioritize, "prioritize")] {
        let times = bench.measure(verb, &managed, true).await?;
        rows.extend(times.rows(what));
        before.push((verb, times));
    }

    // The holds' plans are kept only if the rankings serve their classes already.
    fleet.resize(Size { classes: CLASSES, ..fleet.size() }).await?;
    let managed = pods(&fleet.cluster, "later", [class_name(CLASSES - 2), class_name(CLASSES - 1)]).await?;
    bench.wait_for_right_answer(Verb::Filter, &managed[PODS - 1], true).await?;
    gateway.kill();
    fleet.resize(Size { holds: holds(), ..fleet.size() }).await?;
    let gateway = fleet.start_gateway().await?;
    bench.gateway = address(&gateway)?;
    // A new gateway takes each pending pod to have been offered every node.
    reaches(&gateway, "berth_gateway_offers", 0).await?;
    for (verb, before) in before {
        let times = bench.measure(verb, &managed, true).await?;
        for percent in [50, 99] {
            let what = format!("{} with 10,000 holds and 20 classes, p{percent}, against without", verb.path());
            let [now, before] = [&times, &before].map(|times| Figure::Time(percentile(&times.gateway, percent)));
            rows.push(Row::ratio(what, now, before, Target::AtMost(1.5)));
        }
    }
    Ok(rows)
}

#[derive(Clone, Copy)]
enum Verb {
    Filter,
    Prioritize,
}

impl Verb {
    fn path(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Prioritize => "prioritize",
        }
    }
}

#[derive(Default)]
struct Times {
    gateway: Vec<Duration>,
    echo: Vec<Duration>,
}

impl Times {
    fn against_echo(&self, what: &str, percent: usize, most: f64) -> Row {
        let [gateway, echo] = [&self.gateway, &self.echo].map(|times| Figure::Time(percentile(times, percent)));
        Row::ratio(format!("{what}, p{percent}, against echo"), gateway, echo, Target::AtMost(most))
    }

    fn rows(&self, what: &str) -> [Row; 2] {
        [self.against_echo(what, 50, 3.0), self.against_echo(what, 99, 5.0)]
    }
}

struct Bench {
    gateway: SocketAddr,
    echo: SocketAddr,
    full: BTreeSet<String>,
}

impl Bench {
    /// The two servers get the same requests in turn, so whatever else the machine does falls on both.
    async fn measure(&self, verb: Verb, pods: &[String], is_managed: bool) -> Result<Times> {
        self.wait_for_right_answer(verb, &pods[PODS - 1], is_managed).await?;
        let (mut gateway, mut echo) = (Caller::connect(self.gateway)?, Caller::connect(self.echo)?);
        let (mut names, mut random) = (quoted_names(), fastrand::Rng::with_seed(1));
        block_in_place(|| {
            let mut times = Times::default();
            for call in 0..WARM_UP + calls() {
                random.shuffle(&mut names);
                let body = request(&pods[call % PODS], &names);
                times.echo.push(echo.post(verb.path(), body.as_bytes())?);
                times.gateway.push(gateway.post(verb.path(), body.as_bytes())?);
                if call % CHECK_EVERY == 0 {
                    ensure!(echo.reply == body.as_bytes(), "the echo differs from the request");
                    self.check(verb, &gateway.reply, is_managed)?;
                }
            }
            Ok(Times { gateway: times.gateway.split_off(WARM_UP), echo: times.echo.split_off(WARM_UP) })
        })
    }

    async fn wait_for_right_answer(&self, verb: Verb, pod: &str, is_managed: bool) -> Result<()> {
        let (mut gateway, body) = (Caller::connect(self.gateway)?, request(pod, &quoted_names()));
        eventually("the gateway to know of the latest changes", async || {
            block_in_place(|| gateway.post(verb.path(), body.as_bytes()))?;
            self.check(verb, &gateway.reply, is_managed)
        })
        .await
    }

    fn check(&self, verb: Verb, reply: &[u8], is_managed: bool) -> Result<()> {
        let reply: Value = serde_json::from_slice(reply)?;
        match verb {
            Verb::Filter => {
                let passed = reply["NodeNames"].as_array().with_context(|| format!("no nodes: {}", reply["Error"]))?;
                let failed = reply["FailedAndUnresolvableNodes"].as_object().context("no refusals")?;
                let failed: BTreeSet<String> = failed.keys().cloned().collect();
                ensure!(failed == self.full, "{} nodes were refused, and {} are full", failed.len(), self.full.len());
                ensure!(passed.len() + failed.len() == nodes(), "{} nodes passed", passed.len());
            }
            Verb::Prioritize => {
                let scores = reply.as_array().filter(|scores| scores.len() == nodes()).context("not every node")?;
                let mut scored = scores.iter().filter(|score| score["Score"] != 0).peekable();
                ensure!(scored.peek().is_some() == is_managed, "only a pod with managed volumes has scores");
                let is_full = |score: &Value| score["Host"].as_str().is_some_and(|node| self.full.contains(node));
                ensure!(!scored.any(is_full), "a full node has a score");
            }
        }
        Ok(())
    }
}

fn quoted_names() -> Vec<String> {
    (0..nodes()).map(|node| json!(node_name(node)).to_string()).collect()
}

fn request(pod: &str, names: &[String]) -> String {
    format!(r#"{{"Pod":{pod},"Nodes":null,"NodeNames":[{}]}}"#, names.join(","))
}

fn address(gateway: &Service) -> Result<SocketAddr> {
    Ok(gateway.extender_url().trim_start_matches("http://").parse()?)
}

/// Pending pods with a claim of each class, as the API server gives them to the scheduler.
async fn pods(cluster: &Cluster, prefix: &str, classes: [String; 2]) -> Result<Vec<String>> {
    let mut pods = Vec::new();
    for name in (0..PODS).map(|index| format!("{prefix}-{index}")) {
        let (data, log) = (format!("{name}-data"), format!("{name}-log"));
        cluster.create(fixtures::claim(&data, &classes[0], "20Gi")).await?;
        cluster.create(fixtures::claim(&log, &classes[1], "10Gi")).await?;
        cluster.create(fixtures::pod(&name, &[&data, &log])).await?;
        pods.push(serde_json::to_string(&cluster.get::<Pod>(&name).await?)?);
    }
    Ok(pods)
}

/// Leaves each node a different remainder, so that no two refusals have the same figures.
async fn fill(cluster: &Cluster, node: &str, index: usize) -> Result<()> {
    let mut status = json!(cluster.get::<NodeStorage>(node).await?.status);
    for pool in status["pools"].as_array_mut().context("no pools")? {
        pool["freeBytes"] = (Bytes::mib(4) * index as u64).get().into();
    }
    cluster.patch_status::<NodeStorage>(node, json!({"status": status})).await.map(drop)
}
