//! Pods that fail alike back off alike, so each meets the other at the same point of its attempt, time after time.

use std::time::Instant;

use super::{bench::*, *};

const BACKOFF: Duration = Duration::from_secs(11);
const STEP: Duration = Duration::from_millis(100);

/// Lets a little time pass, in which every revocation succeeds.
fn step(bench: &mut Bench) {
    bench.pass(STEP).revocations.iter().for_each(|revocation| bench.ledger.revoked(revocation));
}

fn idle(bench: &mut Bench, until: Instant) {
    while bench.now < until {
        step(bench);
    }
}

/// One call of the scheduler's, which may last two seconds.
fn attempt(bench: &mut Bench, pod: &Pod) -> String {
    let deadline = bench.now + Duration::from_secs(2);
    loop {
        match bench.ledger.filter(pod, &["a"], bench.now, deadline) {
            Ok(Answer::Wait(_)) => step(bench),
            answer => return words(answer),
        }
    }
}

#[test]
fn a_pod_that_abandons_every_offer_does_not_starve_one_that_follows_it() {
    for lag in (0..90).map(|steps| STEP * steps) {
        let mut bench = Bench::new(Driver::Local, &[("a", &[32])]);
        let (doomed, rival) = (bench.pod("doomed", &[20]), bench.pod("rival", &[20]));
        let is_placed = (0..2).any(|_| {
            let began = bench.now;
            assert_eq!(attempt(&mut bench, &doomed), "fits");
            idle(&mut bench, began + lag);
            let answer = attempt(&mut bench, &rival);
            idle(&mut bench, began + BACKOFF);
            answer == "fits"
        });
        assert!(is_placed, "the rival comes {lag:?} later");
    }
}

#[test]
fn a_pod_that_is_back_before_its_offer_is_revoked_does_not_starve_another() {
    let mut bench = Bench::new(Driver::Local, &[("a", &[32])]);
    let (doomed, rival) = (bench.pod("doomed", &[20]), bench.pod("rival", &[20]));
    let rounds = [(); 2].map(|()| [attempt(&mut bench, &doomed), attempt(&mut bench, &rival)]);
    assert_eq!(rounds, [["fits", "doubt"], ["fits", "fits"]]);
}

#[test]
fn a_slow_scheduler_has_the_full_time_at_every_other_attempt() {
    let mut bench = Bench::new(Driver::Local, &[("a", &[32])]);
    let slow = bench.pod("slow", &[20]);
    let lives = [(); 4].map(|()| {
        let began = bench.now;
        assert_eq!([bench.filter(&slow), bench.probe(&[20])], ["fits", "wait"]);
        while bench.ledger.totals().offers > 0 {
            step(&mut bench);
        }
        (bench.now - began).as_secs()
    });
    assert_eq!(lives, [3, 1, 3, 1]);
}
