//! The next write of a move that is under way. Each follows from the objects alone, so a crash loses nothing.

mod import;

use std::time::Duration;

use berth_crds::{
    Intent, LocalVolume, LocalVolumeSpec, MovePhase, MovedVolume, Peer, Phase, Progress, Role, Transfer, TransferStage,
    TransferStatus, VolumeMove, VolumeMoveStatus,
};
use berth_model::{NodeName, ObjectRef};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::Limits;
use crate::pv::replacement;

/// Passes in a row that may break off.
const MOST_FAILURES: u32 = 10;

#[derive(Clone)]
pub struct Facts {
    pub object: VolumeMove,
    /// In the order of the status.
    pub members: Vec<Member>,
    /// Those on the source or the target that have one of the claims, and have not ended.
    pub pods: Vec<User>,
    /// Why one of them could not be evicted just now.
    pub eviction_refusal: Option<String>,
    /// A claim waits for its volume on the target, and may yet need the room.
    pub has_rivals: bool,
    /// Since the move's status last changed.
    pub waited: Duration,
    pub now: Timestamp,
}

#[derive(Clone)]
pub struct Member {
    pub plan: MovedVolume,
    pub source: Option<LocalVolume>,
    pub target: Option<LocalVolume>,
    pub pv: Option<PersistentVolume>,
    pub claim: Option<PersistentVolumeClaim>,
}

#[derive(Clone, Debug)]
pub struct User {
    pub at: ObjectRef,
    pub uid: String,
    pub node: NodeName,
    pub has_controller: bool,
    pub has_started: bool,
    pub is_ready: bool,
    pub is_terminating: bool,
}

/// A write to an object that exists is conditional on the version that it was made from.
#[derive(Clone, Debug)]
pub enum Write {
    Status(Box<VolumeMove>),
    CreateVolume(Box<LocalVolume>),
    UpdateVolume(Box<LocalVolume>),
    Evict(User),
    DeletePv(Box<PersistentVolume>),
    /// Its finalizers would keep it for as long as its claim is bound.
    ReleasePv(Box<PersistentVolume>),
    SetReclaimPolicy(Box<PersistentVolume>, String),
    /// As JSON.
    CreatePv(String),
    /// Gives the claim its new node, which also makes Kubernetes bind it again at once.
    PointClaim(Box<PersistentVolumeClaim>, NodeName),
    /// With `true`, it does not wait for the kubelet.
    DeletePod(User, bool),
}

/// `None` if there is nothing to do but wait.
pub fn next(facts: &Facts, limits: &Limits) -> Option<Write> {
    let status = facts.object.status.as_ref()?;
    let at = Move { facts, status, limits, uid: facts.object.uid().unwrap_or_default() };
    match status.phase {
        phase if phase.is_under_way() && facts.object.spec.import => at.import(),
        MovePhase::Committed => at.go_forward(),
        MovePhase::Returning => at.go_back(),
        phase if !phase.is_under_way() => None,
        phase => match at.trouble() {
            Some(why) => at.enter(MovePhase::Returning, why, |_| {}),
            None if phase == MovePhase::Holding => at.hold(),
            None => at.introduce().or_else(|| match phase {
                MovePhase::Copying => at.copy(),
                MovePhase::Stopping => at.stop(),
                _ => at.finish(),
            }),
        },
    }
}

/// The LocalVolume that holds a move's room.
pub fn target(plan: &MovedVolume, volume_move: String, block: bool) -> LocalVolume {
    let spec =
        LocalVolumeSpec::new(plan.node.clone(), plan.pool_id.clone(), plan.bytes, Intent::Create, plan.claim.clone());
    let transfer = Some(Transfer::new(volume_move, Role::Receive, block));
    LocalVolume::new(plan.to.as_str(), LocalVolumeSpec { layout: plan.layout, transfer, ..spec })
}

pub fn unlock(source: &LocalVolume) -> Write {
    change(source, |source| source.spec.transfer = None)
}

/// Its agent spares a copy that a pod may have had, whatever etcd remembers.
pub fn undo(target: &LocalVolume) -> Write {
    change(target, |target| {
        target.spec.intent = Intent::Erase;
        target.annotations_mut().insert(LocalVolume::ONLY_IF_BLANK.into(), "true".into());
    })
}

fn change(volume: &LocalVolume, edit: impl FnOnce(&mut LocalVolume)) -> Write {
    let mut volume = Box::new(volume.clone());
    edit(&mut volume);
    Write::UpdateVolume(volume)
}

fn order(volume: &LocalVolume, edit: impl FnOnce(&mut Transfer)) -> Write {
    change(volume, |volume| _ = volume.spec.transfer.as_mut().map(edit))
}

fn is_sealed(volume: &LocalVolume) -> bool {
    volume.status.as_ref().is_some_and(|status| status.sealed)
}

impl Member {
    fn handle(&self) -> Option<&str> {
        Some(&berth_k8s::pv::csi(self.pv.as_ref()?)?.volume_handle)
    }

    fn is_at_source(&self) -> bool {
        self.handle() == Some(self.plan.from.as_str())
    }

    fn lost_claim(&self) -> Option<&PersistentVolumeClaim> {
        self.claim.as_ref().filter(|claim| claim.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Lost")))
    }

    fn is_block(&self) -> bool {
        self.pv.as_ref().and_then(|pv| pv.spec.as_ref()?.volume_mode.as_deref()) == Some("Block")
    }

    fn replacement(&self) -> Option<String> {
        Some(replacement(self.pv.as_ref()?, &self.plan).to_string())
    }
}

struct Move<'a> {
    facts: &'a Facts,
    status: &'a VolumeMoveStatus,
    limits: &'a Limits,
    uid: String,
}

impl Move<'_> {
    fn orders<'v>(&self, volume: &'v LocalVolume) -> Option<&'v Transfer> {
        volume.spec.transfer.as_ref().filter(|transfer| transfer.volume_move == self.uid)
    }

    fn report<'v>(&self, volume: &'v LocalVolume) -> Option<&'v TransferStatus> {
        volume.status.as_ref()?.transfer.as_deref().filter(|report| report.volume_move == self.uid)
    }

    fn sources(&self) -> impl Iterator<Item = &LocalVolume> {
        self.facts.members.iter().filter_map(|member| member.source.as_ref())
    }

    fn targets(&self) -> impl Iterator<Item = &LocalVolume> {
        self.facts.members.iter().filter_map(|member| member.target.as_ref())
    }

    fn pods_on_source(&self) -> impl Iterator<Item = &User> {
        self.facts.pods.iter().filter(|pod| pod.node == self.status.source)
    }

    fn is_noted(&self, pod: &User) -> bool {
        self.status.stopping.iter().flatten().any(|uid| *uid == pod.uid)
    }

    fn enter(
        &self,
        phase: MovePhase,
        message: impl Into<String>,
        edit: impl FnOnce(&mut VolumeMoveStatus),
    ) -> Option<Write> {
        let mut status = VolumeMoveStatus { phase, message: message.into(), ..self.status.clone() };
        status.ended_at = phase.is_over().then_some(MicroTime(self.facts.now));
        edit(&mut status);
        (status != *self.status)
            .then(|| Write::Status(VolumeMove { status: Some(status), ..self.facts.object.clone() }.into()))
    }

    /// For as long as it takes.
    fn wait(&self, message: impl Into<String>) -> Option<Write> {
        self.enter(self.status.phase, message, |_| {})
    }

    /// It returns to the source if the agents make no progress.
    fn await_agents(&self, doing: &str) -> Option<Write> {
        let (progress, is_down) = (self.progress(), self.status.stopped_at.is_some());
        let message = progress.delay.as_ref().map_or(doing.into(), |delay| format!("{doing}: {delay}"));
        let patience = if is_down { self.limits.move_downtime_patience } else { self.limits.move_patience };
        if progress.failures >= MOST_FAILURES {
            return self.enter(
                MovePhase::Returning,
                format!("gave up after {MOST_FAILURES} attempts at {message}"),
                |_| {},
            );
        }
        self.enter(self.status.phase, &message, |status| status.progress = progress).or_else(|| {
            let why = format!("no progress for {} in {message}", humantime::format_duration(patience));
            (self.facts.waited >= patience).then(|| self.enter(MovePhase::Returning, why, |_| {}))?
        })
    }

    fn progress(&self) -> Progress {
        let of = |volume| self.report(volume).map(|report| report.progress.clone()).unwrap_or_default();
        let add = |all: Progress, one: Progress| Progress {
            passes: all.passes.min(one.passes),
            done_bytes: all.done_bytes + one.done_bytes,
            total_bytes: all.total_bytes + one.total_bytes,
            sent_bytes: all.sent_bytes + one.sent_bytes,
            bytes_per_second: all.bytes_per_second + one.bytes_per_second,
            converged: all.converged && one.converged,
            verified: all.verified && one.verified,
            final_pass_millis: all.final_pass_millis.max(one.final_pass_millis),
            failures: all.failures.max(one.failures),
            gave_up: false,
            delay: all.delay.or(one.delay),
        };
        let mut all = self.sources().map(of).reduce(add).unwrap_or_default();
        // The sender sees only that the connection broke.
        all.delay = all.delay.map(|own| {
            self.targets()
                .find_map(|target| of(target).delay)
                .map_or(own.clone(), |far| format!("{own} (on the target: {far})"))
        });
        all
    }

    /// Why the move cannot be committed.
    fn trouble(&self) -> Option<String> {
        if self.facts.object.metadata.deletion_timestamp.is_some() {
            return Some("the move was cancelled".into());
        }
        self.facts
            .members
            .iter()
            .find_map(|member| Some(format!("{}: {}", member.plan.persistent_volume, self.trouble_of(member)?)))
    }

    fn trouble_of(&self, member: &Member) -> Option<String> {
        let (plan, is_holding) = (&member.plan, self.status.phase == MovePhase::Holding);
        let source = member.source.as_ref().filter(|it| it.spec.intent == Intent::Keep && !it.is_deleting());
        let is_staying = |meta: &kube::api::ObjectMeta| meta.deletion_timestamp.is_none();
        let claim_of_pv = member.pv.as_ref().and_then(berth_k8s::pv::claim).map(|claim| claim.uid);
        let has_claim = plan.claim.as_ref().is_none_or(|claim| {
            claim_of_pv.as_ref() == Some(&claim.uid) && member.claim.as_ref().is_some_and(|it| is_staying(&it.metadata))
        });
        let (Some(source), true) =
            (source, member.is_at_source() && member.pv.as_ref().is_some_and(|it| is_staying(&it.metadata)))
        else {
            return Some("the volume has been deleted or replaced".into());
        };
        let is_bound = member.pv.as_ref().and_then(berth_k8s::pv::bound_claim).is_some();
        if !has_claim || (plan.claim.is_none() && is_bound) {
            Some("its claim has changed, or is being deleted".into())
        } else if source.phase() == Phase::Lost {
            Some(source.message().into())
        } else if source.status.as_ref().and_then(|status| status.bytes) > Some(plan.bytes) {
            Some("the volume has grown past the room that was held for it".into())
        } else if self.orders(source).is_none() && (!is_holding || source.spec.transfer.is_some()) {
            Some("the volume is no longer part of this move".into())
        } else {
            match &member.target {
                None => (!is_holding).then(|| "the copy has been deleted".into()),
                Some(target)
                    if target.spec.intent != Intent::Create
                        || target.is_deleting()
                        || self.orders(target).is_none() =>
                {
                    Some(format!(
                        "the room on node {} was needed for a new claim, or the copy has been deleted",
                        plan.node
                    ))
                }
                Some(target) => matches!(target.phase(), Phase::Refused | Phase::Lost)
                    .then(|| format!("node {}: {}", plan.node, target.message())),
            }
        }
    }

    /// Locks the sources, and takes the room.
    fn hold(&self) -> Option<Write> {
        for member in &self.facts.members {
            if let Some(source) = member.source.as_ref().filter(|source| source.spec.transfer.is_none()) {
                let orders = Transfer::new(self.uid.clone(), Role::Send, member.is_block());
                return Some(change(source, |source| source.spec.transfer = Some(orders)));
            } else if member.target.is_none() {
                return Some(Write::CreateVolume(target(&member.plan, self.uid.clone(), member.is_block()).into()));
            }
        }
        if let Some(target) = self.targets().find(|target| target.phase() != Phase::Ready || !is_sealed(target)) {
            return self.await_agents(
                format!("making the copy on node {}. {}", target.spec.node, target.message()).trim_end(),
            );
        }
        let held = if self.facts.has_rivals { self.limits.move_hold * 10 } else { self.limits.move_hold };
        self.wait("holding the room")
            .or_else(|| (self.facts.waited >= held).then(|| self.enter(MovePhase::Copying, "copying", |_| {}))?)
    }

    /// Tells each agent who the other is. That changes when one restarts.
    fn introduce(&self) -> Option<Write> {
        let pairs = self.facts.members.iter().filter_map(|member| member.source.as_ref().zip(member.target.as_ref()));
        pairs.flat_map(|(source, target)| [(target, source), (source, target)]).find_map(|(own, other)| {
            // An agent can speak for no volume but its own.
            let peer = Peer { volume: other.volume_name(), ..self.report(other)?.own.clone() };
            (self.orders(own)?.peer.as_ref() != Some(&peer)).then(|| order(own, |orders| orders.peer = Some(peer)))
        })
    }

    fn raise(&self, stage: TransferStage) -> Option<Write> {
        let behind = self.sources().find(|source| self.orders(source).is_some_and(|orders| orders.stage < stage))?;
        Some(order(behind, |orders| orders.stage = stage))
    }

    fn unreplaced(&self) -> Option<String> {
        let pod = self
            .pods_on_source()
            .find(|pod| !pod.has_controller && !pod.is_terminating && !self.facts.object.spec.force)?;
        Some(format!("pod {} has no controller, so it is not evicted. Stop it, or move with force", pod.at))
    }

    fn copy(&self) -> Option<Write> {
        let progress = self.progress();
        if !progress.converged || progress.delay.is_some() {
            return self.await_agents("copying");
        }
        match self.unreplaced().or(self.facts.eviction_refusal.clone()) {
            Some(why) => {
                self.enter(MovePhase::Copying, format!("waiting to stop the pods: {why}"), |it| it.progress = progress)
            }
            None => self.enter(MovePhase::Stopping, "sealing the source", |it| it.progress = progress),
        }
    }

    /// The seal comes first, so that no successor can start on the source.
    fn stop(&self) -> Option<Write> {
        if let Some(write) = self.raise(TransferStage::Sealed) {
            return Some(write);
        } else if !self.sources().all(is_sealed) {
            return self.await_agents("sealing the source");
        }
        self.stop_pods()
    }

    fn stop_pods(&self) -> Option<Write> {
        if self.status.stopping.is_none() {
            let pods = self.pods_on_source().map(|pod| pod.uid.clone()).collect();
            return self.enter(MovePhase::Stopping, "stopping the pods", |status| status.stopping = Some(pods));
        }
        let noted = || self.pods_on_source().filter(|pod| self.is_noted(pod));
        let stop_clock = |status: &mut VolumeMoveStatus| _ = status.stopped_at.get_or_insert(MicroTime(self.facts.now));
        match (noted().find(|pod| !pod.is_terminating), noted().next()) {
            (Some(_), _) if self.progress().delay.is_some() => self.await_agents("copying"),
            (Some(pod), _) => match self.unreplaced().or(self.facts.eviction_refusal.clone()) {
                Some(why) => self.await_eviction(&why),
                None => Some(Write::Evict(pod.clone())),
            },
            (None, Some(pod)) => {
                self.enter(MovePhase::Stopping, format!("waiting for pod {} to end", pod.at), stop_clock)
            }
            (None, None) => self.enter(MovePhase::Finishing, "the pods have stopped", stop_clock),
        }
    }

    /// Not for ever: the budget may be waiting for a pod that has been evicted, and cannot start until the move ends.
    fn await_eviction(&self, why: &str) -> Option<Write> {
        let running = self.pods_on_source().filter(|pod| self.is_noted(pod) && !pod.is_terminating).count();
        let has_stopped_one = running < self.status.stopping.iter().flatten().count();
        let (phase, message) = match self.facts.waited >= self.limits.move_downtime_patience {
            true => (MovePhase::Returning, format!("the pods could not all be stopped: {why}")),
            false => (MovePhase::Stopping, format!("waiting to stop the pods: {why}")),
        };
        self.enter(phase, message, |status| {
            status.stopped_at = status.stopped_at.take().or(has_stopped_one.then_some(MicroTime(self.facts.now)));
        })
    }

    fn finish(&self) -> Option<Write> {
        let progress = self.progress();
        if let Some(write) = self.raise(TransferStage::Final) {
            return Some(write);
        } else if !progress.verified || !self.sources().chain(self.targets()).all(is_sealed) {
            return self.await_agents("copying the rest");
        }
        self.enter(MovePhase::Committed, "replacing the PersistentVolume", |status| {
            status.progress = progress;
            status
                .volumes
                .iter_mut()
                .zip(&self.facts.members)
                .for_each(|(plan, member)| plan.replacement = member.replacement());
        })
    }

    fn go_back(&self) -> Option<Write> {
        let locked = self.sources().find(|source| self.orders(source).is_some() && source.spec.intent != Intent::Erase);
        let unwanted = || self.targets().find(|target| target.spec.intent != Intent::Erase).map(undo);
        locked.map(unlock).or_else(unwanted).or_else(|| self.enter(MovePhase::Failed, &self.status.message, |_| {}))
    }

    fn go_forward(&self) -> Option<Write> {
        let members = || self.facts.members.iter().enumerate();
        let unreleased = self.targets().find(|target| target.spec.intent == Intent::Create);
        if let Some(target) = unreleased {
            return Some(change(target, |target| (target.spec.intent, target.spec.transfer) = (Intent::Keep, None)));
        }
        if let Some((place, member)) = members().find(|(_, member)| member.plan.replacement.is_some()) {
            return self.replace_pv(place, member);
        }
        if let Some(write) = members().find_map(|(_, member)| point_claim(member)) {
            return Some(write);
        }
        if self.status.switched_at.is_none() {
            let pods = self.pods_on_source().map(|pod| pod.uid.clone()).collect();
            return self.enter(MovePhase::Committed, "freeing the source", |it| {
                (it.switched_at, it.stopping) = (Some(MicroTime(self.facts.now)), Some(pods))
            });
        }
        if let Some(write) = self.misplaced_pod() {
            return Some(write);
        }
        if let Some((_, member)) = members().find(|(_, member)| self.holds_source(member).is_some()) {
            return self.free_source(member);
        }
        let target = &self.facts.members.first()?.plan.node;
        let done = if self.facts.object.spec.import { "imported on" } else { "moved to" };
        let is_back = self.facts.pods.iter().any(|pod| pod.node == *target && pod.is_ready && !pod.is_terminating);
        if is_back || self.status.workloads.is_empty() || self.facts.object.metadata.deletion_timestamp.is_some() {
            return self.enter(MovePhase::Succeeded, format!("{done} node {target}"), |_| {});
        }
        self.wait("waiting for the pod to be ready").or_else(|| {
            let is_late = self.facts.waited >= self.limits.move_downtime_patience;
            is_late.then(|| {
                self.enter(MovePhase::Succeeded, format!("{done} node {target}, where no pod is ready yet"), |_| {})
            })?
        })
    }

    /// Nothing in a PV's spec that names its place can be changed, so it is made again under its bound claim.
    fn replace_pv(&self, place: usize, member: &Member) -> Option<Write> {
        let save = |manifest| {
            self.enter(MovePhase::Committed, &self.status.message, |it| it.volumes[place].replacement = manifest)
        };
        let Some(target) = member.target.as_ref().filter(|target| target.spec.intent == Intent::Keep) else {
            // Its PV has come, and has been reclaimed.
            return if member.is_at_source() {
                self.wait("the copy has been deleted since the commit")
            } else {
                save(None)
            };
        };
        match &member.pv {
            Some(_) if !member.is_at_source() => save(None),
            _ if target.phase() != Phase::Ready || is_sealed(target) => self.wait(format!(
                "waiting for the agent of node {} to take the copy over. {}",
                target.spec.node,
                target.message()
            )),
            None => member.plan.replacement.clone().map(Write::CreatePv),
            Some(_) if member.source.as_ref().is_none_or(|source| self.orders(source).is_none()) => {
                self.wait("the source has been unsealed since the commit, and may have newer data than the copy")
            }
            Some(pv) if pv.metadata.deletion_timestamp.is_some() => Some(Write::ReleasePv(pv.clone().into())),
            // Its reclaim policy may have been changed since.
            Some(_) if member.replacement() != member.plan.replacement => save(member.replacement()),
            Some(pv) => Some(Write::DeletePv(pv.clone().into())),
        }
    }

    /// A successor that was bound while the old PV stood, and so could never mount its volumes.
    fn misplaced_pod(&self) -> Option<Write> {
        let has_left = self.facts.members.first()?.plan.node != self.status.source;
        let is_stuck = |pod: &&User| !pod.has_started && !pod.is_terminating && (has_left || self.is_noted(pod));
        let pod =
            self.pods_on_source().filter(is_stuck).find(|pod| pod.has_controller || self.facts.object.spec.force)?;
        Some(Write::DeletePod(pod.clone(), has_left))
    }

    fn holds_source<'m>(&self, member: &'m Member) -> Option<&'m LocalVolume> {
        member.source.as_ref().filter(|source| source.spec.intent != Intent::Erase && self.orders(source).is_some())
    }

    fn free_source(&self, member: &Member) -> Option<Write> {
        let source = self.holds_source(member)?;
        match &member.target {
            Some(target) if target.spec.intent == Intent::Keep && target.phase() != Phase::Ready => {
                self.wait(format!("the source is kept, because the copy is not whole: {}", target.message()))
            }
            // The provisioner is about to write its LocalVolume again.
            None if member.pv.is_some() => self.wait("the source is kept, because the copy has no LocalVolume"),
            _ => Some(change(source, |source| source.spec.intent = Intent::Erase)),
        }
    }
}

fn point_claim(member: &Member) -> Option<Write> {
    let claim = member.claim.as_ref().filter(|_| member.handle() == Some(member.plan.to.as_str()))?;
    let is_lost = member.lost_claim().is_some();
    let is_due = is_lost || berth_k8s::claim::selected_node(claim) != Some(member.plan.node.as_str());
    is_due.then(|| Write::PointClaim(claim.clone().into(), member.plan.node.clone()))
}
