//! Holds other drivers' figures against their PersistentVolumes. A driver writes only when a figure changes, so its
//! silence alone means nothing; a volume that its figures never came to show does.

mod arrears;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_k8s::pv;
use berth_model::{Bytes, Class, ClassName, Driver, NodeName, Pool, PoolKey, PoolKind, PoolName, drivers::Reporting};
use berth_runtime::{Change, Service, watch};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, ResourceExt};
use tracing::warn;

use self::arrears::{Arrears, Reporter};
use crate::{
    cluster::{Cluster, ClusterNode, Feed},
    freshness::Freshness,
    reports::Reports,
    sources::{self, Silence},
};

#[derive(Clone, Copy, clap::Args)]
pub struct CrossCheckArgs {
    /// How long another driver's figures may leave out a new volume before its source counts as stale
    #[arg(long, env = "BERTH_REPORT_PATIENCE", default_value = "2m", value_parser = humantime::parse_duration)]
    report_patience: Duration,
}

pub struct CrossCheck {
    patience: Duration,
    volume_feed: BoxStream<'static, Change<PersistentVolume>>,
    node_feed: Feed<ClusterNode>,
    class_feed: Feed<Class>,
    nodes: HashSet<NodeName>,
    classes: HashMap<ClassName, Arc<Class>>,
    volumes: HashMap<String, Volume>,
    volumes_synced: bool,
    /// How many volumes are in each.
    groups: HashMap<Group, usize>,
    arrears: Arrears,
    /// What has been logged and still holds.
    late: HashSet<Reporter>,
    lost: HashSet<Group>,
    silences: Vec<(Driver, Silence)>,
    freshness: Freshness,
}

/// A volume group that PVs name.
type Group = (Driver, NodeName, PoolName);

/// As it was first seen. A volume's growth is on its PV before OpenEBS makes it.
struct Volume {
    reporter: Reporter,
    bytes: Bytes,
    group: Option<Group>,
}

impl CrossCheck {
    pub fn new(service: &Service, cluster: &mut Cluster, args: CrossCheckArgs, freshness: Freshness) -> Self {
        let checked = Driver::ALL.iter().copied().filter(|driver| driver.rules().reporting != Reporting::Heartbeat);
        Self {
            patience: args.report_patience,
            volume_feed: watch(Api::all(service.kube()), Default::default()).boxed(),
            node_feed: cluster.nodes(),
            class_feed: cluster.classes(),
            nodes: HashSet::new(),
            classes: HashMap::new(),
            volumes: HashMap::new(),
            volumes_synced: false,
            groups: HashMap::new(),
            arrears: Arrears::default(),
            late: HashSet::new(),
            lost: HashSet::new(),
            silences: checked
                .map(|driver| (driver, Silence::default().publish(&service.meter(), sources::name(driver))))
                .collect(),
            freshness,
        }
    }

    /// Takes in one change of a PV, a Node or a class. Dropping the future loses nothing.
    pub async fn follow(&mut self) {
        tokio::select! {
            Some(change) = self.volume_feed.next() => match change {
                Change::Applied(volume) => self.add(&volume),
                Change::Deleted(volume) => self.remove(&volume.name),
                Change::Synced => self.volumes_synced = true,
            },
            Some(change) = self.node_feed.next() => match change {
                Change::Applied(node) => drop(self.nodes.insert(node.name.clone())),
                Change::Deleted(node) => drop(self.nodes.remove(&*node.name)),
                Change::Synced => {}
            },
            Some(change) = self.class_feed.next() => match change {
                Change::Applied(class) => drop(self.classes.insert(class.name.clone(), class)),
                Change::Deleted(class) => drop(self.classes.remove(&*class.name)),
                Change::Synced => {}
            },
            else => std::future::pending().await,
        }
    }

    pub fn report_changed(&mut self, node: &NodeName, before: &[Pool], after: &[Pool]) {
        self.arrears.report(node, before, after, Instant::now());
    }

    /// Shows the sources that are stale. Returns how many groups have volumes, and are no longer reported.
    pub fn run(&mut self, reports: &Reports) -> u64 {
        let late = self.arrears.overdue(self.patience, Instant::now());
        for Reporter { driver, of } in late.keys().filter(|reporter| !self.late.contains(reporter)) {
            warn!(%driver, of, "a driver has stopped reporting: its figures leave out its new volumes");
        }
        let mut listed = HashMap::new();
        for (driver, silence) in &self.silences {
            let own = || late.iter().filter(|(reporter, _)| reporter.driver == *driver);
            silence.set(own().map(|(_, since)| *since).min());
            for (reporter, since) in own() {
                let earliest = listed
                    .entry((sources::name(*driver), reporter.node().unwrap_or_default().to_owned()))
                    .or_insert(*since);
                *earliest = (*earliest).min(*since);
            }
        }
        self.freshness.set_late(listed);
        self.late = late.into_keys().collect();

        let is_lost = |(driver, node, group): &&Group| {
            let mut pools = reports.get(node).into_iter().flat_map(|report| &report.pools);
            self.nodes.contains(node) && !pools.any(|pool| pool.driver == *driver && pool.group() == group.as_str())
        };
        let lost = HashSet::from_iter(self.groups.keys().filter(is_lost).cloned());
        for (driver, node, group) in lost.difference(&self.lost) {
            warn!(%driver, %node, %group, "a driver does not report a volume group that has volumes");
        }
        self.lost = lost;
        self.lost.len() as u64
    }

    fn add(&mut self, object: &PersistentVolume) {
        let name = object.name_any();
        let Some(volume) = Some(object).filter(|_| !self.volumes.contains_key(&name)).and_then(read) else { return };
        let class = pv::class(object).and_then(|class| self.classes.get(class));
        // A thin volume takes nothing at first, and one that an admin has written a PV for took its room long ago.
        let takes_room =
            class.is_some_and(|class| class.pools.kind != Some(PoolKind::Thin)) && pv::is_provisioned(object);
        if self.volumes_synced && takes_room {
            self.arrears.made(&volume.reporter, volume.bytes, Instant::now());
        }
        volume.group.iter().for_each(|group| *self.groups.entry(group.clone()).or_default() += 1);
        self.volumes.insert(name, volume);
    }

    fn remove(&mut self, name: &str) {
        let Some(Volume { reporter, bytes, group }) = self.volumes.remove(name) else { return };
        self.arrears.deleted(&reporter, bytes, Instant::now());
        if let Some(group) = group
            && let Some(count) = self.groups.remove(&group).filter(|count| *count > 1)
        {
            self.groups.insert(group, count - 1);
        }
    }
}

/// `None` for a driver whose source has a sign of life of its own.
fn read(object: &PersistentVolume) -> Option<Volume> {
    let (driver, node) = (Driver::of(&pv::csi(object)?.driver), pv::node(object).map(|node| node.name));
    let of = match driver.rules().reporting {
        Reporting::NodePlugin => node.as_ref()?.to_string(),
        Reporting::StorageCapacity => pv::class(object)?.into(),
        Reporting::Heartbeat => return None,
    };
    let group = if let Some(PoolKey::Group(_, name)) = pv::pool(object) { Some((driver, node?, name)) } else { None };
    Some(Volume { group, bytes: pv::capacity(object)?, reporter: Reporter { driver, of } })
}
