//! Drains nodes on paper, once for a reboot and once for good.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::Result;
use berth_k8s::{address, pod::has_ended};
use berth_model::{Driver, ObjectRef};
use k8s_openapi::api::core::v1::Pod;

use super::{
    budgets,
    report::{Drain, Fate, Hindrance, Leaver, Stay},
};
use crate::{
    state::{RANKINGS, State},
    trial::{Data, Placement, Stranded, Trial, Verdict, controller, is_fixture, successor},
};

pub fn plan(nodes: Vec<String>, state: &State) -> Result<Drain> {
    let trial = Trial::without(state, &nodes, false)?;
    let (stranded, unseen) = trial.stranded(state)?;
    let pods = reboot(trial.clone(), state, &stranded)?;
    let (data, room) = retire(trial, state, &stranded)?;
    let doubts = state.gaps(&[RANKINGS, "poddisruptionbudgets", "namespaces", "seats"]);
    Ok(Drain { unseen, ..Drain::new(nodes, pods, data, room, doubts) })
}

fn reboot(mut trial: Trial, state: &State, stranded: &[Stranded]) -> Result<Vec<Leaver>> {
    let by_claim = HashMap::<_, _>::from_iter(stranded.iter().filter_map(|data| Some((data.claim.as_ref()?, data))));
    let there = state.pods.iter().filter(|pod| berth_k8s::pod::node(pod).is_some_and(|node| trial.is_leaving(node)));
    let mut all = Vec::from_iter(there.map(|pod| (judge(pod, &by_claim), pod)));
    // Those that will wait come first, since they keep what they take of a budget.
    all.sort_by_key(|(leaver, pod)| {
        (leaver.reasons.is_empty(), Reverse(pod.spec.as_ref().and_then(|spec| spec.priority)), address(&pod.metadata))
    });
    let (mut budgets, mut tasks, mut movers) = (state.budgets.clone(), Vec::new(), Vec::new());
    for (position, (leaver, pod)) in all.iter_mut().enumerate().filter(|(_, (leaver, _))| leaver.verdict == Fate::Stuck)
    {
        if controller(pod).is_none() {
            leaver
                .reasons
                .push(Hindrance::new("no-controller", "it has no controller, so nothing would make it again"));
        }
        let objection = budgets::objection(pod, &mut budgets, !leaver.reasons.is_empty())?;
        leaver.reasons.extend(objection.map(|message| Hindrance::new("disruption-budget", message)));
        if leaver.reasons.is_empty() {
            let successor = successor(pod, trial.invent_uid());
            tasks.push(trial.task_for_pod(&successor)?);
            movers.push(position);
        } else if !leaver.blocks() {
            trial.evict(&address(&pod.metadata));
        }
    }
    for (position, placement) in movers.iter().copied().zip(trial.settle(&tasks)?) {
        let (leaver, pod) = &mut all[position];
        leaver.verdict = match placement.verdict() {
            Verdict::Exists | Verdict::Fits => Fate::CanLeave,
            Verdict::Unchecked => Fate::Unchecked,
            Verdict::DoesNotFit => Fate::Stuck,
        };
        let Placement { node, claims, refusals, doubts } = placement;
        if leaver.verdict == Fate::Stuck {
            leaver.reasons.push(match refusals.iter().any(|refused| refused.is_for_room()) {
                true => Hindrance::new("no-room", "no other node has room for its volumes"),
                false => Hindrance::new("no-node", "no other node would take it"),
            });
        }
        leaver.notes =
            notes(pod).into_iter().chain(doubts).chain(claims.iter().filter_map(|it| it.note.clone())).collect();
        (leaver.to, leaver.claims, leaver.refusals) = (node, claims, refusals);
    }
    // So do those that turn out to have nowhere to go.
    movers.sort_by_key(|position| all[*position].0.verdict != Fate::Stuck);
    for position in movers {
        let (leaver, pod) = &mut all[position];
        if let Some(message) = budgets::objection(pod, &mut budgets, leaver.verdict == Fate::Stuck)? {
            (leaver.verdict, leaver.to) = (Fate::Stuck, None);
            leaver.reasons.push(Hindrance::new("disruption-budget", message));
        }
    }
    Ok(all.into_iter().map(|(leaver, _)| leaver).collect())
}

/// As far as the pod and its data say.
fn judge(pod: &Pod, stranded: &HashMap<&ObjectRef, &Stranded>) -> Leaver {
    let mut leaver = Leaver::new(&address(&pod.metadata), controller(pod).map(|it| format!("{}/{}", it.kind, it.name)));
    leaver.verdict = match controller(pod) {
        _ if has_ended(pod) => Fate::Finished,
        Some(owner) if owner.kind == "DaemonSet" => Fate::DaemonSet,
        _ if is_fixture(pod) => Fate::Mirror,
        _ if pod.metadata.deletion_timestamp.is_some() => Fate::Terminating,
        _ => Fate::Stuck,
    };
    for used in berth_k8s::pod::claims(pod).iter().filter(|_| leaver.verdict == Fate::Stuck) {
        let name = &used.at.name;
        leaver.reasons.extend(stranded.get(&used.at).map(|Stranded { data, node, bytes, .. }| match data {
            Data::OnlyReplica => {
                Hindrance::new("only-replica", format!("claim {name} has its only usable replica on {node}"))
            }
            _ => Hindrance::new("local-volume", format!("claim {name} ({bytes}) has its volume on {node}")),
        }));
    }
    leaver
}

/// Also returns whether the other nodes have room for all the pods and all the data.
fn retire(mut trial: Trial, state: &State, stranded: &[Stranded]) -> Result<(Vec<Stay>, Verdict)> {
    let tasks = trial.displace(state, stranded)?;
    let placements = trial.settle(&tasks)?;
    let mut by_claim = HashMap::new();
    for (task, placement) in tasks.iter().zip(&placements) {
        task.asking.claims.iter().for_each(|used| _ = by_claim.entry(&used.at).or_insert(placement));
    }
    let stay = |data: &Stranded| {
        let placement = by_claim.get(&data.address()).copied().cloned().unwrap_or_default();
        let how = match (data.data, data.driver) {
            (Data::Unlisted, _) => "recover",
            (_, Driver::Local) => "evacuate",
            (_, driver) if driver.is_replicated() => "replicate",
            _ => "import",
        };
        Stay::new(data, how, placement)
    };
    Ok((
        stranded.iter().map(stay).collect(),
        placements.iter().map(Placement::verdict).fold(Verdict::Fits, Verdict::max),
    ))
}

fn notes(pod: &Pod) -> Vec<String> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let volumes = || spec.volumes.iter().flatten();
    let all = [
        (volumes().any(|it| it.ephemeral.is_some()), "what is in its ephemeral volumes is lost"),
        (volumes().any(|it| it.empty_dir.is_some()), "kubectl drain needs --delete-emptydir-data"),
        (volumes().any(|it| it.host_path.is_some()), "what is in its hostPath volumes stays behind"),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
}
