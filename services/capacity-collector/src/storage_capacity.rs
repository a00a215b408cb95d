//! CSIStorageCapacity objects for the classes of Berth's local driver, unless its CSIDriver turns tracking off.
//!
//! They are gross of holds: the scheduler checks a claim that already has a node against them again, and would
//! otherwise refuse a pod for its own hold. Each group of nodes has one more, for cluster-autoscaler's [`templates`].

mod object;
mod plan;
mod templates;

use std::time::Duration;

use berth_bus::Update;
use berth_model::{Class, Driver, NodeReport};
use berth_runtime::{Change, Service, watch, watch_named};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::storage::v1::{CSIDriver, CSIStorageCapacity};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher,
};
use tokio::sync::mpsc;
use tracing::warn;

pub use self::templates::label_key;
use self::{object::Capacity, plan::Plan, templates::Group};
use crate::cluster::Cluster;

const WRITES_IN_FLIGHT: usize = 8;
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
    let driver_gate = service.gate("the CSIDriver");
    service.spawn("storage-capacity", async move {
        let mut plan = Plan::default();
        let mut writes = FuturesUnordered::new();
        let (mut has_reports, mut has_classes, mut has_objects, mut has_driver) = (false, false, false, false);
        let mut has_nodes = false;
        loop {
            tokio::select! {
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
                    Change::Applied(found) => plan.set_existing(found.name_any(), Some(object::figures(&found))),
                    Change::Deleted(gone) => plan.set_existing(gone.name.to_string(), None),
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
            while has_reports && has_classes && has_nodes && has_objects && has_driver && writes.len() < WRITES_IN_FLIGHT {
                let Some((name, wanted)) = plan.next_write() else { break };
                writes.push(write(&api, name, wanted));
            }
        }
    });
    sender
}

async fn write(api: &Api<CSIStorageCapacity>, name: String, wanted: Option<Capacity>) -> (String, bool) {
    let outcome = match wanted {
        Some(capacity) => {
            let owner = PatchParams::apply(crate::NAME).force();
            api.patch(&name, &owner, &Patch::Apply(capacity.to_object())).await.map(drop)
        }
        None => match api.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => other.map(drop),
        },
    };
    if let Err(error) = &outcome {
        warn!(name, %error, "cannot write a CSIStorageCapacity; retrying");
        tokio::time::sleep(RETRY).await;
    }
    (name, outcome.is_ok())
}
