//! Turns claims into volumes and reclaims them.

mod actions;
mod admission;
mod claim;
mod class;
mod cluster;
mod controller;
mod csi;
#[cfg(test)]
mod fixtures;
mod full_pools;
mod lifecycle;
mod nodes;
mod published;
mod queue;
mod rbd;
mod resize;
mod room;
mod watches;

use std::{path::PathBuf, process::ExitCode};

use berth_ceph::CephPoolsArgs;
use berth_runtime::{CommonArgs, ElectionArgs, Service};
use clap::Parser;

use crate::{admission::Patience, controller::Controller};

/// Turns claims of Berth's drivers into volumes, and reclaims them
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    election: ElectionArgs,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    ceph: CephPoolsArgs,
    /// Serve CSI Identity and Controller on this unix socket
    #[arg(long, env = "BERTH_CSI_SOCKET")]
    csi_socket: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Args { common, election, patience, ceph, csi_socket } = Args::parse();
    berth_runtime::run("provisioner", common, async move |service: Service| {
        service.lead(election).await?;
        let controller = Controller::new(&service, patience, ceph.connection.ceph());
        full_pools::spawn(&service, &ceph);
        let (view, calls) = csi::View::new(&service);
        service.spawn_draining("controller", controller.run(service.clone(), service.gate("watches"), calls));
        csi_socket.map_or(Ok(()), |path| csi::serve(&service, &path, view))
    })
}
