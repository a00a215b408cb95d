//! What `make demo`, `make churn` and `make stack` run.

mod churn;
mod demo;
mod guest;
mod playground;
mod stack;

use anyhow::Result;
use berth_e2e::Tools;
use clap::Parser;

/// Runs Berth on this machine.
#[derive(Parser)]
enum Command {
    /// Install Kubernetes, etcd, NATS, Postgres, Ceph, Prometheus and Grafana's SDK into the cache.
    Install,
    /// Place one burst of pods with the stock scheduler, then with Berth, and compare.
    Demo,
    /// Create and delete pods for a long time, then look for leaks.
    Churn(churn::Args),
    /// Run the services, NATS and Postgres against a cluster, until interrupted.
    Stack(stack::Args),
    /// Boot a guest beside a control plane, until interrupted.
    Guest(guest::Boot),
    /// Run a script in such a guest.
    InGuest(guest::Run),
    /// Run a part of docker-compose.yml, in its container.
    #[command(subcommand)]
    Playground(playground::Command),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Install => Tools::WITHOUT_GUEST.into_iter().try_for_each(|tools| tools.install().map(drop)),
        Command::Demo => demo::run().await,
        Command::Churn(args) => churn::run(args).await,
        Command::Stack(args) => stack::run(args).await,
        Command::Guest(args) => guest::boot(args).await,
        Command::InGuest(args) => guest::run(args).await,
        Command::Playground(command) => playground::run(command).await,
    }
}
