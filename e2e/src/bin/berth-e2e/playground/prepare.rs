//! Fills the volumes that the other containers start from.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::Scheduler;
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    credentials,
    layout::{
        CONFIG, HOST_DIRECTORY, NODES, POOLS, POOLS_DIRECTORY, PROBE, SCHEDULER, SCHEDULER_KUBECONFIG, SERVICE_USER,
        SERVICES_KUBECONFIG, TUNNEL_DIRECTORY,
    },
    own_cluster::Access,
    tunnel,
};

const STATIC_BUSYBOX: &str = "/usr/local/bin/busybox";

pub fn playground(api_port: u16) -> Result<()> {
    ensure!(api_port != 0, "BERTH_API_PORT cannot be 0, since the kubeconfig must name the port");
    share_probe()?;
    credentials::issue_once()?;
    configure_scheduler(&[SCHEDULER, "default-scheduler"])?;
    for (node, _) in NODES {
        make_pools(node)?;
    }
    give_to_host("kubeconfig", &credentials::for_host(api_port)?)
}

pub fn own_cluster(kubeconfig: &Path) -> Result<()> {
    let given = Kubeconfig::read_from(kubeconfig).context("BERTH_KUBECONFIG must name one kubeconfig file")?;
    let access = Access::of(&serde_json::to_value(given)?).context("BERTH_KUBECONFIG cannot be used in a container")?;
    share_probe()?;
    for path in [SERVICES_KUBECONFIG, SCHEDULER_KUBECONFIG] {
        fs::write(path, access.kubeconfig.to_string())?;
    }
    // The cluster has a default scheduler already, and two would compete for its pods.
    configure_scheduler(&[SCHEDULER])?;
    give_to_services(Path::new(TUNNEL_DIRECTORY))?;
    tunnel::aim(access.loopback_address.as_deref())
}

/// Most upstream images have neither a shell nor an HTTP client for a health check to run.
fn share_probe() -> Result<()> {
    // A program that is running can be replaced, but not written to.
    let fresh = format!("{PROBE}.new");
    fs::copy(STATIC_BUSYBOX, &fresh).with_context(|| format!("copying {STATIC_BUSYBOX}"))?;
    Ok(fs::rename(fresh, PROBE)?)
}

fn configure_scheduler(names: &[&str]) -> Result<()> {
    let mut config = Scheduler::berth("http://127.0.0.1:8099").config;
    config["clientConnection"] = json!({"kubeconfig": SCHEDULER_KUBECONFIG});
    config["profiles"] = names.iter().map(|name| json!({"schedulerName": name})).collect();
    Ok(fs::write(Path::new(CONFIG).join("scheduler.json"), config.to_string())?)
}

fn make_pools(node: &str) -> Result<()> {
    let mut pools: Vec<Value> = Vec::new();
    for pool in POOLS {
        let directory = Path::new(POOLS_DIRECTORY).join(node).join(pool.name);
        fs::create_dir_all(&directory)?;
        give_to_services(&directory)?;
        pools.push(
            json!({"name": pool.name, "directory": directory, "budget": pool.budget.to_quantity(), "keepFree": 0}),
        );
    }
    Ok(fs::write(Path::new(CONFIG).join(format!("{node}.json")), json!({"pools": pools}).to_string())?)
}

fn give_to_services(directory: &Path) -> Result<()> {
    Ok(chown(directory, Some(SERVICE_USER), Some(SERVICE_USER))?)
}

/// Only the owner of the host's directory can read the file.
fn give_to_host(name: &str, content: &str) -> Result<()> {
    let mut file = NamedTempFile::new_in(HOST_DIRECTORY)?;
    file.write_all(content.as_bytes())?;
    let directory = fs::metadata(HOST_DIRECTORY)?;
    chown(file.path(), Some(directory.uid()), Some(directory.gid()))?;
    file.persist(Path::new(HOST_DIRECTORY).join(name))?;
    Ok(())
}
