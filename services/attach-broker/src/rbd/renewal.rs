//! Keeps fences in force. A client that breaks a fenced one's lock blocklists it again, for only an hour.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_ceph::Ceph;
use berth_crds::NetworkVolume;
use berth_runtime::Service;
use kube::{Api, api::ListParams};
use tokio::{task::spawn_blocking, time::sleep};
use tracing::warn;

use super::decide::standing_fences;

const PERIOD: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(30);

pub async fn run(service: Service, ceph: Ceph) -> Result<()> {
    loop {
        let renewed = renew(&service, &ceph).await.inspect_err(|error| warn!(%error, "cannot renew fences"));
        sleep(if renewed.is_ok() { PERIOD } else { RETRY_PAUSE }).await;
    }
}

async fn renew(service: &Service, ceph: &Ceph) -> Result<()> {
    let mut failures = 0;
    for volume in Api::<NetworkVolume>::all(service.kube()).list(&ListParams::default()).await? {
        for fence in standing_fences(&volume) {
            let (ceph, client) = (ceph.clone(), fence.client);
            if let Err(error) = spawn_blocking(move || ceph.blocklist_add(&client)).await? {
                failures += 1;
                service.events().warning(&volume, "FenceNotRenewed", format!("Node {}: {error}", fence.node));
            }
        }
    }
    ensure!(failures == 0, "Ceph failed for {failures}; see the volumes' events");
    Ok(())
}
