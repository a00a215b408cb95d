//! Freed room is kept for a waiting pod of higher priority.

use super::{bench::*, *};

/// Node a has 100Gi, and is full with the volumes job-0 to job-4. Node b is too small for the urgent pod.
fn full(size: u64) -> (Bench, Pod) {
    let mut bench = Bench::new(Driver::Local, &[("a", &[100]), ("b", &[10])]);
    let jobs = bench.pod("job", &[20; 5]);
    (0..5).for_each(|job| bench.provision(&format!("job-{job}"), "a", 20));
    bench.ledger.remove_pod(&jobs.uid);
    let urgent = Pod { priority: 10, ..bench.pod("urgent", &[size]) };
    bench.ledger.put_pod(urgent.clone());
    (bench, urgent)
}

fn finish(bench: &mut Bench, job: &str) {
    bench.ledger.set_claim(at(job), None, bench.now);
    bench.ledger.set_pv(pv_name(job), None, bench.now);
}

#[test]
fn freed_room_is_kept_on_one_node_until_the_pod_fits() {
    let (mut bench, urgent) = full(60);
    assert_eq!(bench.filter(&urgent), "no-room no-room");
    assert!(bench.pass(Duration::ZERO).reservations.is_empty(), "nothing has been freed");
    for job in ["job-0", "job-1", "job-2"] {
        assert_eq!(bench.ledger.wake(bench.now), None);
        finish(&mut bench, job);
        assert_eq!(bench.probe(&[10]), "reserved fits");
        assert_eq!(bench.pass(Duration::ZERO).reservations, [(at("urgent-0"), Some("a".into()))]);
        bench.pass(RESERVATION_PATIENCE / 2);
    }
    assert_eq!(bench.ledger.wake(bench.now), Some(at("urgent-0")));
    assert_eq!(bench.filter(&urgent), "fits no-room");
    bench.select("urgent-0", "a");
    assert_eq!(bench.pass(Duration::ZERO).plans.len(), 1);
    finish(&mut bench, "job-3");
    assert_eq!(bench.probe(&[20]), "fits no-room");
}

#[test]
fn a_pod_of_the_same_priority_may_take_the_room_and_gets_its_plan() {
    let (mut bench, urgent) = full(60);
    bench.filter(&urgent);
    finish(&mut bench, "job-0");
    let peer = Pod { priority: 10, ..bench.pod("peer", &[20]) };
    assert_eq!(bench.filter(&peer), "fits no-room");
    bench.select("peer-0", "a");
    assert_eq!(bench.pass(Duration::ZERO).plans.len(), 1);
}

#[test]
fn nothing_is_kept_where_the_pod_cannot_succeed() {
    let is_kept = |size, change: &dyn Fn(&mut Bench, &Pod)| {
        let (mut bench, urgent) = full(size);
        bench.filter(&urgent);
        change(&mut bench, &urgent);
        finish(&mut bench, "job-0");
        bench.probe(&[20]) != "fits no-room"
    };
    assert!(is_kept(100, &|_, _| ()));
    assert!(!is_kept(101, &|_, _| ()), "the pool is too small");
    let retain = |bench: &mut Bench, _: &Pod| {
        let kept = Pv { retained: true, ..volume("job-4", Driver::Local, "a", "p0", 20) };
        bench.ledger.set_pv(pv_name("job-4"), Some(kept), bench.now);
    };
    assert!(!is_kept(100, &retain), "a retained volume never goes");
    let short_of_cpu = |bench: &mut Bench, pod: &Pod| {
        bench.ledger.put_pod(Pod { last_failure: Some("2 Insufficient cpu".into()), ..pod.clone() })
    };
    assert!(!is_kept(60, &short_of_cpu));
}

#[test]
fn room_is_kept_too_when_the_schedulers_own_check_keeps_the_pod_from_the_gateway() {
    for (labels, expected) in
        [(Labels::new(), "reserved no-room"), ([("gpu".into(), "yes".into())].into(), "fits no-room")]
    {
        let (mut bench, urgent) = full(60);
        let (last_failure, node_rule) =
            (Some(format!("2 node(s) {}", Pod::NO_CAPACITY)), NodeRule { labels, affinity: None });
        bench.ledger.put_pod(Pod { last_failure, node_rule, ..urgent });
        finish(&mut bench, "job-0");
        assert_eq!(bench.probe(&[20]), expected);
    }
}

#[test]
fn a_reservation_lapses_when_volumes_stay_and_returns_only_once_it_can_succeed_without_them() {
    let (mut bench, urgent) = full(40);
    bench.filter(&urgent);
    finish(&mut bench, "job-0");
    bench.pass(Duration::ZERO);
    bench.edit("urgent-0", |claim| claim.reserved_node = Some("a".into()));
    assert_eq!(bench.pass(RESERVATION_PATIENCE).reservations, [(at("urgent-0"), None)]);

    let churn = |bench: &mut Bench| {
        bench.pod("short", &[20]);
        bench.provision("short-0", "a", 20);
        finish(bench, "short-0");
        bench.probe(&[20])
    };
    assert_eq!(churn(&mut bench), "fits no-room");
    finish(&mut bench, "job-1");
    assert_eq!(bench.probe(&[20]), "reserved no-room");
}

#[test]
fn room_that_the_pod_does_not_come_for_is_not_kept_again() {
    let (mut bench, urgent) = full(20);
    bench.filter(&urgent);
    finish(&mut bench, "job-0");
    assert_eq!(bench.probe(&[20]), "reserved no-room");
    bench.pass(RESERVATION_PATIENCE);
    finish(&mut bench, "job-1");
    assert_eq!(bench.probe(&[40]), "fits no-room");
}
