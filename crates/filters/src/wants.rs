//! A pod, cut down to what the filters read.

use anyhow::{Context, Result};
use berth_model::{Labels, NodeName, NodeSelector, ObjectRef};
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec, Toleration};

use super::{neighbours::PodTerm, resources::Resources};

const EVERY_ADDRESS: &str = "0.0.0.0";

#[derive(Clone, Debug, PartialEq)]
pub struct Wants {
    pub at: ObjectRef,
    pub(crate) labels: Labels,
    pub(crate) family: Option<String>,
    pub(crate) node_name: Option<NodeName>,
    pub(crate) node_selector: Labels,
    pub(crate) node_affinity: Option<NodeSelector>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) affinity: Vec<PodTerm>,
    pub(crate) anti_affinity: Vec<PodTerm>,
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

        Ok(Self {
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
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let addresses = self.address.as_ref().zip(other.address.as_ref());
        self.number == other.number && self.protocol == other.protocol && addresses.is_none_or(|(one, two)| one == two)
    }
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

/// What the pod has that the real scheduler reads and these filters do not.
pub fn unweighed(spec: &PodSpec) -> Vec<String> {
    fn any<T>(all: &Option<Vec<T>>) -> bool {
        all.as_ref().is_some_and(|all| !all.is_empty())
    }
    let rules = spec.affinity.clone().unwrap_or_default();
    let prefers = any(&rules.node_affinity.and_then(|rule| rule.preferred_during_scheduling_ignored_during_execution))
        || any(&rules.pod_affinity.and_then(|rule| rule.preferred_during_scheduling_ignored_during_execution))
        || any(&rules.pod_anti_affinity.and_then(|rule| rule.preferred_during_scheduling_ignored_during_execution));
    let has = [
        (any(&spec.topology_spread_constraints), "topology spread constraints"),
        (prefers, "preferred affinities"),
        (any(&spec.resource_claims), "resource claims"),
        (any(&spec.scheduling_gates), "scheduling gates"),
        (spec.runtime_class_name.as_ref().is_some_and(|name| !name.is_empty()), "its runtime class"),
        (spec.priority_class_name.as_ref().is_some_and(|name| !name.is_empty()), "preemption by its priority class"),
    ];
    has.into_iter().filter(|(has, _)| *has).map(|(_, what)| what.into()).collect()
}
