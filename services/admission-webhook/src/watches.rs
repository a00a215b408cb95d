//! Keeps the [`Cluster`] current, so that no review waits for the API server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{Driver, ObjectRef, SetOrRemove};
use berth_runtime::{Apply, Service, Watches, api_server_time, watch_named};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::Api;
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::{leader::Leader, rules::Cluster};

const LEADER_LOG_INTERVAL: Duration = Duration::from_secs(2);

pub type Shared = Arc<Mutex<Cluster>>;

pub fn start(service: &Service, lease: Option<ObjectRef>) -> Shared {
    let (cluster, mut watches) = (Shared::default(), Watches::<Apply<Cluster>>::new(service.kube()));
    watches.all("classes", |at, class: Option<StorageClass>| {
        Box::new(move |cluster| cluster.storage.classes.set((*at.name).into(), class.as_ref().map(Into::into)))
    });
    watches.all("claims", |at, claim: Option<PersistentVolumeClaim>| {
        Box::new(move |cluster| cluster.storage.claims.set(at, claim.as_ref().map(Into::into)))
    });
    watches.all("volumes", |at, pv| {
        let is_known = pv.is_some_and(|pv| berth_k8s::pv::driver(&pv) != Driver::Other);
        Box::new(move |cluster| cluster.storage.volumes.set((*at.name).into(), is_known.then_some(())))
    });
    if let Some(lease) = lease {
        cluster.lock().leader = Some(Leader::default());
        let changes = watch_named(Api::<Lease>::namespaced(service.kube(), &lease.namespace), &lease.name);
        watches.add("scheduler lease", changes, |_, lease| {
            let Lease { metadata, spec } = lease.unwrap_or_default();
            let (spec, age) = (spec.unwrap_or_default(), berth_k8s::unchanged_for(&metadata, api_server_time()));
            Box::new(move |cluster| cluster.leader.get_or_insert_default().observe(spec, Instant::now(), age))
        });
        service.spawn("leader log", log_leader(cluster.clone(), lease));
    }
    let shared = cluster.clone();
    watches.spawn(service, move |changes, is_synced| {
        let cluster = &mut *shared.lock();
        changes.into_iter().for_each(|change| change(cluster));
        cluster.is_synced |= is_synced;
    });
    cluster
}

/// A Lease runs out with no event, and a misnamed one would otherwise go unnoticed.
async fn log_leader(cluster: Shared, lease: ObjectRef) -> anyhow::Result<()> {
    let mut was_live = None;
    loop {
        tokio::time::sleep(LEADER_LOG_INTERVAL).await;
        let is_live = cluster.lock().leader.as_ref().is_some_and(|leader| leader.is_live(Instant::now()));
        match (was_live.replace(is_live) == Some(is_live), is_live) {
            (true, _) => {}
            (false, true) => info!(%lease, "the scheduler has a leader"),
            (false, false) => warn!(%lease, "standing back, because the scheduler has no leader"),
        }
    }
}
