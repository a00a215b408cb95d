//! Drains a node on paper.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use berth_filters::{Wants, unweighed};
use berth_model::ObjectRef;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;

use super::{
    budgets,
    report::{Drain, Hindrance, Leaver, Verdict},
};
use crate::trial::{Placement, Trial};

const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn plan(node: &str, mut trial: Trial, pods: &[Pod], budgets: &[PodDisruptionBudget]) -> Result<Drain> {
    let host = trial.cluster.hosts().iter().position(|host| host.name.as_str() == node);
    let host = host.with_context(|| format!("node {node} does not exist; `kubectl get nodes` lists them"))?;
    trial.cluster.host_mut(host).is_leaving = true;
    let mut queue = Vec::new();
    for pod in pods.iter().filter(|pod| berth_k8s::pod::node(pod) == Some(node)) {
        let wants = Wants::of(pod)?;
        let priority = pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or_default();
        queue.push(((wants.follows_others(), Reverse(priority), wants.at), pod));
    }
    queue.sort_by(|(one, _), (other, _)| one.cmp(other));
    let leavers = queue.into_iter().map(|((.., at), pod)| judge(&mut trial, node, &at, pod, budgets));
    Ok(Drain::new(node, leavers.collect::<Result<_>>()?))
}

fn judge(trial: &mut Trial, node: &str, at: &ObjectRef, pod: &Pod, budgets: &[PodDisruptionBudget]) -> Result<Leaver> {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let mut leaver = Leaver::new(at, controller.map(|owner| format!("{}/{}", owner.kind, owner.name)));
    leaver.verdict = match controller {
        _ if pod.annotations().contains_key(MIRROR) => Verdict::Mirror,
        _ if berth_k8s::pod::has_ended(pod) => Verdict::Finished,
        Some(owner) if owner.kind == "DaemonSet" => Verdict::DaemonSet,
        _ if pod.metadata.deletion_timestamp.is_some() => Verdict::Terminating,
        _ => Verdict::Stuck,
    };
    if leaver.verdict != Verdict::Stuck {
        return Ok(leaver);
    }
    leaver.reasons = data_ties(trial, node, pod)?;
    if controller.is_none() {
        leaver.reasons.push(Hindrance::new("no-controller", "it has no controller, so nothing would make it again"));
    }
    let objection = budgets::objection(pod, budgets)?;
    leaver.reasons.extend(objection.map(|message| Hindrance::new("disruption-budget", message)));
    if !leaver.reasons.is_empty() {
        return Ok(leaver);
    }
    let resident = trial.evict(at);
    let successor = successor(pod, trial.invent_uid());
    let Placement { node, claims, refusals } = trial.place(&successor)?;
    if node.is_some() {
        leaver.verdict = Verdict::CanLeave;
        leaver.notes = notes(pod);
        leaver.notes.extend(claims.iter().filter_map(|claim| claim.note.clone()));
    } else {
        resident.into_iter().for_each(|(host, wants)| trial.cluster.host_mut(host).admit(wants));
        leaver.reasons.push(match refusals.iter().any(|refused| refused.is_for_room()) {
            true => Hindrance::new("no-room", "no other node has room for its volumes"),
            false => Hindrance::new("no-node", "no other node would take it"),
        });
    }
    (leaver.to, leaver.claims, leaver.refusals) = (node, claims, refusals);
    Ok(leaver)
}

/// Data that stays behind. An ephemeral volume is made afresh.
fn data_ties(trial: &Trial, node: &str, pod: &Pod) -> Result<Vec<Hindrance>> {
    let mut ties = Vec::new();
    for claim in berth_k8s::pod::claims(pod).into_iter().filter(|claim| !claim.ephemeral) {
        let (outcome, name) = (trial.outcome_of(&claim.at), &claim.at.name);
        let volume = outcome.volume.and_then(|volume| trial.capture.volumes.get(volume.as_str()));
        let affinity = volume.map(berth_k8s::pv::affinity).transpose()?.flatten();
        let mut others = trial.cluster.hosts().iter().filter(|host| !host.is_leaving);
        let current = trial.capture.ledger.replicas(&claim.at).iter().filter(|replica| replica.current);
        if Vec::from_iter(current.map(|replica| replica.node.as_str())) == [node] {
            ties.push(Hindrance::new("only-replica", format!("claim {name} has its only usable replica here")));
        } else if affinity.is_some_and(|terms| !others.any(|host| terms.matches(&host.labels))) {
            let message = format!("claim {name} ({}) has a volume that only this node can use", outcome.bytes);
            ties.push(Hindrance::new("local-volume", message));
        }
    }
    Ok(ties)
}

/// The pod that its controller would make in its place.
fn successor(pod: &Pod, uid: String) -> Pod {
    // A binding is recorded under no manager, so a manager of this field wrote it when it made the pod.
    let mut managed = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    let names_its_node = managed.any(|fields| !fields.0["f:spec"]["f:nodeName"].is_null());
    let mut successor = Pod { status: None, ..pod.clone() };
    successor.metadata.uid = Some(uid);
    successor.spec.get_or_insert_default().node_name.take_if(|_| !names_its_node);
    successor
}

fn notes(pod: &Pod) -> Vec<String> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let volumes = || spec.volumes.iter().flatten();
    let unweighed = unweighed(spec);
    let all = [
        (volumes().any(|it| it.ephemeral.is_some()), "what is in its ephemeral volumes is lost".into()),
        (volumes().any(|it| it.empty_dir.is_some()), "kubectl drain needs --delete-emptydir-data".into()),
        (volumes().any(|it| it.host_path.is_some()), "what is in its hostPath volumes stays behind".into()),
        (!unweighed.is_empty(), format!("not weighed: {}", unweighed.join(", "))),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect()
}
