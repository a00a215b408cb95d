//! Runs the allocator whenever a LocalVolume, the policy or a disk may have changed.

use std::{iter, sync::Arc, time::Duration};

use berth_crds::{LocalVolume, NodeStorageSpec, PoolStatus};
use berth_model::NodeName;
use berth_runtime::{Change, Service};
use futures::StreamExt;
use kube::{Api, runtime::watcher::Config};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, MissedTickBehavior, interval},
};

use super::volume_writer::VolumeWriter;
use crate::{
    backend::Depth,
    transfers::Transfers,
    volumes::{SharedAllocator, Volumes},
};

const MAX_CHANGES_PER_PASS: usize = 256;
/// Mounts wait for a scan, so slow scans are kept apart. This is well within what the Lease allows.
const MAX_REST: Duration = Duration::from_secs(20);

pub struct Inputs {
    /// `None` until it is known. No volume is made before then, as the node may be cordoned.
    pub policy: watch::Receiver<Option<NodeStorageSpec>>,
    pub transfers: Transfers,
    pub wake: Arc<Notify>,
    pub scan_interval: Duration,
}

pub async fn run(
    service: Service,
    node: NodeName,
    allocator: SharedAllocator,
    Inputs { mut policy, transfers, wake, scan_interval }: Inputs,
    scanned: watch::Sender<Option<Vec<PoolStatus>>>,
) -> anyhow::Result<()> {
    let api = Api::<LocalVolume>::all(service.kube());
    // The watch is read during a pass too. Otherwise it yields one change at a time, and each waits a pass.
    let (sender, mut changes) = mpsc::channel(MAX_CHANGES_PER_PASS);
    let mut watched = Box::pin(berth_runtime::watch(api, Config::default().fields(&format!("spec.node={node}"))));
    service.spawn("volume watch", async move {
        while let Some(change) = watched.next().await
            && sender.send(change).await.is_ok()
        {}
        Ok(())
    });
    let mut writer = VolumeWriter::new(&service);
    let mut scans = interval(scan_interval);
    scans.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut volumes = Volumes::new();
    let mut is_synced = false;
    loop {
        let mut depth = Depth::Quick;
        let mut first = None;
        tokio::select! {
            Some(change) = changes.recv() => first = Some(change),
            Ok(()) = policy.changed() => {}
            () = wake.notified() => {}
            () = writer.failed() => {}
            _ = scans.tick() => depth = Depth::Full,
        }
        for change in first.into_iter().chain(iter::from_fn(|| changes.try_recv().ok())).take(MAX_CHANGES_PER_PASS) {
            match change {
                Change::Applied(volume) => drop(volumes.insert(volume.volume_name(), Arc::new(volume))),
                Change::Deleted(object) => drop(volumes.remove(&*object.name)),
                Change::Synced => {
                    is_synced = true;
                    writer.forget_writes();
                }
            }
        }
        let Some(policy) = policy.borrow_and_update().clone().filter(|_| is_synced) else { continue };
        let began = Instant::now();
        let mut pass = allocator.reconcile(volumes.clone(), policy, depth).await?;
        transfers.follow(&volumes);
        pass.outcomes.iter_mut().for_each(|(name, outcome)| outcome.transfer = transfers.status(name));
        if depth == Depth::Full {
            scans.reset_after(scan_interval.max((began.elapsed() * 2).min(MAX_REST)));
        }
        if pass.has_more {
            wake.notify_one();
        }
        writer.write(&volumes, &pass.outcomes);
        scanned.send_replace(Some(pass.pools));
    }
}
