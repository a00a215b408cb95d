//! Starts each service alone on a fleet, and checks what it made of it.
//!
//! The node agent is left out: it reads only its own node's objects, so the size of the cluster does not reach it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Port, Process, Program, Service, ServiceBuilder, Tls, fixtures};
use berth_model::Bytes;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{Fleet, TIMEOUT, Usage, class_name, node_name, pool_sizes, reaches};

const POLL: Duration = Duration::from_millis(5);
/// A process is busy if it runs for more than a fifth of this.
const WINDOW: Duration = Duration::from_millis(100);
/// A list can pause for longer than a window, so calm is believed only if it holds for this long on average.
const CALM: Duration = Duration::from_secs(2);
/// About half of the nodes have a pool this large.
const PROBE_SIZE: Bytes = Bytes::gib(3072);

pub struct Cost {
    pub program: Program,
    /// From its launch until it was ready and had settled.
    pub time: Duration,
    pub cpu: Duration,
    pub peak: Bytes,
}

pub struct Costs(pub Vec<Cost>);

impl Costs {
    /// NATS is emptied first, so that the collector and the ranker have everything to do.
    pub async fn measure(fleet: &Fleet) -> Result<Self> {
        let (cluster, nodes) = (&fleet.cluster, fleet.size().nodes);
        eprintln!("  {:?}", fleet.size());
        cluster.nats.wipe()?;
        cluster.nats.start().await?;
        let mut costs = Self(Vec::new());

        let collector = costs.start(fleet, Program::Collector, |service| service).await?;
        reaches(&collector, "berth_collector_nodes", nodes).await?;
        let ranker = costs.start(fleet, Program::Ranker, |service| service).await?;
        reaches(&ranker, "berth_ranker_nodes", nodes).await?;
        let gateway = costs.start(fleet, Program::Gateway, |service| service).await?;
        check_filter(fleet, &gateway).await?;
        // Its first answer makes it work out every node's room.
        if let Some(cost) = costs.0.last_mut() {
            cost.peak = Usage::of(&gateway)?.peak;
        }
        [collector, ranker, gateway].iter().for_each(|service| service.kill());

        costs.start(fleet, Program::Broker, |service| service).await?.kill();
        let provisioner = costs.start(fleet, Program::Provisioner, |service| service).await?;
        let actions = provisioner.metric("berth_provisioner_actions_total", &[]).await?;
        ensure!(actions == 0.0, "the provisioner took {actions} actions on volumes that needed none");
        provisioner.kill();

        let (port, tls) = (Port::reserve()?, Tls::issue(&cluster.sandbox, "webhook")?);
        let serving = |webhook: ServiceBuilder| {
            let webhook = webhook.env("BERTH_TLS_CERT_FILE", &tls.cert).env("BERTH_TLS_KEY_FILE", &tls.key);
            webhook.env("BERTH_LISTEN", port.address().to_string())
        };
        costs.start(fleet, Program::Webhook, serving).await?.kill();

        for Cost { program, time, cpu, peak } in &costs.0 {
            eprintln!("    {:20}{time:>10.2?}, processor {cpu:>10.2?}, peak {peak}", program.name());
        }
        Ok(costs)
    }

    pub fn of(&self, program: Program) -> Result<&Cost> {
        self.0.iter().find(|cost| cost.program == program).context("it was not measured")
    }

    async fn start(
        &mut self,
        fleet: &Fleet,
        program: Program,
        configure: impl FnOnce(ServiceBuilder) -> ServiceBuilder,
    ) -> Result<Service> {
        // A killed leader's Lease would keep the next one waiting.
        let service = configure(fleet.cluster.service(program)?.env("BERTH_LEADER_ELECT", "false"));
        let (service, launched) = launch(fleet, program, service).await?;
        let time = settle(&service, fleet.cluster.api_server(), launched).await?;
        let usage = Usage::of(&service)?;
        let log = service.log();
        let complaint = log.lines().find(|line| line.contains("set aside"));
        ensure!(complaint.is_none(), "{} did not read the whole fleet: {complaint:?}", service.name());
        self.0.push(Cost { program, time, cpu: usage.cpu, peak: usage.peak });
        Ok(service)
    }
}

/// Returns the service once it is ready and, if it keeps rankings, has them all; and when it was launched.
pub async fn launch(fleet: &Fleet, program: Program, service: ServiceBuilder) -> Result<(Service, Instant)> {
    let rankings = match program {
        Program::Ranker => Some("berth_ranker_nodes"),
        Program::Gateway => Some("berth_gateway_ranked_nodes"),
        _ => None,
    };
    let (service, launched) = (service.spawn()?, Instant::now());
    let has_rankings = async || match rankings {
        Some(gauge) => service.metric(gauge, &[]).await.is_ok_and(|nodes| nodes == fleet.size().nodes as f64),
        None => true,
    };
    while !(service.is_ready().await && has_rankings().await) {
        ensure!(fleet.cluster.api_server().exit_status().is_none(), "the API server has ended; is memory short?");
        let is_hopeful = service.exit_status().is_none() && launched.elapsed() < TIMEOUT;
        ensure!(is_hopeful, "{} did not become ready:\n{}", service.name(), service.log());
        // Often enough to time it within a hundredth, and seldom enough to cost it little.
        sleep(POLL.max(launched.elapsed() / 100)).await;
    }
    Ok((service, launched))
}

/// How long after its launch the service was last busy. Some lists outlast readiness, and a service that waits for a
/// page is idle, so the API server must fall idle too.
async fn settle(service: &Process, api_server: &Process, launched: Instant) -> Result<Duration> {
    let times = || anyhow::Ok([Usage::of(service)?.cpu, Usage::of(api_server)?.cpu]);
    let busy = async |window: Duration| {
        let before = times()?;
        sleep(window).await;
        let after = times()?;
        anyhow::Ok([0, 1].map(|process| after[process].saturating_sub(before[process]) > window / 5))
    };
    let (mut last_busy, mut window) = (launched.elapsed(), WINDOW);
    loop {
        ensure!(launched.elapsed() < TIMEOUT, "{} never settled", service.name());
        let [service_is_busy, server_is_busy] = busy(window).await?;
        if service_is_busy {
            last_busy = launched.elapsed();
        }
        window = match (service_is_busy || server_is_busy, window) {
            (true, _) => WINDOW,
            (false, CALM) => return Ok(last_busy),
            (false, _) if crate::size::sized(false, true) => return Ok(last_busy),
            (false, _) => CALM,
        };
    }
}

/// The nodes that pass must be those whose empty pool can take the probe.
async fn check_filter(fleet: &Fleet, gateway: &Service) -> Result<()> {
    fleet.cluster.apply(fixtures::claim("probe", &class_name(0), &PROBE_SIZE.to_quantity())).await?;
    let nodes = 0..fleet.size().nodes;
    let names: Value = nodes.clone().map(node_name).collect();
    let wanted: Value = nodes.filter(|&node| pool_sizes(node)[1] >= PROBE_SIZE).map(node_name).collect();
    let request = json!({"Pod": fixtures::pod("probe", &["probe"]), "NodeNames": names}).to_string();
    berth_e2e::eventually("the gateway to pass the nodes that have room", async || {
        let call = gateway.http().post(format!("{}/filter", gateway.extender_url())).body(request.clone());
        let answer: Value = call.send().await?.json().await?;
        let passed = answer["NodeNames"].as_array().map(Vec::len);
        ensure!(answer["NodeNames"] == wanted, "it passed {passed:?}, with the error {}", answer["Error"]);
        Ok(())
    })
    .await
}
