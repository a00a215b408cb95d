use berth_ledger::{Pod, PodClaim};
use berth_model::{ObjectRef, keys, parse_go_bool};
use berth_placement::Preferences;
use k8s_openapi::api::core::v1;
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};

/// The label by which the coscheduling plugin knows the members of a gang.
const POD_GROUP: &str = "scheduling.x-k8s.io/pod-group";
const FULL_WEIGHT: i32 = 100;

/// The few fields of a Pod that matter here. The rest is passed over unread.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
pub struct PodObject {
    #[serde(default)]
    metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    volumes: Option<Vec<Volume>>,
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
    node_affinity: Option<Affinity>,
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

impl PodObject {
    /// Whether the scheduler will still try to place it.
    pub fn is_pending(&self) -> bool {
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref());
        self.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
    }

    pub fn into_pod(self) -> Pod {
        let (meta, spec, status) = (self.metadata, self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let at =
            ObjectRef::new(meta.namespace.as_deref().unwrap_or("default"), meta.name.as_deref().unwrap_or_default());
        let claim = |volume: &Volume| {
            let name = match (&volume.persistent_volume_claim, volume.ephemeral) {
                (Some(source), _) => source.claim_name.as_str().into(),
                (None, Some(_)) => format!("{}-{}", at.name, volume.name).into(),
                (None, None) => return None,
            };
            Some(PodClaim {
                at: ObjectRef { namespace: at.namespace.clone(), name },
                ephemeral: volume.ephemeral.is_some(),
            })
        };
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
        let is_set = |key| meta.annotations.as_ref().and_then(|all| parse_go_bool(all.get(key)?)).unwrap_or_default();
        Pod {
            local_only: is_set(keys::LOCAL_ONLY),
            ignores_locality: is_set(keys::IGNORE_LOCALITY),
            uid: meta.uid.unwrap_or_else(|| at.to_string()).into(),
            claims: spec.volumes.iter().flatten().filter_map(claim).collect(),
            preferences: preferences(spec),
            in_gang: meta.labels.is_some_and(|labels| labels.contains_key(POD_GROUP)),
            nominated_node: status.nominated_node_name.filter(|node| !node.is_empty()).map(Into::into),
            last_failure: failure.map(|condition| condition.message.unwrap_or_default()),
            at,
        }
    }
}

fn preferences(spec: Spec) -> Preferences {
    let Affinities { node_affinity, pod_affinity, pod_anti_affinity } = spec.affinity.unwrap_or_default();
    let terms =
        [node_affinity, pod_affinity, pod_anti_affinity].into_iter().flatten().filter_map(|kind| kind.preferred);
    let weights =
        terms.flatten().map(|term| if term.weight >= FULL_WEIGHT { Preferences::Full } else { Preferences::Light });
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
