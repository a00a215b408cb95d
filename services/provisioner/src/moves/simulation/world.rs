//! One pod with its volumes on node a, and a move to node b. A volume's data is the number of writes that it has.

use std::{collections::BTreeMap, time::Duration};

use berth_crds::{
    ClaimReference, Intent, LocalVolume, LocalVolumeSpec, LocalVolumeStatus, MovePhase, MovedVolume, Peer, Phase,
    Progress, Role, Seal, Transfer, TransferStage, TransferStatus, VolumeMove, VolumeMoveStatus,
};
use berth_model::{Bytes, NodeName, ObjectRef};
use fastrand::Rng;
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::LIMITS;
use crate::{
    fixtures::parse,
    moves::{
        orphans,
        protocol::{self, Facts, Member, User, Write},
    },
};

const NODES: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    UnconditionalCommit,
    SourceMounts,
}

#[derive(Default)]
struct Disk {
    data: u64,
    seal: Option<Seal>,
    is_used: bool,
}

#[derive(Default)]
struct Agent {
    disks: BTreeMap<String, Disk>,
    /// As its watch last showed them.
    known: BTreeMap<String, LocalVolume>,
    progress: BTreeMap<String, Progress>,
    starts: u32,
    is_cut_off: bool,
}

struct Pod {
    user: User,
    /// As the PVs were when it was bound.
    handles: Vec<String>,
}

pub struct World {
    flaw: Option<Flaw>,
    version: u64,
    object: VolumeMove,
    volumes: BTreeMap<String, LocalVolume>,
    pvs: BTreeMap<String, PersistentVolume>,
    claims: BTreeMap<String, PersistentVolumeClaim>,
    agents: [Agent; 2],
    pod: Option<Pod>,
    /// How often the pod has written to each of its volumes.
    written: u64,
    /// Writes that a mover has decided on. One that has crashed or lost its Lease leaves its write on the way.
    decided: Option<Write>,
    late: Vec<Write>,
    is_overdue: bool,
    is_budget_spent: bool,
    is_retained: bool,
}

fn handle(pv: &PersistentVolume) -> String {
    berth_k8s::pv::csi(pv).unwrap().volume_handle.clone()
}

fn now() -> Option<Time> {
    Some(Time(Timestamp::UNIX_EPOCH))
}

impl World {
    pub fn new(count: usize, is_retained: bool, flaw: Option<Flaw>) -> Self {
        let mut world = Self {
            flaw,
            version: 0,
            object: VolumeMove::new("move", Default::default()),
            volumes: BTreeMap::new(),
            pvs: BTreeMap::new(),
            claims: BTreeMap::new(),
            agents: Default::default(),
            pod: None,
            written: 0,
            decided: None,
            late: Vec::new(),
            is_overdue: false,
            is_budget_spent: false,
            is_retained,
        };
        let mut status = VolumeMoveStatus {
            phase: MovePhase::Holding,
            source: "a".into(),
            workloads: vec!["db".into()],
            ..Default::default()
        };
        for name in (0..count).map(|number| format!("pvc-{number}")) {
            let claim = ClaimReference { namespace: "ns".into(), name: name.clone(), uid: name.as_str().into() };
            let spec = LocalVolumeSpec::new("a".into(), "a".into(), Bytes::gib(1), Intent::Keep, Some(claim.clone()));
            let ready = LocalVolumeStatus { phase: Phase::Ready, bytes: Some(spec.bytes), ..Default::default() };
            let volume = world.stamped(LocalVolume { status: Some(ready), ..LocalVolume::new(&name, spec) });
            world.volumes.insert(name.clone(), volume);
            world.agents[0].disks.insert(name.clone(), Disk { is_used: true, ..Disk::default() });
            let csi = json!({"driver": "local.berth.storage", "volumeHandle": name, "volumeAttributes": {"berth.storage/node": "a"}});
            let pv = world.stamped(parse(json!({"metadata": {"name": name}, "spec": {"csi": csi, "claimRef": claim}})));
            world.pvs.insert(name.clone(), pv);
            world.claims.insert(name.clone(), parse(json!({"metadata": {"name": name, "uid": name}})));
            let (from, node) = (name.as_str().into(), "b".into());
            let plan = MovedVolume {
                persistent_volume: name.as_str().into(),
                claim: Some(claim),
                from,
                node,
                bytes: Bytes::gib(1),
                ..Default::default()
            };
            status.volumes.push(MovedVolume { to: plan.from.copy(1), ..plan });
        }
        (world.object.metadata.uid, world.object.status) = (Some("move".into()), Some(status));
        world.object = world.stamped(world.object.clone());
        world
    }

    fn stamped<K: Resource>(&mut self, mut object: K) -> K {
        self.version += 1;
        object.meta_mut().resource_version = Some(self.version.to_string());
        object
    }

    fn edit_volume(&mut self, name: &str, edit: impl FnOnce(&mut LocalVolume)) {
        let Some(mut volume) = self.volumes.get(name).cloned() else { return };
        edit(&mut volume);
        if volume != self.volumes[name] {
            let volume = self.stamped(volume);
            self.volumes.insert(name.into(), volume);
        }
    }

    fn plans(&self) -> Vec<MovedVolume> {
        self.object.status.as_ref().unwrap().volumes.clone()
    }

    pub fn step(&mut self, random: &mut Rng) {
        let node = random.usize(..2);
        match random.u8(..12) {
            0..4 => match self.decided.take() {
                Some(write) => self.apply(write),
                None => self.decided = self.decide(),
            },
            4 | 5 if !self.agents[node].is_cut_off => {
                let own = self.volumes.iter().filter(|(_, volume)| volume.spec.node.as_str() == NODES[node]);
                self.agents[node].known = own.map(|(name, volume)| (name.clone(), volume.clone())).collect();
            }
            6 | 7 => self.reconcile(node),
            8 => self.send(),
            9 | 10 => self.run_pod(),
            11 if random.u8(..8) == 0 && !self.late.is_empty() => {
                let write = self.late.swap_remove(random.usize(..self.late.len()));
                self.apply(write);
            }
            _ => self.reclaim(),
        }
    }

    pub fn suffer(&mut self, random: &mut Rng) {
        let (node, name) = (random.usize(..2), format!("pvc-{}", random.usize(..self.plans().len())));
        match random.u8(..14) {
            // The mover crashes, or is deposed with its write on the way.
            0..5 => self.late.extend(self.decided.take()),
            5 | 6 => {
                let agent = &mut self.agents[node];
                (agent.known, agent.progress, agent.starts) = (BTreeMap::new(), BTreeMap::new(), agent.starts + 1);
            }
            7 => self.agents[node].is_cut_off ^= true,
            8 => self.is_overdue ^= true,
            9 => self.is_budget_spent ^= true,
            10 => {
                self.late.extend(self.decided.take());
                self.object.metadata.deletion_timestamp = now();
                self.object = self.stamped(self.object.clone());
            }
            11 => self.claims.get_mut(&name).into_iter().for_each(|claim| claim.metadata.deletion_timestamp = now()),
            12 => self.edit_volume(&name, |volume| volume.spec.bytes += Bytes::gib(1)),
            _ => self.pod.iter_mut().for_each(|pod| pod.user.is_terminating = true),
        }
    }

    pub fn heal(&mut self) {
        self.agents.iter_mut().for_each(|agent| agent.is_cut_off = false);
        (self.is_overdue, self.is_budget_spent) = (false, false);
    }

    fn decide(&self) -> Option<Write> {
        if !self.object.phase().is_under_way() {
            let settle = |volume: &LocalVolume| {
                orphans::settle(volume, self.pvs.get(volume.volume_name().pv().as_str()).map(handle).as_deref())
            };
            return self.volumes.values().find_map(settle);
        }
        let member = |plan: MovedVolume| Member {
            source: self.volumes.get(plan.from.as_str()).cloned(),
            target: self.volumes.get(plan.to.as_str()).cloned(),
            pv: self.pvs.get(plan.persistent_volume.as_str()).cloned(),
            claim: self.claims.get(plan.persistent_volume.as_str()).cloned(),
            plan,
        };
        let facts = Facts {
            object: self.object.clone(),
            members: self.plans().into_iter().map(member).collect(),
            pods: self.pod.iter().map(|pod| pod.user.clone()).collect(),
            eviction_refusal: self.is_budget_spent.then(|| "the budget".into()),
            has_rivals: false,
            waited: if self.is_overdue || self.has_lost_a_claim() { Duration::MAX } else { Duration::ZERO },
            now: Timestamp::UNIX_EPOCH,
        };
        protocol::next(&facts, &LIMITS)
    }

    fn has_lost_a_claim(&self) -> bool {
        self.claims.len() < self.plans().len()
            || self.claims.values().any(|claim| claim.metadata.deletion_timestamp.is_some())
    }

    /// As the API server does.
    fn apply(&mut self, write: Write) {
        fn is_current<K: ResourceExt>(all: &BTreeMap<String, K>, one: &K) -> bool {
            all.get(&one.name_any()).is_some_and(|stored| stored.resource_version() == one.resource_version())
        }
        match write {
            Write::Status(object) => {
                let is_commit = object.phase() == MovePhase::Committed
                    && object.status.as_ref().is_some_and(|it| it.switched_at.is_none());
                let is_forced = self.flaw == Some(Flaw::UnconditionalCommit)
                    && is_commit
                    && self.object.phase() != MovePhase::Committed;
                if is_forced || object.resource_version() == self.object.resource_version() {
                    self.object = self.stamped(VolumeMove { status: object.status, ..self.object.clone() });
                }
            }
            Write::CreateVolume(volume) if !self.volumes.contains_key(&volume.name_any()) => {
                let volume = self.stamped(*volume);
                self.volumes.insert(volume.name_any(), volume);
            }
            Write::UpdateVolume(volume) if is_current(&self.volumes, &volume) => {
                self.edit_volume(&volume.name_any(), |it| *it = *volume)
            }
            Write::DeletePv(mut pv) if is_current(&self.pvs, &pv) => {
                pv.metadata.deletion_timestamp = now();
                let pv = self.stamped(*pv);
                self.pvs.insert(pv.name_any(), pv);
            }
            Write::ReleasePv(pv) if is_current(&self.pvs, &pv) => drop(self.pvs.remove(&pv.name_any())),
            Write::CreatePv(manifest) => {
                let pv: PersistentVolume = self.stamped(serde_json::from_str(&manifest).unwrap());
                self.pvs.entry(pv.name_any()).or_insert(pv);
            }
            Write::PointClaim(claim, node) => {
                let claim = self.claims.get_mut(&claim.name_any());
                claim.into_iter().for_each(|it| {
                    _ = it.annotations_mut().insert(berth_model::keys::SELECTED_NODE.into(), node.to_string())
                });
            }
            Write::Evict(user) => self
                .pod
                .iter_mut()
                .filter(|pod| pod.user.uid == user.uid)
                .for_each(|pod| pod.user.is_terminating = true),
            Write::DeletePod(user, _) => _ = self.pod.take_if(|pod| pod.user.uid == user.uid && !pod.user.has_started),
            _ => {}
        }
    }

    fn is_mounted(&self, name: &String) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.user.has_started && pod.handles.contains(name))
    }

    /// As the agent's allocator does, from what its watch last showed.
    fn reconcile(&mut self, node: usize) {
        for (name, volume) in self.agents[node].known.clone() {
            let (is_mounted, agent, orders) =
                (self.is_mounted(&name), &mut self.agents[node], volume.spec.transfer.as_ref());
            let mut status = volume.status.clone().unwrap_or_default();
            if volume.spec.intent == Intent::Create && volume.phase() == Phase::Pending {
                agent.disks.entry(name.clone()).or_default();
            }
            match agent.disks.get_mut(&name) {
                _ if volume.spec.intent == Intent::Erase && is_mounted => continue,
                disk if volume.spec.intent == Intent::Erase => {
                    if volume.may_erase_data()
                        || disk.is_some_and(|disk| !disk.is_used || disk.seal == Some(Seal::Incoming))
                    {
                        agent.disks.remove(&name);
                    }
                    status.phase = Phase::Erased;
                }
                None => status.phase = Phase::Lost,
                Some(disk) => {
                    let wanted = orders.and_then(Transfer::seal);
                    if wanted != Some(Seal::Incoming) || !disk.is_used {
                        disk.seal = wanted;
                    }
                    (status.phase, status.sealed) = (Phase::Ready, disk.seal.is_some());
                    status.bytes = status.bytes.filter(|_| orders.is_some()).or(Some(volume.spec.bytes));
                }
            }
            if orders.is_none() {
                agent.progress.remove(&name);
            }
            status.transfer = orders
                .map(|orders| TransferStatus {
                    volume_move: orders.volume_move.clone(),
                    own: Peer { certificate: agent.starts.to_string(), ..Peer::default() },
                    progress: agent.progress.get(&name).cloned().unwrap_or_default(),
                })
                .map(Box::new);
            if !agent.is_cut_off
                && self.volumes.get(&name).is_some_and(|it| it.resource_version() == volume.resource_version())
            {
                self.edit_volume(&name, |volume| volume.status = Some(status));
            }
        }
    }

    /// One pass of each volume.
    fn send(&mut self) {
        for MovedVolume { from, to, .. } in self.plans() {
            let (from, to) = (from.to_string(), to.to_string());
            let (is_mounted, [source, target]) = (self.is_mounted(&from), &mut self.agents);
            let orders = |agent: &Agent, name, role, other: &Agent| {
                let orders =
                    agent.known.get(name).filter(|it| it.spec.intent != Intent::Erase)?.spec.transfer.clone()?;
                (orders.role == role && orders.peer.as_ref()?.certificate == other.starts.to_string()).then_some(orders)
            };
            let (Some(orders), Some(_)) =
                (orders(source, &from, Role::Send, target), orders(target, &to, Role::Receive, source))
            else {
                continue;
            };
            let (Some(original), Some(copy)) = (source.disks.get(&from), target.disks.get_mut(&to)) else { continue };
            let is_final = orders.stage == TransferStage::Final;
            if copy.seal == Some(Seal::Incoming)
                && !target.is_cut_off
                && (!is_final || (!is_mounted && original.seal == Some(Seal::Outgoing)))
            {
                // A live pass is torn.
                (copy.data, copy.is_used) = (if is_final { original.data } else { u64::MAX }, true);
                source.progress.insert(from, Progress { converged: true, verified: is_final, ..Progress::default() });
            }
        }
    }

    /// As a StatefulSet, the scheduler and a kubelet do.
    fn run_pod(&mut self) {
        let (has_lost_a_claim, count) = (self.has_lost_a_claim(), self.plans().len());
        let Some(Pod { user, handles }) = &mut self.pod else {
            let nodes = Vec::from_iter(self.pvs.values().filter_map(berth_k8s::pv::node).map(|node| node.name));
            if !has_lost_a_claim && nodes.len() == count && nodes.iter().all(|node| *node == nodes[0]) {
                self.version += 1;
                let (at, uid, node): (_, _, NodeName) =
                    (ObjectRef::new("ns", "db"), self.version.to_string(), nodes[0].clone());
                let user = User {
                    at,
                    uid,
                    node,
                    has_controller: true,
                    has_started: false,
                    is_ready: false,
                    is_terminating: false,
                };
                self.pod = Some(Pod { user, handles: self.pvs.values().map(handle).collect() });
            }
            return;
        };
        let disks = &mut self.agents[usize::from(user.node.as_str() == "b")].disks;
        let may_mount = |disk: &Disk| {
            disk.seal.is_none() || (self.flaw == Some(Flaw::SourceMounts) && disk.seal == Some(Seal::Outgoing))
        };
        if user.has_started {
            self.written += 1;
            handles.iter().for_each(|name| _ = disks.get_mut(name).map(|disk| disk.data = disk.data.wrapping_add(1)));
        } else if handles.iter().all(|name| disks.get(name).is_some_and(may_mount)) {
            (user.has_started, user.is_ready) = (true, true);
        }
        if user.is_terminating || has_lost_a_claim {
            self.pod = None;
        }
    }

    /// As Kubernetes and the rest of the provisioner do.
    fn reclaim(&mut self) {
        if self.pod.is_none() {
            self.claims.retain(|_, claim| claim.metadata.deletion_timestamp.is_none());
        }
        for (name, mut pv) in self.pvs.clone().into_iter().filter(|_| !self.is_retained).collect::<Vec<_>>() {
            match self.volumes.get(&handle(&pv)).map(LocalVolume::phase) {
                _ if self.claims.contains_key(&name) => {}
                _ if pv.metadata.deletion_timestamp.is_none() => {
                    pv.metadata.deletion_timestamp = now();
                    let pv = self.stamped(pv);
                    self.pvs.insert(name, pv);
                }
                None | Some(Phase::Erased) => drop(self.pvs.remove(&name)),
                Some(_) => self.edit_volume(&handle(&pv), |volume| volume.spec.intent = Intent::Erase),
            }
        }
        let handles = Vec::from_iter(self.pvs.values().map(handle));
        self.volumes.retain(|name, volume| volume.phase() != Phase::Erased || handles.contains(name));
    }

    /// What must hold at every moment.
    pub fn check(&self) -> Result<(), String> {
        let disk = |name: &str| self.agents.iter().find_map(|agent| agent.disks.get(name));
        for plan in self
            .plans()
            .iter()
            .filter(|plan| self.is_retained || self.claims.contains_key(plan.persistent_volume.as_str()))
        {
            let own = self.pvs.get(plan.persistent_volume.as_str()).map_or(plan.to.to_string(), handle);
            let has = disk(&own).map(|disk| disk.data);
            if has != Some(self.written) {
                return Err(format!("the volume is {own}, which has {has:?} of {} writes", self.written));
            }
            let writable = [&plan.from, &plan.to]
                .into_iter()
                .filter(|name| disk(name.as_str()).is_some_and(|it| it.is_used && it.seal.is_none()));
            if writable.count() > 1 {
                return Err(format!("both copies of {own} can be mounted"));
            }
        }
        Ok(())
    }

    /// What must hold in the end.
    pub fn is_settled(&self) -> Result<MovePhase, String> {
        let mut kept = Vec::from_iter(
            self.agents.iter().flat_map(|agent| &agent.disks).map(|(name, disk)| (name.clone(), disk.seal)),
        );
        kept.sort_by_key(|(name, _)| name.clone());
        let wanted = Vec::from_iter(self.pvs.values().map(|pv| (handle(pv), None)));
        let is_running = self.has_lost_a_claim() || self.pod.as_ref().is_some_and(|pod| pod.user.has_started);
        let is_quiet = self.late.is_empty() && self.decided.is_none() && self.volumes.len() == wanted.len();
        let has_reclaimed = self.is_retained || self.pvs.len() == self.claims.len();
        match self.object.phase() {
            phase if phase.is_over() && kept == wanted && is_running && is_quiet && has_reclaimed => Ok(phase),
            _ => Err(format!(
                "it does not settle: {:?} with {kept:?} for {wanted:?}",
                self.object.status.as_ref().map(|it| (it.phase, &it.message))
            )),
        }
    }
}
