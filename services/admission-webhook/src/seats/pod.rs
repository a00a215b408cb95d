//! A pod, cut down to what seats read. One is kept for every pod in the cluster.

use std::hash::{DefaultHasher, Hash, Hasher};

use berth_crds::{SeatOwner, SeatSpec};
use berth_filters::Resources;
use berth_model::{Labels, NodeName, ObjectRef, PodClaim, PodUid};
use k8s_openapi::api::core::v1::{self, PodAffinityTerm};

use super::{Share, owner};

#[derive(Clone, Debug)]
pub struct Pod {
    pub at: ObjectRef,
    pub uid: PodUid,
    pub(super) node: Option<NodeName>,
    pub(super) scheduler: Box<str>,
    pub(super) priority: i32,
    pub(super) share: Share,
    pub(super) labels: Labels,
    pub(super) anti_affinity: Vec<PodAffinityTerm>,
    pub(super) claims: Vec<PodClaim>,
    pub(super) owner: Option<SeatOwner>,
    pub(super) opts_out: bool,
    pub(super) is_deleting: bool,
    pub(super) has_ended: bool,
    /// No scheduler will try it yet.
    pub(super) is_gated: bool,
    /// A hash of why its scheduler's last attempt failed.
    pub(super) failure: u64,
}

impl From<v1::Pod> for Pod {
    fn from(pod: v1::Pod) -> Self {
        let (node, claims) = (berth_k8s::pod::node(&pod).map(Into::into), berth_k8s::pod::claims(&pod));
        let (has_ended, status) = (berth_k8s::pod::has_ended(&pod), pod.status.unwrap_or_default());
        let (meta, mut spec, conditions) =
            (pod.metadata, pod.spec.unwrap_or_default(), status.conditions.unwrap_or_default());
        // The scheduler counts what such a pod has, and not what it asks for.
        if conditions.iter().any(|it| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible")) {
            for running in status.container_statuses.into_iter().flatten().filter(|it| it.resources.is_some()) {
                let container = spec.containers.iter_mut().find(|container| container.name == running.name);
                container.into_iter().for_each(|container| container.resources.clone_from(&running.resources));
            }
        }
        let mut failure = DefaultHasher::new();
        conditions
            .into_iter()
            .find(|condition| condition.type_ == "PodScheduled")
            .and_then(|it| it.message)
            .hash(&mut failure);
        // The API server has checked the quantities.
        let share = Resources::requested_by(&spec).unwrap_or_default().into();
        let apart =
            spec.affinity.and_then(|all| all.pod_anti_affinity?.required_during_scheduling_ignored_during_execution);
        Self {
            at: berth_k8s::address(&meta),
            owner: owner::of(&meta),
            opts_out: crate::rules::opts_out(&meta),
            is_deleting: meta.deletion_timestamp.is_some(),
            uid: meta.uid.unwrap_or_default().into(),
            labels: meta.labels.unwrap_or_default(),
            scheduler: spec.scheduler_name.unwrap_or_default().into(),
            priority: spec.priority.unwrap_or_default(),
            anti_affinity: apart.unwrap_or_default(),
            is_gated: spec.scheduling_gates.is_some_and(|gates| !gates.is_empty()),
            failure: failure.finish(),
            node,
            claims,
            share,
            has_ended,
        }
    }
}

impl Pod {
    /// Its claims, less those that go with it.
    pub(super) fn lasting_claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.claims.iter().filter(|claim| !claim.ephemeral).map(|claim| &claim.at)
    }

    /// Whether it is on a node, and staying.
    pub(super) fn is_settled(&self) -> bool {
        self.node.is_some() && !self.is_deleting && !self.has_ended
    }

    pub(super) fn to_record(&self) -> SeatSpec {
        SeatSpec {
            node: self.node.clone().unwrap_or_default(),
            namespace: self.at.namespace.to_string(),
            pod: self.at.name.to_string(),
            priority: self.priority,
            cpu_millis: self.share.cpu,
            memory_bytes: self.share.memory,
            claims: self.lasting_claims().map(|claim| claim.name.to_string()).collect(),
            owner: self.owner.clone(),
            labels: self.labels.clone(),
            anti_affinity: self.anti_affinity.clone(),
            volume_move: None,
        }
    }

    pub(super) fn from_record(uid: PodUid, seat: SeatSpec) -> Self {
        let claim = |name: &String| PodClaim { at: ObjectRef::new(&seat.namespace, name), ephemeral: false };
        Self {
            at: ObjectRef::new(&seat.namespace, &seat.pod),
            uid,
            claims: seat.claims.iter().map(claim).collect(),
            node: Some(seat.node),
            scheduler: Box::default(),
            priority: seat.priority,
            share: Share { cpu: seat.cpu_millis, memory: seat.memory_bytes, pods: 1 },
            labels: seat.labels,
            anti_affinity: seat.anti_affinity,
            owner: seat.owner,
            opts_out: false,
            is_deleting: true,
            has_ended: false,
            is_gated: false,
            failure: 0,
        }
    }
}
