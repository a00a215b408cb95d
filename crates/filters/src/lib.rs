//! kube-scheduler's own filters, as pure functions: what keeps a pod off a node besides room for its volumes.
//!
//! A **host** is a node with its **residents**, the pods that are on it. A pod's **wants** are what the filters read
//! of it, and an **obstacle** is one filter's refusal. They serve where a node is chosen and no scheduler can be asked.

mod neighbours;
mod resources;
mod rivalry;
mod skew;
mod spread;
mod taints;
#[cfg(test)]
mod tests;
mod wants;

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::Result;
use berth_model::{Labels, NodeName, ObjectRef};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Taint, Toleration};

use self::{
    neighbours::Neighbours,
    skew::Skew,
    taints::{repelling, tolerates},
};
pub use self::{
    neighbours::{PodTerm, label_selector},
    resources::Resources,
    rivalry::{Argument, Rival},
    wants::{Wants, unweighed},
};

const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Leaving,
    NodeName,
    Cordoned,
    Taint(String),
    NodeSelector,
    NodeAffinity,
    HostPort(i32),
    Insufficient(String),
    PodAffinity,
    PodAntiAffinity,
    OthersAntiAffinity,
    /// Over this label.
    Spread(String),
}

/// The chances of a pod on a host that nothing lasting keeps it from, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    /// It asks for more of something than the whole node has.
    TooLarge,
    /// Other pods must first go, or come.
    Later,
    Now,
}

#[derive(Clone, PartialEq)]
pub struct Host {
    pub name: NodeName,
    pub labels: Labels,
    is_ready: bool,
    is_cordoned: bool,
    /// It takes no pod, not even one that tolerates a cordon.
    pub is_leaving: bool,
    /// It is leaving, and no longer counts among the domains that pods are spread over.
    pub is_gone: bool,
    taints: Vec<Taint>,
    allocatable: Resources,
    requested: Resources,
    residents: Vec<Arc<Wants>>,
}

/// Nodes, and the pods that are on them.
#[derive(Clone)]
pub struct Cluster {
    hosts: Vec<Host>,
    namespaces: BTreeMap<String, Labels>,
}

impl Cluster {
    /// Hosts keep the order of `nodes`.
    pub fn new(nodes: &[Node], pods: &[Pod], namespaces: &[Namespace]) -> Result<Self> {
        let mut hosts = nodes.iter().map(Host::of).collect::<Result<Vec<_>>>()?;
        let positions =
            BTreeMap::from_iter(hosts.iter().enumerate().map(|(index, host)| (host.name.to_string(), index)));
        for pod in pods.iter().filter(|pod| !berth_k8s::pod::has_ended(pod)) {
            if let Some(position) = berth_k8s::pod::node(pod).and_then(|node| positions.get(node)) {
                hosts[*position].admit(Wants::of(pod)?);
            }
        }
        let namespaces = namespaces.iter().map(|Namespace { metadata, .. }| {
            (metadata.name.clone().unwrap_or_default(), metadata.labels.clone().unwrap_or_default())
        });
        Ok(Self { hosts, namespaces: namespaces.collect() })
    }

    /// Namespaces are taken to have no labels.
    pub fn of(hosts: Vec<Host>) -> Self {
        Self { hosts, namespaces: BTreeMap::new() }
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn host_mut(&mut self, position: usize) -> &mut Host {
        &mut self.hosts[position]
    }

    /// For each host, the first thing that keeps the pod off it.
    pub fn obstacles(&self, pod: &Wants) -> Vec<Option<Obstacle>> {
        // A pod that names its node meets no scheduler, only the kubelet's checks.
        let others = pod.node_name.is_none().then(|| (Neighbours::of(pod, self), Skew::of(pod, self)));
        let of_others = |host| {
            let (neighbours, skew) = others.as_ref()?;
            neighbours.obstacle(host).or_else(|| skew.obstacle(host))
        };
        self.hosts.iter().map(|host| host.obstacle(pod).or_else(|| of_others(host))).collect()
    }

    /// For each host, how soon the pod could run there, or what keeps it off for as long as its neighbours stay.
    pub fn prospects(&self, pod: &Wants) -> Vec<Result<Prospect, Obstacle>> {
        let (neighbours, skew) = (Neighbours::of(pod, self), Skew::of(pod, self));
        let prospect = |host| match Host::unsuitability(host, pod).or_else(|| neighbours.repulsion(host)) {
            Some(obstacle) => Err(obstacle),
            None if pod.requests.lacking(&host.allocatable, &Resources::default()).is_some() => Ok(Prospect::TooLarge),
            None if host.crowding(pod).or_else(|| neighbours.obstacle(host)).is_some() => Ok(Prospect::Later),
            None if pod.node_name.is_none() && skew.obstacle(host).is_some() => Ok(Prospect::Later),
            None => Ok(Prospect::Now),
        };
        self.hosts.iter().map(prospect).collect()
    }

    pub fn user_of(&self, claim: &ObjectRef) -> Option<&ObjectRef> {
        let mut residents = self.hosts.iter().flat_map(|host| &host.residents);
        residents.find(|pod| pod.claims.contains(claim)).map(|pod| &pod.at)
    }
}

impl Host {
    pub fn of(node: &Node) -> Result<Self> {
        let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
        let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        Ok(Self {
            name: node.metadata.name.clone().unwrap_or_default().into(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            is_cordoned: spec.and_then(|spec| spec.unschedulable).unwrap_or_default(),
            is_leaving: false,
            is_gone: false,
            taints: spec.and_then(|spec| spec.taints.clone()).unwrap_or_default(),
            allocatable: Resources::read(status.and_then(|status| status.allocatable.as_ref()))?,
            requested: Resources::default(),
            residents: Vec::new(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.is_ready && !self.is_cordoned && !self.is_leaving
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn is_cordoned(&self) -> bool {
        self.is_cordoned
    }

    pub fn uncordon(&mut self) {
        self.is_cordoned = false;
        self.untaint(CORDON);
    }

    pub fn untaint(&mut self, key: &str) {
        self.taints.retain(|taint| taint.key != key);
    }

    /// Whether a taint keeps off a pod with these tolerations.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        repelling(&self.taints, tolerations, true).is_some()
    }

    /// Whether the pod could run here if no other did.
    pub fn suits(&self, pod: &Wants) -> bool {
        self.unsuitability(pod).is_none()
    }

    pub fn residents(&self) -> &[Arc<Wants>] {
        &self.residents
    }

    pub fn admit(&mut self, pod: impl Into<Arc<Wants>>) {
        let pod = pod.into();
        self.requested.add(&pod.requests);
        self.residents.push(pod);
    }

    pub fn evict(&mut self, at: &ObjectRef) -> Option<Wants> {
        let pod = self.residents.swap_remove(self.residents.iter().position(|pod| pod.at == *at)?);
        self.requested.subtract(&pod.requests);
        Some(Arc::unwrap_or_clone(pod))
    }

    /// From 0 to 100, as the scheduler's default score: the share of CPU and memory that the pod would leave free.
    pub fn idleness(&self, pod: &Wants) -> u64 {
        let left = |name| {
            let all = u128::from(self.allocatable.get(name));
            let taken = u128::from(self.requested.get(name)) + u128::from(pod.requests.get(name));
            (all.saturating_sub(taken) * 100 / all.max(1)) as u64
        };
        (left("cpu") + left("memory")) / 2
    }

    pub fn pod_count(&self) -> usize {
        self.residents.len()
    }

    fn obstacle(&self, pod: &Wants) -> Option<Obstacle> {
        self.unsuitability(pod).or_else(|| self.crowding(pod))
    }

    /// What does not depend on its residents.
    fn unsuitability(&self, pod: &Wants) -> Option<Obstacle> {
        let is_scheduled = pod.node_name.is_none();
        let cordon = || Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() };
        if self.is_leaving {
            Some(Obstacle::Leaving)
        } else if pod.node_name.as_ref().is_some_and(|name| *name != self.name) {
            Some(Obstacle::NodeName)
        } else if is_scheduled && self.is_cordoned && !tolerates(&pod.tolerations, &cordon()) {
            Some(Obstacle::Cordoned)
        } else if let Some(taint) = repelling(&self.taints, &pod.tolerations, is_scheduled) {
            Some(Obstacle::Taint(taint.key.clone()))
        } else {
            self.mismatch(pod)
        }
    }

    fn mismatch(&self, pod: &Wants) -> Option<Obstacle> {
        if pod.node_selector.iter().any(|(key, value)| self.labels.get(key) != Some(value)) {
            Some(Obstacle::NodeSelector)
        } else if pod.node_affinity.as_ref().is_some_and(|terms| !terms.matches_node(self.name.as_str(), &self.labels))
        {
            Some(Obstacle::NodeAffinity)
        } else {
            None
        }
    }

    fn crowding(&self, pod: &Wants) -> Option<Obstacle> {
        let taken = || self.residents.iter().flat_map(|other| &other.ports);
        let clash = pod.ports.iter().find(|port| taken().any(|other| port.clashes_with(other)));
        let lack = || pod.requests.lacking(&self.allocatable, &self.requested);
        clash.map(|port| Obstacle::HostPort(port.number)).or_else(|| Some(Obstacle::Insufficient(lack()?.into())))
    }
}

impl Obstacle {
    /// Whether placing more pods can remove it.
    pub fn may_lift(&self) -> bool {
        matches!(self, Self::PodAffinity | Self::Spread(_))
    }

    /// Whether evicting pods can remove it.
    pub fn is_of_residents(&self) -> bool {
        use Obstacle::*;
        matches!(self, HostPort(_) | Insufficient(_) | PodAntiAffinity | OthersAntiAffinity | Spread(_))
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaving => write!(out, "the node is to be drained"),
            Self::NodeName => write!(out, "the pod's nodeName is another node"),
            Self::Cordoned => write!(out, "the node is cordoned"),
            Self::Taint(key) => write!(out, "the pod does not tolerate the taint {key}"),
            Self::NodeSelector => write!(out, "the pod's nodeSelector does not match"),
            Self::NodeAffinity => write!(out, "the pod's node affinity does not match"),
            Self::HostPort(port) => write!(out, "host port {port} is taken"),
            Self::Insufficient(name) if name == resources::PODS => write!(out, "the node is at its limit of pods"),
            Self::Insufficient(name) => write!(out, "not enough {name}"),
            Self::PodAffinity => write!(out, "the pod's affinity finds no such pod there"),
            Self::PodAntiAffinity => write!(out, "the pod's anti-affinity rules it out"),
            Self::OthersAntiAffinity => write!(out, "another pod's anti-affinity rules it out"),
            Self::Spread(key) => write!(out, "the pod's spread over {key} rules it out"),
        }
    }
}
