//! Which pods go to Berth's scheduler.

use std::time::Instant;

use berth_model::{Driver, ObjectRef, parse_go_bool};
use kube::api::ObjectMeta;

use crate::{
    leader::Leader,
    review::{Pod, Volume},
    storage::Storage,
};

/// On a pod, as a label or an annotation: `disabled` opts it out. The API server reads it on namespaces.
const SCHEDULING: &str = "berth.storage/scheduling";
const STORK_OPT_OUT: &str = "stork.libopenstorage.org/disable-admission-controller";

/// What the watches know of the cluster.
#[derive(Default)]
pub struct Cluster {
    pub storage: Storage,
    /// `None` if the scheduler holds no election.
    pub leader: Option<Leader>,
    pub is_synced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Outcome {
    Assigned,
    Unreadable,
    NotANewPod,
    ProtectedNamespace,
    AlreadyChosen,
    OptedOut,
    NotSynced,
    Unmanaged,
    NoLeader,
}

pub fn decide(pod: &Pod, own_namespace: &str, cluster: &Cluster, now: Instant) -> Outcome {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    // The API server has filled in the default by now, so a pod that asks for it cannot be told apart.
    let has_scheduler = !matches!(pod.spec.scheduler_name.as_deref(), None | Some("" | "default-scheduler"));
    if [own_namespace, "kube-system"].contains(&namespace) {
        Outcome::ProtectedNamespace
    } else if has_scheduler || pod.spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        Outcome::AlreadyChosen
    } else if opts_out(&pod.metadata) {
        Outcome::OptedOut
    } else if !cluster.is_synced {
        Outcome::NotSynced
    } else if !pod.spec.volumes.iter().flatten().any(|volume| may_be_managed(volume, namespace, &cluster.storage)) {
        Outcome::Unmanaged
    } else if cluster.leader.as_ref().is_some_and(|leader| !leader.is_live(now)) {
        Outcome::NoLeader
    } else {
        Outcome::Assigned
    }
}

fn opts_out(pod: &ObjectMeta) -> bool {
    let is_off = |value: &str| ["disabled", "false", "no", "off"].iter().any(|off| off.eq_ignore_ascii_case(value));
    [&pod.labels, &pod.annotations].into_iter().flatten().any(|marks| {
        marks.get(SCHEDULING).is_some_and(|value| is_off(value.trim()))
            || marks.get(STORK_OPT_OUT).is_some_and(|value| parse_go_bool(value) == Some(true))
    })
}

fn may_be_managed(volume: &Volume, namespace: &str, storage: &Storage) -> bool {
    if let Some(source) = &volume.persistent_volume_claim {
        // The scheduler cannot be changed later, when the claim turns out to be managed.
        let claim = storage.claims.get(&ObjectRef::new(namespace, &source.claim_name));
        claim.is_none_or(|claim| storage.may_manage(claim))
    } else if let Some(source) = &volume.ephemeral {
        storage.may_manage(&(&source.volume_claim_template).into())
    } else {
        volume.csi.as_ref().is_some_and(|csi| Driver::of(&csi.driver).is_replicated())
    }
}
