//! What is placed where.

use serde_json::{Value, json};

use super::{read, set};
use crate::{
    fit::{
        plan::plan,
        report::{Fit, Item},
    },
    trial::fixtures::*,
};

const TEMPLATE: &str = "spec/volumeClaimTemplates/0";

/// Node a has a pool of 20Gi, and b has two of 10Gi.
pub fn try_fit(cluster: &[Value], input: &[Value]) -> anyhow::Result<Fit> {
    plan(read(json!(input).to_string())?, state(&[("a", &[20]), ("b", &[10, 10])], cluster), &[])
}

/// Each item with its node and any verdict but `fits`, or with its first refusal.
pub fn fit(cluster: &[Value], input: &[Value]) -> Vec<String> {
    let words = |item: Item| match (item.refusals.first(), json!(item.verdict).as_str().unwrap()) {
        (Some(refused), _) => format!("{}: {}", item.name, refused.message),
        (None, verdict) => {
            let node = item.node.map(|node| format!(" on {node}")).unwrap_or_default();
            format!("{}{node} {verdict}", item.name).trim_end_matches(" fits").to_owned()
        }
    };
    try_fit(cluster, input).unwrap().items.into_iter().map(words).collect()
}

pub fn sized(replicas: Value, size: Value) -> Value {
    with(&set(), [("spec/replicas", replicas), (&format!("{TEMPLATE}/spec/resources/requests/storage"), size)])
}

fn of_class(name: &str, size: &str, class: &str) -> Value {
    with(&claim(name, size), [("spec/storageClassName", json!(class))])
}

#[test]
fn each_pod_holds_its_room_and_an_ordered_set_stops_at_the_first_that_has_none() {
    let found = fit(&[], &[sized(json!(7), json!("6Gi"))]);
    assert_eq!(found[..5], ["db-0 on a", "db-1 on b", "db-2 on a", "db-3 on b", "db-4 on a"]);
    assert_eq!(found[5..], ["db-5: not enough room (class fast)", "db-6: it is not created until db-5 runs"]);
    let refusals = try_fit(&[], &[sized(json!(6), json!("6Gi"))]).unwrap().items.remove(5).refusals;
    assert_eq!(Vec::from_iter(refusals.iter().map(|refused| refused.reason)), ["no-room", "fragmented"]);
}

#[test]
fn a_pod_that_is_listed_beside_its_controller_counts_once() {
    let listed = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db-0"}, "spec": set()["spec"]["template"]["spec"]});
    assert_eq!(fit(&[], &[listed, sized(json!(1), json!("15Gi"))]), ["db-0 on a"]);
}

#[test]
fn replicas_ordinals_and_numeric_sizes_are_read_as_kubernetes_reads_them() {
    for size in [json!(15u64 << 30), json!(1.6e10), json!("15e9")] {
        let late = with(&sized(json!(null), size), [("spec/ordinals/start", json!(5))]);
        assert_eq!(fit(&[], &[claim("other", "1Gi"), late]), ["other on a", "db-5 on a"]);
    }
    let none = try_fit(&[], &[sized(json!(0), json!("1Ti"))]).unwrap();
    assert!(none.fits && none.items.is_empty());
    assert_eq!(none.notes, ["StatefulSet db has no replicas"]);
}

#[test]
fn a_set_that_is_scaled_up_costs_only_its_new_pods_and_a_kept_claim_ties_its_pod() {
    let running = with(&pod("db-0", &["data-db-0"]), [("spec/nodeName", json!("a"))]);
    let cluster = [&bound("data-db-0", "10Gi", "a")[..], &bound("data-db-1", "10Gi", "a"), &[running]].concat();
    let found = fit(&cluster, &[sized(json!(4), json!("10Gi"))]);
    assert_eq!(found, ["db-0 on a exists", "db-1 on a", "db-2 on b", "db-3 on b"]);
    let claims = [claim("data-db-0", "10Gi"), claim("data-db-1", "11Gi")];
    assert_eq!(fit(&cluster, &claims), ["data-db-1: it cannot grow in pool p0: not enough room", "data-db-0 exists"]);
}

#[test]
fn a_deployment_shares_its_claim_and_multiplies_its_ephemeral_volume() {
    let deployment = |volumes: Value| {
        let changes = [("kind", json!("Deployment")), ("spec/volumeClaimTemplates", json!(null))];
        with(&with(&set(), changes), [("spec/template/spec/volumes", volumes)])
    };
    let sharing = deployment(pod("", &["shared"])["spec"]["volumes"].clone());
    assert_eq!(fit(&[], &[sharing.clone(), claim("shared", "15Gi")]), ["db-(1) on a", "db-(2) on a", "db-(3) on a"]);
    assert_eq!(fit(&[], &[sharing])[0], "db-(1): claim shop/shared does not exist");
    let owned = [
        ("metadata/labels", json!({"app": "db", "pod-template-hash": "h"})),
        ("metadata/ownerReferences", json!([{"kind": "ReplicaSet", "name": "db-h", "controller": true}])),
        ("spec/nodeName", json!("b")),
    ];
    let found = fit(
        &[with(&with(&pod("db-h-x", &[]), owned), [("spec/volumes", ephemeral("15Gi"))])],
        &[deployment(ephemeral("15Gi"))],
    );
    assert_eq!(found[..2], ["db-h-x on b exists", "db-(1) on a"]);
    assert!(found[2].starts_with("db-(2): "), "{found:?}");
}

#[test]
fn classes_come_from_the_input_the_beta_annotation_or_the_default() {
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let second = with(&class("second", default), [("parameters/pools", json!("p1"))]);
    assert_eq!(fit(&[], &[claim("c", "1Gi"), second]), ["c on b"]);
    let beta = [("metadata/annotations", json!({"volume.beta.kubernetes.io/storage-class": "gone"}))];
    assert_eq!(
        fit(&[], &[with(&of_class("c", "1Gi", "fast"), beta)]),
        ["c: storage class gone of claim c does not exist"]
    );
    assert!(fit(&[], &[of_class("c", "1Gi", "")])[0].starts_with("c: claim c has no class"));
    let misspelt = with(&class("bad", json!({})), [("parameters/pol", json!("p1"))]);
    assert!(fit(&[misspelt], &[of_class("c", "1Gi", "bad")])[0].starts_with("c: storage class bad is not valid"));
    let topology = json!([{"matchLabelExpressions": [{"key": berth_model::keys::NODE_TOPOLOGY, "values": ["b"]}]}]);
    let zonal = with(&class("zonal", json!({})), [("allowedTopologies", topology)]);
    assert_eq!(fit(&[zonal], &[of_class("c", "1Gi", "zonal")]), ["c on b"]);
}

#[test]
fn a_claim_that_berth_does_not_manage_is_never_said_to_fit() {
    let cloud = [with(&class("cloud", json!({})), [("provisioner", json!("ebs.csi.aws.com"))])];
    let input = [of_class("c", "1Pi", "cloud"), pod("web", &["c"])];
    assert_eq!(fit(&cloud, &input), ["web on a unchecked"]);
    let note = "room is not checked for class cloud: Berth does not manage it";
    assert_eq!(try_fit(&cloud, &input).unwrap().notes, [note]);
    assert_eq!(fit(&cloud, &input[..1]), ["c unchecked"]);
    assert!(!try_fit(&cloud, &input).unwrap().fits);
}

#[test]
fn immediate_claims_are_made_together_with_their_pod_and_apart_without_one() {
    let eager = [with(&class("eager", json!({})), [("volumeBindingMode", json!(null))])];
    let input = [of_class("x", "8Gi", "eager"), of_class("y", "8Gi", "eager"), pod("both", &["x", "y"])];
    assert_eq!(fit(&eager, &input), ["both on a"]);
    assert_eq!(fit(&eager, &input[..2]), ["x on a", "y on b"]);
}

#[test]
fn a_free_volume_costs_no_room_and_is_bound_once() {
    let [_, volume] = bound("spare", "30Gi", "b");
    let free = with(&volume, [("spec/claimRef", json!(null)), ("status/phase", json!("Available"))]);
    let found = fit(&[free], &[claim("x", "30Gi"), claim("y", "30Gi")]);
    assert_eq!(found, ["x on b", "y: not enough room (class fast)"]);
}

#[test]
fn pods_hold_their_processors_too() {
    let input = [with(&set(), [("spec/template/spec/containers/0/resources/requests/cpu", json!(2.5))])];
    assert_eq!(fit(&[], &input), ["db-0 on a", "db-1 on b", "db-2: not enough cpu"]);
}

#[test]
fn one_pod_at_a_time_has_a_read_write_once_pod_claim() {
    let single = with(&claim("c", "1Gi"), [("spec/accessModes", json!(["ReadWriteOncePod"]))]);
    let found = fit(&[], &[single, pod("one", &["c"]), pod("two", &["c"])]);
    assert_eq!(found, ["one on a", "two: claim c is ReadWriteOncePod, and pod one has it"]);
}

#[test]
fn the_pods_of_one_set_are_spread_before_room_is_evened_out() {
    let uneven = bound("old", "5Gi", "b");
    assert_eq!(fit(&uneven, &[sized(json!(2), json!("1Gi"))]), ["db-0 on a", "db-1 on b"]);
    let strangers = [claim("x", "1Gi"), claim("y", "1Gi"), pod("one", &["x"]), pod("two", &["y"])];
    assert_eq!(fit(&uneven, &strangers), ["one on a", "two on a"]);
}

#[test]
fn a_copy_of_a_bound_claim_cannot_have_its_volume() {
    let cluster = bound("data", "1Gi", "a");
    let copy = [with(&cluster[0], [("metadata/namespace", json!("staging"))])];
    assert_eq!(fit(&cluster, &copy), ["data: volume pvc-data of claim data belongs to another claim"]);
    assert_eq!(fit(&[], &copy), ["data: volume pvc-data of claim data does not exist"]);
}
