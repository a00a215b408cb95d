//! One object's trouble stays its own, and nothing that fits sleeps.

use Driver::Local;

use super::{bench::*, *};

const SECOND: Duration = Duration::from_secs(1);

fn refuse(bench: &mut Bench, claim: &str, stops_scheduler: bool) {
    let failure = WriteFailure { cause: "denied".into(), is_refusal: true, stops_scheduler };
    bench.ledger.wrote(&at(claim), Err(failure), bench.now);
}

/// Lets time pass, and ends the offer if its revocation needs no more than a read.
fn find_unchanged(bench: &mut Bench, time: Duration) -> bool {
    let revocation = bench.pass(time).revocations.pop().filter(|revocation| revocation.is_attempt_over);
    revocation.map(|revocation| bench.ledger.revoked(&revocation)).is_some()
}

#[test]
fn an_offer_that_cannot_be_revoked_stands_until_the_scheduler_asks_again() {
    let mut bench = Bench::new(Local, &[("a", &[100]), ("b", &[100])]);
    let locked = bench.pod("locked", &[60]);
    bench.filter(&locked);
    assert_eq!(bench.probe(&[60]), "wait");
    assert_eq!(bench.pass(CONTENDED_OFFER_LIFE).revocations.len(), 1);
    refuse(&mut bench, "locked-0", true);
    bench.pass(SECOND * 2);
    assert_eq!(bench.probe(&[60]), "doubt doubt", "the scheduler's write may be on its way");
    assert_eq!(bench.filter(&locked), format!("{UNWRITABLE} ns/locked-0: denied"));
    assert_ne!(bench.probe(&[60]), "fits fits", "or it may have landed unseen");
    assert!(find_unchanged(&mut bench, Duration::ZERO));
    assert_eq!(bench.probe(&[60]), "fits fits");

    assert_eq!([bench.pass(SECOND * 20).probes.len(), bench.pass(SECOND).probes.len()], [1, 0], "one at a time");
    bench.ledger.wrote(&at("locked-0"), Ok(()), bench.now);
    assert_eq!(bench.ledger.wake(bench.now + SECOND), Some(at("locked-0")));
    assert_eq!(bench.filter(&locked), "fits fits");
}

#[test]
fn a_policy_that_refuses_only_berths_writes_does_not_stop_the_pod() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    let locked = bench.pod("locked", &[60]);
    bench.ledger.assume_offers(bench.now);
    refuse(&mut bench, "locked-0", false);
    assert_eq!(bench.filter(&locked), "the pod's last offer has not been revoked yet");
    assert!(find_unchanged(&mut bench, Duration::ZERO));
    assert_eq!(bench.filter(&locked), "fits");
}

#[test]
fn if_the_scheduler_never_asks_again_the_attempt_is_over_after_an_offers_life() {
    for is_refusal in [true, false] {
        let mut bench = Bench::new(Local, &[("a", &[100])]);
        bench.pod("locked", &[60]);
        bench.ledger.assume_offers(bench.now);
        let failure = WriteFailure { cause: "no".into(), is_refusal, stops_scheduler: true };
        bench.ledger.wrote(&at("locked-0"), Err(failure), bench.now);
        assert!(!find_unchanged(&mut bench, OFFER_LIFE - SECOND));
        assert!(find_unchanged(&mut bench, SECOND));
    }
}

#[test]
fn a_wake_that_fails_is_made_through_another_claim() {
    let mut bench = Bench::new(Local, &[("a", &[10])]);
    for pod in ["one", "two"].map(|name| bench.pod(name, &[20])) {
        bench.filter(&pod);
    }
    bench.report("a", vec![pool(Local, "p0", 50, 50)]);
    let first = bench.ledger.wake(bench.now).unwrap();
    refuse(&mut bench, &first.name, true);
    assert!(bench.ledger.wake(bench.now).is_some_and(|second| second != first));
}

#[test]
fn a_pod_that_the_scheduler_does_not_come_back_to_is_woken_again_a_few_times() {
    let mut bench = Bench::new(Local, &[("a", &[100]), ("b", &[100])]);
    let db = bench.pod("db", &[20]);
    bench.select("db-0", "a");
    bench.edit("db-0", |claim| claim.selected_node = None);
    let woken = Vec::from_iter((1..60).filter(|second| bench.ledger.wake(bench.now + SECOND * *second).is_some()));
    assert_eq!(woken, [1, 3, 7, 15]);

    bench.select("db-0", "a");
    bench.edit("db-0", |claim| claim.selected_node = None);
    bench.filter(&db);
    assert_eq!(bench.ledger.wake(bench.now + SECOND), None, "a write would break the scheduler's own");
}

#[test]
fn a_pod_that_may_evict_nobody_is_woken_once_it_may() {
    let mut bench = Bench::new(Local, &[("a", &[10])]);
    let urgent = bench.pod("urgent", &[20]);
    assert_eq!(words(bench.ledger.preempt(&urgent, &["a"], bench.now)), "no-room");
    assert_eq!(bench.ledger.wake(bench.now), None);
    bench.report("a", vec![pool(Local, "p0", 20, 20)]);
    assert_eq!(bench.ledger.wake(bench.now), Some(at("urgent-0")));
}

#[test]
fn a_pod_that_an_offer_keeps_from_evicting_is_woken_only_when_that_has_ended() {
    let mut bench = Bench::new(Local, &[("a", &[30])]);
    let (member, urgent) = (Pod { in_gang: true, ..bench.pod("member", &[20]) }, bench.pod("urgent", &[20]));
    bench.filter(&member);
    assert_eq!(words(bench.ledger.preempt(&urgent, &["a"], bench.now)), "doubt");
    bench.pass(SECOND);
    assert_eq!(bench.ledger.wake(bench.now), None);
    bench.ledger.set_claim(at("member-0"), None, bench.now);
    bench.pass(SECOND);
    assert_eq!(bench.ledger.wake(bench.now), Some(at("urgent-0")));
}

#[test]
fn a_plan_is_not_written_under_the_controller_managers_own_write() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    for name in ["prompt", "slow"] {
        bench.pod(name, &[10]);
        bench.edit(&format!("{name}-0"), |claim| (claim.selected_node, claim.delegated) = (Some("a".into()), false));
    }
    let written = |writes: PendingWrites| Vec::from_iter(writes.plans.into_iter().map(|write| write.claim));
    assert_eq!(written(bench.pass(Duration::ZERO)), []);
    bench.edit("prompt-0", |claim| (claim.resource_version, claim.delegated) = ("1".into(), true));
    assert_eq!(written(bench.pass(Duration::ZERO)), [at("prompt-0")]);
    assert!(written(bench.pass(SECOND * 3)).contains(&at("slow-0")));
}

#[test]
fn a_growth_that_the_reserve_forbids_holds_nothing() {
    let mut bench = Bench::new(Local, &[("a", &[])]);
    bench.report("a", vec![Pool { reserve: Bytes::gib(20), ..pool(Local, "p0", 100, 100) }]);
    bench.pod("db", &[10]);
    bench.provision("db-0", "a", 10);
    bench.edit("db-0", |claim| claim.request = Bytes::gib(95));
    assert_eq!([bench.probe(&[70]), bench.probe(&[71])], ["fits", "no-room"]);
}

#[test]
fn the_seat_of_a_pod_that_lacks_cpu_gives_way_and_lapses() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    let greedy = bench.pod("greedy", &[10, 80]);
    bench.provision("greedy-0", "a", 10);
    let last_failure = Some("0/1 nodes are available: 1 Insufficient cpu.".into());
    bench.ledger.put_pod(Pod { last_failure, ..greedy.clone() });
    let urgent = Pod { priority: 1, ..bench.pod("urgent", &[50]) };
    assert_eq!([bench.probe(&[50]), words(bench.ledger.verdicts(&urgent, &["a"], bench.now))], ["no-room", "fits"]);
    bench.pass(Duration::ZERO);
    bench.pass(SEAT_LIFE);
    assert_eq!(bench.probe(&[50]), "fits");

    assert_eq!(bench.filter(&greedy), "fits");
    assert_eq!(bench.filter(&urgent), "wait", "an offer does not give way");
}

#[test]
fn even_a_proved_seat_lapses_in_the_end() {
    let mut bench = Bench::new(Local, &[("a", &[100])]);
    bench.pod("db", &[10, 80]);
    bench.select("db-0", "a");
    bench.pass(Duration::ZERO);
    bench.pass(LONGEST_SEAT_LIFE - SECOND);
    assert_eq!(bench.probe(&[50]), "no-room");
    bench.pass(SECOND);
    assert_eq!(bench.probe(&[50]), "fits");
}
