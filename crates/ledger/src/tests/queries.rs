//! What the ledger tells those who only look.

use Driver::{Local, OpenEbsLvm};

use super::{bench::*, *};

/// Used, held, free and the largest request, in GiB.
fn figures(bench: &mut Bench) -> Vec<[u64; 4]> {
    let of =
        |pool: PoolUse| [pool.used, Some(pool.held), pool.free, pool.largest].map(|size| size.unwrap().get() >> 30);
    bench.ledger.pools(bench.now).into_iter().map(of).collect()
}

fn holders(bench: &mut Bench) -> Vec<String> {
    let holders = bench.ledger.pools(bench.now).into_iter().flat_map(|pool| pool.holders);
    holders.map(|holder| format!("{} {} {}", holder.claim, holder.bytes, holder.kind.into_str())).collect()
}

#[test]
fn a_claim_is_held_from_its_selection_until_a_report_lists_it() {
    let mut bench = Bench::new(Local, &[("a", &[32])]);
    bench.pod("db", &[20, 4]);
    assert_eq!(figures(&mut bench), [[0, 0, 32, 32]]);
    bench.select("db-0", "a");
    assert_eq!(figures(&mut bench), [[0, 24, 8, 8]]);
    assert_eq!(holders(&mut bench), ["ns/db-0 20Gi selected", "ns/db-1 4Gi seated"]);
    bench.select("db-1", "a");
    bench.provision("db-0", "a", 20);
    assert_eq!(holders(&mut bench), ["ns/db-0 20Gi unreported", "ns/db-1 4Gi selected"]);
    let volumes = vec![CountedVolume { name: volume_name("db-0"), bytes: Bytes::gib(20), unmade: false }];
    bench.report("a", vec![Pool { volumes, ..pool(Local, "p0", 32, 12) }]);
    assert_eq!(figures(&mut bench), [[20, 4, 8, 8]]);
    bench.edit("db-0", |claim| claim.request = Bytes::gib(23));
    assert_eq!(figures(&mut bench), [[20, 7, 5, 5]]);
    assert_eq!(holders(&mut bench), ["ns/db-1 4Gi selected", "ns/db-0 3Gi growing"]);
}

#[test]
fn the_largest_request_allows_for_rounding_reserve_and_cordon() {
    let mut bench = Bench::new(OpenEbsLvm, &[("a", &[])]);
    let odd = Pool { free: Bytes::mib(10_752), ..pool(OpenEbsLvm, "p0", 32, 0) };
    let reserved = Pool { reserve: Bytes::gib(2), ..pool(OpenEbsLvm, "p1", 32, 32) };
    bench.report("a", vec![odd, reserved, Pool { cordoned: true, ..pool(OpenEbsLvm, "p2", 32, 32) }]);
    let largest: Vec<_> = bench.ledger.pools(bench.now).into_iter().map(|pool| pool.largest).collect();
    assert_eq!(largest, [10, 30, 0].map(|size| Some(Bytes::gib(size))));
}

#[test]
fn a_verdict_offers_nothing_and_a_pod_placed_on_paper_holds_its_room() {
    for driver in [Local, OpenEbsLvm] {
        let mut bench = Bench::new(driver, &[("a", &[32]), ("b", &[8])]);
        let (first, second) = (bench.pod("first", &[20]), bench.pod("second", &[20]));
        let ask = |bench: &mut Bench, pod| words(bench.ledger.verdicts(pod, &["a", "b"], bench.now));
        assert_eq!([ask(&mut bench, &first), ask(&mut bench, &second)], ["fits no-room"; 2]);
        let landings = bench.ledger.suppose_placed(&first, &"a".into(), bench.now);
        assert_eq!(landings, [(at("first-0"), Landing::New(Some("p0".into())))]);
        assert_eq!(ask(&mut bench, &second), "no-room no-room");
        assert_eq!(figures(&mut bench), [[0, 20, 12, 12], [0, 0, 8, 8]]);
    }
}
