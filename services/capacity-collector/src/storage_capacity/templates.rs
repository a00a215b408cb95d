//! The room of a node that cluster-autoscaler would add.
//!
//! It tries a pending pod on a **template**: a copy of one node of a group, with one more label. The copy would match
//! only that node's objects, and so a full node would stop its group from growing.

use std::{collections::BTreeMap, fmt, sync::Arc};

use berth_model::{Bytes, Health, Labels, NodeReport, Pool, VolumeLimit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::object::Figures;

pub const TEMPLATE: &str = "cluster-autoscaler.kubernetes.io/template-node";
/// Kubernetes has no label for a node's group, so these are the providers' own.
const GROUP_LABELS: [&str; 8] = [
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "doks.digitalocean.com/node-pool",
    "eks.amazonaws.com/nodegroup",
    "hcloud/node-group",
    "kops.k8s.io/instancegroup",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
];

/// The nodes that agree on each of these labels, or on lacking it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group(Arc<BTreeMap<String, Option<String>>>);

impl Group {
    pub fn of(labels: &Labels, further: &[String]) -> Self {
        let keys = GROUP_LABELS.into_iter().chain(further.iter().map(String::as_str)).filter(|key| !key.is_empty());
        Self(Arc::new(keys.map(|key| (key.to_owned(), labels.get(key).cloned())).collect()))
    }

    /// It matches the group's templates, and no real node.
    pub fn selector(&self) -> LabelSelector {
        let present = self.0.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        let lacks =
            |key: &String| LabelSelectorRequirement { key: key.clone(), operator: "DoesNotExist".into(), values: None };
        LabelSelector {
            match_labels: Some(present.chain([(TEMPLATE.into(), "true".into())]).collect()),
            match_expressions: Some(
                self.0.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| lacks(key)).collect(),
            ),
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| match value {
            Some(value) => write!(out, "{key}={value},"),
            None => write!(out, "!{key},"),
        })
    }
}

/// An empty one is passed over, as after a last comma.
pub fn label_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let is_word = |word: &str, longest: usize| {
        (1..=longest).contains(&word.len())
            && word.trim_matches(['-', '.', '_']) == word
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
    };
    let is_prefix = |prefix: &str| is_word(prefix, 253) && !prefix.contains(|it: char| it == '_' || it.is_uppercase());
    let is_key = key.split_once('/').map_or(is_word(key, 63), |(prefix, name)| is_prefix(prefix) && is_word(name, 63));
    (is_key || key.is_empty()).then(|| key.to_owned()).ok_or("expected the key of a label, such as example.com/pool")
}

/// The node as it would be with no volume and no cordon. A pool that is too full is unhealthy, so that goes too.
pub fn emptied(report: &NodeReport) -> NodeReport {
    let used = |pool: &Pool| pool.volumes.iter().map(|volume| volume.bytes).sum::<Bytes>();
    let empty = |pool: &Pool| {
        let mut shared = pool.shared.clone();
        if let Some(space) = &mut shared {
            let sharers =
                report.pools.iter().filter(|other| other.shared.as_ref().is_some_and(|its| its.id == space.id));
            space.free += sharers.map(used).sum::<Bytes>();
        }
        let volume_limit = pool.volume_limit.map(|limit| VolumeLimit { used: 0, ..limit });
        let free = (pool.free + used(pool)).min(pool.size);
        Pool {
            free,
            shared,
            volume_limit,
            cordoned: false,
            health: Health::Healthy,
            volumes: Vec::new(),
            ..pool.clone()
        }
    };
    NodeReport {
        node: report.node.clone(),
        version: report.version,
        facts: report.facts.clone(),
        pools: report.pools.iter().map(empty).collect(),
    }
}

/// The lower median, so that one odd node neither stops a group from growing nor has useless nodes added to it.
pub fn typical(nodes: impl Iterator<Item = Figures>) -> Option<Figures> {
    let mut all = Vec::from_iter(nodes);
    let middle = all.len().checked_sub(1)? / 2;
    Some(*all.select_nth_unstable_by_key(middle, |figures| (figures.largest, figures.total)).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_key_is_trimmed_or_refused() {
        assert_eq!(
            [" example.com/Pool_1\r\n", "pool", " "].map(|key| label_key(key).unwrap()),
            ["example.com/Pool_1", "pool", ""]
        );
        assert!(["pool=a", "a/b/c", "/a", "Example.com/a", "a b", "-a"].iter().all(|key| label_key(key).is_err()));
    }
}
