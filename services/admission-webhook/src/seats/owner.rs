//! What makes a pod again, and whether it still will.

use std::ops::Range;

use berth_crds::SeatOwner;
use berth_model::ObjectRef;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::ObjectMeta;

use super::{Pod, Seating};

const STATEFUL_SET: &str = "StatefulSet.apps";
const DEPLOYMENT: &str = "Deployment.apps";
const JOB: &str = "Job.batch";

/// The ordinals that a set wants pods for.
pub struct Scale(pub(super) Range<i64>);

impl Scale {
    fn new(meta: &ObjectMeta, first: Option<i32>, replicas: Option<i32>) -> Self {
        let replicas = if meta.deletion_timestamp.is_some() { 0 } else { replicas.unwrap_or(1) };
        let first = i64::from(first.unwrap_or_default());
        Self(first..first + i64::from(replicas))
    }
}

impl From<StatefulSet> for Scale {
    fn from(StatefulSet { metadata, spec, .. }: StatefulSet) -> Self {
        let spec = spec.unwrap_or_default();
        Self::new(&metadata, spec.ordinals.and_then(|ordinals| ordinals.start), spec.replicas)
    }
}

impl From<Deployment> for Scale {
    fn from(Deployment { metadata, spec, .. }: Deployment) -> Self {
        Self::new(&metadata, None, spec.and_then(|spec| spec.replicas))
    }
}

pub fn of(pod: &ObjectMeta) -> Option<SeatOwner> {
    let owner = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    let kind = format!("{}.{group}", owner.kind);
    // A rollout replaces the ReplicaSet, whose name is the Deployment's and this hash.
    let hash = pod.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
    Some(match deployment.filter(|_| kind == "ReplicaSet.apps") {
        Some(name) => SeatOwner { kind: DEPLOYMENT.into(), name: name.into() },
        None => SeatOwner { kind, name: owner.name.clone() },
    })
}

impl Pod {
    fn owner_kind(&self) -> &str {
        self.owner.as_ref().map_or("", |owner| &owner.kind)
    }

    /// Whether its end alone brings a successor.
    pub(super) fn is_replica(&self) -> bool {
        [STATEFUL_SET, DEPLOYMENT].contains(&self.owner_kind())
    }

    /// Whether its successor may be running before it goes.
    pub(super) fn may_surge(&self) -> bool {
        self.owner_kind() == DEPLOYMENT
    }

    pub(super) fn keeps_its_name(&self) -> bool {
        self.owner_kind() == STATEFUL_SET
    }
}

impl Seating {
    /// Of an operator's pod, or one with no owner, that cannot be known.
    pub(super) fn may_return(&self, pod: &Pod) -> bool {
        let Some(owner) = &pod.owner else { return true };
        let set = ObjectRef { namespace: pod.at.namespace.clone(), name: owner.name.as_str().into() };
        match owner.kind.as_str() {
            STATEFUL_SET => {
                let ordinal = pod.at.name.rsplit('-').next().and_then(|digits| digits.parse().ok());
                self.stateful_sets.get(&set).zip(ordinal).is_some_and(|(scale, ordinal)| scale.0.contains(&ordinal))
            }
            DEPLOYMENT => self.deployments.get(&set).is_some_and(|scale| !scale.0.is_empty()),
            kind => kind != JOB,
        }
    }
}
