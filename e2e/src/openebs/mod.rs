//! A stand-in for the OpenEBS LVM driver. It writes the driver's objects, and makes thick volumes out of arithmetic.

mod driver;
mod group;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use berth_model::{Bytes, Driver, keys};
use driver::StandIn;
use futures::StreamExt;
pub use group::VolumeGroup;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{Kind, Objects, fixtures};

const NAMESPACE: &str = "openebs";

/// Serves the claims of the default namespace until it is dropped.
pub struct OpenEbs {
    stand_in: Arc<Mutex<StandIn>>,
    _tasks: JoinSet<()>,
}

impl OpenEbs {
    /// Installs the LVMNode definition, its namespace and a CSIDriver without capacity tracking.
    pub async fn start(objects: &Objects) -> Result<Self> {
        objects.apply(fixtures::namespace(NAMESPACE)).await?;
        objects.apply(fixtures::csi_driver(Driver::OpenEbsLvm, false)).await?;
        objects.define([definition()]).await?;

        let (reports, due) = mpsc::unbounded_channel();
        let stand_in = Arc::new(Mutex::new(StandIn {
            objects: objects.clone(),
            nodes: Default::default(),
            refusals: 0,
            report_delay: Duration::ZERO,
            reports,
        }));
        let mut tasks = JoinSet::new();
        tasks.spawn(write_reports(objects.clone(), due));
        tasks.spawn(follow(stand_in.clone(), StandIn::provision));
        tasks.spawn(follow(stand_in.clone(), StandIn::reclaim));
        Ok(Self { stand_in, _tasks: tasks })
    }

    /// Adds a Node, and its LVMNode without delay.
    pub async fn add_node(&self, name: &str, groups: &[VolumeGroup]) -> Result<()> {
        let mut stand_in = self.stand_in.lock().await;
        stand_in.nodes.insert(name.into(), groups.to_vec());
        let mut node = fixtures::node(name);
        node["metadata"]["labels"][keys::OPENEBS_TOPOLOGY] = json!(name);
        stand_in.objects.create(node).await?;
        stand_in.objects.apply(lvm_node(name, groups)).await?;
        Ok(())
    }

    /// Adds a group to a node, or changes the size and outside use of the group of that name.
    pub async fn set_group(&self, node: &str, group: VolumeGroup) -> Result<()> {
        let mut stand_in = self.stand_in.lock().await;
        let groups = stand_in.nodes.get_mut(node).context("no such node")?;
        match groups.iter_mut().find(|existing| existing.name() == group.name()) {
            Some(existing) => existing.reshape(&group),
            None => groups.push(group),
        }
        stand_in.report(node)
    }

    /// From now on, figures reach the LVMNode this long after they were measured.
    pub async fn delay_reports(&self, delay: Duration) {
        self.stand_in.lock().await.report_delay = delay;
    }

    /// How often a claim was found on a node that had no room for it.
    pub async fn refusals(&self) -> usize {
        self.stand_in.lock().await.refusals
    }

    /// What is really free in all of the node's groups, whatever has been reported.
    pub async fn free(&self, node: &str) -> Bytes {
        self.stand_in.lock().await.nodes.get(node).into_iter().flatten().map(VolumeGroup::free).sum()
    }
}

async fn follow<K: Kind + Send + 'static>(
    stand_in: Arc<Mutex<StandIn>>,
    act: impl AsyncFn(&mut StandIn, &K) -> Result<()>,
) {
    let api = stand_in.lock().await.objects.api::<K>();
    let mut changes = pin!(watcher(api, Default::default()).default_backoff().applied_objects());
    while let Some(change) = changes.next().await {
        if let Ok(object) = change
            && let Err(error) = act(&mut *stand_in.lock().await, &object).await
        {
            eprintln!("OpenEBS stand-in: {}: {error:#}", object.name_any());
        }
    }
}

async fn write_reports(objects: Objects, mut due: mpsc::UnboundedReceiver<(Instant, Value)>) {
    while let Some((when, report)) = due.recv().await {
        sleep_until(when).await;
        if let Err(error) = objects.apply(report).await {
            eprintln!("OpenEBS stand-in: {error:#}");
        }
    }
}

fn lvm_node(node: &str, groups: &[VolumeGroup]) -> Value {
    json!({
        "apiVersion": "local.openebs.io/v1alpha1",
        "kind": "LVMNode",
        "metadata": {"name": node, "namespace": NAMESPACE},
        "volumeGroups": groups.iter().map(|group| group.report(node)).collect::<Value>(),
    })
}

/// It accepts any content, so that tests can write malformed objects too.
fn definition() -> Value {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "lvmnodes.local.openebs.io"},
        "spec": {
            "group": "local.openebs.io",
            "names": {"plural": "lvmnodes", "kind": "LVMNode"},
            "scope": "Namespaced",
            "versions": [{"name": "v1alpha1", "schema": {"openAPIV3Schema": anything}, "served": true, "storage": true}],
        },
    })
}
