//! Required affinity and anti-affinity between pods.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use berth_model::{LabelSelector, Labels};
use k8s_openapi::{api::core::v1::PodAffinityTerm, apimachinery::pkg::apis::meta::v1 as meta};

use super::{Cluster, Host, Obstacle, Wants};

#[derive(Clone, Debug, PartialEq)]
pub struct PodTerm {
    /// Without one, the term matches no pod.
    pods: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
    topology_key: String,
}

impl PodTerm {
    pub fn of(term: &PodAffinityTerm, namespace: &str, labels: &Labels) -> Result<Self> {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(namespace.into());
        }
        Ok(Self {
            pods: selector_with_keys(&term.label_selector, &term.match_label_keys, &term.mismatch_label_keys, labels)?,
            namespaces,
            namespace_selector: term.namespace_selector.as_ref().map(label_selector).transpose()?,
            topology_key: term.topology_key.clone(),
        })
    }

    /// Whether it names a pod with these labels, in a namespace of this name and with these labels.
    pub fn selects(&self, labels: &Labels, namespace: &str, namespace_labels: &Labels) -> bool {
        self.pods.as_ref().is_some_and(|selector| selector.matches(labels))
            && (self.namespaces.iter().any(|name| name == namespace)
                || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels)))
    }

    fn matches(&self, pod: &Wants, cluster: &Cluster) -> bool {
        let namespace = &*pod.at.namespace;
        self.selects(&pod.labels, namespace, cluster.namespaces.get(namespace).unwrap_or(&Labels::new()))
    }

    fn domain<'a>(&self, host: &'a Host) -> Option<Domain<'a>> {
        host.labels.get_key_value(&self.topology_key)
    }
}

pub fn label_selector(selector: &meta::LabelSelector) -> Result<LabelSelector> {
    berth_k8s::selector(selector).context("label selector")
}

/// With the pod's own values of these keys added, as the API server does when it creates a pod.
pub fn selector_with_keys(
    selector: &Option<meta::LabelSelector>,
    matching: &Option<Vec<String>>,
    differing: &Option<Vec<String>>,
    labels: &Labels,
) -> Result<Option<LabelSelector>> {
    let Some(mut selector) = selector.clone() else { return Ok(None) };
    for (keys, operator) in [(matching, "In"), (differing, "NotIn")] {
        for (key, value) in keys.iter().flatten().filter_map(|key| labels.get_key_value(key)) {
            let (key, operator, values) = (key.clone(), operator.into(), Some(vec![value.clone()]));
            let (all, own) = (
                selector.match_expressions.get_or_insert_default(),
                meta::LabelSelectorRequirement { key, operator, values },
            );
            all.extend((!all.contains(&own)).then_some(own));
        }
    }
    label_selector(&selector).map(Some)
}

/// A topology key and its value.
type Domain<'a> = (&'a String, &'a String);

/// Where the pods are that one pod must join or avoid.
pub struct Neighbours<'a> {
    pod: &'a Wants,
    friends: HashSet<Domain<'a>>,
    avoided: HashSet<Domain<'a>>,
    unwelcome: HashSet<Domain<'a>>,
    /// The first pod of a group that keeps together may start anywhere.
    pub is_first: bool,
}

impl<'a> Neighbours<'a> {
    pub fn of(pod: &'a Wants, cluster: &'a Cluster) -> Self {
        let is_friend = |other: &Wants| pod.affinity.iter().all(|term| term.matches(other, cluster));
        let [mut friends, mut avoided, mut unwelcome] = [(); 3].map(|()| HashSet::new());
        for (host, other) in cluster.hosts.iter().flat_map(|host| host.residents.iter().map(move |pod| (host, pod))) {
            if is_friend(other) {
                friends.extend(pod.affinity.iter().filter_map(|term| term.domain(host)));
            }
            let own = pod.anti_affinity.iter().filter(|term| term.matches(other, cluster));
            avoided.extend(own.filter_map(|term| term.domain(host)));
            let theirs = other.anti_affinity.iter().filter(|term| term.matches(pod, cluster));
            unwelcome.extend(theirs.filter_map(|term| term.domain(host)));
        }
        Self { is_first: friends.is_empty() && is_friend(pod), pod, friends, avoided, unwelcome }
    }

    pub fn obstacle(&self, host: &'a Host) -> Option<Obstacle> {
        let is_met = |term: &PodTerm| term.domain(host).is_some_and(|own| self.is_first || self.friends.contains(&own));
        if self.pod.affinity.iter().all(is_met) { self.repulsion(host) } else { Some(Obstacle::PodAffinity) }
    }

    pub fn repulsion(&self, host: &'a Host) -> Option<Obstacle> {
        let is_in = |all: &HashSet<Domain<'a>>| !all.is_empty() && host.labels.iter().any(|own| all.contains(&own));
        if is_in(&self.avoided) {
            Some(Obstacle::PodAntiAffinity)
        } else {
            is_in(&self.unwelcome).then_some(Obstacle::OthersAntiAffinity)
        }
    }
}

impl Host {
    /// Whether it has the labels by which the pod's required affinity finds a friend on it.
    pub fn can_host_friends(&self, pod: &Wants) -> bool {
        pod.affinity.iter().all(|term| term.domain(self).is_some())
    }
}

impl Cluster {
    /// Whether the other pod is one that the pod's required affinity seeks.
    pub fn seeks(&self, pod: &Wants, other: &Wants) -> bool {
        pod.follows_others() && pod.affinity.iter().all(|term| term.matches(other, self))
    }

    /// Whether either pod's required anti-affinity names the other.
    pub fn keeps_apart(&self, one: &Wants, other: &Wants) -> bool {
        !self.keys_apart(one, other).is_empty()
    }

    /// The labels in whose values the two must differ.
    pub(crate) fn keys_apart<'a>(&self, one: &'a Wants, other: &'a Wants) -> BTreeSet<&'a str> {
        let shunning =
            |pod: &'a Wants, other: &'a Wants| pod.anti_affinity.iter().filter(move |term| term.matches(other, self));
        shunning(one, other).chain(shunning(other, one)).map(|term| term.topology_key.as_str()).collect()
    }
}
