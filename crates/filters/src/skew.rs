//! Topology spread constraints that say `DoNotSchedule`.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use berth_model::{LabelSelector, Labels};
use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use super::{Cluster, Host, Obstacle, Wants, neighbours::selector_with_keys};

#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub key: String,
    max_skew: usize,
    min_domains: usize,
    /// Without one, it counts no pod.
    pods: Option<LabelSelector>,
    honours_affinity: bool,
    honours_taints: bool,
}

impl Constraint {
    /// `None` for one that only scores.
    pub fn of(given: &TopologySpreadConstraint, labels: &Labels) -> Result<Option<Self>> {
        let when = given.when_unsatisfiable.as_str();
        ensure!(
            matches!(when, "DoNotSchedule" | "ScheduleAnyway") && given.max_skew > 0 && !given.topology_key.is_empty(),
            "a topology spread constraint needs a topologyKey, a maxSkew above 0, and whenUnsatisfiable: DoNotSchedule \
             or ScheduleAnyway"
        );
        let constraint = Self {
            key: given.topology_key.clone(),
            max_skew: given.max_skew.unsigned_abs() as usize,
            min_domains: given.min_domains.unwrap_or(1).unsigned_abs() as usize,
            pods: selector_with_keys(&given.label_selector, &given.match_label_keys, &None, labels)?,
            honours_affinity: given.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: given.node_taints_policy.as_deref() == Some("Honor"),
        };
        Ok((when == "DoNotSchedule").then_some(constraint))
    }

    /// Whether the other pod counts in the spread of `pod`. To the scheduler, an empty selector counts none.
    pub fn counts(&self, pod: &Wants, other: &Wants) -> bool {
        let selector = self.pods.as_ref().filter(|selector| **selector != LabelSelector::default());
        other.at.namespace == pod.at.namespace
            && !other.is_terminating
            && selector.is_some_and(|selector| selector.matches(&other.labels))
    }
}

/// How many pods one constraint counts in each of its domains.
pub struct Tally<'a> {
    pub constraint: &'a Constraint,
    pub counts: HashMap<&'a str, usize>,
    /// The most that a domain may have before the pod joins it.
    most: usize,
}

impl<'a> Tally<'a> {
    fn of(constraint: &'a Constraint, pod: &Wants, cluster: &'a Cluster) -> Self {
        let is_eligible = |host: &&Host| {
            let is_ruled_out = (constraint.honours_affinity && host.mismatch(pod).is_some())
                || (constraint.honours_taints && host.repels(&pod.tolerations));
            !host.is_gone && !is_ruled_out && pod.spread.iter().all(|any| host.labels.contains_key(&any.key))
        };
        let mut counts = HashMap::<_, usize>::new();
        for host in cluster.hosts.iter().filter(is_eligible) {
            let counted = host.residents.iter().filter(|other| constraint.counts(pod, other)).count();
            *counts.entry(host.labels[&constraint.key].as_str()).or_default() += counted;
        }
        let least = counts.values().min().filter(|_| counts.len() >= constraint.min_domains).unwrap_or(&0);
        let own = usize::from(constraint.pods.as_ref().is_some_and(|selector| selector.matches(&pod.labels)));
        Self { constraint, most: least + constraint.max_skew - own, counts }
    }

    /// Whether the emptiest domain always takes the pod.
    pub fn has_enough_domains(&self) -> bool {
        self.counts.len() >= self.constraint.min_domains.max(1)
    }

    /// How many more counted pods the host's domain may get and still take this one. `None` if it does not now.
    pub fn leeway(&self, host: &Host) -> Option<usize> {
        let domain = host.labels.get(&self.constraint.key)?;
        self.most.checked_sub(self.counts.get(domain.as_str()).copied().unwrap_or_default())
    }
}

pub struct Skew<'a>(pub Vec<Tally<'a>>);

impl<'a> Skew<'a> {
    pub fn of(pod: &'a Wants, cluster: &'a Cluster) -> Self {
        Self(pod.spread.iter().map(|constraint| Tally::of(constraint, pod, cluster)).collect())
    }

    pub fn obstacle(&self, host: &Host) -> Option<Obstacle> {
        let broken = self.0.iter().find(|tally| tally.leeway(host).is_none());
        broken.map(|tally| Obstacle::Spread(tally.constraint.key.clone()))
    }
}
