//! A pod, cut down to what the filters read.

use anyhow::{Context, Result};
use berth_model::{Labels, NodeName, NodeSelector, ObjectRef};
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec, Toleration};

use super::{neighbours::PodTerm, resources::Resources, skew::Constraint};

/// Those by which a StatefulSet tells its pods apart.
const OWN_LABELS: [&str; 2] = ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"];
const EVERY_ADDRESS: &str = "0.0.0.0";

#[derive(Clone, Debug, PartialEq)]
pub struct Wants {
    pub at: ObjectRef,
    pub priority: i32,
    pub(crate) is_terminating: bool,
    pub(crate) labels: Labels,
    pub(crate) family: Option<String>,
    pub(crate) node_name: Option<NodeName>,
    pub(crate) node_selector: Labels,
    pub(crate) node_affinity: Option<NodeSelector>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) affinity: Vec<PodTerm>,
    pub(crate) anti_affinity: Vec<PodTerm>,
    pub(crate) spread: Vec<Constraint>,
    pub(crate) requests: Resources,
    pub(crate) ports: Vec<HostPort>,
    pub(crate) claims: Vec<ObjectRef>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    pub number: i32,
    protocol: String,
    address: Option<String>,
}

impl Wants {
    pub fn of(pod: &Pod) -> Result<Self> {
        let (at, none) = (berth_k8s::address(&pod.metadata), PodSpec::default());
        let spec = pod.spec.as_ref().unwrap_or(&none);
        let (rules, labels) =
            (spec.affinity.clone().unwrap_or_default(), pod.metadata.labels.clone().unwrap_or_default());
        let terms = |terms: Option<Vec<PodAffinityTerm>>| -> Result<Vec<PodTerm>> {
            terms.iter().flatten().map(|term| PodTerm::of(term, &at.namespace, &labels)).collect()
        };
        let nodes = rules.node_affinity.and_then(|rule| rule.required_during_scheduling_ignored_during_execution);
        let near = rules.pod_affinity.and_then(|rule| rule.required_during_scheduling_ignored_during_execution);
        let far = rules.pod_anti_affinity.and_then(|rule| rule.required_during_scheduling_ignored_during_execution);
        let spread = spec.topology_spread_constraints.iter().flatten().map(|given| Constraint::of(given, &labels));

        Ok(Self {
            priority: spec.priority.unwrap_or_default(),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            spread: spread.filter_map(Result::transpose).collect::<Result<_>>()?,
            family: super::spread::family(pod),
            node_name: berth_k8s::pod::node(pod).map(Into::into),
            node_selector: spec.node_selector.clone().unwrap_or_default(),
            node_affinity: nodes.as_ref().map(berth_k8s::selector).transpose().context("node affinity")?,
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            affinity: terms(near)?,
            anti_affinity: terms(far)?,
            requests: Resources::requested_by(spec)?,
            ports: host_ports(spec),
            claims: berth_k8s::pod::claims(pod).into_iter().map(|claim| claim.at).collect(),
            labels,
            at,
        })
    }

    /// Whether it can be placed only after some other pod.
    pub fn follows_others(&self) -> bool {
        !self.affinity.is_empty()
    }

    /// What is left without its name and claims. Replicas of one workload have the same.
    pub fn likeness(&self) -> Self {
        let mut likeness = Self { at: ObjectRef::new(&self.at.namespace, ""), claims: Vec::new(), ..self.clone() };
        likeness.labels.retain(|key, _| !OWN_LABELS.contains(&key.as_str()));
        likeness
    }

    pub fn without_affinity(&self) -> Self {
        Self { affinity: Vec::new(), ..self.clone() }
    }

    pub fn has_spread(&self) -> bool {
        !self.spread.is_empty()
    }

    pub fn without_spread(&self) -> Self {
        Self { spread: Vec::new(), ..self.clone() }
    }

    /// Whether it asks anything of a node that the other does not.
    pub fn asks_more_than(&self, other: &Self) -> bool {
        self.requests.lacking(&other.requests, &Resources::default()).is_some()
            || self.node_selector.iter().any(|(key, value)| other.node_selector.get(key) != Some(value))
            || (self.node_affinity.is_some() && self.node_affinity != other.node_affinity)
            || has_more(&self.affinity, &other.affinity)
            || has_more(&self.anti_affinity, &other.anti_affinity)
            || has_more(&self.spread, &other.spread)
            || has_more(&self.ports, &other.ports)
            || has_more(&self.claims, &other.claims)
    }
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let addresses = self.address.as_ref().zip(other.address.as_ref());
        self.number == other.number && self.protocol == other.protocol && addresses.is_none_or(|(one, two)| one == two)
    }
}

fn has_more<T: PartialEq>(own: &[T], other: &[T]) -> bool {
    own.iter().any(|one| !other.contains(one))
}

fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let sidecars =
        spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten());
    let on_host = ports.filter_map(|port| {
        let shared = (spec.host_network == Some(true)).then_some(port.container_port);
        Some(HostPort {
            number: port.host_port.filter(|number| *number > 0).or(shared)?,
            protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
            address: port.host_ip.clone().filter(|address| !address.is_empty() && address != EVERY_ADDRESS),
        })
    });
    on_host.collect()
}

/// What the pod has that can keep it from a node, and that these filters do not read.
pub fn unweighed(spec: &PodSpec) -> Vec<&'static str> {
    let has = [
        (spec.resource_claims.iter().flatten().next().is_some(), "its resource claims"),
        (spec.scheduling_gates.iter().flatten().next().is_some(), "its scheduling gates"),
        (spec.runtime_class_name.as_ref().is_some_and(|name| !name.is_empty()), "its runtime class"),
    ];
    has.into_iter().filter(|(has, _)| *has).map(|(_, what)| what).collect()
}
