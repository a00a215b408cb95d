//! Where another driver cannot be reporting. Its objects have no heartbeat, but the kubelet has one, and says which
//! drivers are registered with it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_model::{Driver, NodeName, drivers::Reporting};
use berth_runtime::{Change, Service, watch};
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::storage::v1::CSINode;
use kube::{Api, ResourceExt};

use super::{Finding, Observation, Source};
use crate::cluster::{Cluster, ClusterNode};

pub struct CsiNodes;

impl Source for CsiNodes {
    fn observe(&self, service: &Service, cluster: &mut Cluster) -> BoxStream<'static, Observation> {
        let registrations = watch(Api::all(service.kube()), Default::default());
        let registrations = registrations.map(|change| Input::Registration(Box::new(change)));
        let mut state = State::default();
        let inputs = stream::select(registrations, cluster.nodes().map(Input::Node));
        inputs.flat_map(move |input| stream::iter(state.step(input))).boxed()
    }
}

enum Input {
    Node(Change<Arc<ClusterNode>>),
    Registration(Box<Change<CSINode>>),
}

#[derive(Default)]
struct State {
    unreachable: HashSet<NodeName>,
    registered: HashMap<NodeName, BTreeSet<Driver>>,
    /// A driver that no kubelet has ever listed may go by another name, so its absence proves nothing.
    seen: BTreeSet<Driver>,
    nodes_synced: bool,
    registrations_synced: bool,
}

impl State {
    fn step(&mut self, input: Input) -> Vec<Observation> {
        let was_synced = self.is_synced();
        let changed = match input {
            Input::Node(Change::Applied(node)) => self.set_unreachable(node.name.clone(), node.is_unreachable),
            Input::Node(Change::Deleted(node)) => self.set_unreachable((*node.name).into(), false),
            Input::Node(Change::Synced) => {
                self.nodes_synced = true;
                Vec::new()
            }
            Input::Registration(change) => match *change {
                Change::Applied(object) => self.register(&object),
                Change::Deleted(object) => Vec::from_iter(self.registered.remove_entry(&*object.name).map(|it| it.0)),
                Change::Synced => {
                    self.registrations_synced = true;
                    Vec::new()
                }
            },
        };
        let findings = changed.into_iter().map(|node| {
            let finding = Finding { silent: self.silent_on(&node), ..Finding::default() };
            Observation::Node(node, finding)
        });
        findings.chain((self.is_synced() && !was_synced).then_some(Observation::Synced)).collect()
    }

    fn is_synced(&self) -> bool {
        self.nodes_synced && self.registrations_synced
    }

    fn set_unreachable(&mut self, node: NodeName, is_unreachable: bool) -> Vec<NodeName> {
        let is_news =
            if is_unreachable { self.unreachable.insert(node.clone()) } else { self.unreachable.remove(&node) };
        Vec::from_iter(is_news.then_some(node))
    }

    fn register(&mut self, object: &CSINode) -> Vec<NodeName> {
        let named = object.spec.drivers.iter().filter_map(|driver| Driver::named(&driver.name));
        let drivers = BTreeSet::from_iter(named.filter(|driver| driver.rules().reporting == Reporting::NodePlugin));
        let (node, has_new_driver) = (NodeName::from(object.name_any()), !drivers.is_subset(&self.seen));
        self.seen.extend(&drivers);
        self.registered.insert(node.clone(), drivers);
        if has_new_driver { self.registered.keys().cloned().collect() } else { vec![node] }
    }

    fn silent_on(&self, node: &NodeName) -> Vec<Driver> {
        if self.unreachable.contains(node) {
            return Driver::without_heartbeat().collect();
        }
        self.registered.get(node).into_iter().flat_map(|drivers| self.seen.difference(drivers)).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;

    fn registration(node: &str, drivers: &[&str]) -> Input {
        let drivers = Vec::from_iter(drivers.iter().map(|name| json!({"name": name, "nodeID": node})));
        let object = from_value(json!({"metadata": {"name": node}, "spec": {"drivers": drivers}})).unwrap();
        Input::Registration(Box::new(Change::Applied(object)))
    }

    fn ready(status: &str) -> Input {
        let node = json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": status}]}});
        Input::Node(Change::Applied(Arc::new(from_value::<Node>(node).unwrap().into())))
    }

    #[test]
    fn a_driver_is_silent_only_on_the_kubelets_word_or_without_a_kubelet() {
        let mut state = State::default();
        let mut silent_on_a = |input| {
            state.step(input).into_iter().find_map(|observation| match observation {
                Observation::Node(node, finding) if node.as_str() == "a" => Some(finding.silent),
                _ => None,
            })
        };
        assert_eq!(silent_on_a(registration("a", &["disks.example.com"])), Some(vec![]));
        assert_eq!(silent_on_a(registration("b", &["topolvm.cybozu.com"])), Some(vec![Driver::TopoLvm]));
        assert_eq!(silent_on_a(registration("a", &["topolvm.io"])), Some(vec![]));
        assert_eq!(silent_on_a(ready("False")), None, "a kubelet that says so is alive");
        assert_eq!(silent_on_a(ready("Unknown")), Some(vec![Driver::OpenEbsLvm, Driver::TopoLvm, Driver::Other]));
        assert_eq!(silent_on_a(ready("True")), Some(vec![]));
    }
}
