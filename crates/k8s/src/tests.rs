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
    let read = pv::read(&object, &mut Names::default(), None);
    assert_eq!(read.location, Some(Location { node: "a-long-name".into(), pool: PoolKey::Id("p".into()) }));
    assert_eq!(read.handle.unwrap().pv().as_str(), "pvc-x");
}

#[test]
fn a_gang_is_known_by_its_label_or_by_either_field() {
    let in_gang = |object: Value| from_value::<PodObject>(object).unwrap().into_pod().in_gang;
    assert!(in_gang(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}})));
    assert!(in_gang(json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}})));
    assert!(in_gang(json!({"spec": {"workloadRef": {"name": "w", "podGroup": "g"}}})));
    assert!(!in_gang(json!({"spec": {"workloadRef": null}})));
}

#[test]
fn a_stand_in_is_known_by_its_name_or_its_owner_and_a_pinned_claim_by_its_writers() {
    let read =
        |metadata: Value| claim::read(&from_value(json!({"metadata": metadata})).unwrap(), &mut Names::default());
    let owner = json!([{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "disk", "uid": "u"}]);
    for metadata in [json!({"name": "prime-u"}), json!({"name": "tmp-pvc-u"}), json!({"ownerReferences": owner})] {
        assert_eq!(read(metadata).stands_for, Some("u".into()));
    }
    let written_by =
        |manager| read(json!({"annotations": {keys::SELECTED_NODE: "a"}, "managedFields": [{"manager": manager}]}));
    assert_eq!([written_by("velero").pinned, written_by("kube-scheduler").pinned], [true, false]);
}

#[test]
fn ages_are_by_the_api_servers_clock_and_zero_without_it() {
    let now = server_time(b"Thu, 01 Jan 1970 00:02:00 GMT");
    assert_eq!(now, Timestamp::from_second(120).ok());
    let written = json!([{"time": "1970-01-01T00:01:00Z"}, {"time": "1970-01-01T00:00:10Z"}]);
    let metadata = json!({"creationTimestamp": "1970-01-01T00:00:10Z", "managedFields": written});
    let volume: PersistentVolume = from_value(json!({"metadata": metadata})).unwrap();
    let ages = |now| [pv::read(&volume, &mut Names::default(), now).age, unchanged_for(&volume.metadata, now)];
    assert_eq!([ages(now), ages(None)].map(|ages| ages.map(|age| age.as_secs())), [[110, 60], [0, 0]]);
}
