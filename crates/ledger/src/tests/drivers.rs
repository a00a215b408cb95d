//! What is particular to one driver's accounts.

use Driver::{Linstor, Local, OpenEbsLvm};

use super::{bench::*, *};

fn linstor(replicas: &str, nodes: &[(&'static str, &[u64])]) -> Bench {
    Bench::with(class_with(Linstor, &[("placementCount", replicas), ("allowRemoteVolumeAccess", "false")]), nodes)
}

#[test]
fn drbds_metadata_counts() {
    let mut bench = linstor("1", &[("a", &[10])]);
    assert_eq!([bench.probe(&[5, 5]), bench.probe(&[5, 4])], ["no-room", "fits"]);
}

#[test]
fn every_replica_must_fit_and_is_held_until_it_is_reported() {
    let mut bench = linstor("2", &[("a", &[12]), ("b", &[11]), ("c", &[10])]);
    assert_eq!(bench.probe(&[11]), "no-room-for-replicas no-room no-room");
    let first = bench.pod("first", &[6]);
    assert_eq!([bench.filter(&first), bench.probe(&[6])], ["fits fits fits", "wait"]);
    bench.select("first-0", "a");
    assert_eq!(bench.probe(&[6]), "no-room no-room no-room-for-replicas", "the roomiest other node is held");

    let key = VolumeKey::from("linstor/first");
    let replicated = Some(Box::new(Replicated { key: key.clone(), access: RemoteAccess::Never }));
    bench.ledger.set_pv(
        pv_name("first-0"),
        Some(Pv { replicated, ..volume("first-0", Linstor, "a", "p0", 6) }),
        bench.now,
    );
    assert_eq!(bench.probe(&[6]), "no-room no-room no-room-for-replicas");
    let replicas = ["a", "c"].map(|node| Replica { node: node.into(), current: true }).into();
    let ranking = VolumeRanking {
        volume: key.clone(),
        version: Version::default(),
        replicas,
        near: Vec::new(),
        last_attached: None,
    };
    bench.ledger.set_locality(key, Some(ranking));
    assert_eq!(bench.probe(&[6]), "no-room no-room-for-replicas no-room", "it counts where it is, before any report");
}

/// openebs/lvm-localpv#210
#[test]
fn an_openebs_thin_class_uses_the_pool_that_it_names() {
    for (parameter, expected) in [("", "fits"), ("small", "no-room")] {
        let class = class_with(OpenEbsLvm, &[("thinProvision", "yes"), ("thinPoolName", parameter)]);
        let mut bench = Bench::with(class, &[("a", &[])]);
        let thin = |name, free| Pool { kind: PoolKind::Thin, ..pool(OpenEbsLvm, name, free, free) };
        bench.report("a", vec![pool(OpenEbsLvm, "vg", 500, 1), thin("vg/vg_thinpool", 499), thin("vg/small", 2)]);
        assert_eq!(bench.probe(&[8]), expected);
    }
}

#[test]
fn the_smallest_xfs_counts_only_where_a_filesystem_is_made() {
    for (kind, mib) in [(PoolKind::Thick, 300), (PoolKind::Directory, 100)] {
        let mut bench = Bench::with(class_with(Local, &[("csi.storage.k8s.io/fsType", "XFS")]), &[("a", &[])]);
        bench.report("a", vec![Pool { kind, free: Bytes::mib(mib), ..pool(Local, "p0", 1, 1) }]);
        let db = bench.pod("db", &[1]);
        bench.edit("db-0", |claim| claim.request = Bytes::mib(100));
        assert_eq!(bench.filter(&db), "fits");
        bench.select("db-0", "a");
        assert_eq!(bench.pass(Duration::ZERO).plans[0].plan.volumes[0].bytes, Bytes::mib(mib));
        assert_eq!(bench.ledger.totals().held_bytes, Bytes::mib(mib));
    }
}

#[test]
fn a_pv_that_the_watch_shows_arriving_is_young_whatever_the_clocks_say() {
    let mut bench = Bench::new(OpenEbsLvm, &[("a", &[100])]);
    bench.pod("db", &[60]);
    bench.select("db-0", "a");
    let skewed = Pv { age: Duration::from_secs(120), ..volume("db-0", OpenEbsLvm, "a", "p0", 60) };
    bench.ledger.set_pv(pv_name("db-0"), Some(skewed), bench.now);
    bench.report("a", vec![pool(OpenEbsLvm, "p0", 100, 100)]);
    assert_eq!(bench.probe(&[60]), "no-room");
}

#[test]
fn nodes_that_a_pod_may_not_use_do_not_make_its_cluster_seem_empty() {
    let mut bench = Bench::new(Local, &[("a", &[]), ("b", &[]), ("tainted", &[1000])]);
    bench.report("a", vec![pool(Local, "p0", 100, 20)]);
    bench.report("b", vec![pool(Local, "p0", 100, 90)]);
    let db = bench.pod("db", &[10]);
    assert_eq!(bench.ledger.prioritize(&db, &["a", "b"], bench.now).unwrap(), [3, 0]);
    let replica = Pod { is_replica: true, ..db };
    assert_eq!(bench.ledger.prioritize(&replica, &["a", "b"], bench.now).unwrap(), [1, 0], "spreading outweighs that");
}
