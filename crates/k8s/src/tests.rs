use berth_model::{Labels, Location, PoolKey, keys};
use k8s_openapi::{api::core::v1::PersistentVolume, jiff::Timestamp};
use serde_json::{Value, from_value, json};

use crate::*;

#[test]
fn the_beta_annotation_overrides_a_claims_class_and_an_empty_name_is_not_the_default() {
    let class = |annotations: Value, name: Value| {
        let object = json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": name}});
        claim::class(&from_value(object).unwrap()).map(str::to_owned)
    };
    assert_eq!(class(json!({keys::BETA_CLASS: "old"}), json!("new")).as_deref(), Some("old"));
    assert_eq!(class(json!({}), json!("")).as_deref(), Some(""));
    assert_eq!(class(json!({}), json!(null)), None);
}

#[test]
fn allowed_topologies_are_alternatives_and_an_empty_one_allows_no_node() {
    let allows = |terms: Value, zone: &str| {
        let object = from_value(json!({"provisioner": "p", "allowedTopologies": terms})).unwrap();
        class::allowed_nodes(&object).is_none_or(|nodes| nodes.matches(&Labels::from([("zone".into(), zone.into())])))
    };
    let zone = |name| json!({"matchLabelExpressions": [{"key": "zone", "values": [name]}]});
    assert!(allows(json!([]), "a") && allows(json!([zone("a"), zone("b")]), "b"));
    assert!(!allows(json!([zone("a"), {}]), "b"));
}

fn volume(driver: &str, attributes: Value, label: &str, values: Value) -> PersistentVolume {
    let term = json!({"matchExpressions": [{"key": label, "operator": "In", "values": values}]});
    let csi = json!({"driver": driver, "volumeHandle": "pvc-x.copy2", "volumeAttributes": attributes});
    let spec = json!({"csi": csi, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    from_value(json!({"metadata": {"name": "pvc-x"}, "spec": spec})).unwrap()
}

#[test]
fn a_pv_has_a_node_only_if_its_driver_is_node_local_and_it_admits_exactly_one() {
    let node =
        |driver, label, values| pv::node(&volume(driver, json!({}), label, values)).map(|node| node.name.to_string());
    assert_eq!(node("topolvm.cybozu.com", "topology.topolvm.cybozu.com/node", json!(["a"])).as_deref(), Some("a"));
    assert_eq!(node("local.csi.openebs.io", keys::HOSTNAME, json!(["a"])).as_deref(), Some("a"));
    assert_eq!(node("local.csi.openebs.io", "openebs.io/nodename", json!(["a", "b"])), None);
    assert_eq!(node("linstor.csi.linbit.com", keys::HOSTNAME, json!(["a"])), None);
}

#[test]
fn berths_own_pv_gives_the_nodes_full_name_and_the_copy_that_is_in_use() {
    let attributes = json!({keys::NODE_TOPOLOGY: "a-long-name", keys::POOL_ID: "p"});
    let object = volume("local.berth.storage", attributes, keys::NODE_TOPOLOGY, json!(["a-lo-1234"]));
    let mut bare = object.clone();
    bare.spec.as_mut().unwrap().node_affinity = None;
    assert_eq!(pv::node(&bare).unwrap().name.as_str(), "a-long-name");
    let read = pv::read(&object, &mut Names::default(), Timestamp::UNIX_EPOCH);
    assert_eq!(read.location, Some(Location { node: "a-long-name".into(), pool: PoolKey::Id("p".into()) }));
    assert_eq!(read.handle.unwrap().pv().as_str(), "pvc-x");
}
