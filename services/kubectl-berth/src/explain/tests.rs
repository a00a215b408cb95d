use berth_model::ObjectRef;
use serde_json::{Value, json};

use super::{Explanation, Past, Present, subject};
use crate::{state::State, trial::fixtures::*};

const NODES: [(&str, &[u64]); 2] = [("a", &[20]), ("b", &[30])];

fn of_db(state: &State) -> Explanation {
    let pod = state.pods.iter().find(|pod| pod.metadata.name.as_deref() == Some("db")).unwrap();
    Present::new(state).unwrap().of_pod(pod, &Past::default(), Explanation::new(&ObjectRef::new("shop", "db"))).unwrap()
}

/// The pod `db` needs two processors, and has 10Gi on node a.
fn tied(more: &[Value]) -> State {
    state(&NODES, &[&bound("data", "10Gi", "a")[..], &[needing(&pod("db", &["data"]), "2")], more].concat())
}

#[track_caller]
fn says(explanation: &impl crate::output::Report, phrases: &[&str]) {
    let text = words(explanation);
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
}

fn advice(explanation: &Explanation) -> Vec<String> {
    explanation.remedies.iter().map(ToString::to_string).collect()
}

const MOVE: &str = "Run `kubectl berth move -n shop pvc/data --to b`.";

#[test]
fn a_cordon_and_a_taint_on_the_node_of_the_data_are_named_and_undone_together() {
    let spec = json!({"unschedulable": true, "taints": [{"key": "repair", "effect": "NoSchedule"}]});
    let found = of_db(&tied(&[with(&node("a"), [("spec", spec)])]));
    says(
        &found,
        &[
            "Its data is on a, but the node is cordoned. Also on a, the pod does not tolerate the taint repair.",
            "data 10Gi a",
        ],
    );
    assert_eq!(advice(&found), ["Run `kubectl uncordon a`, and run `kubectl taint node a repair-`.", MOVE]);
}

#[test]
fn nothing_is_moved_from_a_node_that_is_down() {
    let taint = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    let down = with(&node("a"), [("spec/taints", taint), ("status/conditions/0/status", json!("Unknown"))]);
    assert_eq!(advice(&of_db(&tied(&[down]))), ["Bring node a back to health."]);
}

#[test]
fn the_pods_in_the_way_are_named_and_those_without_data_go_first() {
    let scratch = with(&running("web", "a", &[]), [("spec/volumes", json!([{"name": "tmp", "emptyDir": {}}]))]);
    let others =
        [needing(&running("other-db", "a", &["more"]), "1.5"), needing(&scratch, "1.5"), running("idle", "a", &[])];
    let found = of_db(&tied(&[&others[..], &bound("more", "1Gi", "a")].concat()));
    says(
        &found,
        &[
            "Its data is on a, but it has not enough cpu. In the way: pod shop/web.",
            "This loses what is in the stopped pod's",
        ],
    );
    assert_eq!(
        json!(found.remedies[0].changes),
        json!([{"action": "stop-pod", "pod": "shop/web", "losesScratch": true}])
    );
    assert_eq!(advice(&found)[1], MOVE);
}

#[test]
fn a_seat_is_named_and_is_no_pod_to_stop() {
    let spec = json!({"node": "a", "namespace": "shop", "pod": "away", "priority": 0, "cpuMillis": 3000, "memoryBytes": 0, "claims": ["x"]});
    let found = of_db(&tied(&[
        json!({"apiVersion": "berth.storage/v1", "kind": "Seat", "metadata": {"name": "s"}, "spec": spec}),
    ]));
    says(&found, &["In the way: the seat that is kept for pod shop/away."]);
    assert_eq!(advice(&found), [MOVE]);
}

#[test]
fn advice_for_data_that_is_gone_says_that_it_loses_it() {
    let (mut deleted, mut lost) = (tied(&[]), tied(&[]));
    deleted.nodes.retain(|node| node.metadata.name.as_deref() != Some("a"));
    lost.volumes.clear();
    let storage = json!({"apiVersion": "berth.storage/v1", "kind": "NodeStorage", "metadata": {"name": "a"}, "spec": {}, "status": {"pools": []}});
    for (state, cause) in [
        (deleted, "The data of claim data is on a, and no such node exists."),
        (lost, "The data of claim data cannot be found: its PersistentVolume is gone."),
        (
            tied(&[storage]),
            "The data of claim data on a cannot be found: the node's agent does not find its pool. If the disk is put back",
        ),
    ] {
        let found = of_db(&state);
        says(&found, &[cause, "Delete claim data and the pod", "THIS LOSES THE CLAIM'S DATA."]);
        assert_eq!((found.findings.len(), found.remedies.len(), found.remedies[0].loses_data), (1, 1, true));
    }
}

#[test]
fn of_volumes_on_two_nodes_the_smaller_is_moved() {
    let found = of_db(&state(
        &NODES,
        &[&bound("data", "2Gi", "a")[..], &bound("log", "9Gi", "b"), &[pod("db", &["data", "log"])]].concat(),
    ));
    says(&found, &["No node can reach all of its volumes: data on a, log on b."]);
    assert_eq!(advice(&found), [MOVE]);
}

#[test]
fn advice_keeps_to_the_zone_that_the_spread_allows_and_is_in_readable_units() {
    let sibling = with(&running("db-0", "a", &[]), [("metadata/labels/app", json!("db"))]);
    let spreading = [("metadata/labels/app", json!("db")), ("spec/topologySpreadConstraints", spread(ZONE))];
    let wanted = with(&claim("data", "498689Mi"), [("spec/storageClassName", json!("fast"))]);
    let found =
        of_db(&state(&[("a", &[480]), ("b", &[10])], &[sibling, wanted, with(&pod("db", &["data"]), spreading)]));
    assert_eq!(
        advice(&found),
        ["Recreate claim data with 10Gi instead of 487Gi: it then fits on b.", "Free or add 477.01Gi in pool p0 on b."]
    );
}

#[test]
fn a_stuck_growth_has_figures_and_three_ways_out() {
    let [claim, volume] = bound("data", "10Gi", "a");
    let state = state(
        &NODES,
        &[with(&claim, [("spec/resources/requests/storage", json!("25Gi"))]), volume, running("db", "a", &["data"])],
    );
    let mut present = Present::new(&state).unwrap();
    let phrases = [
        "Claim data cannot grow from 10Gi to 25Gi: pool p0 on a needs 15Gi more, and has 10Gi free.",
        "Free or add 5Gi in pool p0 on a.",
        "Lower the request of claim data to 20Gi.",
        MOVE,
    ];
    says(&present.of_claim(&ObjectRef::new("shop", "data")).unwrap(), &phrases);
    says(&present.of_all_that_wait().unwrap(), &[&phrases[..], &["shop/pvc/data:"]].concat());
    says(&of_db(&state), &phrases);
}

#[test]
fn a_move_under_way_is_why_a_pod_waits() {
    let status = json!({"phase": "Finishing", "message": "the pods have stopped"});
    let spec = json!({"claim": {"namespace": "shop", "name": "data"}});
    let moving = json!({"apiVersion": "berth.storage/v1", "kind": "VolumeMove", "metadata": {"name": "m"}, "spec": spec, "status": status});
    let found = of_db(&tied(&[moving]));
    says(
        &found,
        &["It can start once the move of claim data has ended.", "being moved by volumemove/m: the pods have stopped."],
    );
    assert!(found.remedies.is_empty());
}

#[test]
fn a_set_says_where_its_data_is_and_why_pods_are_missing() {
    let template = with(&claim("data", "10Gi"), [("spec/storageClassName", json!("fast"))]);
    let spec = json!({"replicas": 2, "template": {"spec": {"containers": [{"name": "main"}]}}, "volumeClaimTemplates": [template]});
    let set = json!({"kind": "StatefulSet", "metadata": {"name": "db", "namespace": "shop"}, "spec": spec});
    let first = with(
        &running("db-0", "a", &["data-db-0"]),
        [("metadata/ownerReferences/0", json!({"kind": "StatefulSet", "name": "db", "controller": true}))],
    );
    let quota = json!({"kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "shop"}, "spec": {"hard": {"requests.storage": "15Gi"}}});
    for (pod, cause) in [
        (with(&first, [("status/conditions", json!([]))]), "1 pod will not be created until db-0 is ready."),
        (
            first.clone(),
            "1 pod cannot be created: claim data-db-1 needs 10Gi of requests.storage, and quota team has 5Gi left.",
        ),
    ] {
        let state = state(&NODES, &[&bound("data-db-0", "10Gi", "a")[..], &[set.clone(), quota.clone(), pod]].concat());
        says(
            &Present::new(&state).unwrap().of_set(&ObjectRef::new("shop", "db")).unwrap(),
            &["a node for 1 of 2 pods", cause, "data-db-0 10Gi a"],
        );
    }
}

#[test]
fn without_berths_services_it_says_what_it_can_and_what_it_cannot() {
    let blind =
        |state: State| State { figures: None, unread: [("rankings".into(), "no answer".into())].into(), ..state };
    let cordoned = of_db(&blind(tied(&[with(&node("a"), [("spec/unschedulable", json!(true))])])));
    says(&cordoned, &["Its data is on a, but the node is cordoned.", "No room can be weighed"]);
    assert_eq!(advice(&cordoned), ["Run `kubectl uncordon a`."]);
    let new = [with(&claim("data", "1Gi"), [("spec/storageClassName", json!("fast"))]), pod("db", &["data"])];
    says(&of_db(&blind(state(&NODES, &new))), &["Whether its volumes have room cannot be told"]);
}

#[test]
fn a_kind_may_stand_before_the_name_but_a_second_name_may_not() {
    let named = |first, second: Option<&str>| subject::parse(first).unwrap().named(second.map(Into::into));
    assert_eq!(named("sts", Some("db")).unwrap(), named("StatefulSet/db", None).unwrap());
    assert_eq!(named("pvc", None).unwrap(), subject::Subject::Pod("pvc".into()));
    assert_eq!(named("db-0", Some("db-1")).unwrap_err().to_string(), "expected one pod, but got db-0 and db-1");
}
