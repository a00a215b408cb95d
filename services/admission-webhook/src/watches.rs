//! Keeps the [`Cluster`] current, so that reviews are answered from memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_crds::Seat;
use berth_filters::Resources;
use berth_model::{ObjectRef, SetOrRemove};
use berth_runtime::{Apply, Service, Watches, api_server_time, watch_named, watch_optional};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    coordination::v1::Lease,
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, api::PartialObjectMeta};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::{
    leader::Leader,
    rules::Cluster,
    seats::{Host, Seating},
};

const LEADER_LOG_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Watched {
    pub cluster: Mutex<Cluster>,
    pub changed: Notify,
}

pub type Shared = Arc<Watched>;

/// `election` is the scheduler's Lease, and how long a leader is waited for.
pub fn start(service: &Service, election: Option<(ObjectRef, Duration)>, seating: Option<Seating>) -> Shared {
    let (shared, mut watches) = (Shared::default(), Watches::<Apply<Cluster>>::new(service.kube()));
    watches.all("classes", |at, class: Option<StorageClass>| {
        Box::new(move |cluster| cluster.storage.classes.set((*at.name).into(), class.as_ref().map(Into::into)))
    });
    watches.all("claims", |at, claim: Option<PersistentVolumeClaim>| {
        Box::new(move |cluster| cluster.storage.claims.set(at, claim.as_ref().map(Into::into)))
    });
    watches.all("volumes", |at, pv: Option<PersistentVolume>| {
        let volume = pv.as_ref().map(Into::into);
        Box::new(move |cluster| cluster.storage.volumes.set((*at.name).into(), volume))
    });
    if let Some((lease, patience)) = election {
        shared.cluster.lock().leader = Some(Leader::new(patience, Instant::now()));
        let changes = watch_named(Api::<Lease>::namespaced(service.kube(), &lease.namespace), &lease.name);
        watches.add("scheduler lease", changes, |_, lease| {
            let Lease { metadata, spec } = lease.unwrap_or_default();
            let (spec, age) = (spec.unwrap_or_default(), berth_k8s::unchanged_for(&metadata, api_server_time()));
            Box::new(move |cluster| _ = cluster.leader.as_mut().map(|leader| leader.observe(spec, Instant::now(), age)))
        });
        service.spawn("leader log", log_leader(shared.clone(), lease));
    }
    if let Some(seating) = seating {
        shared.cluster.lock().seating = seating;
        add_for_seats(service, &mut watches);
    }
    let watched = shared.clone();
    watches.spawn(service, move |changes, is_synced| {
        let mut cluster = watched.cluster.lock();
        changes.into_iter().for_each(|change| change(&mut cluster));
        cluster.is_synced |= is_synced;
        drop(cluster);
        watched.changed.notify_waiters();
    });
    shared
}

fn add_for_seats(service: &Service, watches: &mut Watches<Apply<Cluster>>) {
    watches.all("pods", |at, pod: Option<Pod>| {
        let pod = pod.map(Into::into);
        Box::new(move |cluster| cluster.seating.set_pod(&at, pod, Instant::now()))
    });
    watches.all("nodes", |at, node: Option<Node>| {
        let host = node.and_then(|node| {
            let allocatable = Resources::read(node.status?.allocatable.as_ref()).ok()?.into();
            Some(Host { labels: node.metadata.labels.unwrap_or_default(), allocatable })
        });
        Box::new(move |cluster| cluster.seating.hosts.set((*at.name).into(), host))
    });
    watches.all("namespaces", |at, namespace: Option<PartialObjectMeta<Namespace>>| {
        let labels = namespace.map(|namespace| namespace.metadata.labels.unwrap_or_default());
        Box::new(move |cluster| cluster.seating.namespaces.set(at.name, labels))
    });
    watches.all("stateful sets", |at, set: Option<StatefulSet>| {
        let scale = set.map(Into::into);
        Box::new(move |cluster| cluster.seating.stateful_sets.set(at, scale))
    });
    watches.all("deployments", |at, set: Option<Deployment>| {
        let scale = set.map(Into::into);
        Box::new(move |cluster| cluster.seating.deployments.set(at, scale))
    });
    // Those who apply the definitions themselves may not have done so yet.
    watches.add("seats", watch_optional(Api::<Seat>::all(service.kube()), Default::default()), |at, seat| {
        Box::new(move |cluster| cluster.seating.set_record((*at.name).into(), seat.map(|it| it.spec), Instant::now()))
    });
}

/// A Lease runs out with no event, and a misnamed one would otherwise go unnoticed.
async fn log_leader(shared: Shared, lease: ObjectRef) -> anyhow::Result<()> {
    let mut was_live = None;
    loop {
        tokio::time::sleep(LEADER_LOG_INTERVAL).await;
        let is_live = shared.cluster.lock().leader.as_ref().is_some_and(|leader| leader.is_live(Instant::now()));
        match (was_live.replace(is_live) == Some(is_live), is_live) {
            (true, _) => {}
            (false, true) => info!(%lease, "the scheduler has a leader"),
            (false, false) => warn!(%lease, "the scheduler has no leader; standing back if that lasts"),
        }
    }
}
