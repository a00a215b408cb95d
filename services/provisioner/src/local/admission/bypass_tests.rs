//! Claims whose node no scheduler chooses: Immediate ones, restored ones, and those that stand in for others.

use berth_crds::{NodeStorage, NodeStorageSpec, NodeStorageStatus};
use berth_filters::Wants;
use berth_model::{Driver, ObjectRef, keys};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::*;
use crate::{claim::PendingPod, fixtures::*, nodes::Registered, pv::Pv};

const AT_ONCE: Duration = Duration::ZERO;
const LATER: Duration = TIMEOUTS.plan_wait;
const DELEGATED: &str = "volume.kubernetes.io/storage-provisioner";

/// Node a has 10Gi, b has 20Gi, and c has 90Gi and a taint. Each has two processors.
fn world(binding: &str) -> World {
    let mut world = World::new(&[]);
    let gpu = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    for (name, free, taints) in [("a", 10, json!([])), ("b", 20, json!([])), ("c", 90, gpu)] {
        let status =
            json!({"allocatable": {"cpu": "2", "pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node =
            json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": {"taints": taints}, "status": status});
        world.cluster.set_node(&name.into(), Some(Registered::read(&parse(node))));
        let status = NodeStorageStatus { pools: parse(json!([pool("p", free)])), ..NodeStorageStatus::default() };
        let storage = NodeStorage { status: Some(status), ..NodeStorage::new(name, NodeStorageSpec::default()) };
        world.cluster.set_storage(&name.into(), Some(&storage));
    }
    let mut class = class();
    class["volumeBindingMode"] = binding.into();
    world.set_class(class);
    world
}

fn annotated(mut claim: Value, annotations: Value) -> Value {
    claim["metadata"]["annotations"] = annotations;
    claim
}

fn written_by(manager: &str, name: &str, node: &str) -> Value {
    let mut claim = annotated(claim(name, 1), json!({keys::SELECTED_NODE: node, DELEGATED: "d"}));
    claim["metadata"]["managedFields"] = json!([{"manager": manager}]);
    claim
}

fn pod(name: &str, claims: &[&str], mut spec: Value) -> Pod {
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    spec["volumes"] = claims.iter().map(volume).collect();
    parse(json!({"metadata": {"namespace": "ns", "name": name, "labels": {"app": "db"}}, "spec": spec}))
}

fn set_pod(world: &mut World, claims: &[&str], spec: Value) {
    world.cluster.set_pod(&ObjectRef::new("ns", "p"), PendingPod::read(&pod("p", claims, spec)));
}

fn needing(cpu: &str) -> Value {
    json!({"containers": [{"name": "c", "resources": {"requests": {"cpu": cpu}}}]})
}

fn fill(world: &mut World, node: &str) {
    let wants = Wants::of(&pod(node, &[], needing("2"))).unwrap();
    world.cluster.set_resident(wants.at.clone(), Some((node.into(), wants)));
}

fn outcome(decision: Decision) -> String {
    match decision {
        Decision::Create(batch) => Vec::from_iter(batch.iter().map(|(_, spec)| spec.node.as_str())).join(" "),
        Decision::HandBack(_, note) | Decision::NoRoom(_, note) | Decision::Explain(_, note) => note,
        Decision::WaitUntil(_) => "wait".into(),
        Decision::Wake(_) => "wake".into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_pods_immediate_claims_go_together_to_a_node_where_it_can_run() {
    let mut world = world("Immediate");
    world.set_claim(annotated(claim("x", 8), json!({DELEGATED: "d"})));
    assert_eq!([AT_ONCE, LATER].map(|after| outcome(world.decide("x", after))), ["wait", "c"], "there is no pod");
    set_pod(&mut world, &["x", "y"], json!({}));
    assert_eq!(outcome(world.decide("x", LATER)), "wait", "y is yet to come");
    world.set_claim(annotated(claim("y", 8), json!({DELEGATED: "d"})));
    assert_eq!(outcome(world.decide("y", AT_ONCE)), "b b");
    set_pod(&mut world, &["x", "y"], json!({"tolerations": [{"operator": "Exists"}]}));
    assert_eq!(outcome(world.decide("x", AT_ONCE)), "c c");
    set_pod(&mut world, &["x", "y"], json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"name": "b"}}));
    assert_eq!(outcome(world.decide("x", AT_ONCE)), "b b");
    set_pod(&mut world, &["x", "y"], json!({"nodeSelector": {"name": "c"}}));
    assert!(outcome(world.decide("x", AT_ONCE)).contains("suits the pod"));
}

#[test]
fn an_immediate_claim_goes_where_its_pod_has_processors_or_else_where_it_can_preempt() {
    let mut world = world("Immediate");
    world.set_claim(annotated(claim("x", 1), json!({DELEGATED: "d"})));
    set_pod(&mut world, &["x"], needing("1"));
    let outcomes = ["b", "a"].map(|node| {
        fill(&mut world, node);
        outcome(world.decide("x", AT_ONCE))
    });
    assert_eq!(outcomes, ["a", "b"]);
}

#[test]
fn an_immediate_claim_waits_for_room_on_the_only_node_that_is_large_enough_for_its_pod() {
    let mut world = world("Immediate");
    let large = json!({"metadata": {"name": "large"}, "status": {"allocatable": {"cpu": "8", "pods": "9"}}});
    world.cluster.set_node(&"large".into(), Some(Registered::read(&parse(large))));
    world.set_claim(annotated(claim("x", 1), json!({DELEGATED: "d"})));
    set_pod(&mut world, &["x"], needing("4"));
    assert!(outcome(world.decide("x", AT_ONCE)).contains("suits the pod"));
}

#[test]
fn immediate_claims_of_pods_that_repel_each_other_get_a_node_each_or_wait() {
    let mut world = world("Immediate");
    let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "name"});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let outcomes = ["x", "y", "z"].map(|name| {
        world.set_claim(annotated(claim(name, 1), json!({DELEGATED: "d"})));
        world.cluster.set_pod(&ObjectRef::new("ns", name), PendingPod::read(&pod(name, &[name], apart.clone())));
        let decision = world.decide(name, AT_ONCE);
        if let Decision::Create(batch) = &decision {
            world.cluster.admit(&volume_of(name), batch[0].1.clone(), Instant::now());
        }
        outcome(decision)
    });
    assert_eq!(outcomes[..2], ["b", "a"]);
    assert!(outcomes[2].contains("suits the pod"), "{outcomes:?}");
    world.cluster.await_room(&volume_of("z"));
    assert!(world.cluster.set_pod(&ObjectRef::new("ns", "x"), None).contains(&volume_of("z")));
    assert_eq!(outcome(world.decide("z", AT_ONCE)), "b");
}

#[test]
fn an_immediate_claim_follows_its_pods_other_volume() {
    let mut world = world("Immediate");
    world.set_claim(claim("x", 1));
    world.set_claim(annotated(claim("y", 8), json!({DELEGATED: "d"})));
    set_pod(&mut world, &["x", "y"], json!({}));
    assert_eq!(outcome(world.decide("y", AT_ONCE)), "a");
}

#[test]
fn a_restored_claim_keeps_its_node_only_if_its_pod_can_run_there() {
    let mut world = world("WaitForFirstConsumer");
    let restored = |name, node| written_by("velero", name, node);
    world.set_claim(restored("x", "c"));
    assert_eq!(outcome(world.decide("x", AT_ONCE)), "wait");
    assert!(outcome(world.decide("x", LATER)).contains("was copied"));
    set_pod(&mut world, &["x"], json!({}));
    assert!(outcome(world.decide("x", AT_ONCE)).contains("the taint gpu"));
    world.set_claim(restored("x", "b"));
    assert_eq!(outcome(world.decide("x", LATER)), "b");
    fill(&mut world, "b");
    set_pod(&mut world, &["x"], needing("1"));
    assert!(outcome(world.decide("x", LATER)).contains("cannot run the pod now"));
    world.set_claim(restored("y", "a"));
    set_pod(&mut world, &["x", "y"], json!({}));
    assert!(outcome(world.decide("x", LATER)).contains("the pod's other claim, a"));
}

#[test]
fn an_immediate_claim_does_not_follow_one_that_is_about_to_lose_its_node() {
    let mut world = world("Immediate");
    world.set_claim(written_by("velero", "x", "c"));
    world.set_claim(annotated(claim("y", 1), json!({DELEGATED: "d"})));
    set_pod(&mut world, &["x", "y"], json!({}));
    assert_eq!(outcome(world.decide("y", LATER)), "Idle");
    world.set_claim(annotated(claim("x", 1), json!({DELEGATED: "d"})));
    assert_eq!(outcome(world.decide("y", LATER)), "b b");
}

#[test]
fn the_choice_of_a_scheduler_under_another_name_stands_and_so_does_a_stand_ins_node() {
    let mut world = world("WaitForFirstConsumer");
    world.set_claim(annotated(claim("x", 1), json!({})));
    world.set_claim(written_by("k3s", "x", "c"));
    world.set_claim(written_by("populator", "prime-1", "c"));
    for name in ["x", "prime-1"] {
        set_pod(&mut world, &[name], json!({}));
        assert_eq!(outcome(world.decide(name, LATER)), "c", "{name}");
    }
}

#[test]
fn the_scheduler_is_reminded_of_a_claim_that_stays_without_a_node_after_a_hand_back() {
    let mut world = world("WaitForFirstConsumer");
    world.set_claim(claim("x", 1));
    world.set_claim(annotated(claim("x", 1), json!({})));
    assert_eq!(world.decide("x", WAKE_AFTER), Decision::Idle, "it has no pod");
    world.set_pod(&["x"]);
    assert_eq!([AT_ONCE, WAKE_AFTER].map(|after| outcome(world.decide("x", after))), ["wait", "wake"]);
}

#[test]
fn a_claim_that_velero_restores_gets_no_volume_and_holds_back_no_other() {
    let mut world = world("WaitForFirstConsumer");
    let mut target = claim("x", 8);
    target["spec"]["selector"] = json!({"matchLabels": {"velero.io/dynamic-pv-restore": "ns.x.1"}});
    world.set_claim(target);
    world.set_claim(claim("y", 1));
    world.set_pod(&["x", "y"]);
    assert_eq!(["x", "y"].map(|name| outcome(world.decide(name, LATER))), ["Idle", "a"]);
}

#[test]
fn a_claim_with_a_selector_gives_its_node_back_when_a_pv_matches() {
    let mut world = world("WaitForFirstConsumer");
    let mut early = claim("x", 1);
    early["spec"]["selector"] = json!({"matchLabels": {"tier": "gold"}});
    world.set_claim(early);
    assert!(outcome(world.decide("x", LATER)).contains("has a selector"));
    let spec = json!({"storageClassName": "local", "csi": {"driver": Driver::Local.name(), "volumeHandle": "kept"}});
    let metadata = json!({"name": "kept", "labels": {"tier": "gold"}});
    let pv = parse(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Available"}}));
    assert!(world.cluster.set_pv(&"kept".into(), Pv::read(&pv, Driver::Local)).contains(&volume_of("x")));
    assert!(outcome(world.decide("x", LATER)).contains("a PV now matches"));
}

#[test]
fn a_claim_that_names_a_volume_attributes_class_gets_the_reason_and_no_volume() {
    let mut world = world("WaitForFirstConsumer");
    let mut tuned = claim("x", 1);
    tuned["spec"]["volumeAttributesClassName"] = "gold".into();
    world.set_claim(tuned);
    assert!(outcome(world.decide("x", LATER)).contains("VolumeAttributesClass gold"));
}
