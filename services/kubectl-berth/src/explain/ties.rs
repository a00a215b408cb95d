//! What keeps a pending pod from the node that has its data. Each piece of advice is tried on a copy of the cluster.

use std::{cmp::Reverse, collections::HashSet};

use anyhow::Result;
use berth_filters::{Obstacle, Wants};
use berth_k8s::address;
use berth_model::ObjectRef;
use k8s_openapi::api::core::v1::Pod;

use super::{
    Present,
    advice::{Advice, Step},
    data::Volume,
    explanation::Explanation,
};
use crate::{
    output::some_of,
    trial::{Cause, Refused, Task, Trial, Verdict, is_fixture},
};

/// Of the nodes that have a replica, no more are explained.
const MOST_HOMES: usize = 3;

impl Present<'_> {
    /// It finds nothing if the pod's data is on no particular node, or if such a node would take the pod.
    pub(super) fn find_ties(&self, explanation: &mut Explanation, task: &Task, causes: &[Option<Cause>]) -> Result<()> {
        let volumes = task.asking.claims.iter().filter_map(|used| Some((&used.at, self.volume(&used.at)?)));
        let tied = Vec::from_iter(
            volumes.filter(|(at, it)| it.lost.is_some() || (!it.nodes.is_empty() && self.is_confined(at))),
        );
        // A move holds the pod back on purpose, and says so itself.
        if let Some((at, _)) = tied.iter().find(|(at, _)| self.move_of(at).is_some_and(|it| it.phase().is_under_way()))
        {
            explanation.find("awaiting-move", format!("It can start once the move of claim {} has ended.", at.name));
            return Ok(());
        }
        let is_gone = |volume: &Volume| volume.nodes.iter().all(|node| self.trial.position_of(node).is_none());
        let beyond_reach = Vec::from_iter(tied.iter().filter(|(_, it)| it.lost.is_some() || is_gone(it)));
        for (_, volume) in &beyond_reach {
            let (claim, node) = (&volume.claim, some_of(&volume.nodes, MOST_HOMES));
            let gone = format!(
                "The data of claim {claim} is on {node}, and no such node exists. If it joins again with its disks, the pod starts there."
            );
            let (code, text) = volume.loss().map_or(("node-gone", gone), |loss| ("volume-lost", loss));
            explanation.find(code, text);
        }
        if !beyond_reach.is_empty() {
            let claims = Vec::from_iter(beyond_reach.iter().map(|(at, _)| *at));
            let steps = claims.iter().map(|claim| Step::DiscardClaim { claim: (*claim).clone() });
            explanation.remedies.extend(self.node_after(&claims, task)?.map(|node| Advice::new(node, steps.collect())));
            return Ok(());
        }
        let homes =
            Vec::from_iter((0..causes.len()).filter(|host| !matches!(causes[*host], Some(Cause::OutOfReach(_)))));
        if tied.is_empty() || homes.iter().any(|host| causes[*host].is_none()) {
            return Ok(());
        }
        if homes.is_empty() {
            let places = tied.iter().map(|(_, it)| format!("{} on {}", it.claim, some_of(&it.nodes, MOST_HOMES)));
            explanation.find(
                "volumes-apart",
                format!("No node can reach all of its volumes: {}.", some_of(places, usize::MAX)),
            );
        }
        for host in homes.into_iter().take(MOST_HOMES) {
            self.open(explanation, task, host)?;
        }
        explanation.remedies.extend(self.gather(&tied, task)?);
        Ok(())
    }

    fn is_confined(&self, at: &ObjectRef) -> bool {
        self.trial.capture.volume_of(at).is_some_and(|volume| !matches!(berth_k8s::pv::affinity(volume), Ok(None)))
    }

    /// Where the pod would go if these claims had no volumes.
    fn node_after(&self, claims: &[&ObjectRef], task: &Task) -> Result<Option<String>> {
        let mut trial = self.trial.clone();
        claims.iter().for_each(|at| trial.unbind(at));
        let placement = trial.place(task)?;
        Ok(placement.node.as_ref().filter(|_| placement.verdict() == Verdict::Fits).map(ToString::to_string))
    }

    /// Moves all the volumes, or all but those of one node, whichever is less to copy.
    fn gather(&self, tied: &[(&ObjectRef, Volume)], task: &Task) -> Result<Option<Advice>> {
        let mut best = None;
        for staying in tied.iter().map(|(_, volume)| Some(&volume.nodes)).chain([None]) {
            let moving = Vec::from_iter(tied.iter().filter(|(_, volume)| Some(&volume.nodes) != staying));
            let claims = Vec::from_iter(moving.iter().map(|(at, _)| *at));
            let is_unused = |at: &&ObjectRef| self.trial.cluster.user_of(at).is_none();
            if claims.is_empty() || !claims.iter().all(|at| self.can_move(at) && is_unused(at)) {
                continue;
            }
            let bytes: berth_model::Bytes = moving.iter().map(|(_, volume)| volume.bytes).sum();
            let Some(node) = self.node_after(&claims, task)? else { continue };
            // A move takes along the pod's other volumes on the same node.
            let mut sources = HashSet::new();
            let away =
                moving.iter().filter(|(_, volume)| !volume.nodes.contains(&node) && sources.insert(&volume.nodes));
            let steps = away.map(|(at, _)| Step::MoveClaim { claim: (*at).clone(), node: node.clone() }).collect();
            best = best.filter(|(least, _)| *least <= bytes).or(Some((bytes, Advice::new(&node, steps))));
        }
        Ok(best.map(|(_, advice)| advice))
    }

    /// Names each thing that keeps the pod off the host, and advises to undo them all if that is enough.
    fn open(&self, explanation: &mut Explanation, task: &Task, host: usize) -> Result<()> {
        let (mut trial, mut steps) = (self.trial.clone(), Vec::new());
        let node = trial.cluster.hosts()[host].name.to_string();
        loop {
            let mut find = |code, cause: String| match steps.is_empty() {
                true => explanation.find(code, format!("Its data is on {node}, but {cause}.")),
                false => explanation.find(code, format!("Also on {node}, {cause}.")),
            };
            let cause = match trial.survey(task)?.causes.into_iter().nth(host) {
                None => return Ok(()),
                Some(None) => break,
                Some(Some(cause)) => cause,
            };
            match cause {
                Cause::Scheduler(Obstacle::Cordoned) => {
                    find("node-cordoned", "the node is cordoned".into());
                    trial.cluster.host_mut(host).uncordon();
                    steps.push(Step::UncordonNode { node: node.clone() });
                }
                Cause::Scheduler(Obstacle::Taint(key)) => {
                    trial.cluster.host_mut(host).untaint(&key);
                    let (code, cause, step) = match key.strip_prefix("node.kubernetes.io/") {
                        Some(trouble) => (
                            "node-unhealthy",
                            format!("the node is marked {trouble}"),
                            Step::RestoreNode { node: node.clone() },
                        ),
                        None => (
                            "node-tainted",
                            Obstacle::Taint(key.clone()).to_string(),
                            Step::RemoveTaint { node: node.clone(), key },
                        ),
                    };
                    find(code, cause);
                    if !steps.contains(&step) {
                        steps.push(step);
                    }
                }
                Cause::Scheduler(obstacle) if obstacle.is_of_residents() => {
                    let (victims, can_stop) = self.in_the_way(&mut trial, &task.wants, host);
                    let names = some_of(victims.iter().map(|it| self.title(it)), 5);
                    let lack = if matches!(obstacle, Obstacle::Insufficient(_)) { "it has " } else { "" };
                    let blame = if victims.is_empty() { String::new() } else { format!(". In the way: {names}") };
                    find("node-crowded", format!("{lack}{obstacle}{blame}").replace("it has the node", "the node"));
                    if !can_stop {
                        return Ok(());
                    }
                    steps.extend(
                        victims.into_iter().map(|pod| Step::StopPod { loses_scratch: self.has_scratch(&pod), pod }),
                    );
                }
                Cause::Storage(..) if self.state.figures.is_none() => return Ok(()),
                cause => {
                    find("node-unsuited", Refused::of(cause).message);
                    return Ok(());
                }
            }
        }
        explanation.remedies.extend((!steps.is_empty()).then(|| Advice::new(&node, steps)));
        Ok(())
    }

    /// Evicts pods so that the host takes this one, and none that it could do without. Also returns whether all of them
    /// are pods that an operator can stop. They are none if no eviction would help.
    fn in_the_way(&self, trial: &mut Trial, wants: &Wants, host: usize) -> (Vec<ObjectRef>, bool) {
        let mut suspects = Vec::new();
        for (position, other_host) in trial.cluster.hosts().iter().enumerate() {
            let residents =
                other_host.residents().iter().filter(|it| position == host || trial.cluster.keeps_apart(wants, it));
            suspects.extend(residents.map(|other| (position, other.clone())));
        }
        // Those that are dearest to lose are put back first.
        let has_data =
            |at: &ObjectRef| self.pod(at).is_some_and(|pod| berth_k8s::pod::claims(pod).iter().any(|it| !it.ephemeral));
        let can_stop = |at: &ObjectRef| self.pod(at).is_some_and(|pod| !is_fixture(pod));
        suspects
            .sort_by_cached_key(|(_, it)| (can_stop(&it.at), Reverse(it.priority), !has_data(&it.at), it.at.clone()));
        suspects.iter().for_each(|(position, it)| _ = trial.cluster.host_mut(*position).evict(&it.at));
        let is_open = |trial: &Trial| trial.cluster.obstacles(wants)[host].is_none();
        let (would_help, mut victims) = (is_open(trial), Vec::new());
        for (position, other) in suspects {
            trial.cluster.host_mut(position).admit(other.clone());
            if would_help && !is_open(trial) {
                trial.cluster.host_mut(position).evict(&other.at);
                victims.push(other.at.clone());
            }
        }
        let can_stop = would_help && victims.iter().all(can_stop);
        (victims, can_stop)
    }

    /// One that has a node.
    fn pod(&self, at: &ObjectRef) -> Option<&Pod> {
        let is_named = |pod: &&Pod| pod.metadata.name.as_deref() == Some(&at.name) && address(&pod.metadata) == *at;
        self.state.pods.iter().find(is_named).filter(|pod| berth_k8s::pod::node(pod).is_some())
    }

    fn title(&self, at: &ObjectRef) -> String {
        if self.pod(at).is_some() { format!("pod {at}") } else { format!("the seat that is kept for pod {at}") }
    }

    fn has_scratch(&self, at: &ObjectRef) -> bool {
        let mut volumes =
            self.pod(at).into_iter().flat_map(|pod| &pod.spec).flat_map(|spec| spec.volumes.iter().flatten());
        volumes.any(|volume| volume.ephemeral.is_some() || volume.empty_dir.is_some())
    }
}
