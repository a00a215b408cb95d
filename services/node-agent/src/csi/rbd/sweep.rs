//! Finds the fences, reboots and interrupted calls that the kubelet does not tell of.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use berth_crds::NetworkVolume;
use berth_model::VolumeName;
use kube::api::ListParams;
use tokio::{task::spawn_blocking, time::sleep};

use super::{Rbd, device::Device};
use crate::csi::{error::Error, turn::Turns};

const INTERVAL: Duration = Duration::from_secs(15);
const PAGE: u32 = 500;

/// Lists the NetworkVolumes once. From then on only staging can give this node a client.
pub async fn run(rbd: Arc<Rbd>, turns: Turns) -> Result<()> {
    while let Err(error) = find_volumes(&rbd).await {
        tracing::warn!("cannot list the NetworkVolumes: {error:#}");
        sleep(INTERVAL).await;
    }
    loop {
        let (rbd, turns) = (rbd.clone(), turns.clone());
        spawn_blocking(move || {
            let names = rbd.tracked.lock().clone();
            for name in names {
                match sweep(&rbd, &turns, &name) {
                    Ok(()) | Err(Error::Busy) => {}
                    Err(error) => tracing::warn!(volume = %name, "{error}"),
                }
            }
        })
        .await?;
        sleep(INTERVAL).await;
    }
}

async fn find_volumes(rbd: &Rbd) -> Result<()> {
    let mut request = ListParams::default().limit(PAGE);
    loop {
        let page = rbd.records.0.list(&request).await?;
        for volume in &page.items {
            if volume.access().awaits_report(&rbd.node, &rbd.boot) || !Device::all_of(&volume.volume_name())?.is_empty()
            {
                rbd.tracked.lock().insert(volume.volume_name());
            }
        }
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn sweep(rbd: &Rbd, turns: &Turns, name: &VolumeName) -> Result<(), Error> {
    // A volume in good order takes no turn, which could make one of the kubelet's calls fail.
    let is_in_order = |volume: &NetworkVolume, devices: &[Device]| match devices {
        [device] => volume.access().may_use(&rbd.node, device.client),
        _ => false,
    };
    match rbd.records.get(name) {
        Ok(volume) if is_in_order(&volume, &Device::all_of(name)?) => return Ok(()),
        Ok(_) | Err(Error::NoNetworkVolume) => {}
        Err(error) => return Err(error),
    }
    let _turn = turns.take(name.clone())?;
    let is_done = match rbd.settle(name) {
        Err(Error::NoNetworkVolume) => true,
        settled => !settled?.access().awaits_report(&rbd.node, &rbd.boot),
    };
    if is_done {
        rbd.tracked.lock().remove(name);
    }
    Ok(())
}
