//! One watch of Nodes and one of StorageClasses, for every part of the collector that needs them.

use std::{collections::HashMap, sync::Arc};

use berth_model::{Class, Labels, NodeName, ObjectRef};
use berth_runtime::{Change, Service, watch};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use k8s_openapi::api::{core::v1::Node, storage::v1::StorageClass};
use kube::{Api, ResourceExt, runtime::watcher};
use tracing::warn;

/// What the collector reads of a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterNode {
    pub name: NodeName,
    pub uid: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
    /// Its addresses of the type `Hostname`.
    pub hostnames: Vec<String>,
    /// Its addresses of the type `InternalIP`.
    pub internal_ips: Vec<String>,
    /// Its kubelet has stopped reporting.
    pub is_unreachable: bool,
    /// It is ready, and not cordoned.
    pub is_schedulable: bool,
    /// Only some pods may run on it.
    pub is_tainted: bool,
}

impl From<Node> for ClusterNode {
    fn from(node: Node) -> Self {
        let name = node.name_any().into();
        let status = node.status.unwrap_or_default();
        let is_unreachable = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "Unknown");
        let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        let spec = node.spec.unwrap_or_default();
        let addresses = status.addresses.unwrap_or_default();
        let of_type = |wanted: &str| {
            addresses.iter().filter(|given| given.type_ == wanted).map(|given| given.address.clone()).collect()
        };
        Self {
            name,
            uid: node.metadata.uid,
            labels: node.metadata.labels.unwrap_or_default(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            hostnames: of_type("Hostname"),
            internal_ips: of_type("InternalIP"),
            is_unreachable,
            is_schedulable: is_ready && spec.unschedulable != Some(true),
            is_tainted: spec.taints.iter().flatten().any(|taint| taint.effect != "PreferNoSchedule"),
        }
    }
}

pub type Feed<T> = UnboundedReceiver<Change<Arc<T>>>;

/// Takes subscribers until it is started, so each sees every object.
#[derive(Default)]
pub struct Cluster {
    nodes: Subscribers<ClusterNode>,
    classes: Subscribers<Class>,
}

impl Cluster {
    /// A heartbeat, which changes nothing that is read, is not passed on.
    pub fn nodes(&mut self) -> Feed<ClusterNode> {
        self.nodes.add()
    }

    /// A class that is unreadable, or no concern of Berth's, is passed on as deleted.
    pub fn classes(&mut self) -> Feed<Class> {
        self.classes.add()
    }

    pub fn start(self, service: &Service) {
        let mut nodes = watch(Api::<Node>::all(service.kube()), watcher::Config::default());
        let mut classes = watch(Api::<StorageClass>::all(service.kube()), watcher::Config::default());
        service.spawn("cluster", async move {
            let mut known = HashMap::new();
            loop {
                tokio::select! {
                    Some(change) = nodes.next() => if let Some(change) = node_news(&mut known, change) {
                        self.nodes.send(&change);
                    },
                    Some(change) = classes.next() => self.classes.send(&read_class(change)),
                }
            }
        });
    }
}

fn node_news(
    known: &mut HashMap<NodeName, Arc<ClusterNode>>,
    change: Change<Node>,
) -> Option<Change<Arc<ClusterNode>>> {
    match change {
        Change::Applied(node) => {
            let node = Arc::new(ClusterNode::from(node));
            let before = known.insert(node.name.clone(), node.clone());
            (before.as_ref() != Some(&node)).then_some(Change::Applied(node))
        }
        Change::Deleted(node) => {
            known.remove(&*node.name);
            Some(Change::Deleted(node))
        }
        Change::Synced => Some(Change::Synced),
    }
}

fn read_class(change: Change<StorageClass>) -> Change<Arc<Class>> {
    match change {
        Change::Applied(class) => {
            let name = class.name_any();
            let parsed =
                berth_k8s::class::parse(&class).inspect_err(|error| warn!(class = name, %error, "set aside a class"));
            parsed
                .ok()
                .flatten()
                .map_or(Change::Deleted(ObjectRef::new("", &name)), |read| Change::Applied(read.into()))
        }
        Change::Deleted(class) => Change::Deleted(class),
        Change::Synced => Change::Synced,
    }
}

struct Subscribers<T>(Vec<UnboundedSender<Change<Arc<T>>>>);

impl<T> Default for Subscribers<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Subscribers<T> {
    fn add(&mut self) -> Feed<T> {
        let (sender, feed) = unbounded();
        self.0.push(sender);
        feed
    }

    fn send(&self, change: &Change<Arc<T>>) {
        for subscriber in &self.0 {
            // A receiver goes only when the service stops.
            let _ = subscriber.unbounded_send(change.clone());
        }
    }
}
