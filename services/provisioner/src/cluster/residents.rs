//! The pods on each node, which decide where else a pod can run.
//!
//! Only moves, and claims that meet no scheduler, need them, so they are not watched until there is one.

use std::{collections::HashMap, sync::Arc};

use berth_filters::{Obstacle, Prospect, Wants};
use berth_model::{NodeName, ObjectRef, VolumeName};

use super::Cluster;
use crate::claim::PendingPod;

#[derive(Default)]
pub struct Residents {
    pods: HashMap<ObjectRef, (NodeName, Arc<Wants>)>,
    is_listed: bool,
}

/// One pod's, on each node.
pub struct Prospects(HashMap<NodeName, Result<Prospect, Obstacle>>);

impl Prospects {
    /// What cannot be read is not held against a node.
    pub fn on(&self, node: &NodeName) -> Result<Prospect, Obstacle> {
        self.0.get(node).cloned().unwrap_or(Ok(Prospect::Later))
    }

    /// The least that is worth a volume. If no node is large enough, the scheduler may be ignoring that resource.
    pub fn least(&self) -> Prospect {
        self.0.values().flatten().copied().max().unwrap_or(Prospect::Later).min(Prospect::Later)
    }
}

impl Cluster {
    pub fn set_resident(&mut self, at: ObjectRef, pod: Option<(NodeName, Wants)>) -> Vec<VolumeName> {
        let Some((node, wants)) = pod else {
            return self.residents.pods.remove(&at).map_or(Vec::new(), |(_, gone)| self.kept_apart_from(&gone));
        };
        self.residents.pods.insert(at, (node, wants.into()));
        Vec::new()
    }

    /// The claims that wait for a node, and may have one once this pod has gone.
    pub(super) fn kept_apart_from(&self, gone: &Wants) -> Vec<VolumeName> {
        let cluster = berth_filters::Cluster::of(Vec::new());
        let is_kept_apart = |name: &&VolumeName| {
            let pods = self.claim(name).into_iter().flat_map(|claim| self.pods_using(claim));
            pods.filter_map(|pod| pod.wants.as_ref()).any(|wants| cluster.keeps_apart(wants, gone))
        };
        self.short_of_room.iter().filter(is_kept_apart).cloned().collect()
    }

    pub fn residents_listed(&mut self) -> Vec<VolumeName> {
        self.residents.is_listed = true;
        Vec::from_iter(self.room_changed())
    }

    pub fn knows_residents(&self) -> bool {
        self.residents.is_listed
    }

    /// A pod that waits counts as a resident of the node that its volumes leave it.
    pub fn prospects(&self, pod: &PendingPod) -> Prospects {
        pod.wants.as_ref().map_or(Prospects(HashMap::new()), |wants| self.prospects_beside(wants, &[]))
    }

    /// With these pods too, which moves will bring to these nodes.
    pub fn prospects_beside(&self, wants: &Wants, coming: &[(NodeName, Arc<Wants>)]) -> Prospects {
        let mut hosts = HashMap::<_, _>::from_iter(self.nodes.hosts().map(|host| (&host.name, host.clone())));
        let waiting = self.pods.iter().filter(|(at, _)| !self.residents.pods.contains_key(at));
        let expected = waiting.filter_map(|(_, other)| Some((self.destination(other)?, other.wants.as_ref()?)));
        let present = self.residents.pods.values().chain(coming).map(|(node, other)| (node, other));
        for (node, other) in present.chain(expected).filter(|(_, other)| other.at != wants.at) {
            hosts.entry(node).and_modify(|host| host.admit(other.clone()));
        }
        let cluster = berth_filters::Cluster::of(hosts.into_values().collect());
        Prospects(cluster.hosts().iter().map(|host| host.name.clone()).zip(cluster.prospects(wants)).collect())
    }

    fn destination<'a>(&'a self, pod: &'a PendingPod) -> Option<&'a NodeName> {
        let node_of = |name| self.node_of(name).or_else(|| Some(&self.volume(name)?.spec.node));
        pod.node.as_ref().or_else(|| self.volumes_of(pod).find_map(node_of))
    }
}
