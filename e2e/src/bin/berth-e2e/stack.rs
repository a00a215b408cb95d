//! Berth's central services, NATS and Postgres as child processes.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use berth_e2e::{
    Logs, NAMESPACE, Nats, Objects, Postgres, Process, Program, Sandbox, Service, ServiceBuilder, fixtures,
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
}

pub async fn run(args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let sandbox = Arc::new(Sandbox::new(Logs::Inherited)?);
    let (nats, postgres) = (Nats::new(sandbox.clone())?, Postgres::new(sandbox.clone())?);
    let mut stack = Stack { args, sandbox, nats, postgres, services: Vec::new() };
    let outcome = tokio::select! {
        Err(failure) = stack.serve() => Err(failure),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    eprintln!("stack: stopping");
    // The services drain while NATS and Postgres still run. Dropping the sandbox ends whatever is left.
    timeout(STOP_TIMEOUT, join_all(stack.services.iter().map(|service| service.terminate()))).await.ok();
    outcome
}

struct Stack {
    args: Args,
    sandbox: Arc<Sandbox>,
    nats: Nats,
    postgres: Postgres,
    services: Vec<Service>,
}

impl Stack {
    async fn serve(&mut self) -> Result<Infallible> {
        self.prepare_cluster().await.context("installing Berth's definitions")?;
        tokio::try_join!(self.nats.start(), self.postgres.start())?;
        self.start(&[Program::Collector, Program::Ranker, Program::Broker, Program::Provisioner]).await?;
        // Last, so that a gateway that answers means that the whole stack is up.
        self.start(&[Program::Gateway]).await?;
        eprintln!("stack: NATS is at {}", self.nats.url());
        eprintln!("stack: Postgres is at {}", self.postgres.url());
        eprintln!("stack: ready; the gateway is at http://{}", self.args.listen);

        let mut children = vec![self.nats.process()?.clone(), self.postgres.process()?];
        children.extend(self.services.iter().map(|service| Process::clone(service)));
        loop {
            sleep(CHECK_INTERVAL).await;
            children.iter().for_each(revive);
        }
    }

    async fn prepare_cluster(&self) -> Result<()> {
        let objects = Objects::connect(&self.args.kubeconfig).await?;
        if objects.api::<Namespace>().get_opt(&self.args.namespace).await?.is_none() {
            objects.create(fixtures::namespace(&self.args.namespace)).await?;
        }
        objects.define(berth_crds::definitions()).await
    }

    async fn start(&mut self, programs: &[Program]) -> Result<()> {
        for &program in programs {
            let Args { kubeconfig, listen, namespace } = &self.args;
            let service = ServiceBuilder::new(program, self.sandbox.clone(), kubeconfig, &self.nats, &self.postgres)?;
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
