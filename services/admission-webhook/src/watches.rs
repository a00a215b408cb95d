//! Keeps the [`View`] current, so that no review waits for the API server.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use berth_model::{Driver, ObjectRef};
use berth_runtime::{Change, Service, watch};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Api, Resource, runtime::watcher::Config};
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use crate::{leader::Leader, rules::View};

const LEADER_LOG_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<View>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn start(service: &Service, lease: Option<ObjectRef>) -> Shared {
    let view = Shared::default();
    follow(service, &view, "classes", all::<StorageClass>(service), |view, at, class| match class {
        Some(class) => _ = view.storage.classes.insert((*at.name).into(), (&class).into()),
        None => _ = view.storage.classes.remove(&*at.name),
    });
    follow(service, &view, "claims", all::<PersistentVolumeClaim>(service), |view, at, claim| match claim {
        Some(claim) => _ = view.storage.claims.insert(at, (&claim).into()),
        None => _ = view.storage.claims.remove(&at),
    });
    follow(service, &view, "volumes", all::<PersistentVolume>(service), |view, at, volume| {
        match volume.filter(|volume| berth_k8s::pv::driver(volume) != Driver::Other) {
            Some(_) => view.storage.volumes.insert((*at.name).into()),
            None => view.storage.volumes.remove(&*at.name),
        };
    });
    if let Some(lease) = lease {
        view.lock().leader = Some(Leader::default());
        let changes = one(Api::<Lease>::namespaced(service.kube(), &lease.namespace), &lease.name);
        follow(service, &view, "scheduler lease", changes, |view, _, lease| {
            let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
            view.leader.get_or_insert_default().observe(spec, Instant::now(), Timestamp::now());
        });
        service.spawn("leader log", log_leader(view.clone(), lease));
    }
    view
}

pub fn one<K>(api: Api<K>, name: &str) -> impl Stream<Item = Change<K>> + Send + Unpin + use<K>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    watch(api, Config::default().fields(&format!("metadata.name={name}")))
}

fn all<K>(service: &Service) -> impl Stream<Item = Change<K>> + Send + Unpin + use<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    watch(Api::all(service.kube()), Config::default())
}

/// `apply` is given `None` for an object that is gone.
fn follow<K: Resource + Send + 'static>(
    service: &Service,
    view: &Shared,
    name: &'static str,
    mut changes: impl Stream<Item = Change<K>> + Send + Unpin + 'static,
    apply: fn(&mut View, ObjectRef, Option<K>),
) {
    let (view, mut gate) = (view.clone(), Some(service.gate(name)));
    view.lock().unsynced_watches += 1;
    service.spawn(name, async move {
        while let Some(change) = changes.next().await {
            match change {
                Change::Applied(object) => {
                    let at = berth_k8s::address(object.meta());
                    apply(&mut view.lock(), at, Some(object));
                }
                Change::Deleted(at) => apply(&mut view.lock(), at, None),
                Change::Synced => {
                    if let Some(gate) = gate.take() {
                        view.lock().unsynced_watches -= 1;
                        gate.open();
                    }
                }
            }
        }
        Ok(())
    });
}

/// A Lease runs out with no event, and a misnamed one would otherwise go unnoticed.
async fn log_leader(view: Shared, lease: ObjectRef) -> anyhow::Result<()> {
    let mut was_live = None;
    loop {
        tokio::time::sleep(LEADER_LOG_INTERVAL).await;
        let is_live = view.lock().leader.as_ref().is_some_and(|leader| leader.is_live(Instant::now()));
        match (was_live.replace(is_live) == Some(is_live), is_live) {
            (true, _) => {}
            (false, true) => info!(%lease, "the scheduler has a leader"),
            (false, false) => warn!(%lease, "standing back, because the scheduler has no leader"),
        }
    }
}
