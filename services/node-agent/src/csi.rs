//! The CSI Identity and Node services, and their registration with the kubelet.

mod error;
mod filesystem;
mod mkfs;
mod mounts;
mod node;
mod options;
mod publish;
mod raw;
mod rbd;
mod registration;
mod stage;
mod store;
mod turn;
pub mod upkeep;
mod usage;

use std::{
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use berth_ceph::Ceph;
use berth_csi::{Socket, registration::registration_server::RegistrationServer, v1::node_server::NodeServer};
use berth_model::{Driver, NodeName};
use berth_runtime::Service;
use tokio::sync::watch;
use tonic::service::Routes;

use self::{node::NodeService, rbd::Rbd, registration::Registrar, store::Store, turn::Turns};
pub use self::{registration::Unregistered, stage::unstage_unpublished, store::mount_unseen};
use crate::volumes::SharedAllocator;

const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Serves nothing if given neither a socket nor the kubelet's directory.
pub fn start_local(
    service: &Service,
    node: &NodeName,
    allocator: SharedAllocator,
    socket: Option<PathBuf>,
    kubelet_dir: Option<&Path>,
) -> Result<watch::Receiver<Unregistered>> {
    start(service, node, Arc::new(allocator), Turns::default(), socket, kubelet_dir)
}

pub fn start_rbd(service: &Service, node: &NodeName, ceph: Ceph, kubelet_dir: Option<&Path>) -> Result<()> {
    anyhow::ensure!(kubelet_dir.is_some(), "--ceph-config needs --kubelet-dir");
    let (rbd, turns) = (Arc::new(Rbd::new(node.clone(), ceph, service.kube())?), Turns::default());
    service.spawn("rbd mappings", rbd::sweep::run(rbd.clone(), turns.clone()));
    start(service, node, rbd, turns, None, kubelet_dir).map(drop)
}

/// Where the driver is served.
pub fn endpoint(driver: Driver, socket: Option<PathBuf>, kubelet_dir: Option<&Path>) -> Option<PathBuf> {
    socket.or_else(|| Some(kubelet_dir?.join("plugins").join(driver.name()).join("csi.sock")))
}

fn start(
    service: &Service,
    node: &NodeName,
    store: Arc<dyn Store>,
    turns: Turns,
    socket: Option<PathBuf>,
    kubelet_dir: Option<&Path>,
) -> Result<watch::Receiver<Unregistered>> {
    let driver = store.driver();
    let (outcome, registration) = watch::channel(kubelet_dir.map(registration::awaited));
    let Some(endpoint) = endpoint(driver, socket, kubelet_dir).map(path::absolute).transpose()? else {
        return Ok(registration);
    };
    // Local volumes need only the disks, so this does not wait for the API server as the agent's readiness does.
    let identity = berth_csi::identity(driver, || true);
    let routes = Routes::new(identity).add_service(NodeServer::new(NodeService::new(node.clone(), store, turns)));
    serve(service, "csi", endpoint.clone(), routes)?;
    let Some(kubelet_dir) = kubelet_dir else { return Ok(registration) };
    let routes = Routes::new(RegistrationServer::new(Registrar { driver, endpoint, outcome }));
    serve(service, "kubelet registration", registration::socket(driver, kubelet_dir), routes)?;
    Ok(registration)
}

/// Listens at once, and again if the socket is removed, as when the kubelet's directory is reset.
fn serve(service: &Service, name: &'static str, path: PathBuf, routes: Routes) -> Result<()> {
    let (mut socket, shutdown) = (Socket::bind(&path)?, service.shutdown());
    service.spawn_draining(name, async move {
        loop {
            let removed = shutdown.run_until_cancelled(async {
                while path.exists() {
                    tokio::time::sleep(SOCKET_CHECK_INTERVAL).await;
                }
            });
            socket.serve(routes.clone(), futures::FutureExt::map(removed, drop)).await?;
            if shutdown.is_cancelled() {
                return Ok(());
            }
            tracing::warn!(path = %path.display(), "the socket was removed; listening again");
            socket = Socket::bind(&path)?;
        }
    });
    Ok(())
}
