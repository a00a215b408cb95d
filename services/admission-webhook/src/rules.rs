//! Which pods go to Berth's scheduler.

use std::{collections::HashMap, time::Instant};

use berth_model::{Driver, Labels, ObjectRef, parse_go_bool};
use kube::api::ObjectMeta;

use crate::{
    leader::Leader,
    review::{Pod, Volume},
    seats::Seating,
    storage::{Claim, Storage},
};

const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
/// `disabled` opts out: as a label on a namespace, or as a label or an annotation on a pod.
const SCHEDULING: &str = "berth.storage/scheduling";
const STORK_OPT_OUT: &str = "stork.libopenstorage.org/disable-admission-controller";

/// What the watches know of the cluster.
#[derive(Default)]
pub struct Cluster {
    pub storage: Storage,
    /// `None` if the scheduler holds no election.
    pub leader: Option<Leader>,
    /// Empty unless seats are kept.
    pub seating: Seating,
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

/// What a volume has to gain from Berth's scheduler, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stake {
    Unmanaged,
    /// It is bound to one node, where any scheduler will put its pod.
    Settled,
    Open,
}

/// `read` has claims that the watch has yet to show.
pub fn decide(
    pod: &Pod,
    own_namespace: &str,
    cluster: &Cluster,
    read: &HashMap<ObjectRef, Claim>,
    now: Instant,
) -> Outcome {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    // The API server has filled in the default by now, so a pod that asks for it cannot be told apart.
    let has_scheduler = !matches!(pod.spec.scheduler_name.as_deref(), None | Some("" | "default-scheduler"));
    if namespace == own_namespace || SYSTEM_NAMESPACES.contains(&namespace) {
        return Outcome::ProtectedNamespace;
    } else if has_scheduler || pod.spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        return Outcome::AlreadyChosen;
    } else if opts_out(&pod.metadata) {
        return Outcome::OptedOut;
    } else if !cluster.is_synced {
        return Outcome::NotSynced;
    }
    let stakes = pod.spec.volumes.iter().flatten().map(|volume| stake(volume, namespace, &cluster.storage, read));
    match (stakes.max().unwrap_or(Stake::Unmanaged), &cluster.leader) {
        (Stake::Unmanaged, _) => Outcome::Unmanaged,
        (Stake::Settled, Some(leader)) if !leader.is_live(now) => Outcome::NoLeader,
        (Stake::Open, Some(leader)) if !leader.is_awaited(now) => Outcome::NoLeader,
        _ => Outcome::Assigned,
    }
}

pub fn opts_out(pod: &ObjectMeta) -> bool {
    [&pod.labels, &pod.annotations]
        .into_iter()
        .flatten()
        .any(|marks| says_no(marks) || marks.get(STORK_OPT_OUT).is_some_and(|value| parse_go_bool(value) == Some(true)))
}

pub fn says_no(marks: &Labels) -> bool {
    let is_off = |value: &str| ["disabled", "false", "no", "off"].iter().any(|off| off.eq_ignore_ascii_case(value));
    marks.get(SCHEDULING).is_some_and(|value| is_off(value.trim()))
}

pub fn unseen_claims(pod: &Pod, storage: &Storage) -> Vec<ObjectRef> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let named = pod.spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    named.map(|it| ObjectRef::new(namespace, &it.claim_name)).filter(|at| !storage.claims.contains_key(at)).collect()
}

fn stake(volume: &Volume, namespace: &str, storage: &Storage, read: &HashMap<ObjectRef, Claim>) -> Stake {
    let of_claim = |claim: &Claim| match storage.may_manage(claim) {
        true if storage.is_node_local(claim) => Stake::Settled,
        true => Stake::Open,
        false => Stake::Unmanaged,
    };
    if let Some(source) = &volume.persistent_volume_claim {
        let at = ObjectRef::new(namespace, &source.claim_name);
        // The scheduler cannot be changed later, when the claim turns out to be managed.
        storage.claims.get(&at).or(read.get(&at)).map_or(Stake::Open, of_claim)
    } else if let Some(source) = &volume.ephemeral {
        of_claim(&(&source.volume_claim_template).into())
    } else if volume.csi.as_ref().is_some_and(|csi| Driver::of(&csi.driver).is_replicated()) {
        Stake::Open
    } else {
        Stake::Unmanaged
    }
}
