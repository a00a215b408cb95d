//! Takes nodes away on paper: what data is only on them, and where it and their pods would go.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use berth_k8s::pv;
use berth_model::{Bytes, Driver, NodeName, ObjectRef, Replica, VolumeKey, VolumeRanking};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;
use serde::Serialize;

use super::{Task, Trial, new_claim};
use crate::{output::some_of, state::State};

/// Drivers whose PVs look like network volumes, though their data is on the cluster's own nodes.
const REPLICATED_ON_NODES: [&str; 5] = [
    "driver.longhorn.io",
    "io.openebs.csi-mayastor",
    "cstor.csi.openebs.io",
    "jiva.csi.openebs.io",
    "pxd.portworx.com",
];

/// Data that no node that stays has.
#[derive(Clone, Debug)]
pub struct Stranded {
    /// That of its PV, or its name on the disk.
    pub name: String,
    pub data: Data,
    pub node: NodeName,
    pub bytes: Bytes,
    pub claim: Option<ObjectRef>,
    pub driver: Driver,
    class: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Data {
    LocalVolume,
    OnlyReplica,
    Snapshot,
    /// It is on a disk, and has no PV.
    Unlisted,
}

enum Place {
    Here(Data, NodeName),
    Elsewhere,
    Unknown(&'static str),
}

impl Stranded {
    /// The claim that stands for it on paper.
    pub fn address(&self) -> ObjectRef {
        self.claim.clone().unwrap_or_else(|| ObjectRef::new("", &self.name))
    }
}

pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Whether it belongs to its node, as a DaemonSet's pod and a mirror pod do.
pub fn is_fixture(pod: &Pod) -> bool {
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || controller(pod).is_some_and(|it| it.kind == "DaemonSet")
}

/// The pod that its controller would make in its place.
pub fn successor(pod: &Pod, uid: String) -> Pod {
    // A binding is recorded under no manager, so a manager of this field wrote it when it made the pod.
    let mut managed = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    let names_its_node = managed.any(|fields| !fields.0["f:spec"]["f:nodeName"].is_null());
    let mut successor = Pod { status: None, ..pod.clone() };
    (successor.metadata.uid, successor.metadata.deletion_timestamp) = (Some(uid), None);
    let spec = successor.spec.get_or_insert_default();
    spec.node_name.take_if(|_| !names_its_node);
    // Admission has put the rules of its runtime class into the pod.
    spec.runtime_class_name = None;
    successor
}

impl Trial {
    /// These nodes take no more pods, and their pools no replicas.
    pub fn without(state: &State, nodes: &[String], are_gone: bool) -> Result<Self> {
        let mut state = state.clone();
        let reports = state.figures.iter_mut().flat_map(|figures| &mut figures.reports);
        reports
            .filter(|it| nodes.contains(&it.node))
            .flat_map(|it| &mut it.pools)
            .for_each(|pool| pool.cordoned = true);
        let mut trial = Self::new(&state)?;
        for node in nodes {
            state.node(node)?;
            if let Some(host) = trial.position_of(node).map(|position| trial.cluster.host_mut(position)) {
                (host.is_leaving, host.is_gone) = (true, are_gone);
            }
        }
        Ok(trial)
    }

    pub fn is_leaving(&self, node: &str) -> bool {
        self.position_of(node).is_some_and(|position| self.cluster.hosts()[position].is_leaving)
    }

    /// Less the ephemeral volumes of pods, which go with them. Also says what data may be there unseen.
    pub fn stranded(&self, state: &State) -> Result<(Vec<Stranded>, Vec<String>)> {
        let used =
            state.pods.iter().flat_map(|pod| berth_k8s::pod::claims(pod).into_iter().map(move |used| (used, pod)));
        let users =
            HashMap::<_, _>::from_iter(used.map(|(used, pod)| (used.at, (used.ephemeral, berth_k8s::pod::node(pod)))));
        let rankings = state.figures.iter().flat_map(|figures| &figures.replicas).cloned().map(VolumeRanking::try_from);
        let replicas =
            rankings.map(|it| it.map(|it| (it.volume, it.replicas))).collect::<Result<HashMap<_, _>, _>>()?;
        let (mut all, mut unseen, mut handles) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for volume in self.capture.volumes.values() {
            let claim = pv::bound_claim(volume).map(|link| link.at).filter(|at| self.capture.claims.contains_key(at));
            let (is_ephemeral, user) = claim.as_ref().and_then(|at| users.get(at)).copied().unwrap_or_default();
            let is_spent = is_ephemeral || !may_hold_data(volume);
            match self.place_of(volume, user, &replicas)? {
                _ if is_spent => {}
                Place::Elsewhere => continue,
                Place::Unknown(why) => unseen.entry(why).or_default().push(volume.name_any()),
                Place::Here(data, node) => {
                    let (bytes, class) = (pv::capacity(volume).unwrap_or_default(), pv::class(volume).map(Into::into));
                    all.push(Stranded {
                        name: volume.name_any(),
                        data,
                        node,
                        bytes,
                        claim,
                        driver: pv::driver(volume),
                        class,
                    });
                }
            }
            handles.extend(pv::csi(volume).map(|csi| csi.volume_handle.as_str()));
        }
        for ranking in self.capture.rankings.iter().filter(|ranking| self.is_leaving(ranking.node.as_str())) {
            for ranked in ranking.pools.iter().filter(|ranked| ranked.pool.driver == Driver::Local) {
                let loose = ranked.pool.volumes.iter().filter(|it| !it.unmade && !handles.contains(it.name.as_str()));
                all.extend(loose.map(|volume| Stranded {
                    name: volume.name.to_string(),
                    data: if volume.name.is_snapshot() { Data::Snapshot } else { Data::Unlisted },
                    node: ranking.node.clone(),
                    bytes: volume.bytes,
                    claim: None,
                    driver: Driver::Local,
                    class: ranked.classes.first().map(|class| class.name.to_string()),
                }));
            }
        }
        all.sort_by_key(Stranded::address);
        let unseen = unseen.into_iter().map(|(why, names)| format!("{why}: {}", some_of(names, 3)));
        Ok((all, unseen.collect()))
    }

    /// `user` is the node of a pod that has the volume.
    fn place_of(
        &self,
        volume: &PersistentVolume,
        user: Option<&str>,
        replicas: &HashMap<VolumeKey, Vec<Replica>>,
    ) -> Result<Place> {
        if let Some(replicated) = pv::replicated(volume) {
            let Some(replicas) = replicas.get(&replicated.key).filter(|all| !all.is_empty()) else {
                return Ok(Place::Unknown("it is not known where these volumes have their replicas"));
            };
            // A replica on a node that is down is not current, and may be the only one.
            let (here, others): (Vec<&Replica>, Vec<_>) =
                replicas.iter().partition(|it| self.is_leaving(it.node.as_str()));
            let only = here.first().filter(|_| !others.iter().any(|replica| replica.current));
            return Ok(only.map_or(Place::Elsewhere, |replica| Place::Here(Data::OnlyReplica, replica.node.clone())));
        }
        let is_host_path = volume.spec.as_ref().is_some_and(|spec| spec.host_path.is_some());
        let node = match (pv::node(volume), pv::affinity(volume)?) {
            _ if pv::csi(volume).is_some_and(|csi| REPLICATED_ON_NODES.contains(&csi.driver.as_str())) => {
                return Ok(Place::Unknown(
                    "the driver of these volumes keeps replicas on nodes, and Berth does not know which",
                ));
            }
            (Some(node), _) if self.position_of(node.name.as_str()).is_some() => Some(node.name),
            (_, Some(terms)) => {
                let mut reaching =
                    self.cluster.hosts().iter().filter(|it| terms.matches_node(it.name.as_str(), &it.labels));
                reaching
                    .clone()
                    .all(|host| host.is_leaving)
                    .then(|| reaching.next().map(|host| host.name.clone()))
                    .flatten()
            }
            _ if is_host_path && user.is_none() => return Ok(Place::Unknown("these hostPath volumes name no node")),
            _ => user.filter(|_| is_host_path).map(Into::into),
        };
        Ok(node
            .filter(|node| self.is_leaving(node.as_str()))
            .map_or(Place::Elsewhere, |node| Place::Here(Data::LocalVolume, node)))
    }

    /// Gives the data new claims. The tasks are the pods that must go elsewhere, and then the data that none of them uses.
    pub fn displace(&mut self, state: &State, stranded: &[Stranded]) -> Result<Vec<Task>> {
        let mut unused = HashMap::new();
        for data in stranded {
            match &data.claim {
                Some(at) => self.unbind(at),
                None => self.create_claim(new_claim(
                    &data.address(),
                    Some(data.class.clone().unwrap_or_default()),
                    data.bytes,
                )),
            }
            unused.insert(data.address(), true);
        }
        let mut tasks = Vec::new();
        for pod in state.pods.iter().filter(|pod| !berth_k8s::pod::has_ended(pod) && !is_fixture(pod)) {
            let claims =
                Vec::from_iter(berth_k8s::pod::claims(pod).into_iter().filter(|it| unused.contains_key(&it.at)));
            let is_there = berth_k8s::pod::node(pod).is_some_and(|node| self.is_leaving(node));
            let returns = controller(pod).is_some() && pod.metadata.deletion_timestamp.is_none();
            if !claims.is_empty() || (is_there && returns) {
                unused.extend(claims.into_iter().map(|claim| (claim.at, false)));
                let successor = successor(pod, self.invent_uid());
                tasks.push(self.task_for_pod(&successor)?);
            } else if is_there {
                self.evict(&berth_k8s::address(&pod.metadata));
            }
        }
        tasks.sort_by_key(|task| std::cmp::Reverse(task.wants.priority));
        for at in stranded.iter().map(Stranded::address).filter(|at| unused[at]) {
            tasks.push(self.task_for_claim(&at)?);
        }
        Ok(tasks)
    }
}

/// A disk that an admin offers and nobody has claimed is empty, and one that is being erased is as good as gone.
fn may_hold_data(volume: &PersistentVolume) -> bool {
    match pv::phase(volume) {
        "Available" | "Pending" => pv::csi(volume).is_some() || pv::claim(volume).is_some(),
        "Released" | "Failed" => !(pv::is_erased_on_release(volume) && pv::is_provisioned(volume)),
        _ => true,
    }
}
