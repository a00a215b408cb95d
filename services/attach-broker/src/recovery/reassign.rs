//! Decides what becomes of pods whose local volumes are on a lost node. No I/O.

use std::time::{Duration, Instant};

use berth_model::{ObjectRef, keys};
use humantime::format_duration;
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, core::ObjectMeta};

use super::{
    Policy,
    under_way::{Reassignment, Replacement},
};
use crate::cluster::{Cluster, Health, LocalPv, PodFacts};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait(String),
    Replace(Vec<LocalPv>),
}

/// `None` if the pod does not wait for a lost node, or its claims are being replaced already.
pub fn verdict(
    cluster: &Cluster,
    pod: &PodFacts,
    under_way: &[Reassignment],
    policy: &Policy,
    now: Instant,
) -> Option<Verdict> {
    let is_replaced = |claim: &ObjectRef| under_way.iter().flat_map(|it| &it.claims).any(|it| it.at() == *claim);
    if !pod.is_waiting() || pod.claims.iter().any(is_replaced) {
        return None;
    }
    let volumes = || pod.claims.iter().filter_map(|claim| Some((claim, cluster.volume_of(claim)?)));
    let lost: Vec<_> = volumes().filter(|(_, volume)| cluster.missing_for(volume, now).is_some()).collect();
    let Some((claim, volume)) = lost.first() else {
        return volumes().find_map(|(claim, volume)| on_unready_node(cluster, claim, volume));
    };
    let wait = |why: String| {
        let node = &volume.node.as_ref()?.name;
        Some(Verdict::Wait(format!("claim {} has its data on node {node}, which no longer exists. {why}", claim.name)))
    };
    if !pod.allows_reassignment {
        return wait(format!(
            "The pod waits for that node. To start elsewhere with empty volumes, annotate the pod with {}=true",
            keys::REASSIGN
        ));
    }
    if lost.iter().any(|(_, volume)| cluster.missing_for(volume, now) < Some(policy.reassign_after)) {
        let grace = format_duration(policy.reassign_after);
        return wait(format!("Unless it returns within {grace}, the pod's local claims are replaced with empty ones"));
    }
    let mut users = lost.iter().flat_map(|(claim, _)| cluster.users_of(claim)).filter(|user| !user.has_ended);
    if let Some(user) = users.find(|user| !user.allows_reassignment || user.node.is_some()) {
        let what = if user.node.is_some() { "is still assigned to a node" } else { "does not allow reassignment" };
        return wait(format!("Pod {} shares a claim, and {what}", user.at.name));
    }
    if let Some(member) = under_way.iter().find(|other| other.workload == pod.workload) {
        return wait(format!("Members are reassigned one at a time, and {} is not Ready yet", member.pod));
    }
    if under_way.len() >= policy.reassign_limit.get() {
        return wait(format!("The pod waits its turn: --reassign-limit ({}) is reached", policy.reassign_limit));
    }
    Some(Verdict::Replace(lost.into_iter().map(|(_, volume)| volume.clone()).collect()))
}

fn on_unready_node(cluster: &Cluster, claim: &ObjectRef, volume: &LocalPv) -> Option<Verdict> {
    let node = &volume.node.as_ref()?.name;
    (cluster.nodes.get(node)?.health != Health::Ready).then(|| {
        Verdict::Wait(format!(
            "claim {} has its data on node {node}, which is NotReady. The pod waits for that node. If it is gone for \
             good, delete the Node; a pod annotated {}=true then starts elsewhere with empty volumes",
            claim.name,
            keys::REASSIGN
        ))
    })
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Starting,
    /// No pod that allows reassignment uses the claims. One may be about to be made.
    Unwanted,
    Over,
}

/// For a reassignment whose new claims have all been made.
pub fn progress(cluster: &Cluster, reassignment: &Reassignment, grace: Duration, now: Instant) -> Progress {
    let claims: Vec<_> = reassignment.claims.iter().map(Replacement::at).collect();
    let is_old = |volume: &LocalPv| reassignment.claims.iter().any(|claim| claim.volume == volume.name);
    // A new claim may be bound to a PV that is not local, and so is not kept here.
    let (old, new): (Vec<_>, Vec<_>) =
        claims.iter().filter_map(|claim| cluster.volume_of(claim)).partition(|it| is_old(it));
    let users = || claims.iter().flat_map(|claim| cluster.users_of(claim)).filter(|pod| !pod.has_ended);
    let has_started = old.is_empty() && users().any(|pod| pod.is_ready && pod.deleted.is_none());
    let is_lost_again = new.iter().any(|volume| cluster.missing_for(volume, now) >= Some(grace));
    if has_started || is_lost_again {
        Progress::Over
    } else if users().any(|pod| pod.allows_reassignment) {
        Progress::Starting
    } else {
        Progress::Unwanted
    }
}

/// Whether an operator made the claim. It may keep on it what the volume holds, and would believe that of an empty copy.
pub fn is_operators(claim: &PersistentVolumeClaim) -> bool {
    let is_custom = |owner: &OwnerReference| !matches!(owner.api_version.as_str(), "v1" | "apps/v1" | "batch/v1");
    // CloudNativePG and its forks say in this annotation that a volume is filled. A restored claim may have no owner.
    claim.owner_references().iter().any(is_custom) || claim.annotations().keys().any(|key| key.ends_with("/pvcStatus"))
}

/// The same request, without what ties it to a volume, a node or a source of data.
pub fn empty_copy(old: &PersistentVolumeClaim) -> PersistentVolumeClaim {
    const BOOKKEEPING: [&str; 4] = [
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/storage-provisioner",
        "kubectl.kubernetes.io/",
    ];
    let mut annotations = old.annotations().clone();
    annotations.retain(|key, _| {
        !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix))
            && ![keys::PLAN, keys::REVOKE, keys::WAKE].contains(&key.as_str())
    });
    let ObjectMeta { name, namespace, labels, owner_references, .. } = old.metadata.clone();
    let unbound = |spec| PersistentVolumeClaimSpec {
        volume_name: None,
        selector: None,
        data_source: None,
        data_source_ref: None,
        ..spec
    };
    PersistentVolumeClaim {
        metadata: ObjectMeta {
            name,
            namespace,
            labels,
            owner_references,
            annotations: Some(annotations),
            ..Default::default()
        },
        spec: old.spec.clone().map(unbound),
        status: None,
    }
}
