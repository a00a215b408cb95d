use berth_model::{Driver, Replica, Version, VolumeRanking, drivers};
use serde_json::{Value, from_value, json};

use super::{plan::plan, report::Leaver};
use crate::{capture::Rankings, trial::fixtures::*};

/// What becomes of each pod when node a is drained. Node b has one pool of 10Gi.
fn drain(objects: &[Value], budgets: Value, rankings: Rankings) -> Vec<String> {
    let (trial, pods) = trial(&[("a", &[40]), ("b", &[10])], objects, rankings);
    let words = |pod: Leaver| match (pod.to, Vec::from_iter(pod.reasons.iter().map(|it| it.reason)).join(" ")) {
        (Some(node), _) => format!("{} to {node}", pod.name),
        (None, reasons) if reasons.is_empty() => format!("{} {:?}", pod.name, pod.verdict),
        (None, reasons) => format!("{} {reasons}", pod.name),
    };
    plan("a", trial, &pods, &from_value::<Vec<_>>(budgets).unwrap()).unwrap().pods.into_iter().map(words).collect()
}

fn running(name: &str, claims: &[&str]) -> Value {
    let changes = [
        ("metadata/labels/app", json!(name)),
        ("metadata/ownerReferences", json!([{"kind": "ReplicaSet", "name": name, "controller": true}])),
        ("spec/nodeName", json!("a")),
        ("status", json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})),
    ];
    with(&pod(name, claims), changes)
}

#[test]
fn leavers_share_the_room_elsewhere_and_the_highest_priority_goes_first() {
    let scratch = |name| with(&running(name, &[]), [("spec/volumes", ephemeral("6Gi"))]);
    let pods = [scratch("x"), with(&scratch("y"), [("spec/priority", json!(1))])];
    assert_eq!(drain(&pods, json!([]), Rankings::default()), ["x no-room", "y to b"]);
}

#[test]
fn pods_that_a_drain_does_not_move_are_set_apart_and_every_reason_is_given() {
    let bare = |name, claims| with(&running(name, claims), [("metadata/ownerReferences", json!(null))]);
    let mut objects = vec![
        with(&running("agent", &[]), [("metadata/ownerReferences/0/kind", json!("DaemonSet"))]),
        bare("bare", &["data"]),
        with(&bare("done", &[]), [("status/phase", json!("Succeeded"))]),
        with(&bare("etcd", &[]), [("metadata/annotations", json!({"kubernetes.io/config.mirror": "x"}))]),
        with(&running("tolerant", &[]), [("spec/tolerations", json!([{"operator": "Exists"}]))]),
    ];
    objects.extend(bound("data", "1Gi", "a"));
    let expected =
        ["agent DaemonSet", "bare local-volume no-controller", "done Finished", "etcd Mirror", "tolerant to b"];
    assert_eq!(drain(&objects, json!([]), Rankings::default()), expected);
}

#[test]
fn a_replica_that_is_behind_does_not_free_a_pod() {
    let [claim, volume] = bound("data", "1Gi", "a");
    let changes = [("spec/csi/driver", json!(Driver::Linstor.name())), ("spec/nodeAffinity", json!(null))];
    let objects = [claim, with(&volume, changes), running("db", &["data"])];
    for (is_current, expected) in [(false, "db only-replica"), (true, "db to b")] {
        let replicas = [("a", true), ("b", is_current)].map(|(node, current)| Replica { node: node.into(), current });
        let (volume, version) = (drivers::linstor::volume_key("data"), Version::default());
        let ranking = VolumeRanking { volume, version, replicas: replicas.into(), near: vec![], last_attached: None };
        assert_eq!(drain(&objects, json!([]), Rankings { volumes: vec![ranking], ..Rankings::default() }), [expected]);
    }
}

#[test]
fn budgets_count_as_they_do_for_an_eviction() {
    let strict = json!({
        "metadata": {"name": "strict", "namespace": "shop"},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 2},
    });
    let (ready, lax) = (running("web", &[]), with(&strict, [("status/disruptionsAllowed", json!(1))]));
    let unready = with(&ready, [("status/conditions", json!([]))]);
    for (pod, budgets, may_leave) in [
        (&ready, json!([strict]), false),
        (&ready, json!([lax]), true),
        (&ready, json!([lax, lax]), false),
        (&ready, json!([with(&strict, [("metadata/namespace", json!("other"))])]), true),
        (&ready, json!([with(&strict, [("spec/selector", json!(null))])]), true),
        (&with(&ready, [("status/phase", json!("Pending"))]), json!([strict]), true),
        (&unready, json!([strict]), false),
        (&unready, json!([with(&strict, [("status/currentHealthy", json!(2))])]), true),
        (&unready, json!([with(&strict, [("spec/unhealthyPodEvictionPolicy", json!("AlwaysAllow"))])]), true),
    ] {
        let found = drain(std::slice::from_ref(pod), budgets.clone(), Rankings::default());
        assert_eq!(found, [if may_leave { "web to b" } else { "web disruption-budget" }], "{budgets}");
    }
}
