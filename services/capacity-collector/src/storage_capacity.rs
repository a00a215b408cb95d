//! CSIStorageCapacity objects for the classes of Berth's local driver, unless its CSIDriver turns tracking off.
//!
//! They are gross of holds: the scheduler checks a claim that already has a node against them again, and would
//! otherwise refuse a pod for its own hold. Each group of nodes has one more, for cluster-autoscaler's [`templates`].
//! In a large cluster they are [`merged`].

mod merged;
mod object;
mod plan;
mod templates;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_bus::Update;
use berth_model::{Class, Driver, NodeReport, SetOrRemove};
use berth_runtime::{Change, Service, if_unchanged, is_overtaken, watch, watch_named};
use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use k8s_openapi::api::{
    core::v1::PersistentVolumeClaim,
    storage::v1::{CSIDriver, CSIStorageCapacity},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
    runtime::watcher,
};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tracing::warn;

pub use self::templates::label_key;
use self::{merged::Unbound, object::Capacity, plan::Plan, templates::Group};
use crate::cluster::Cluster;

const WRITES_IN_FLIGHT: usize = 8;
const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// A first review without the claims would merge what the last collector had kept apart.
const CLAIMS_WAIT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(1);

/// Starts the publisher. It writes nothing until it has been sent `Complete`.
pub fn start(
    service: &Service,
    cluster: &mut Cluster,
    group_labels: Vec<String>,
) -> mpsc::UnboundedSender<Update<NodeReport>> {
    let (mut classes, mut nodes) = (cluster.classes(), cluster.nodes());
    let (sender, mut reports) = mpsc::unbounded_channel::<Update<NodeReport>>();
    let api = Api::<CSIStorageCapacity>::namespaced(service.kube(), service.namespace());
    let mut objects = watch(api.clone(), watcher::Config::default().labels(&object::selector()));
    let mut driver = watch_named(Api::<CSIDriver>::all(service.kube()), Driver::Local.name());
    // A small cluster has no use for it, and it asks for nothing until it is polled.
    let mut unstarted = Some(watch(Api::<PersistentVolumeClaim>::all(service.kube()), watcher::Config::default()));
    let driver_gate = service.gate("the CSIDriver");
    service.spawn("storage-capacity", async move {
        let mut plan = Plan::default();
        let mut versions = HashMap::new();
        let mut writes = FuturesUnordered::new();
        let (mut has_reports, mut has_classes, mut has_objects, mut has_driver) = (false, false, false, false);
        let (mut has_nodes, mut has_reviewed) = (false, false);
        let (mut claims, mut unbound) = (stream::pending().boxed(), Unbound::default());
        let mut awaits_claims_until = None;
        let mut reviews = interval(REVIEW_EVERY);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(watch) = unstarted.take_if(|_| has_driver && plan.may_merge()) {
                (claims, awaits_claims_until) = (watch.boxed(), Some(Instant::now() + CLAIMS_WAIT));
            }
            tokio::select! {
                _ = reviews.tick(), if has_reports && has_classes && has_nodes && has_objects && has_driver => {
                    has_reviewed |= awaits_claims_until.is_none_or(|until| Instant::now() >= until);
                    if has_reviewed {
                        plan.review(unbound.stuck(Instant::now()));
                    }
                }
                Some(change) = claims.next() => match change {
                    Change::Applied(claim) => unbound.set(berth_k8s::address(&claim.metadata), Some(&claim), Instant::now()),
                    Change::Deleted(at) => unbound.set(at, None, Instant::now()),
                    Change::Synced => awaits_claims_until = None,
                },
                Some(update) = reports.recv() => match update {
                    Update::Put(report) => plan.set_report(report.node.clone(), Some(report)),
                    Update::Removed(node) => plan.set_report(node, None),
                    Update::Complete => has_reports = true,
                },
                Some(change) = classes.next() => match change {
                    Change::Applied(class) => plan.set_class(class.name.clone(), Some(Class::clone(&class))),
                    Change::Deleted(class) => plan.set_class((*class.name).into(), None),
                    Change::Synced => has_classes = true,
                },
                Some(change) = nodes.next() => match change {
                    Change::Applied(node) => plan.set_group(node.name.clone(), Some(Group::of(&node.labels, &group_labels))),
                    Change::Deleted(node) => plan.set_group((*node.name).into(), None),
                    Change::Synced => has_nodes = true,
                },
                Some(change) = objects.next() => match change {
                    Change::Applied(found) => {
                        versions.set(found.name_any(), found.resource_version());
                        plan.set_existing(found.name_any(), Some(object::figures(&found)));
                    }
                    Change::Deleted(gone) => {
                        versions.remove(&*gone.name);
                        plan.set_existing(gone.name.to_string(), None);
                    }
                    Change::Synced => has_objects = true,
                },
                Some(change) = driver.next() => match change {
                    Change::Applied(driver) => plan.set_tracking(driver.spec.storage_capacity == Some(true)),
                    // A CSIDriver that comes with tracking on must find the objects there, or no node would pass.
                    Change::Deleted(_) => plan.set_tracking(true),
                    Change::Synced => {
                        has_driver = true;
                        driver_gate.open();
                    }
                },
                Some((name, written)) = writes.next() => plan.finish(name, written),
            }
            while has_reviewed && writes.len() < WRITES_IN_FLIGHT {
                let Some((name, wanted)) = plan.next_write() else { break };
                let version = versions.get(&name).cloned();
                writes.push(write(&api, name, version, wanted));
            }
        }
    });
    sender
}

/// Conditional on the `version` that the watch has shown. If another write came first, the watch is about to show that.
async fn write(
    api: &Api<CSIStorageCapacity>,
    name: String,
    version: Option<String>,
    wanted: Option<Capacity>,
) -> (String, bool) {
    let outcome = match wanted {
        Some(capacity) => put(api, capacity.to_object(), version).await,
        None => api.delete(&name, &if_unchanged(None, version)).await.map(drop),
    };
    let outcome = outcome.or_else(|error| if is_overtaken(&error) { Ok(()) } else { Err(error) });
    if let Err(error) = &outcome {
        warn!(name, %error, "cannot write a CSIStorageCapacity; retrying");
        tokio::time::sleep(RETRY).await;
    }
    (name, outcome.is_ok())
}

async fn put(
    api: &Api<CSIStorageCapacity>,
    mut object: CSIStorageCapacity,
    mut version: Option<String>,
) -> kube::Result<()> {
    let name = object.name_any();
    if version.is_none() {
        let Err(error) = api.create(&Default::default(), &object).await else { return Ok(()) };
        // One that has lost its labels is not watched.
        let found = api.list_metadata(&ListParams::default().fields(&format!("metadata.name={name}"))).await?;
        version = Some(found.items.first().and_then(ResourceExt::resource_version).ok_or(error)?);
    }
    object.metadata.resource_version = version;
    api.patch(&name, &Default::default(), &Patch::Merge(object)).await.map(drop)
}
