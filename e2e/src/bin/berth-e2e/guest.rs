//! A guest to try things in by hand.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use berth_e2e::{Ceph, Cluster, Logs, Program, Sandbox, vm::Shell};
use berth_model::Bytes;

#[derive(clap::Args)]
pub struct Boot {
    /// The size of each empty disk, from /dev/vdb onward.
    #[arg(long, value_delimiter = ',', default_value = "10Gi,6Gi")]
    disks: Vec<Bytes>,
    /// Also run containerd and a kubelet.
    #[arg(long)]
    kubelet: bool,
    /// Also run Ceph, within the guest's reach.
    #[arg(long)]
    ceph: bool,
}

#[derive(clap::Args)]
pub struct Run {
    /// The guest's directory, as printed when it booted.
    home: PathBuf,
    /// A bash script.
    script: String,
}

pub async fn boot(args: Boot) -> Result<()> {
    let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Quiet)?)).await?;
    cluster.install_berth().await?;
    cluster.start_controller_manager()?;
    let ceph = if args.ceph { Some(Ceph::start(cluster.sandbox.clone()).await?) } else { None };
    if let Some(ceph) = &ceph {
        println!("Ceph has the pool {}. The agent's access: {}", Ceph::POOL, ceph.config(Program::Agent).display());
    }
    let ports: Vec<_> = ceph.iter().flat_map(Ceph::ports).collect();
    let node = cluster.boot_vm_node("vm", &ports).await?;
    for (index, size) in args.disks.into_iter().enumerate() {
        println!("{} has {size}", node.attach_disk(&format!("disk{index}"), size).await?);
    }
    if args.kubelet {
        node.start_kubelet().await?;
    } else {
        cluster.create(berth_e2e::fixtures::node(&node.name)).await?;
    }
    println!("On both sides: export KUBECONFIG={}", cluster.kubeconfig().display());
    println!("Run commands with: berth-e2e in-guest {} SCRIPT", node.home().display());
    Ok(tokio::signal::ctrl_c().await?)
}

pub async fn run(args: Run) -> Result<()> {
    println!("{}", Shell::at(&args.home).run(&args.script).await?);
    Ok(())
}
