//! The parts of docker-compose.yml that are not Berth's services. Each runs in a container of its own.

mod credentials;
mod install;
mod kubelets;
mod layout;
mod own_cluster;
mod prepare;
mod rounds;
mod tunnel;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_e2e::Objects;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the credentials, configuration and pools of a new cluster.
    Prepare {
        /// The port of the host on which the API server is published.
        #[arg(long)]
        api_port: u16,
    },
    /// Write the configuration for a cluster that exists.
    PrepareOwnCluster {
        #[arg(long)]
        kubeconfig: PathBuf,
    },
    /// Add Berth's definitions, the nodes, the classes and the webhook.
    Install,
    /// Add Berth's definitions and namespace, and nothing else.
    InstallOwnCluster,
    /// Report the nodes as ready and their pods as running.
    Kubelets,
    /// Grow and shrink a few StatefulSets for ever.
    Workload,
    /// Take connections from the containers, for an API server on the host's loopback.
    TunnelEntry,
    /// Pass those connections on, from the host's network.
    TunnelExit,
}

pub async fn run(command: Command) -> Result<()> {
    let cluster = async || Objects::connect(Path::new(layout::SERVICES_KUBECONFIG)).await;
    match command {
        Command::Prepare { api_port } => prepare::playground(api_port),
        Command::PrepareOwnCluster { kubeconfig } => prepare::own_cluster(&kubeconfig),
        Command::Install => install::playground(&cluster().await?).await,
        Command::InstallOwnCluster => install::own_cluster(&cluster().await?).await,
        Command::Kubelets => kubelets::run(&cluster().await?).await,
        Command::Workload => workload::run(&cluster().await?).await,
        Command::TunnelEntry => tunnel::entry().await,
        Command::TunnelExit => tunnel::exit().await,
    }
}
