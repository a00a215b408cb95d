//! Any driver that publishes CSIStorageCapacity, for those of its classes that have opted in.

mod capacity;
mod labels;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_model::{Class, ClassName, Driver, Labels, MultiMap, NodeName, ObjectRef};
use berth_runtime::{Change, Service, watch};
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::storage::v1::CSIStorageCapacity;
use kube::{Api, runtime::watcher};

use self::{
    capacity::{Capacity, Topology},
    labels::LabelIndex,
};
use super::{Finding, Observation, Source};
use crate::cluster::{Cluster, ClusterNode};

const NOT_OUR_OWN: &str = "csi.storage.k8s.io/managed-by!=berth";

pub struct CsiCapacities;

impl Source for CsiCapacities {
    fn observe(&self, service: &Service, cluster: &mut Cluster) -> BoxStream<'static, Observation> {
        let objects = watch(Api::all(service.kube()), watcher::Config::default().labels(NOT_OUR_OWN));
        let inputs = stream::select_all([
            objects.map(|change| Input::Object(Box::new(change))).boxed(),
            cluster.nodes().map(Input::Node).boxed(),
            cluster.classes().map(Input::Class).boxed(),
        ]);
        let mut state = State::default();
        inputs.flat_map(move |input| stream::iter(state.step(input))).boxed()
    }
}

enum Input {
    Object(Box<Change<CSIStorageCapacity>>),
    Node(Change<Arc<ClusterNode>>),
    Class(Change<Arc<Class>>),
}

#[derive(Default)]
struct State {
    nodes: LabelIndex,
    opted_in: HashSet<ClassName>,
    /// The name of each object's topology.
    objects: HashMap<ObjectRef, String>,
    segments: HashMap<String, Segment>,
    /// The topologies that each report is made of.
    reports: MultiMap<NodeName, String>,
    /// Topologies whose report must be worked out again.
    changed: BTreeSet<String>,
    objects_synced: bool,
    nodes_synced: bool,
    classes_synced: bool,
}

/// The objects of one topology.
struct Segment {
    topology: Topology,
    capacities: BTreeMap<ObjectRef, Capacity>,
    /// `None` while no class of its objects has opted in.
    report: Option<NodeName>,
}

impl State {
    fn step(&mut self, input: Input) -> Vec<Observation> {
        let was_synced = self.is_synced();
        match input {
            Input::Object(change) => match *change {
                Change::Applied(object) => self.add_object(&object),
                Change::Deleted(object) => self.remove_object(&object),
                Change::Synced => self.objects_synced = true,
            },
            Input::Node(Change::Applied(node)) => self.set_node(&node.name, Some(&node.labels)),
            Input::Node(Change::Deleted(node)) => self.set_node(&(*node.name).into(), None),
            Input::Node(Change::Synced) => self.nodes_synced = true,
            Input::Class(Change::Applied(class)) => self.set_class(class.name.clone(), class.driver == Driver::Other),
            Input::Class(Change::Deleted(class)) => self.set_class((*class.name).into(), false),
            Input::Class(Change::Synced) => self.classes_synced = true,
        }
        if !self.is_synced() {
            return Vec::new();
        }
        let mut observations = self.announce();
        observations.extend((!was_synced).then_some(Observation::Synced));
        observations
    }

    fn is_synced(&self) -> bool {
        self.objects_synced && self.nodes_synced && self.classes_synced
    }

    fn add_object(&mut self, object: &CSIStorageCapacity) {
        let address = berth_k8s::address(&object.metadata);
        self.remove_object(&address);
        let (topology, capacity) = capacity::read(object);
        let name = topology.name.clone();
        let new = Segment { topology, capacities: BTreeMap::new(), report: None };
        self.segments.entry(name.clone()).or_insert(new).capacities.insert(address.clone(), capacity);
        self.objects.insert(address, name.clone());
        self.changed.insert(name);
    }

    fn remove_object(&mut self, address: &ObjectRef) {
        let Some(name) = self.objects.remove(address) else { return };
        if let Some(segment) = self.segments.get_mut(&name) {
            segment.capacities.remove(address);
        }
        self.changed.insert(name);
    }

    fn set_node(&mut self, node: &NodeName, labels: Option<&Labels>) {
        if self.nodes.get(node) == labels {
            return;
        }
        let former = self.nodes.set(node, labels);
        // Before that every topology is marked already, and a class that opts in marks them all.
        if self.is_synced() && !self.opted_in.is_empty() {
            let topologies = self.segments.values().map(|segment| &segment.topology);
            let affected = topologies.filter(|topology| topology.selects(former.as_ref()) != topology.selects(labels));
            self.changed.extend(affected.map(|topology| topology.name.clone()));
        }
    }

    fn set_class(&mut self, class: ClassName, opted_in: bool) {
        if if opted_in { self.opted_in.insert(class) } else { self.opted_in.remove(&class) } {
            self.changed.extend(self.segments.keys().cloned());
        }
    }

    /// A pool that moves leaves its old report first, so that it is never in two.
    fn announce(&mut self) -> Vec<Observation> {
        let (mut left, mut entered) = (BTreeSet::new(), BTreeSet::new());
        for name in std::mem::take(&mut self.changed) {
            let Some(mut segment) = self.segments.remove(&name) else { continue };
            if let Some(report) = segment.report.take() {
                self.reports.remove(&report, &name);
                left.insert(report);
            }
            if segment.capacities.values().any(|capacity| self.opted_in.contains(&capacity.class)) {
                let report = match self.nodes.select(&segment.topology).take(2).collect::<Vec<_>>()[..] {
                    [node] => node.clone(),
                    _ => format!("shared/{name}").into(),
                };
                self.reports.insert(&report, &name);
                entered.insert(report.clone());
                segment.report = Some(report);
            }
            if !segment.capacities.is_empty() {
                self.segments.insert(name, segment);
            }
        }
        let reports = left.difference(&entered).chain(&entered);
        reports.map(|report| Observation::Node(report.clone(), self.finding(report))).collect()
    }

    fn finding(&self, report: &NodeName) -> Finding {
        let mut finding = Finding::default();
        let segments = self.reports.get(report).filter_map(|name| self.segments.get(name));
        for Segment { topology, capacities, .. } in segments {
            let selects_a_node = self.nodes.select(topology).next().is_some();
            let mut capacities: Vec<_> =
                capacities.iter().filter(|(_, capacity)| self.opted_in.contains(&capacity.class)).collect();
            capacities.sort_by_key(|(_, capacity)| Reverse(capacity.created.clone()));
            let mut classes = HashSet::new();
            for (object, capacity) in capacities {
                let cause = match &capacity.pool {
                    Err(cause) => cause,
                    Ok(_) if !selects_a_node => "its nodeTopology matches no Node",
                    Ok(_) if !classes.insert(&capacity.class) => "a newer one has its class and nodeTopology",
                    Ok(pool) => {
                        finding.pools.push(pool.clone());
                        continue;
                    }
                };
                finding.faults.push(format!("CSIStorageCapacity {object} is set aside: {cause}"));
            }
            if self.nodes.get(report).is_none() && !finding.pools.is_empty() {
                finding.facts.shared_by.clone_from(&topology.selector);
            }
        }
        finding
    }
}
