//! Pods.

use berth_model::{Labels, NodeRule, ObjectRef, Pod, PodClaim, Preferences, keys, parse_go_bool};
use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource, api::core::v1, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{address, annotation, given, selector};

/// The label by which the coscheduling plugin knows the members of a gang, and the one that it had before.
const POD_GROUP: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// Those whose pods kube-scheduler spreads by default. A Deployment owns pods only in a trial on paper.
const SETS: [&str; 4] = ["StatefulSet", "ReplicaSet", "ReplicationController", "Deployment"];
const FULL_WEIGHT: i32 = 100;

/// The claims that it mounts, its ephemeral ones included.
pub fn claims(pod: &v1::Pod) -> Vec<PodClaim> {
    let (at, volumes) = (address(&pod.metadata), pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()));
    volumes.filter_map(|it| claim(&at, &it.name, it.persistent_volume_claim.as_ref(), it.ephemeral.is_some())).collect()
}

/// The claim that Kubernetes makes for an ephemeral volume.
pub fn ephemeral_claim_name(pod: &str, volume: &str) -> String {
    format!("{pod}-{volume}")
}

fn claim(
    pod: &ObjectRef,
    volume: &str,
    named: Option<&v1::PersistentVolumeClaimVolumeSource>,
    ephemeral: bool,
) -> Option<PodClaim> {
    let name = match named {
        Some(source) => source.claim_name.as_str().into(),
        None => ephemeral.then(|| ephemeral_claim_name(&pod.name, volume))?.into(),
    };
    Some(PodClaim { at: ObjectRef { namespace: pod.namespace.clone(), name }, ephemeral })
}

pub fn node(pod: &v1::Pod) -> Option<&str> {
    given(&pod.spec.as_ref()?.node_name)
}

fn rule(labels: &Option<Labels>, affinity: Option<&v1::NodeAffinity>) -> NodeRule {
    let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    NodeRule { labels: labels.clone().unwrap_or_default(), affinity: required.and_then(|terms| selector(terms).ok()) }
}

/// Its kind.
fn controller(meta: &ObjectMeta) -> Option<&str> {
    meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)).map(|owner| owner.kind.as_str())
}

pub fn phase(pod: &v1::Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Whether it has no node, and may still get one.
pub fn is_waiting(pod: &v1::Pod) -> bool {
    node(pod).is_none() && pod.metadata.deletion_timestamp.is_none() && !has_ended(pod)
}

pub fn is_ready(pod: &v1::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn scheduler(pod: &v1::Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| given(&spec.scheduler_name)).unwrap_or("default-scheduler")
}

pub fn has_ended(pod: &v1::Pod) -> bool {
    is_final(phase(pod))
}

fn is_final(phase: Option<&str>) -> bool {
    matches!(phase, Some("Succeeded" | "Failed"))
}

/// The few fields of a Pod that placement reads. The rest is passed over, since the scheduler waits meanwhile.
#[derive(Clone, Debug, Deserialize)]
pub struct PodObject {
    #[serde(default)]
    metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    priority: Option<i32>,
    restart_policy: Option<String>,
    volumes: Option<Vec<Volume>>,
    node_selector: Option<Labels>,
    /// Kubernetes' own gangs, under the field's present name and its first.
    scheduling_group: Option<IgnoredAny>,
    workload_ref: Option<IgnoredAny>,
    affinity: Option<Affinities>,
    topology_spread_constraints: Option<Vec<Spread>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    #[serde(default)]
    name: String,
    persistent_volume_claim: Option<v1::PersistentVolumeClaimVolumeSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinities {
    node_affinity: Option<v1::NodeAffinity>,
    pod_affinity: Option<Affinity>,
    pod_anti_affinity: Option<Affinity>,
}

#[derive(Clone, Debug, Deserialize)]
struct Affinity {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Vec<Weighted>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Weighted {
    weight: i32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spread {
    when_unsatisfiable: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    nominated_node_name: Option<String>,
    conditions: Option<Vec<v1::PodCondition>>,
}

impl Resource for PodObject {
    const API_VERSION: &str = v1::Pod::API_VERSION;
    const GROUP: &str = v1::Pod::GROUP;
    const KIND: &str = v1::Pod::KIND;
    const VERSION: &str = v1::Pod::VERSION;
    const URL_PATH_SEGMENT: &str = v1::Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for PodObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl PodObject {
    /// Whether the scheduler will still try to place it.
    pub fn is_pending(&self) -> bool {
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref());
        self.metadata.deletion_timestamp.is_none() && !is_final(phase)
    }

    pub fn into_pod(self) -> Pod {
        let (meta, spec, status) = (self.metadata, self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let at =
            ObjectRef::new(meta.namespace.as_deref().unwrap_or("default"), meta.name.as_deref().unwrap_or_default());
        let claim_of = |it: &Volume| claim(&at, &it.name, it.persistent_volume_claim.as_ref(), it.ephemeral.is_some());
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
        let is_set = |key| annotation(&meta, key).and_then(parse_go_bool).unwrap_or_default();
        Pod {
            is_replica: controller(&meta).is_some_and(|kind| SETS.contains(&kind)),
            is_one_off: controller(&meta).is_none() || spec.restart_policy.as_deref().is_some_and(|it| it != "Always"),
            local_only: is_set(keys::LOCAL_ONLY),
            ignores_locality: is_set(keys::IGNORE_LOCALITY),
            uid: meta.uid.unwrap_or_else(|| at.to_string()).into(),
            claims: spec.volumes.iter().flatten().filter_map(claim_of).collect(),
            priority: spec.priority.unwrap_or_default(),
            node_rule: rule(&spec.node_selector, spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref())),
            in_gang: spec.scheduling_group.or(spec.workload_ref).is_some()
                || meta.labels.is_some_and(|labels| POD_GROUP.iter().any(|key| labels.contains_key(*key))),
            preferences: preferences(spec),
            nominated_node: status.nominated_node_name.filter(|node| !node.is_empty()).map(Into::into),
            last_failure: failure.map(|condition| condition.message.unwrap_or_default()),
            at,
        }
    }
}

fn preferences(spec: Spec) -> Preferences {
    let Affinities { node_affinity, pod_affinity, pod_anti_affinity } = spec.affinity.unwrap_or_default();
    let of_nodes = node_affinity.and_then(|it| it.preferred_during_scheduling_ignored_during_execution);
    let of_pods = [pod_affinity, pod_anti_affinity].into_iter().flatten().filter_map(|kind| kind.preferred).flatten();
    let weights = of_nodes.into_iter().flatten().map(|term| term.weight).chain(of_pods.map(|term| term.weight));
    let weights = weights.map(|weight| if weight >= FULL_WEIGHT { Preferences::Full } else { Preferences::Light });
    let is_soft = |spread: &Spread| spread.when_unsatisfiable.as_deref() == Some("ScheduleAnyway");
    let spreads = spec.topology_spread_constraints.into_iter().flatten().filter(is_soft).map(|_| Preferences::Light);
    weights.chain(spreads).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn claims_are_named_or_ephemeral_and_the_heaviest_preference_counts() {
        let preferred = |weight| json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": weight}]});
        let pod: PodObject = from_value(json!({
            "metadata": {"name": "db", "namespace": "shop", "creationTimestamp": null},
            "spec": {
                "affinity": {"nodeAffinity": preferred(10), "podAntiAffinity": preferred(100)},
                "volumes": [
                    {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
                    {"name": "b", "emptyDir": {}},
                    {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
                ],
            },
        }))
        .unwrap();
        let pod = pod.into_pod();
        let claims: Vec<_> = pod.claims.iter().map(|claim| (claim.at.to_string(), claim.ephemeral)).collect();
        assert_eq!(claims, [("shop/data".into(), false), ("shop/db-scratch".into(), true)]);
        assert_eq!(pod.preferences, Preferences::Full);
    }
}
