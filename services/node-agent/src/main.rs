//! Scans a node's pools and makes its volumes.

mod backend;
mod cluster;
mod config;
mod directory;
#[cfg(test)]
mod fixtures;
mod volumes;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use berth_model::NodeName;
use berth_runtime::CommonArgs;
use clap::Parser;
use tokio::sync::Notify;

use crate::{
    config::Config,
    directory::{Directories, Host},
    volumes::Allocator,
};

/// Scans a node's pools and makes its volumes.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    common: CommonArgs,
    /// The name of the Node that this agent runs on.
    #[arg(long, env = "BERTH_NODE_NAME", required_unless_present = "check_config", value_parser = config::node_name)]
    node_name: Option<NodeName>,
    /// The YAML file that lists the pools.
    #[arg(long, env = "BERTH_CONFIG")]
    config: PathBuf,
    /// Print the pools as understood, and exit. Touches neither the pools nor the cluster.
    #[arg(long, env = "BERTH_CHECK_CONFIG")]
    check_config: bool,
    /// How often the pools are read afresh.
    #[arg(long, env = "BERTH_SCAN_INTERVAL", default_value = "10s", value_parser = scan_interval)]
    scan_interval: Duration,
    /// The kubelet's directory. Pools on its filesystem keep clear of the eviction threshold.
    #[arg(long, env = "BERTH_KUBELET_DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
}

fn scan_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    anyhow::ensure!(allowed.contains(&interval), "it must be from 100ms to 1h");
    Ok(interval)
}

fn main() -> ExitCode {
    let Args { common, node_name, config, check_config, scan_interval, kubelet_dir } = Args::parse();
    let pools = match Config::load(&config) {
        Ok(loaded) => loaded.pools_of(node_name.as_ref()),
        Err(error) => {
            eprintln!("{}: {error:#}", config.display());
            return ExitCode::FAILURE;
        }
    };
    let Some(node) = node_name.filter(|_| !check_config) else {
        pools.iter().for_each(|pool| println!("{pool}"));
        println!("The configuration is valid. Pools: {}.", pools.len());
        return ExitCode::SUCCESS;
    };
    berth_runtime::run("node-agent", common, async move |service| {
        let wake = Arc::new(Notify::new());
        let directories = Directories::new(pools, Arc::new(Host { kubelet_dir }), wake.clone());
        cluster::start(&service, node, Allocator::new(vec![Box::new(directories)]), wake, scan_interval);
        Ok(())
    })
}
