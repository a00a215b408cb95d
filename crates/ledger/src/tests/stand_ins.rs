//! Claims whose volume is made through another claim.

use Driver::{Local, OpenEbsLvm, TopoLvm};

use super::{bench::*, *};

fn selector(key: &str) -> Option<Box<LabelSelector>> {
    Some(Box::new(LabelSelector::any_of(key, ["x"])))
}

fn pin(bench: &mut Bench, twin: Claim) {
    let name = twin.uid.to_string();
    bench.ledger.set_claim(at(&name), Some(Claim { selected_node: Some("a".into()), pinned: true, ..twin }), bench.now);
}

#[track_caller]
fn room_is(bench: &mut Bench, gib: u64) {
    assert_eq!([bench.probe(&[gib]), bench.probe(&[gib + 1])], ["fits", "no-room"]);
}

/// kubevirt/containerized-data-importer#4282
#[test]
fn a_populated_claim_and_its_twin_hold_room_once() {
    for driver in [Local, OpenEbsLvm] {
        let mut bench = Bench::new(driver, &[("a", &[100])]);
        let vm = bench.pod("vm", &[40]);
        bench.edit("vm-0", |claim| claim.source = Some(Box::new(DataSource::Populator)));
        assert_eq!(bench.filter(&vm), "fits");
        bench.select("vm-0", "a");
        room_is(&mut bench, 60);
        pin(&mut bench, Claim { stands_for: Some("vm-0".into()), ..claim("prime", driver, 42) });
        room_is(&mut bench, 58);
        bench.provision("prime", "a", 42);
        room_is(&mut bench, 58);
        bench.ledger.set_pv(pv_name("prime"), Some(volume("vm-0", driver, "a", "p0", 42)), bench.now);
        room_is(&mut bench, 58);
    }
}

#[test]
fn a_pod_follows_a_twin_that_was_placed_first() {
    let mut bench = Bench::new(Local, &[("a", &[100]), ("b", &[100])]);
    let vm = bench.pod("vm", &[60]);
    bench.edit("vm-0", |claim| claim.source = Some(Box::new(DataSource::Populator)));
    pin(&mut bench, Claim { stands_for: Some("vm-0".into()), ..claim("prime", Local, 60) });
    assert_eq!(bench.filter(&vm), "fits far-from-data");
}

/// vmware-tanzu/velero#7561
#[test]
fn each_restored_claim_gives_its_room_to_one_pinned_claim_like_it() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    let db = bench.pod("db", &[30, 30]);
    for name in ["db-0", "db-1"] {
        bench.edit(name, |claim| claim.selector = selector("velero.io/dynamic-pv-restore"));
    }
    assert_eq!(bench.filter(&db), "fits");
    ["db-0", "db-1"].into_iter().for_each(|name| bench.select(name, "a"));
    bench.pod("other", &[30]);
    bench.select("other-0", "a");
    room_is(&mut bench, 10);
    for name in ["first", "second"] {
        pin(&mut bench, claim(name, Local, 30));
        room_is(&mut bench, 10);
    }
}

#[test]
fn a_pinned_claim_that_was_there_first_stands_in_for_no_other() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    pin(&mut bench, claim("old", Local, 30));
    bench.provision("old", "a", 30);
    bench.pod("db", &[30]);
    bench.edit("db-0", |claim| claim.selector = selector("restore"));
    bench.select("db-0", "a");
    room_is(&mut bench, 40);
}

#[test]
fn room_is_not_held_for_ever_for_a_stand_in_that_never_comes() {
    let mut bench = Bench::new(TopoLvm, &[("a", &[])]);
    bench.report("a", vec![Pool { aliases: vec!["00default".into()], ..pool(TopoLvm, "p0", 0, 100) }]);
    bench.pod("db", &[40]);
    bench.edit("db-0", |claim| claim.selector = selector("restore"));
    bench.select("db-0", "a");
    room_is(&mut bench, 60);
    bench.pass(STAND_IN_WAIT);
    room_is(&mut bench, 100);
}

#[test]
fn a_selector_for_a_retained_pv_admits_only_that_pvs_node() {
    for key in ["berth.storage/claim-name", "tier"] {
        let mut bench = Bench::new(Local, &[("a", &[20]), ("b", &[100])]);
        let heir = bench.pod("heir", &[20]);
        bench.edit("heir-0", |claim| claim.selector = selector(key));
        assert!(key == "tier" || bench.filter(&heir) == "unsupported unsupported", "it waits for the PV");
        let terms =
            Available { labels: [(key.into(), "x".into())].into(), modes: AccessModes::default(), affinity: None };
        let kept = Pv { claim: None, available: Some(Box::new(terms)), ..volume("", Local, "a", "p0", 20) };
        bench.ledger.set_pv("kept".into(), Some(kept), bench.now);
        assert_eq!(bench.filter(&heir), "fits unsupported");
    }
}

#[test]
fn a_restored_claim_holds_nothing_for_a_pv_that_is_not_there_and_follows_no_plan_of_anothers() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    pin(&mut bench, Claim { volume: Some("pvc-of-the-old-cluster".into()), ..claim("bound", Local, 50) });
    room_is(&mut bench, 100);
    let old = r#"{"node":"a","volumes":[{"claim":"data","uid":"old","pool":"gone","bytes":1}]}"#;
    pin(&mut bench, Claim { plan: Some(Arc::new(old.parse().unwrap())), ..claim("data", Local, 50) });
    assert!(bench.pass(Duration::ZERO).plans[0].plan.volume_for(&"data".into()).is_some());
}
