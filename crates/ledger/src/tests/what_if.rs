use super::{bench::*, *};

#[test]
fn a_supposition_changes_its_own_answer_and_no_later_one() {
    for driver in [Driver::Local, Driver::OpenEbsLvm] {
        let mut bench = Bench::new(driver, &[("a", &[32])]);
        bench.pod("first", &[10, 10]);
        bench.select("first-0", "a");
        let late = bench.pod("late", &[20]);
        assert_eq!(bench.filter(&late), "no-room");
        let rival = |claim, kind| Holder {
            claim: at(claim),
            pod: Some(at("first")),
            bytes: Bytes::gib(10),
            kind,
            pools: berth_placement::PoolSet::only(0),
        };
        let needs = bench.ledger.needs_of(&late).unwrap();
        assert_eq!(
            bench.ledger.rivals_on(["a"], &needs).concat(),
            [rival("first-0", HoldKind::Selected), rival("first-1", HoldKind::Seated)]
        );

        let before = bench.ledger.verdict_if(&late, "a", &Supposition::default(), bench.now);
        let shrunk = |size| Supposition { requests: vec![(at("late-0"), Bytes::gib(size))], ..Default::default() };
        let grown = |size| Supposition { pools: vec![pool(driver, "p0", size, size)], ..Default::default() };
        let withdrawn = Supposition { withdrawn: vec![at("first-1")], ..Default::default() };
        for (supposition, fits) in
            [(shrunk(12), true), (shrunk(13), false), (grown(40), true), (grown(39), false), (withdrawn, true)]
        {
            let verdict = bench.ledger.verdict_if(&late, "a", &supposition, bench.now);
            assert_eq!(verdict == Ok(NodeVerdict::Fits), fits, "{driver}: {supposition:?}");
            assert_eq!(bench.ledger.verdict_if(&late, "a", &Supposition::default(), bench.now), before);
        }
    }
}

#[test]
fn a_rival_for_shared_capacity_is_given_once() {
    let mut bench = Bench::new(Driver::Other, &[("a", &[]), ("b", &[])]);
    bench.facts.shared_by = Some(serde_json::from_value(serde_json::json!({})).unwrap());
    bench.report("shared", vec![pool(Driver::Other, "p0", 0, 100)]);
    bench.pod("first", &[60]);
    bench.select("first-0", "b");
    let late = bench.pod("late", &[50]);
    assert_eq!(bench.filter(&late), "no-room no-room");
    let needs = bench.ledger.needs_of(&late).unwrap();
    let rival = Holder {
        claim: at("first-0"),
        pod: Some(at("first")),
        bytes: Bytes::gib(60),
        kind: HoldKind::Selected,
        pools: berth_placement::PoolSet::only(0),
    };
    assert_eq!(bench.ledger.rivals_on(["a", "b"], &needs), [vec![rival], vec![]]);
}
