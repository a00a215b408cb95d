use berth_model::{Driver, Replica, Version, VolumeRanking, drivers};
use serde_json::{Value, from_value, json};

use super::{
    plan::plan,
    report::{Drain, Leaver},
};
use crate::trial::{
    Verdict,
    fixtures::{self, *},
};

/// What becomes of each pod when node a is drained. Node b has one pool of 10Gi.
fn drain(objects: &[Value], budgets: Value, replicas: Option<VolumeRanking>) -> Vec<String> {
    let mut state = state(&[("a", &[40]), ("b", &[10])], objects);
    state.budgets = from_value(budgets).unwrap();
    state.figures.as_mut().unwrap().replicas.extend(replicas.as_ref().map(Into::into));
    let words = |pod: Leaver| match (pod.to, Vec::from_iter(pod.reasons.iter().map(|it| it.reason)).join(" ")) {
        (Some(node), _) => format!("{} to {node}", pod.name),
        (None, reasons) if reasons.is_empty() => format!("{} {:?}", pod.name, pod.verdict),
        (None, reasons) => format!("{} {reasons}", pod.name),
    };
    plan(vec!["a".into()], &state).unwrap().pods.into_iter().map(words).collect()
}

fn running(name: &str, claims: &[&str]) -> Value {
    fixtures::running(name, "a", claims)
}

/// Of three nodes, c has 500Gi.
fn of(nodes: &[&str], objects: &[Value]) -> Drain {
    plan(
        nodes.iter().map(ToString::to_string).collect(),
        &state(&[("a", &[900]), ("b", &[900]), ("c", &[500])], objects),
    )
    .unwrap()
}

#[test]
fn a_pod_with_local_data_waits_for_its_node_and_does_not_block_the_drain() {
    let found = of(&["a"], &[&bound("data", "400Gi", "a")[..], &[running("db", &["data"])]].concat());
    let text = words(&found);
    assert!(text.starts_with("Would wait for the node shop/db claim data (400Gi) has its volume on a"), "{text}");
    assert!(text.contains("To reboot a: the drain would finish. 1 pod would wait for the node"), "{text}");
    assert_eq!([found.for_reboot(), found.for_wiping()], [Verdict::Fits, Verdict::DoesNotFit]);
}

#[test]
fn data_with_no_pod_is_listed_with_where_it_could_go() {
    let [_, kept] = bound("kept", "300Gi", "b");
    let kept =
        with(&kept, [("status/phase", json!("Released")), ("spec/persistentVolumeReclaimPolicy", json!("Retain"))]);
    let objects = [&bound("data", "400Gi", "a")[..], &[kept]].concat();
    let (one, both) = (of(&["a"], &objects), of(&["a", "b"], &objects));
    assert!(
        words(&one).contains("shop/data 400Gi a c evacuate")
            && words(&one).contains("1 volume (400Gi) must move first"),
        "{}",
        words(&one)
    );
    assert_eq!([one.for_wiping(), one.room, both.room], [Verdict::DoesNotFit, Verdict::Fits, Verdict::DoesNotFit]);
    assert!(words(&both).contains("pvc-kept 300Gi b c evacuate shop/data 400Gi a nowhere"), "{}", words(&both));
    assert_eq!(of(&["c"], &objects).for_wiping(), Verdict::Fits);
}

#[test]
fn data_is_found_however_its_volume_names_the_node_or_the_answer_is_unchecked() {
    let [claim, volume] = bound("data", "1Gi", "a");
    let of_driver = |name: &str| with(&volume, [("spec/csi/driver", json!(name)), ("spec/nodeAffinity", json!(null))]);
    let host_path = with(&of_driver(""), [("spec/csi", json!(null)), ("spec/hostPath/path", json!("/data"))]);
    let wiping = |objects: &[Value]| of(&["a"], objects).for_wiping();
    assert_eq!(
        wiping(&[claim.clone(), volume.clone(), with(&node("a"), [("metadata/labels", json!({}))])]),
        Verdict::DoesNotFit
    );
    assert_eq!(
        wiping(&[with(&volume, [("spec/claimRef", json!(null)), ("status/phase", json!("Available"))])]),
        Verdict::DoesNotFit
    );
    assert_eq!(wiping(&[claim.clone(), host_path.clone(), running("db", &["data"])]), Verdict::DoesNotFit);
    for unknown in [host_path, of_driver("driver.longhorn.io"), of_driver(Driver::Linstor.name())] {
        assert_eq!(wiping(&[claim.clone(), unknown]), Verdict::Unchecked);
    }
    assert_eq!(wiping(&[claim, of_driver("ebs.csi.aws.com")]), Verdict::Fits);

    let mut offline = state(
        &[("a", &[9]), ("b", &[9])],
        &[with(&of_driver(Driver::Linstor.name()), [("status/phase", json!("Released"))])],
    );
    let (volume, replicas) = (drivers::linstor::volume_key("data"), vec![Replica { node: "a".into(), current: false }]);
    let ranking = VolumeRanking { volume, version: Version::default(), replicas, near: vec![], last_attached: None };
    offline.figures.as_mut().unwrap().replicas.push((&ranking).into());
    assert_eq!(plan(vec!["a".into()], &offline).unwrap().data[0].how, "replicate");
}

#[test]
fn a_pod_that_waits_keeps_its_budgets_one_eviction() {
    let status = json!({"disruptionsAllowed": 1, "currentHealthy": 3, "desiredHealthy": 2});
    let budget = json!({"kind": "PodDisruptionBudget", "metadata": {"name": "db", "namespace": "shop"}, "spec": {"selector": {}}, "status": status});
    let pods = [running("db-0", &["x"]), fixtures::running("db-1", "b", &["y"]), budget];
    let objects = [&bound("x", "1Gi", "a")[..], &bound("y", "1Gi", "b"), &pods].concat();
    assert_eq!([of(&["a"], &objects).evictable, of(&["a", "b"], &objects).evictable], [true, false]);
    let homeless = |name| with(&running(name, &[]), [("spec/nodeSelector", json!({"no": "node"}))]);
    assert!(!of(&["a"], &[homeless("x"), homeless("y"), pods[2].clone()]).evictable);
}

#[test]
fn leavers_share_the_room_elsewhere_and_the_highest_priority_goes_first() {
    let scratch = |name| with(&running(name, &[]), [("spec/volumes", ephemeral("6Gi"))]);
    let pods = [scratch("x"), with(&scratch("y"), [("spec/priority", json!(1))])];
    assert_eq!(drain(&pods, json!([]), None), ["x no-room", "y to b"]);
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
    assert_eq!(drain(&objects, json!([]), None), expected);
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
        assert_eq!(drain(&objects, json!([]), Some(ranking)), [expected]);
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
        let found = drain(std::slice::from_ref(pod), budgets.clone(), None);
        assert_eq!(found, [if may_leave { "web to b" } else { "web disruption-budget" }], "{budgets}");
    }
}
