//! Stand-ins for other CSI drivers. They write the drivers' objects, and make thick volumes out of arithmetic.

mod driver;
mod flavors;
mod group;

use std::{marker::PhantomData, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use berth_model::Bytes;
use driver::Driver;
use flavors::Flavor;
use futures::StreamExt;
pub use group::VolumeGroup;
use k8s_openapi::api::core::v1::Node;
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

pub type OpenEbs = StandIn<flavors::OpenEbs>;
pub type TopoLvm = StandIn<flavors::TopoLvm>;
pub type PlainCsi = StandIn<flavors::PlainCsi>;

/// Serves the claims of the default namespace until it is dropped.
pub struct StandIn<F> {
    driver: Arc<Mutex<Driver<F>>>,
    _tasks: JoinSet<()>,
}

/// Groups, and the nodes that reach them. Those have the site's name as the value of its label.
pub struct Site {
    name: String,
    label: &'static str,
    nodes: Vec<String>,
    groups: Vec<VolumeGroup>,
}

impl<F: Flavor> StandIn<F> {
    pub const NAME: &'static str = F::NAME;

    /// Installs the driver's namespace, definition and CSIDriver.
    pub async fn start(objects: &Objects) -> Result<Self> {
        Self::start_tracking(objects, F::TRACKS_CAPACITY).await
    }

    /// As [`Self::start`], with capacity tracking on or off. With it on, a class must have the name of its group.
    pub async fn start_tracking(objects: &Objects, tracks_capacity: bool) -> Result<Self> {
        objects.apply(fixtures::namespace(F::NAMESPACE)).await?;
        let mut csi_driver = fixtures::csi_driver(berth_model::Driver::Other, tracks_capacity);
        csi_driver["metadata"]["name"] = json!(F::NAME);
        objects.apply(csi_driver).await?;
        objects.define(F::definition()).await?;

        let (reports, due) = mpsc::unbounded_channel();
        let driver = Arc::new(Mutex::new(Driver {
            objects: objects.clone(),
            sites: Vec::new(),
            flavor: PhantomData,
            tracks_capacity,
            refusals: 0,
            report_delay: Duration::ZERO,
            reports,
        }));
        let mut tasks = JoinSet::new();
        tasks.spawn(write_reports(objects.clone(), due));
        tasks.spawn(follow(driver.clone(), Driver::provision));
        tasks.spawn(follow(driver.clone(), Driver::reclaim));
        Ok(Self { driver, _tasks: tasks })
    }

    /// Adds a Node if there is none of that name, and reports its groups without delay.
    pub async fn add_node(&self, name: &str, groups: &[VolumeGroup]) -> Result<()> {
        self.add_site(F::TOPOLOGY, name, &[name], groups).await
    }

    /// As [`Self::add_node`], for groups that several nodes share.
    pub async fn add_zone(&self, name: &str, nodes: &[&str], groups: &[VolumeGroup]) -> Result<()> {
        self.add_site("topology.kubernetes.io/zone", name, nodes, groups).await
    }

    async fn add_site(&self, label: &'static str, name: &str, nodes: &[&str], groups: &[VolumeGroup]) -> Result<()> {
        // The driver is not held during a write, so that many sites can be added at once.
        let objects = self.driver.lock().await.objects.clone();
        for node in nodes {
            if objects.api::<Node>().get_opt(node).await?.is_some() {
                objects.patch::<Node>(node, json!({"metadata": {"labels": {label: name}}})).await?;
            } else {
                let mut node = fixtures::node(node);
                node["metadata"]["labels"][label] = json!(name);
                objects.create(node).await?;
            }
        }
        let nodes = nodes.iter().map(ToString::to_string).collect();
        let site = Site { name: name.into(), label, nodes, groups: groups.to_vec() };
        let mut driver = self.driver.lock().await;
        let reports = driver.reports_of(&site);
        driver.sites.push(site);
        drop(driver);
        for report in reports {
            objects.apply(report).await?;
        }
        Ok(())
    }

    /// Adds a group to a node, or changes the size and outside use of the group of that name.
    pub async fn set_group(&self, node: &str, group: VolumeGroup) -> Result<()> {
        let mut driver = self.driver.lock().await;
        let at = driver.sites.iter().position(|site| site.name == node).context("no such node")?;
        let groups = &mut driver.sites[at].groups;
        match groups.iter_mut().find(|existing| existing.name() == group.name()) {
            Some(existing) => existing.reshape(&group),
            None => groups.push(group),
        }
        driver.report(at)
    }

    /// From now on, figures reach the cluster this long after they were measured.
    pub async fn delay_reports(&self, delay: Duration) {
        self.driver.lock().await.report_delay = delay;
    }

    /// How often a claim was found on a node that had no room for it.
    pub async fn refusals(&self) -> usize {
        self.driver.lock().await.refusals
    }

    /// What is really free in all of the node's groups, whatever has been reported.
    pub async fn free(&self, node: &str) -> Bytes {
        let sites = &self.driver.lock().await.sites;
        sites.iter().filter(|site| site.name == node).flat_map(|site| &site.groups).map(VolumeGroup::free).sum()
    }
}

async fn follow<F: Flavor, K: Kind + Send + 'static>(
    driver: Arc<Mutex<Driver<F>>>,
    act: impl AsyncFn(&mut Driver<F>, &K) -> Result<()>,
) {
    let api = driver.lock().await.objects.api::<K>();
    let mut changes = pin!(watcher(api, Default::default()).default_backoff().applied_objects());
    while let Some(change) = changes.next().await {
        if let Ok(object) = change
            && let Err(error) = act(&mut *driver.lock().await, &object).await
            // The change that it lost to is on its way.
            && !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.reason == "Conflict")
        {
            eprintln!("stand-in for {}: {}: {error:#}", F::NAME, object.name_any());
        }
    }
}

async fn write_reports(objects: Objects, mut due: mpsc::UnboundedReceiver<(Instant, Value)>) {
    while let Some((when, report)) = due.recv().await {
        sleep_until(when).await;
        if let Err(error) = objects.apply(report).await {
            eprintln!("stand-in: {error:#}");
        }
    }
}
