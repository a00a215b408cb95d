use std::time::{Duration, Instant};

use berth_model::{NodeName, drivers, keys};
use clap::Parser;
use serde_json::{Value, from_value, json};

use super::{
    Policy,
    failover::{Step, steps},
    reassign::{Progress, Verdict, empty_copy, is_operators, progress, verdict},
    under_way::{Reassignment, Replacement},
};
use crate::cluster::{Attachment, Cluster, LocalPv, NodeFacts, OUT_OF_SERVICE, OWN_TAINT, PodFacts};

const HOUR: Duration = Duration::from_secs(3600);
const RBD: &str = "rbd.berth.storage";

fn policy(flags: &str) -> Policy {
    #[derive(Parser)]
    struct Args {
        #[command(flatten)]
        policy: Policy,
    }
    Args::parse_from(["broker"].into_iter().chain(flags.split_whitespace())).policy
}

fn set_node(cluster: &mut Cluster, name: &str, ready: &str, taint: Option<&str>) {
    let taints = taint.map(|value| json!([{"key": OUT_OF_SERVICE, "value": value, "effect": "NoExecute"}]));
    let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": "2020-01-02T00:00:00Z"});
    let node = json!({"metadata": {"name": name}, "spec": {"taints": taints}, "status": {"conditions": [ready]}});
    cluster.set_node(name.into(), Some(NodeFacts::read(&from_value(node).unwrap())));
}

fn attach(cluster: &mut Cluster, node: &str, driver: &str) {
    let created = "2020-01-01T00:00:00Z".parse().unwrap();
    let attachment = Attachment { node: node.into(), driver: driver.into(), created, attached: true, detaching: false };
    cluster.attachments.insert(format!("{node}/{driver}"), attachment);
}

/// Nodes a, b and so on, each with an RBD volume.
fn rbd_nodes(states: &[&str]) -> Cluster {
    let mut cluster = Cluster::default();
    for (name, ready) in ["a", "b", "c", "d"].into_iter().zip(states) {
        set_node(&mut cluster, name, ready, None);
        attach(&mut cluster, name, RBD);
    }
    cluster
}

fn failover(cluster: &mut Cluster, places: &[&str], flags: &str) -> Vec<(NodeName, Step)> {
    let now = Instant::now();
    cluster.review(now);
    steps(cluster, &places.iter().map(|name| (*name).into()).collect(), &policy(flags), now + HOUR)
}

fn explains(step: &(NodeName, Step), words: &str) -> bool {
    matches!(&step.1, Step::Explain(note) if note.contains(words))
}

#[test]
fn failover_is_opt_in_waits_and_is_capped() {
    let cluster = &mut rbd_nodes(&["Unknown", "False", "True", "True"]);
    assert_eq!(failover(cluster, &[], ""), []);
    assert_eq!(failover(cluster, &[], "--failover-after 2h"), []);
    let due = failover(cluster, &[], "--failover-after 1m");
    assert!(due[0] == ("a".into(), Step::Taint) && explains(&due[1], "--failover-limit"), "{due:?}");
    // A broker was killed between taking b's place and tainting it.
    let due = failover(cluster, &["b"], "--failover-after 1m");
    assert!(explains(&due[0], "--failover-limit") && due[1] == ("b".into(), Step::Taint), "{due:?}");
}

#[test]
fn a_partition_or_another_drivers_volume_holds_failover_back() {
    let due = failover(&mut rbd_nodes(&["Unknown", "Unknown", "True"]), &[], "--failover-after 1m");
    assert!(due.len() == 2 && due.iter().all(|step| explains(step, "more than half")), "{due:?}");
    let cluster = &mut rbd_nodes(&["Unknown", "True"]);
    attach(cluster, "a", "disk.example.com");
    assert!(explains(&failover(cluster, &[], "--failover-after 1m")[0], "disk.example.com"));
}

#[test]
fn only_its_own_taint_is_removed_and_only_after_the_detach() {
    let cluster = &mut rbd_nodes(&["True", "True"]);
    set_node(cluster, "a", "True", Some(OWN_TAINT));
    set_node(cluster, "b", "True", Some("nodeshutdown"));
    assert_eq!(failover(cluster, &["a", "gone"], ""), [("gone".into(), Step::Release), ("a".into(), Step::Untaint)]);
    cluster.attachments.values_mut().for_each(|attachment| attachment.detaching = true);
    assert_eq!(failover(cluster, &["a"], ""), []);
}

fn set_volume(cluster: &mut Cluster, claim: &str, node: &str) {
    let rule = json!({"key": drivers::openebs::TOPOLOGY, "operator": "In", "values": [node]});
    let volume = json!({"metadata": {"name": claim}, "status": {"phase": "Bound"}, "spec": {
        "csi": {"driver": "local.csi.openebs.io", "volumeHandle": claim},
        "claimRef": {"namespace": "shop", "name": claim, "uid": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
    }});
    cluster.set_volume(claim.into(), LocalPv::read(&from_value(volume).unwrap()));
}

fn add_pod(cluster: &mut Cluster, name: &str, claims: &[&str], annotation: &str) -> PodFacts {
    let volumes: Value =
        claims.iter().map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})).collect();
    let metadata = json!({"namespace": "shop", "name": name, "uid": name, "annotations": {keys::REASSIGN: annotation}});
    let pod = from_value(json!({"metadata": metadata, "spec": {"containers": [], "volumes": volumes}})).unwrap();
    let pod = PodFacts::read(&pod).unwrap();
    cluster.pods.insert(pod.at.clone(), pod.clone());
    pod
}

fn judge(cluster: &mut Cluster, pod: &PodFacts, under_way: &[&str], flags: &str) -> String {
    let other = |workload: &&str| Reassignment {
        workload: (*workload).into(),
        pod: "other".into(),
        claims: vec![],
        replaced: true,
    };
    let now = Instant::now();
    cluster.review(now);
    match verdict(cluster, pod, &under_way.iter().map(other).collect::<Vec<_>>(), &policy(flags), now + HOUR) {
        Some(Verdict::Replace(volumes)) => {
            format!("replace {:?}", volumes.iter().map(|it| &it.name).collect::<Vec<_>>())
        }
        Some(Verdict::Wait(note)) => note,
        None => String::new(),
    }
}

#[test]
fn only_claims_on_a_node_that_stayed_deleted_are_replaced_with_every_users_consent() {
    let cluster = &mut Cluster::default();
    set_node(cluster, "a", "Unknown", None);
    set_node(cluster, "b", "True", None);
    for (claim, node) in [("data", "a"), ("log", "a"), ("safe", "b")] {
        set_volume(cluster, claim, node);
    }
    let pod = &add_pod(cluster, "db", &["data", "log", "safe"], " True");
    assert!(judge(cluster, pod, &[], "").contains("NotReady"));
    cluster.set_node("a".into(), None);
    assert!(judge(cluster, pod, &[], "--reassign-after 2h").contains("Unless it returns within 2h"));
    assert_eq!(judge(cluster, pod, &[], ""), r#"replace ["data", "log"]"#);
    assert!(judge(cluster, pod, &["shop/Pod/db"], "").contains("one at a time"));
    assert!(judge(cluster, pod, &["x", "y"], "--reassign-limit 2").contains("--reassign-limit"));
    let sharer = &add_pod(cluster, "backup", &["log"], "false");
    assert!(judge(cluster, sharer, &[], "").contains("annotate the pod"));
    assert!(judge(cluster, pod, &[], "").contains("backup shares a claim"));
}

#[test]
fn a_node_that_was_back_for_a_moment_starts_its_grace_period_again() {
    let (cluster, start) = (&mut Cluster::default(), Instant::now());
    set_volume(cluster, "data", "a");
    cluster.review(start);
    set_node(cluster, "a", "True", None);
    cluster.set_node("a".into(), None);
    cluster.review(start + HOUR);
    assert_eq!(cluster.missing_for(&cluster.volumes["data"], start + HOUR), Some(Duration::ZERO));
}

#[test]
fn a_replacement_keeps_the_request_and_drops_the_binding() {
    let annotations =
        json!({"team": "x", keys::SELECTED_NODE: "a", keys::PLAN: "{}", "pv.kubernetes.io/bind-completed": "yes"});
    let spec =
        json!({"storageClassName": "fast", "volumeName": "pv", "dataSource": {"kind": "VolumeSnapshot", "name": "s"}});
    let old = json!({"metadata": {"name": "data", "uid": "u", "annotations": annotations}, "spec": spec});
    let new = json!({"metadata": {"name": "data", "annotations": {"team": "x"}}, "spec": {"storageClassName": "fast"}});
    assert_eq!(empty_copy(&from_value(old).unwrap()), from_value(new).unwrap());
}

#[test]
fn a_replacement_keeps_a_class_that_the_beta_annotation_names() {
    let old =
        json!({"metadata": {"name": "data", "annotations": {keys::BETA_CLASS: "fast"}}, "spec": {"volumeName": "pv"}});
    assert_eq!(berth_k8s::claim::class(&empty_copy(&from_value(old).unwrap())), Some("fast"));
}

#[test]
fn a_claim_is_an_operators_by_its_owner_or_by_the_state_that_it_carries() {
    let owned_by = |group| json!({"ownerReferences": [{"apiVersion": group, "kind": "K", "name": "db", "uid": "u"}]});
    for (metadata, expected) in [
        (json!({"annotations": {"cnpg.io/pvcStatus": "ready"}}), true),
        (owned_by("postgresql.cnpg.io/v1"), true),
        (owned_by("cdi.kubevirt.io/v1beta1"), true),
        (owned_by("apps/v1"), false),
        (owned_by("v1"), false),
        (json!({"annotations": {"team": "x"}}), false),
    ] {
        let old = from_value(json!({"metadata": metadata})).unwrap();
        assert_eq!(is_operators(&empty_copy(&old)), expected, "{metadata}");
    }
}

#[test]
fn a_reassignment_ends_with_a_ready_pod_even_if_its_new_volume_is_not_local() {
    let cluster = &mut Cluster::default();
    let new = from_value(json!({"metadata": {"namespace": "shop", "name": "data"}})).unwrap();
    let claim =
        Replacement { old_uid: "data".into(), volume: "data".into(), driver: "d".into(), node: "a".into(), new };
    let reassignment = Reassignment { workload: "w".into(), pod: "db".into(), claims: vec![claim], replaced: true };
    let progress = |cluster: &Cluster| progress(cluster, &reassignment, HOUR, Instant::now());
    let pod = add_pod(cluster, "db", &["data"], "true");
    assert_eq!(progress(cluster), Progress::Starting);
    cluster.pods.insert(pod.at.clone(), PodFacts { is_ready: true, ..pod });
    set_volume(cluster, "data", "a");
    assert_eq!(progress(cluster), Progress::Starting);
    cluster.set_volume("data".into(), None);
    assert_eq!(progress(cluster), Progress::Over);
}
