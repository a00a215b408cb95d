//! Which nodes hold volumes, with or without pods.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use berth_model::{Class, ClassName, Driver, MultiMap, NodeName, NodeReport, PvName};
use berth_runtime::Change;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{Due, rules};
use crate::cluster::ClusterNode;

/// How a PV names its node.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Tie {
    Name(NodeName),
    Label(&'static str, String),
    /// Of a driver that Berth does not know. It counts if the class is managed, and a node has this name.
    Other(ClassName, NodeName),
}

#[derive(Default)]
pub struct Holdings {
    ties: HashMap<PvName, Vec<Tie>>,
    volumes: MultiMap<Tie, PvName>,
    is_synced: bool,
}

impl Holdings {
    pub fn follow(&mut self, change: &Change<PersistentVolume>) {
        let (name, ties): (PvName, _) = match change {
            Change::Applied(pv) => (pv.name_any().into(), ties(pv)),
            Change::Deleted(pv) => ((*pv.name).into(), Vec::new()),
            Change::Synced => return self.is_synced = true,
        };
        self.ties.remove(&name).into_iter().flatten().for_each(|tie| self.volumes.remove(&tie, &name));
        ties.iter().for_each(|tie| self.volumes.insert(tie, &name));
        self.ties.extend((!ties.is_empty()).then_some((name, ties)));
    }

    /// `replicas` has the node of each replica. Unless `is_complete`, a source is unread, and so no mark is removed.
    pub fn due<'a>(
        &self,
        nodes: &HashMap<NodeName, Arc<ClusterNode>>,
        classes: &HashMap<ClassName, Arc<Class>>,
        reports: impl Iterator<Item = &'a NodeReport>,
        replicas: impl Iterator<Item = &'a NodeName>,
        is_complete: bool,
    ) -> Due {
        // Berth's agents also list the volumes that have no PV.
        let listing = reports.filter(|report| report.pools.iter().any(|pool| !pool.volumes.is_empty()));
        let mut named = HashSet::<&NodeName>::from_iter(listing.map(|report| &report.node).chain(replicas));
        let mut labelled = HashMap::<_, HashSet<_>>::new();
        for tie in self.volumes.keys() {
            match tie {
                Tie::Name(node) => _ = named.insert(node),
                Tie::Label(key, value) => _ = labelled.entry(*key).or_default().insert(value),
                Tie::Other(class, node) => named.extend(classes.get(class).filter(|it| it.managed).map(|_| node)),
            }
        }
        let due = |node: &Arc<ClusterNode>| {
            let mut labels = labelled.iter().filter_map(|(key, values)| Some((node.labels.get(*key)?, values)));
            let holds = named.contains(&node.name) || labels.any(|(value, values)| values.contains(value));
            let is_wrong = !rules::changes(&node.annotations, holds, |_| false).is_empty();
            (is_wrong && (holds || (is_complete && self.is_synced))).then(|| (node.name.clone(), holds))
        };
        nodes.values().filter_map(due).collect()
    }
}

fn ties(pv: &PersistentVolume) -> Vec<Tie> {
    if let Some(node) = berth_k8s::pv::node(pv) {
        return vec![node.label.map_or(Tie::Name(node.name), |(key, value)| Tie::Label(key, value))];
    }
    let class = berth_k8s::pv::class(pv).filter(|_| berth_k8s::pv::driver(pv) == Driver::Other);
    let tie = |value: &str| Some(Tie::Other(class?.into(), value.into()));
    berth_k8s::pv::affinity_values(pv).filter_map(tie).collect()
}

#[cfg(test)]
mod tests {
    use berth_model::{ClassSource, ObjectRef, keys};
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_holds_its_pvs_and_its_replicas_and_is_unmarked_only_when_all_is_known() {
        let node = |name: &str| {
            let annotations = (name == "marked").then(|| json!({keys::MARKS: "karpenter.sh/do-not-disrupt"}));
            let labels = json!({"openebs.io/nodename": format!("id-of-{name}"), "zone": "east"});
            let node: Node =
                from_value(json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}})).unwrap();
            (name.into(), Arc::new(node.into()))
        };
        let nodes = HashMap::from(["lvm", "opted-in", "foreign", "drbd", "marked"].map(node));
        let (annotations, none) = (&[(keys::MANAGED.into(), "true".into())].into(), &Default::default());
        let class = Class::parse(ClassSource {
            name: "in",
            uid: "in",
            provisioner: "a.example.com",
            parameters: none,
            annotations,
        });
        let classes = HashMap::from([("in".into(), Arc::new(class.unwrap().unwrap()))]);
        let mut holdings = Holdings::default();
        for (driver, class, key, value) in [
            (Driver::OpenEbsLvm.name(), "lvm", "openebs.io/nodename", "id-of-lvm"),
            ("a.example.com", "in", "a.example.com/node", "opted-in"),
            ("a.example.com", "in", "zone", "east"),
            ("b.example.com", "out", keys::HOSTNAME, "foreign"),
        ] {
            let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
            let (csi, affinity) =
                (json!({"driver": driver, "volumeHandle": value}), json!({"required": {"nodeSelectorTerms": terms}}));
            let spec = json!({"csi": csi, "storageClassName": class, "nodeAffinity": affinity});
            holdings.follow(&Change::Applied(from_value(json!({"metadata": {"name": value}, "spec": spec})).unwrap()));
        }
        let due = |holdings: &Holdings, is_complete| {
            let mut due = holdings.due(&nodes, &classes, [].into_iter(), [&"drbd".into()].into_iter(), is_complete);
            due.sort();
            Vec::from_iter(due.into_iter().map(|(node, holds)| format!("{node} {holds}")))
        };
        assert_eq!(due(&holdings, true), ["drbd true", "lvm true", "opted-in true"]);
        holdings.follow(&Change::Synced);
        holdings.follow(&Change::Deleted(ObjectRef::new("", "id-of-lvm")));
        assert_eq!(due(&holdings, false), ["drbd true", "opted-in true"]);
        assert_eq!(due(&holdings, true), ["drbd true", "marked false", "opted-in true"]);
    }
}
