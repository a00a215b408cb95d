//! Holds other drivers' figures against their PersistentVolumes. A driver writes only when a figure changes, so its
//! silence alone means nothing; a volume that its figures never came to show does.

mod arrears;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{Bytes, Class, ClassName, Driver, NodeName, NodeSelector, Pool, PoolKind, keys};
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
    sources::{CsiCapacities, OpenEbs, Silence, TopoLvm},
};

const SOURCES: [(Driver, &str); 3] =
    [(Driver::OpenEbsLvm, OpenEbs::NAME), (Driver::TopoLvm, TopoLvm::NAME), (Driver::Other, CsiCapacities::NAME)];
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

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
    /// How many volumes are in each OpenEBS group, by node and name.
    groups: HashMap<(NodeName, String), usize>,
    arrears: Arrears,
    /// What has been logged and still holds.
    late: HashSet<Reporter>,
    lost: HashSet<(NodeName, String)>,
    silences: [Silence; 3],
    freshness: Freshness,
}

/// As it was first seen. A volume's growth is on its PV before OpenEBS makes it.
struct Volume {
    reporter: Reporter,
    bytes: Bytes,
    group: Option<(NodeName, String)>,
}

impl CrossCheck {
    pub fn new(service: &Service, cluster: &mut Cluster, args: CrossCheckArgs, freshness: Freshness) -> Self {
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
            silences: SOURCES.map(|(_, source)| Silence::default().publish(&service.meter(), source)),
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
        for ((driver, source), silence) in SOURCES.into_iter().zip(&self.silences) {
            let own = || late.iter().filter(|(reporter, _)| reporter.driver == driver);
            silence.set(own().map(|(_, since)| *since).min());
            for (reporter, since) in own() {
                let earliest = listed.entry((source, reporter.node().unwrap_or_default().to_owned())).or_insert(*since);
                *earliest = (*earliest).min(*since);
            }
        }
        self.freshness.set_late(listed);
        self.late = late.into_keys().collect();

        let is_lost = |(node, group): &&(NodeName, String)| {
            let mut pools = reports.get(node).into_iter().flat_map(|report| &report.pools);
            self.nodes.contains(node) && !pools.any(|pool| pool.driver == Driver::OpenEbsLvm && pool.group() == group)
        };
        let lost = HashSet::from_iter(self.groups.keys().filter(is_lost).cloned());
        for (node, group) in lost.difference(&self.lost) {
            warn!(%node, group, "OpenEBS does not report a volume group that has volumes");
        }
        self.lost = lost;
        self.lost.len() as u64
    }

    fn add(&mut self, object: &PersistentVolume) {
        let name = object.name_any();
        let Some(volume) = Some(object).filter(|_| !self.volumes.contains_key(&name)).and_then(read) else { return };
        let class = object.spec.as_ref().and_then(|spec| self.classes.get(spec.storage_class_name.as_deref()?));
        // A thin volume takes nothing at first, and one that an admin has written a PV for took its room long ago.
        let takes_room = class.is_some_and(|class| class.pools.kind != Some(PoolKind::Thin))
            && object.annotations().contains_key(PROVISIONED_BY);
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
    let spec = object.spec.as_ref()?;
    let csi = spec.csi.as_ref()?;
    let node = |labels: &[&str]| {
        let required = serde_json::to_value(spec.node_affinity.as_ref()?.required.as_ref()?).ok()?;
        let affinity: NodeSelector = serde_json::from_value(required).ok()?;
        labels.iter().find_map(|label| affinity.required_value(label)).map(str::to_owned)
    };
    let driver = Driver::named(&csi.driver).unwrap_or(Driver::Other);
    let of = match driver {
        Driver::OpenEbsLvm => node(&[keys::OPENEBS_TOPOLOGY, "kubernetes.io/hostname"])?,
        Driver::TopoLvm => node(&keys::TOPOLVM_TOPOLOGY)?,
        Driver::Other => spec.storage_class_name.clone()?,
        Driver::Local | Driver::Rbd | Driver::Linstor => return None,
    };
    let group = csi.volume_attributes.as_ref().and_then(|attributes| attributes.get(keys::OPENEBS_GROUP));
    Some(Volume {
        group: group.filter(|_| driver == Driver::OpenEbsLvm).map(|group| (of.as_str().into(), group.clone())),
        bytes: Bytes::from_quantity(&spec.capacity.as_ref()?.get("storage")?.0).ok()?,
        reporter: Reporter { driver, of },
    })
}
