//! Which volumes move together, and where to.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use berth_crds::{Intent, Layout, LocalVolume, MovedVolume, Phase, VolumeMoveSpec};
use berth_filters::{Prospect, Wants};
use berth_model::{Bytes, NodeName, NodeSelector, ObjectRef, Pool, PoolKind, PvName, VolumeName};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    choice::objection,
    claim::Claim,
    cluster::Cluster,
    local::room::{Request, Room},
    pv::Pv,
    snapshots::placement,
};

const REFUSALS_SHOWN: usize = 4;

#[derive(Debug, PartialEq)]
pub enum NoPlan {
    Refused(String),
    NotYet(String),
    /// It has left the copy that it was to leave.
    Done,
}

pub struct Plan {
    pub volumes: Vec<MovedVolume>,
    pub pods: Vec<Pod>,
}

/// Plans moves off one node. Each takes its room, so that the next is weighed against what is left.
pub struct Planner<'a> {
    pub cluster: &'a Cluster,
    pub spec: &'a VolumeMoveSpec,
    /// For the names of the new copies.
    pub number: u32,
    pub source: &'a NodeName,
    /// Those on the source or on no node.
    pub pods: &'a [Pod],
    /// By PV: the nodes that other drivers' volumes allow.
    pub ties: &'a HashMap<PvName, NodeSelector>,
    /// The pods that other moves will bring to each node.
    pub coming: Vec<(NodeName, Arc<Wants>)>,
    pub rooms: HashMap<NodeName, Room>,
}

struct Traveller<'a> {
    pv: &'a Pv,
    volume: &'a LocalVolume,
    claim: Option<&'a Claim>,
}

/// The node to leave, and the PVs that are named.
pub fn origin(cluster: &Cluster, spec: &VolumeMoveSpec) -> Result<(NodeName, Vec<PvName>), NoPlan> {
    if let Some(origin) = &spec.all_of {
        let node = NodeName::from(origin.node.as_str());
        let pools = Vec::from_iter(cluster.pools(&node).iter().filter(|pool| origin.has_pool(pool.name.as_str())));
        if pools.is_empty() {
            return Err(NoPlan::Refused(format!("node {node} reports no such pool of Berth's")));
        }
        let names = BTreeSet::from_iter(pools.iter().flat_map(|pool| &pool.volumes).map(|volume| &volume.name));
        let is_staying = |name: &&VolumeName| cluster.volume(name).is_none_or(|it| it.spec.intent != Intent::Erase);
        return Ok((node, names.into_iter().filter(is_staying).map(VolumeName::pv).collect()));
    }
    let name = subject(cluster, spec)?;
    if spec.leave.as_ref().is_some_and(|copy| cluster.pv(&name).is_none_or(|pv| pv.handle.as_str() != copy)) {
        return Err(NoPlan::Done);
    }
    Ok((traveller(cluster, &name)?.volume.spec.node.clone(), vec![name]))
}

/// The PV that the move names.
pub fn subject(cluster: &Cluster, spec: &VolumeMoveSpec) -> Result<PvName, NoPlan> {
    let Some(named) = &spec.claim else { return Ok(spec.volume.clone().unwrap_or_default().into()) };
    let at = ObjectRef::new(&named.namespace, &named.name);
    let claim = cluster.claim_at(&at).ok_or_else(|| NoPlan::Refused(format!("there is no claim {at}")))?;
    claim.bound_to.clone().ok_or_else(|| NoPlan::Refused(format!("claim {at} has no volume yet")))
}

pub fn ensure_replaced<'p>(spec: &VolumeMoveSpec, pods: impl IntoIterator<Item = &'p Pod>) -> Result<(), NoPlan> {
    let is_lost = |pod: &&Pod| !spec.force && workload(pod).is_none() && berth_k8s::pod::node(pod).is_some();
    let Some(at) = pods.into_iter().find(is_lost).map(|pod| berth_k8s::address(&pod.metadata)) else { return Ok(()) };
    Err(NoPlan::Refused(format!("pod {at} has no controller, and would not come back. Stop it, or move with force")))
}

fn traveller<'a>(cluster: &'a Cluster, name: &PvName) -> Result<Traveller<'a>, NoPlan> {
    let refuse = |why: &str| NoPlan::Refused(format!("volume {name} {why}"));
    if cluster.transferring().any(|volume| volume.volume_name().pv() == *name && volume.spec.intent != Intent::Erase) {
        return Err(NoPlan::NotYet(format!("volume {name} is part of another move")));
    }
    let pv = cluster
        .pv(name)
        .filter(|pv| pv.place.is_some())
        .ok_or_else(|| refuse("has no PersistentVolume that Berth's local driver made"))?;
    let facts = cluster.facts(&pv.handle);
    let volume = cluster.volume(&pv.handle).filter(|it| it.spec.intent == Intent::Keep && !pv.deleting);
    let volume = volume.ok_or_else(|| refuse("is being made or deleted"))?;
    let claim = pv.claim.as_ref().and_then(|claim| cluster.claim(&VolumeName::for_claim(&claim.uid)));
    if facts.aliased {
        Err(refuse("has a second PersistentVolume, which would be left without data"))
    } else if let Some(trouble) = facts.presence.trouble() {
        Err(refuse(&format!("is on node {}, which {trouble}", volume.spec.node)))
    } else if volume.phase() != Phase::Ready {
        Err(refuse(&format!("is not whole: {}", volume.message())))
    } else if volume.spec.transfer.is_some() {
        Err(NoPlan::NotYet(format!("volume {name} is being copied")))
    } else if claim.is_some_and(|claim| claim.deleting) {
        Err(refuse("has a claim that is being deleted"))
    } else {
        Ok(Traveller { pv, volume, claim })
    }
}

/// The pod's controller, as `NAMESPACE/KIND/NAME`.
pub fn workload(pod: &Pod) -> Option<String> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    Some(format!("{}/{}/{}", pod.namespace().unwrap_or_default(), owner.kind, owner.name))
}

/// As its successor will be, with no node yet.
pub fn wants(pod: &Pod) -> Option<Arc<Wants>> {
    let mut pod = pod.clone();
    pod.spec.iter_mut().for_each(|spec| spec.node_name = None);
    Wants::of(&pod).ok().map(Arc::new)
}

/// The PVs of the pod's claims that outlast it.
pub fn pvs_of<'a>(cluster: &'a Cluster, pod: &Pod) -> impl Iterator<Item = &'a PvName> + use<'a> {
    let lasting = berth_k8s::pod::claims(pod).into_iter().filter(|claim| !claim.ephemeral);
    lasting.filter_map(|claim| cluster.claim_at(&claim.at)?.bound_to.as_ref())
}

impl<'a> Planner<'a> {
    pub fn plan(&mut self, name: &PvName) -> Result<Plan, NoPlan> {
        if self.spec.dry_run && VolumeName::from(name.as_str()).is_snapshot() {
            return self.plan_snapshot(name);
        }
        let first = traveller(self.cluster, name)?;
        let is_its_own = |pod: &Pod| {
            berth_k8s::pod::claims(pod)
                .iter()
                .any(|it| it.ephemeral && first.claim.is_some_and(|claim| claim.at == it.at))
        };
        if let Some(pod) = self.pods.iter().find(|pod| is_its_own(pod)) {
            return Err(NoPlan::Refused(format!("volume {name} is ephemeral, and goes with pod {}", pod.name_any())));
        }
        let spec = self.spec;
        let may_stay = spec.leave.is_some() || spec.all_of.is_some() || spec.class.is_some() || spec.pool.is_some();
        let nodes = match &spec.node {
            Some(node) => vec![NodeName::from(node.as_str())],
            None => self.cluster.reporting_nodes().filter(|node| may_stay || *node != self.source).cloned().collect(),
        };
        let (alone, together) = (BTreeSet::from([name]), self.companions(name));
        let pods = self.users(&together);
        ensure_replaced(spec, pods.iter().copied())?;
        let prospects = Vec::from_iter(
            pods.iter().filter_map(|pod| Some((*pod, self.cluster.prospects_beside(&*wants(pod)?, &self.coming)))),
        );
        let (mut best, mut refusals) = (None::<(_, Room, Vec<MovedVolume>)>, BTreeSet::new());
        for node in nodes {
            let is_staying = node == *self.source;
            let names = if is_staying { &alone } else { &together };
            let travellers = names.iter().map(|name| traveller(self.cluster, name)).collect::<Result<Vec<_>, _>>()?;
            let unfit = prospects.iter().find_map(|(pod, prospects)| self.unfitness(pod, prospects.on(&node), &node));
            match unfit.map_or_else(|| self.place(&node, travellers), Err) {
                Ok((left, room, volumes)) => {
                    // To stay spares the pod's other volumes.
                    let rank = (is_staying, left, std::cmp::Reverse(node));
                    best = best.filter(|(other, ..)| *other > rank).or(Some((rank, room, volumes)));
                }
                Err(why) => _ = refusals.insert(format!("node {node} {why}")),
            }
        }
        let Some(((is_staying, _, std::cmp::Reverse(node)), room, volumes)) = best else {
            let (shown, more) = (
                Vec::from_iter(refusals.iter().take(REFUSALS_SHOWN).cloned()),
                refusals.len().saturating_sub(REFUSALS_SHOWN),
            );
            let why = if shown.is_empty() { "no other node has a pool".into() } else { shown.join("; ") };
            let more = if more > 0 { format!("; and so do {more} more") } else { String::new() };
            return Err(NoPlan::Refused(format!("volume {name} can go nowhere: {why}{more}")));
        };
        let pods = if is_staying { self.users(&alone) } else { pods };
        self.coming.extend(pods.iter().filter(|_| !is_staying).filter_map(|pod| Some((node.clone(), wants(pod)?))));
        self.rooms.insert(node, room);
        Ok(Plan { volumes, pods: pods.into_iter().cloned().collect() })
    }

    /// Only to say whether it fits: a snapshot leaves an evacuated pool with no move.
    fn plan_snapshot(&mut self, handle: &PvName) -> Result<Plan, NoPlan> {
        let refuse = || NoPlan::Refused(format!("snapshot {handle} is not whole, or no VolumeSnapshotContent has it"));
        let (volume, origin) = (self.cluster.snapshot(&handle.as_str().into()).ok_or_else(refuse)?, &self.spec.all_of);
        let is_left = |pool: &Pool| origin.as_ref().is_some_and(|origin| origin.has_pool(pool.name.as_str()));
        let spec = placement::of_moved(self.cluster, volume, &mut self.rooms, is_left).map_err(NoPlan::Refused)?;
        let (from, pool) =
            (volume.volume_name(), self.cluster.pools(&spec.node).iter().find(|it| it.id == spec.pool_id));
        let moved = MovedVolume {
            persistent_volume: handle.clone(),
            claim: None,
            to: from.copy(from.copy_number() + 1),
            from,
            pool: pool.map(|pool| pool.name.to_string()).unwrap_or_default(),
            node: spec.node,
            pool_id: spec.pool_id,
            bytes: spec.bytes,
            layout: None,
            origin: None,
            replacement: None,
        };
        Ok(Plan { volumes: vec![moved], pods: Vec::new() })
    }

    fn users(&self, pvs: &BTreeSet<&PvName>) -> Vec<&'a Pod> {
        self.pods.iter().filter(|pod| pvs_of(self.cluster, pod).any(|name| pvs.contains(name))).collect()
    }

    /// It, and every volume on the source that shares a pod with it or with one of those.
    fn companions<'n>(&self, name: &'n PvName) -> BTreeSet<&'n PvName>
    where
        'a: 'n,
    {
        let mut all = BTreeSet::from([name]);
        loop {
            let (known, theirs) = (all.len(), self.users(&all).into_iter().flat_map(|pod| pvs_of(self.cluster, pod)));
            for name in theirs.filter(|name| self.is_on_source(name)) {
                all.insert(name);
            }
            if all.len() == known {
                return all;
            }
        }
    }

    /// A pod that waits may have volumes on several nodes. One whose node is not known is taken along, and refused.
    fn is_on_source(&self, name: &PvName) -> bool {
        let node = |pv: &Pv| self.cluster.volume(&pv.handle).map(|volume| &volume.spec.node);
        self.cluster.pv(name).is_some_and(|pv| node(pv).is_none_or(|node| node == self.source))
    }

    /// As the end of a sentence about the node.
    fn unfitness(
        &self,
        pod: &Pod,
        prospect: Result<Prospect, berth_filters::Obstacle>,
        node: &NodeName,
    ) -> Option<String> {
        let (at, labels) = (berth_k8s::address(&pod.metadata), self.cluster.nodes.get(node)?.labels());
        let is_tied =
            |name: &&PvName| self.ties.get(*name).is_some_and(|nodes| !nodes.matches_node(node.as_str(), labels));
        match (prospect, pvs_of(self.cluster, pod).find(is_tied)) {
            (_, Some(other)) => Some(format!("cannot reach volume {other}, which pod {at} has too")),
            (Err(obstacle), _) => Some(format!("cannot run pod {at}: {obstacle}")),
            (Ok(Prospect::Now), _) => None,
            (Ok(_), _) => Some(format!("cannot run pod {at} now, for want of CPU, memory or the like")),
        }
    }

    /// Returns the room that would be left for the largest one's class, and all that would be left.
    fn place(
        &self,
        node: &NodeName,
        mut travellers: Vec<Traveller<'_>>,
    ) -> Result<(Bytes, Room, Vec<MovedVolume>), String> {
        let cluster = self.cluster;
        if !cluster.nodes.takes_volumes(node) {
            return Err(if cluster.nodes.get(node).is_none() {
                "does not exist"
            } else {
                "is cordoned or not ready, or has no live agent"
            }
            .into());
        }
        let mut room =
            self.rooms.get(node).cloned().unwrap_or_else(|| Room::on(cluster, node).less_plans(cluster, node));
        travellers.sort_by_key(|it| std::cmp::Reverse(it.bytes()));
        let (mut left, mut volumes) = (None, Vec::new());
        for it in travellers {
            let name = self.spec.class.as_deref().map(Into::into).or(it.pv.class.clone()).unwrap_or_default();
            let class = cluster
                .class(&name)
                .ok_or_else(|| format!("has no pool of class {name:?}, which is not one of Berth's local driver"))?;
            objection(cluster, class, node).map_or(Ok(()), Err)?;
            let layout = it
                .volume
                .status
                .as_ref()
                .and_then(|status| status.layout)
                .filter(|layout| *layout == Layout::Directory);
            let request = Request {
                class: class.placement.as_ref().map_err(|error| format!("has no pool of class {name}: {error}"))?,
                bytes: it.bytes(),
                block: false,
            };
            let is_allowed = |pool: &Pool| {
                let has_its_form =
                    if layout.is_some() { pool.kind == PoolKind::Directory } else { pool.makes_devices() };
                let is_left = *node == *self.source && (pool.id == it.volume.spec.pool_id || self.is_evacuated(pool));
                has_its_form && !is_left && self.spec.pool.as_ref().is_none_or(|name| pool.name.as_str() == name)
            };
            let (pool, bytes) =
                room.place(request, is_allowed).map_err(|refusal| format!("refused {}: {refusal}", it.pv.name))?;
            let to =
                [0, 1].map(|step| it.pv.handle.copy(self.number + step)).into_iter().find(|name| *name != it.pv.handle);
            volumes.push(MovedVolume {
                persistent_volume: it.pv.name.clone(),
                claim: it.claim.map(Claim::reference),
                from: it.pv.handle.clone(),
                to: to.unwrap_or_default(),
                node: node.clone(),
                pool_id: pool.id.clone(),
                pool: pool.name.to_string(),
                bytes,
                layout,
                origin: None,
                replacement: None,
            });
            left.get_or_insert(room.left_for(&request));
        }
        Ok((left.unwrap_or_default(), room, volumes))
    }

    /// By the evacuation that is being planned, which has closed no pool yet.
    fn is_evacuated(&self, pool: &Pool) -> bool {
        self.spec.all_of.as_ref().is_some_and(|origin| origin.has_pool(pool.name.as_str()))
    }
}

impl Traveller<'_> {
    /// A growth that is asked for is made on the way.
    fn bytes(&self) -> Bytes {
        let has = self.volume.status.as_ref().and_then(|status| status.bytes);
        [has, self.claim.and_then(|claim| claim.size.wanted)]
            .into_iter()
            .flatten()
            .max()
            .unwrap_or(self.volume.spec.bytes)
    }
}
