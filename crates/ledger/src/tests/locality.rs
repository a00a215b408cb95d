//! Drivers whose volumes are replicated, shared, copied, or reported without a size.

use Driver::{Linstor, OpenEbsLvm, Other};

use super::{bench::*, *};

const THREE: [(&str, &[u64]); 3] = [("a", &[100]), ("b", &[10]), ("c", &[])];

fn zone(bench: &mut Bench, node: &str, zone: &str) {
    bench.ledger.set_node(&node.into(), Some([(keys::ZONE[0].into(), zone.into())].into()));
}

fn locate(bench: &mut Bench, key: VolumeKey, replicas: &[(&str, bool)]) {
    let replicas = replicas.iter().map(|(node, current)| Replica { node: (*node).into(), current: *current }).collect();
    let ranking = VolumeRanking {
        volume: key.clone(),
        version: Version::default(),
        replicas,
        near: Vec::new(),
        last_attached: None,
    };
    bench.ledger.set_locality(key, Some(ranking));
}

fn replicated_pod(bench: &mut Bench, access: &str) -> Pod {
    let pod = bench.pod("db", &[1]);
    let replicated = Some(Box::new(Replicated { key: "db".into(), access: access.parse().unwrap() }));
    bench.ledger.set_pv(pv_name("db-0"), Some(Pv { replicated, ..volume("db-0", Linstor, "", "", 1) }), bench.now);
    bench.edit("db-0", |claim| claim.volume = Some(pv_name("db-0")));
    locate(bench, "db".into(), &[("a", true), ("b", false)]);
    pod
}

#[test]
fn a_pod_goes_only_where_it_may_reach_its_replicas() {
    let mut bench = Bench::new(Linstor, &THREE);
    [("a", "1"), ("b", "2"), ("c", "1")].into_iter().for_each(|(node, name)| zone(&mut bench, node, name));
    let same_zone = format!("- fromSame: [{}]", keys::ZONE[0]);
    for (access, expected) in
        [("true", "fits fits fits"), ("false", "fits fits far-from-data"), (&same_zone, "fits fits fits")]
    {
        let pod = replicated_pod(&mut bench, access);
        assert_eq!(bench.filter(&pod), expected, "{access}");
    }
    zone(&mut bench, "c", "3");
    let pod = replicated_pod(&mut bench, &same_zone);
    assert_eq!(bench.filter(&pod), "fits fits far-from-data");
    assert_eq!(bench.ledger.prioritize(&pod, &["a", "b", "c"], bench.now), Some(vec![10, 0, 0]));
    assert_eq!(bench.ledger.prioritize(&Pod { ignores_locality: true, ..pod }, &["a"], bench.now), None);
    assert_eq!(bench.ledger.totals().offers, 0);
}

#[test]
fn a_pod_that_waits_for_a_replica_is_woken_when_there_is_one() {
    let mut bench = Bench::new(Linstor, &THREE);
    let pod = Pod { local_only: true, ..replicated_pod(&mut bench, "true") };
    bench.ledger.put_pod(pod.clone());
    bench.facts.satellite = Some(Satellite { online: false, stale: false });
    bench.report("a", Vec::new());
    assert_eq!(bench.filter(&pod), "offline far-from-data far-from-data");
    assert_eq!(bench.ledger.wake(bench.now), None);
    locate(&mut bench, "db".into(), &[("b", true)]);
    assert_eq!(bench.ledger.wake(bench.now), Some(at("db-0")));
}

#[test]
fn a_new_volume_needs_room_only_if_it_must_be_local() {
    let mut local = Bench::with(class_with(Linstor, &[("allowRemoteVolumeAccess", "false")]), &THREE);
    assert_eq!(local.probe(&[20]), "fits no-room no-pool");
    local.report("b", vec![Pool { health: Health::Unmeasured, ..pool(Linstor, "p0", 0, 0) }]);
    assert_eq!(local.probe(&[20]), "fits fits no-pool");

    let mut remote = Bench::new(Linstor, &THREE);
    let pod = remote.pod("db", &[20]);
    assert_eq!([remote.filter(&pod), remote.probe(&[500])], ["fits fits fits"; 2]);
    assert_eq!(remote.ledger.prioritize(&pod, &["a", "b", "c"], remote.now), Some(vec![3, 0, 0]));
    THREE.iter().for_each(|(node, _)| remote.ledger.remove_ranking(&(*node).into()));
    assert_eq!(remote.filter(&pod), "indifferent");
}

#[test]
fn capacity_that_nodes_share_is_promised_once() {
    let mut bench = Bench::new(Other, &[("a", &[]), ("b", &[]), ("c", &[30])]);
    ["a", "b"].into_iter().for_each(|node| zone(&mut bench, node, "1"));
    bench.facts.shared_by =
        Some(serde_json::from_value(serde_json::json!({"matchLabels": {keys::ZONE[0]: "1"}})).unwrap());
    bench.report("shared/1", vec![pool(Other, "p0", 0, 100)]);
    let first = bench.pod("first", &[30, 30]);
    assert_eq!([bench.filter(&first), bench.probe(&[50])], ["fits fits no-room", "wait"]);
    let room_is_40 = |bench: &mut Bench| {
        assert_eq!([bench.probe(&[40]), bench.probe(&[41])], ["fits fits no-room", "no-room no-room no-room"]);
    };
    for claim in ["first-0", "first-1"] {
        bench.select(claim, "a");
        room_is_40(&mut bench);
    }
    for claim in ["first-0", "first-1"] {
        bench.provision(claim, "a", 30);
        room_is_40(&mut bench);
    }
    bench.ledger.set_node(&"a".into(), None);
    assert_eq!(bench.probe(&[41]), "no-pool no-room no-room", "a node that leaves does not take its volumes along");
    zone(&mut bench, "a", "1");
    for free in [70, 40] {
        bench.report("shared/1", vec![pool(Other, "p0", 0, free)]);
        room_is_40(&mut bench);
    }
    let late = bench.pod("late", &[60]);
    bench.filter(&late);
    bench.pass(REPORT_AGE);
    bench.report("shared/1", vec![pool(Other, "p0", 0, 60)]);
    assert_eq!(bench.ledger.wake(bench.now), Some(at("late-0")));
}

#[test]
fn a_copy_is_made_where_its_source_is() {
    let mut bench = Bench::new(OpenEbsLvm, &[("a", &[100]), ("b", &[100])]);
    bench.pod("source", &[1]);
    bench.provision("source-0", "b", 1);
    let copy = bench.pod("copy", &[1]);
    bench.edit("copy-0", |claim| claim.source = Some(Box::new(DataSource::Claim(at("source-0")))));
    assert_eq!(bench.filter(&copy), "far-from-source fits");
    bench.edit("copy-0", |claim| claim.source = Some(Box::new(DataSource::Snapshot(at("nightly")))));
    assert_eq!(bench.filter(&copy), "far-from-source far-from-source");
    locate(&mut bench, VolumeKey::for_snapshot(&at("nightly")), &[("a", true)]);
    assert_eq!(bench.filter(&copy), "fits far-from-source");
}

#[test]
fn berths_own_copy_prefers_its_sources_node_and_may_go_to_any() {
    let mut bench = Bench::new(berth_model::Driver::Local, &[("a", &[100]), ("b", &[20]), ("c", &[100])]);
    let mut copy = bench.pod("copy", &[10]);
    bench.edit("copy-0", |claim| claim.source = Some(Box::new(DataSource::Snapshot(at("nightly")))));
    assert_eq!(bench.filter(&copy), "far-from-source far-from-source far-from-source");
    locate(&mut bench, VolumeKey::for_snapshot(&at("nightly")), &[("b", true)]);
    assert_eq!(bench.filter(&copy), "fits fits fits");
    assert_eq!(bench.ledger.prioritize(&copy, &["a", "b", "c"], bench.now), Some(vec![0, 3, 0]));
    copy.preferences = berth_model::Preferences::Full;
    assert_eq!(bench.ledger.prioritize(&copy, &["a", "b", "c"], bench.now), Some(vec![0, 0, 0]));
}

#[test]
fn a_confined_pod_waits_for_a_new_volumes_replicas_but_not_for_ever() {
    let mut bench = Bench::new(Linstor, &THREE);
    let pod = replicated_pod(&mut bench, "false");
    bench.ledger.set_locality("db".into(), None);
    bench.ledger.locality_complete();
    assert_eq!(bench.filter(&pod), "far-from-data far-from-data far-from-data");
    bench.pass(REPORT_AGE);
    bench.ledger.put_pod(pod.clone());
    assert_eq!(bench.filter(&pod), "fits fits fits");
}

#[test]
fn a_resource_group_that_does_not_exist_yet_is_left_to_the_driver() {
    let class = class_with(Linstor, &[("allowRemoteVolumeAccess", "false"), ("resourceGroup", "new")]);
    assert_eq!(Bench::with(class, &THREE).probe(&[20]), "indifferent");
}
