//! The scheduler's habit of spreading one controller's pods over nodes and zones, which can outweigh Berth's score.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Pod;

use super::{Cluster, Host, Wants};

/// The default constraints: a label, and its `maxSkew`.
const DOMAINS: [(&str, f64); 2] = [("kubernetes.io/hostname", 3.0), ("topology.kubernetes.io/zone", 5.0)];
const TOP_SCORE: u64 = 200;

/// The StatefulSet or Deployment among whose pods it is spread.
pub fn family(pod: &Pod) -> Option<String> {
    let owner = pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let hash = pod.metadata.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
    let hash = hash.map(|hash| format!("-{hash}")).unwrap_or_default();
    let name = owner.name.strip_suffix(&hash).unwrap_or(&owner.name);
    match owner.kind.as_str() {
        "StatefulSet" => Some(format!("StatefulSet/{name}")),
        "ReplicaSet" | "Deployment" => Some(format!("Deployment/{name}")),
        _ => None,
    }
}

impl Cluster {
    /// A score for each of these hosts.
    pub fn spread_scores(&self, pod: &Wants, candidates: &[usize]) -> Vec<u64> {
        let is_sibling = |other: &&Arc<Wants>| other.family == pod.family && other.at.namespace == pod.at.namespace;
        let siblings = |host: &Host| host.residents.iter().filter(is_sibling).count();
        let mut crowding = vec![0.0; candidates.len()];
        for (label, skew) in DOMAINS.into_iter().filter(|_| pod.family.is_some()) {
            let mut counts = HashMap::<_, usize>::new();
            self.hosts.iter().for_each(|host| *counts.entry(host.labels.get(label)).or_default() += siblings(host));
            let domains = Vec::from_iter(candidates.iter().map(|host| self.hosts[*host].labels.get(label)));
            let weight = (HashSet::<_>::from_iter(&domains).len() as f64 + 2.0).ln();
            for (crowding, domain) in crowding.iter_mut().zip(domains).filter(|(_, domain)| domain.is_some()) {
                *crowding += counts[&domain] as f64 * weight + skew - 1.0;
            }
        }
        let crowding = Vec::from_iter(crowding.into_iter().map(|crowding| crowding.round() as u64));
        let [least, most] = [crowding.iter().min(), crowding.iter().max()].map(|bound| bound.copied().unwrap_or(0));
        crowding.iter().map(|own| TOP_SCORE * (most + least - own) / most.max(1)).collect()
    }
}
