//! Berth's central services, NATS and Postgres as child processes, and if asked its scheduler and webhooks too.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use berth_e2e::{
    ChartScheduler, Logs, NAMESPACE, Nats, Objects, Postgres, Process, Program, Sandbox, Service, ServiceBuilder,
    fixtures, helm::Release,
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

/// Also the shortest time between restarts of a child that keeps dying.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to run against.
    #[arg(long, env = "KUBECONFIG")]
    kubeconfig: PathBuf,
    /// Where the gateway answers the scheduler.
    #[arg(long, env = "BERTH_LISTEN", default_value = "127.0.0.1:8099")]
    listen: SocketAddr,
    /// Where the services keep their objects. It is created if it is missing.
    #[arg(long, env = "BERTH_NAMESPACE", default_value = NAMESPACE)]
    namespace: String,
    /// Also run Berth's kube-scheduler and webhooks, as this chart's defaults configure them.
    /// The API server must run on this machine.
    #[arg(long, value_name = "CHART")]
    scheduler: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let sandbox = Arc::new(Sandbox::new(Logs::Inherited)?);
    let (nats, postgres) = (Nats::new(sandbox.clone())?, Postgres::new(sandbox.clone())?);
    let mut stack = Stack { args, sandbox, nats, postgres, services: Vec::new(), chart: None };
    let outcome = tokio::select! {
        Err(failure) = stack.serve() => Err(failure),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    eprintln!("stack: stopping");
    // The services drain while NATS and Postgres still run. Dropping the sandbox ends whatever is left.
    timeout(STOP_TIMEOUT, stack.stop()).await.ok();
    outcome
}

struct Stack {
    args: Args,
    sandbox: Arc<Sandbox>,
    nats: Nats,
    postgres: Postgres,
    services: Vec<Service>,
    chart: Option<ChartScheduler>,
}

impl Stack {
    async fn serve(&mut self) -> Result<Infallible> {
        let objects = Objects::connect(&self.args.kubeconfig).await?;
        self.prepare_cluster(&objects).await.context("installing Berth's definitions")?;
        tokio::try_join!(self.nats.start(), self.postgres.start())?;
        self.start(&[Program::Collector, Program::Ranker, Program::Broker, Program::Provisioner]).await?;
        if let Some(chart) = &self.args.scheduler {
            let release = Release::of(chart, "berth", &self.args.namespace);
            self.start_scheduler(&objects, &release).await.context("starting the scheduler and webhooks")?;
        }
        // Last, so that a gateway that answers means that the whole stack is up.
        self.start(&[Program::Gateway]).await?;
        eprintln!("stack: NATS is at {}", self.nats.url());
        eprintln!("stack: Postgres is at {}", self.postgres.url());
        eprintln!("stack: ready; the gateway is at http://{}", self.args.listen);

        let mut children = vec![self.nats.process()?.clone(), self.postgres.process()?];
        children.extend(self.programs().cloned());
        loop {
            sleep(CHECK_INTERVAL).await;
            children.iter().for_each(revive);
        }
    }

    /// Berth's own, and its scheduler.
    fn programs(&self) -> impl Iterator<Item = &Process> {
        let webhooks = self.chart.iter().flat_map(|chart| &chart.webhooks);
        let services = self.services.iter().chain(webhooks).map(|service| &**service);
        services.chain(self.chart.iter().filter_map(ChartScheduler::scheduler))
    }

    async fn stop(&self) {
        let unregister = async {
            if let Some(chart) = &self.chart
                && let Err(failure) = chart.unregister().await
            {
                eprintln!("stack: cannot remove the webhook configurations: {failure:#}");
            }
        };
        tokio::join!(unregister, join_all(self.programs().map(Process::terminate)));
    }

    async fn start_scheduler(&mut self, objects: &Objects, release: &Release) -> Result<()> {
        let Self { args: Args { kubeconfig, listen, .. }, sandbox, nats, postgres, chart, .. } = self;
        let chart = chart.insert(ChartScheduler::render(objects, release).await?);
        chart
            .start_webhooks(|| ServiceBuilder::new(Program::Webhook, sandbox.clone(), kubeconfig, nats, postgres))
            .await?;
        for webhook in &chart.webhooks {
            eprintln!("stack: {} has health and metrics at {}", webhook.name(), webhook.health_url());
        }
        eprintln!("stack: the log of kube-scheduler is in {}", sandbox.path().display());
        chart.start_scheduler(sandbox, kubeconfig, &format!("http://{listen}")).await
    }

    async fn prepare_cluster(&self, objects: &Objects) -> Result<()> {
        if objects.api::<Namespace>().get_opt(&self.args.namespace).await?.is_none() {
            objects.create(fixtures::namespace(&self.args.namespace)).await?;
        }
        objects.define(berth_crds::definitions()).await
    }

    async fn start(&mut self, programs: &[Program]) -> Result<()> {
        for &program in programs {
            let Args { kubeconfig, listen, namespace, .. } = &self.args;
            let mut service =
                ServiceBuilder::new(program, self.sandbox.clone(), kubeconfig, &self.nats, &self.postgres)?;
            if let Some(chart) = self.chart.as_ref().filter(|_| program == Program::Gateway) {
                service = service.args(chart.gateway_args()?);
            }
            let service = service.env("BERTH_LISTEN", listen.to_string()).env("BERTH_NAMESPACE", namespace).spawn()?;
            eprintln!("stack: {} has health and metrics at {}", service.name(), service.health_url());
            if program.has_api() {
                eprintln!("stack: {} has its API at {}", service.name(), service.api_url());
            }
            self.services.push(service);
        }
        for service in &self.services {
            service.ready().await?;
        }
        Ok(())
    }
}

fn revive(child: &Process) {
    if let Some(status) = child.exit_status() {
        eprintln!("stack: {} ended with {status}; starting it again", child.name());
        if let Err(failure) = child.respawn() {
            eprintln!("stack: {failure:#}");
        }
    }
}
