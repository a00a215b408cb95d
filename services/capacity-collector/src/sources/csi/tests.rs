use berth_model::{Bytes, Health, keys};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, from_value, json};

use super::*;

/// The source, and the last finding that it gave under each name.
#[derive(Default)]
struct World(State, BTreeMap<NodeName, Finding>);

impl World {
    /// Nodes a and b in zone 1, and c in zone 2. The class `fast` has opted in.
    fn new() -> Self {
        let mut world = Self::default();
        [("a", "1"), ("b", "1"), ("c", "2")].into_iter().for_each(|(node, zone)| world.node(node, zone));
        world.opt_in("fast");
        world.step(Input::Node(Change::Synced));
        world.step(Input::Class(Change::Synced));
        assert_eq!(world.0.step(Input::Object(Box::new(Change::Synced))), [Observation::Synced]);
        world
    }

    fn step(&mut self, input: Input) {
        for observation in self.0.step(input) {
            let Observation::Node(name, finding) = observation else { panic!("{observation:?}") };
            self.1.insert(name, finding);
        }
    }

    fn node(&mut self, name: &str, zone: &str) {
        let node: Node =
            from_value(json!({"metadata": {"name": name, "labels": {"host": name, "zone": zone}}})).unwrap();
        self.step(Input::Node(Change::Applied(Arc::new(node.into()))));
    }

    fn opt_in(&mut self, class: &str) {
        let metadata = json!({"name": class, "annotations": {keys::MANAGED: "true"}});
        let class = from_value(json!({"metadata": metadata, "provisioner": "disks.example.com"})).unwrap();
        self.step(Input::Class(Change::Applied(berth_k8s::class::parse(&class).unwrap().unwrap().into())));
    }

    fn object(&mut self, year: u32, class: &str, topology: Value, mut fields: Value) {
        let created = format!("{year}-01-01T00:00:00Z");
        fields["metadata"] = json!({"name": year.to_string(), "namespace": "n", "creationTimestamp": created});
        (fields["storageClassName"], fields["nodeTopology"]) = (json!(class), topology);
        self.step(Input::Object(Box::new(Change::Applied(from_value(fields).unwrap()))));
    }

    fn pools(&self) -> Vec<String> {
        let pools = self.1.iter().flat_map(|(name, finding)| finding.pools.iter().map(move |pool| (name, pool)));
        pools.map(|(name, pool)| format!("{name} {} {}", pool.name, pool.free)).collect()
    }

    fn faults(&self) -> String {
        self.1.values().flat_map(|finding| finding.faults.clone()).collect::<Vec<_>>().join("\n")
    }
}

#[test]
fn capacity_is_one_nodes_or_shared_as_labels_change() {
    let mut world = World::new();
    world.object(2001, "fast", json!({"matchLabels": {"zone": "1"}}), json!({"capacity": "9Gi"}));
    world.object(2002, "fast", json!({"matchLabels": {"zone": "2"}}), json!({"capacity": "5Gi"}));
    assert_eq!(world.pools(), ["c fast 5Gi", "shared/zone=1 fast 9Gi"]);
    assert!(world.1["shared/zone=1"].facts.shared_by.is_some() && world.1["c"].facts.shared_by.is_none());
    let id = world.1["c"].pools[0].id.clone();
    world.node("b", "2");
    assert_eq!(world.pools(), ["a fast 9Gi", "shared/zone=2 fast 5Gi"]);
    assert_eq!(world.1["shared/zone=2"].pools[0].id, id);
    world.step(Input::Node(Change::Deleted(ObjectRef::new("", "a"))));
    assert_eq!(world.pools(), ["shared/zone=2 fast 5Gi"]);
    assert_eq!(world.faults(), "CSIStorageCapacity n/2001 is set aside: its nodeTopology matches no Node");
}

#[test]
fn only_classes_that_have_opted_in_count() {
    let mut world = World::new();
    let on_a = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": ["a"]}]});
    world.object(2001, "slow", on_a, json!({"capacity": "9Gi", "maximumVolumeSize": "2Gi"}));
    world.object(2002, "slow", json!({}), json!({"maximumVolumeSize": "1Gi"}));
    assert!(world.1.is_empty());
    world.opt_in("slow");
    assert_eq!(world.pools(), ["a slow 9Gi", "shared/(all) slow 1Gi"]);
    assert_eq!(world.1["a"].pools[0].largest_volume, Some(Bytes::gib(2)));
    world.step(Input::Class(Change::Deleted(ObjectRef::new("", "slow"))));
    assert!(world.1.values().all(|finding| *finding == Finding::default()));
}

#[test]
fn repeated_and_malformed_objects_are_set_aside() {
    let mut world = World::new();
    let on = |host| json!({"matchLabels": {"host": host}});
    world.object(2002, "fast", on("a"), json!({"capacity": "5Gi"}));
    world.object(2001, "fast", on("a"), json!({"capacity": "9Gi"}));
    world.object(2003, "fast", on("b"), json!({"capacity": "9Ei"}));
    world.object(2004, "fast", Value::Null, json!({"capacity": "1Gi"}));
    assert_eq!(world.pools(), ["a fast 5Gi"]);
    for fault in ["2001 is set aside: a newer one", "2003 is set aside: capacity:", "2004 is set aside: its node"] {
        assert!(world.faults().contains(fault), "{}", world.faults());
    }
    world.step(Input::Object(Box::new(Change::Deleted(ObjectRef::new("n", "2002")))));
    assert_eq!(world.pools(), ["a fast 9Gi"]);
    world.object(2005, "fast", on("c"), json!({}));
    assert_eq!(world.1["c"].pools[0].health, Health::Unavailable);
}
