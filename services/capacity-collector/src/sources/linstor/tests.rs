mod client;

use berth_model::{Bytes, Health, ObjectRef, Pool, PoolKind, Satellite};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, from_value, json};

use super::*;

const GIB: i64 = 1 << 20;

fn node(name: &str, hostname: &str, ip: &str) -> Input {
    let addresses = json!([{"type": "Hostname", "address": hostname}, {"type": "InternalIP", "address": ip}]);
    let metadata = json!({"name": name, "labels": {hosts::HOSTNAME_LABEL: hostname}});
    let node: Node = from_value(json!({"metadata": metadata, "status": {"addresses": addresses}})).unwrap();
    Input::Node(Change::Applied(Arc::new(node.into())))
}

fn satellite(name: &str, status: &str, ip: &str) -> Value {
    json!({"name": name, "type": "SATELLITE", "connection_status": status, "net_interfaces": [{"address": ip}]})
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn pool(node: &str, name: &str, more: Value) -> Value {
    with(json!({"node_name": node, "storage_pool_name": name, "provider_kind": "LVM"}), more)
}

fn sized(total: i64, free: i64) -> Value {
    json!({"total_capacity": total * GIB, "free_capacity": free * GIB})
}

/// Satellites a and b are online, c is offline, and d is being evacuated.
fn view(more: Value) -> Input {
    let leaving = with(satellite("d", "ONLINE", ""), json!({"flags": ["EVACUATE"]}));
    let nodes = [satellite("A", "ONLINE", ""), satellite("b", "ONLINE", ""), satellite("c", "OFFLINE", ""), leaving];
    Input::Listing(from_value(with(json!({"nodes": nodes}), more)).unwrap())
}

fn cluster() -> State {
    let mut state = State::default();
    for name in ["a", "b", "c", "d"] {
        state.step(node(name, name, "10.0.0.1"));
    }
    state.step(Input::Node(Change::Synced));
    state.step(Input::Class(Change::Synced));
    state
}

impl State {
    fn survey(&mut self, more: Value) -> &Survey {
        self.step(view(more));
        self.told.as_ref().unwrap()
    }

    fn pools_of_a(&mut self, more: Value) -> Vec<Pool> {
        self.survey(more).findings["a"].pools.clone()
    }
}

fn figures(pools: &[Pool]) -> Vec<(Health, u64, u64)> {
    pools.iter().map(|pool| (pool.health, pool.size.get() >> 30, pool.free.get() >> 30)).collect()
}

/// LINBIT/linstor-server#64
#[test]
fn capacities_are_optional_kib_and_endless_ones_are_no_figures() {
    let endless = json!({"total_capacity": i64::MAX, "free_capacity": i64::MAX});
    let pools = [
        pool("a", "half", sized(8, 4)),
        pool("a", "full", json!({"total_capacity": 8 * GIB})),
        pool("a", "silent", json!({})),
        pool("a", "endless", endless.clone()),
        pool("a", "diskless", with(endless, json!({"provider_kind": "DISKLESS"}))),
    ];
    let (known, unknown) = (Health::Healthy, (Health::Unmeasured, 0, 0));
    let pools = cluster().pools_of_a(json!({"pools": pools}));
    assert_eq!(figures(&pools), [(known, 8, 4), (known, 8, 0), unknown, unknown]);
}

/// LINBIT/linstor-server#80
#[test]
fn a_failed_query_is_unknown_and_not_full() {
    let reported = |figures, code: i64| json!({"pools": [pool("a", "p", with(figures, json!({"reports": [{"ret_code": code, "message": "vgs died"}]})))]});
    let (error, warning, mut state) = (-4_611_686_018_427_386_914, i64::MIN + 1, cluster());
    assert_eq!(figures(&state.pools_of_a(reported(sized(0, 0), error))), [(Health::Unmeasured, 0, 0)]);
    assert_eq!(figures(&state.pools_of_a(reported(sized(8, 4), warning))), [(Health::Healthy, 8, 4)]);
    for failed in [sized(0, 0), sized(8, 0)] {
        let finding = &state.survey(reported(failed, error)).findings["a"];
        assert_eq!(figures(&finding.pools), [(Health::Healthy, 8, 4)]);
        assert_eq!(finding.faults, [r#"LINSTOR pool "p" was not measured: vgs died"#]);
    }
}

#[test]
fn a_thin_pool_with_a_ratio_counts_what_is_promised() {
    let thin = |name, props| pool("a", name, with(sized(10, 9), json!({"provider_kind": "LVM_THIN", "props": props})));
    let ratios = json!({"MaxOversubscriptionRatio": "9", "MaxTotalCapacityOversubscriptionRatio": "2.0"});
    let pools = [thin("plain", json!({})), thin("capped", ratios.clone()), thin("overdrawn", ratios)];
    let volume = |pool, gib| {
        let layer = |kind, kib: i64| json!({"type": kind, "data": {"usable_size_kib": kib}});
        json!({"storage_pool_name": pool, "layer_data_list": [layer("DRBD", gib * GIB - 4096), layer("STORAGE", gib * GIB)]})
    };
    let resources =
        json!([{"name": "r", "node_name": "A", "volumes": [volume("capped", 15), volume("overdrawn", 25)]}]);
    let pools = cluster().pools_of_a(json!({"pools": pools, "resources": resources}));
    let found: Vec<_> = pools.iter().map(|pool| (pool.kind, pool.size, pool.free)).collect();
    let expected = [(PoolKind::Thin, 10, 9), (PoolKind::Thick, 20, 5), (PoolKind::Thick, 20, 0)];
    assert_eq!(found, expected.map(|(kind, size, free)| (kind, Bytes::gib(size), Bytes::gib(free))));
}

#[test]
fn a_thin_pools_ratios_come_from_it_its_definition_the_controller_or_a_class() {
    let thin = |props| [pool("a", "thin", with(sized(100, 10), json!({"provider_kind": "LVM_THIN", "props": props})))];
    let room = |state: &mut State, listing| figures(&state.pools_of_a(listing))[0];
    let (ratio, healthy) = (|ratio| json!({"MaxOversubscriptionRatio": ratio}), Health::Healthy);
    let definitions = json!([{"storage_pool_name": "THIN", "props": ratio("3")}]);
    let state = &mut cluster();
    assert_eq!(room(state, json!({"pools": thin(json!({})), "props": ratio("4")})), (healthy, 400, 40));
    assert_eq!(
        room(state, json!({"pools": thin(json!({})), "definitions": definitions, "props": ratio("4")})),
        (healthy, 300, 30)
    );
    assert_eq!(room(state, json!({"pools": thin(ratio("2")), "definitions": definitions})), (healthy, 200, 20));

    let class =
        json!({"metadata": {"name": "c"}, "provisioner": Driver::Linstor.name(), "parameters": {"overProvision": "3"}});
    let class = berth_k8s::class::parse(&from_value(class).unwrap()).unwrap().unwrap();
    state.step(Input::Class(Change::Applied(Arc::new(class))));
    assert_eq!(room(state, json!({"pools": thin(json!({}))})), (healthy, 300, 200));
    assert_eq!(room(state, json!({"pools": thin(ratio("2"))})), (healthy, 200, 20));
}

#[test]
fn autoplace_target_false_on_a_node_a_pool_or_the_controller_is_a_cordon() {
    let cordoned = |[controller, node, own]: [Option<&str>; 3]| {
        let props = |value: Option<&str>| json!({"props": Value::from_iter(value.map(|it| ("AutoplaceTarget", it)))});
        let nodes = [with(satellite("a", "ONLINE", ""), props(node))];
        let listing = with(props(controller), json!({"nodes": nodes, "pools": [pool("a", "p", props(own))]}));
        cluster().pools_of_a(listing)[0].cordoned
    };
    let (on, off) = (Some("true"), Some("False"));
    assert_eq!([[off, None, None], [None, off, on], [None, None, off]].map(cordoned), [true; 3]);
    assert_eq!([[None; 3], [off, on, None]].map(cordoned), [false; 2]);
}

#[test]
fn groups_are_aliases_a_leaving_node_is_cordoned_and_a_shared_space_counts_once() {
    let groups = json!([
        {"name": "any"},
        {"name": "listed", "select_filter": {"storage_pool_list": ["x", "SSD"]}},
        {"name": "other", "select_filter": {"storage_pool": "hdd"}},
        {"name": "zfs", "select_filter": {"provider_list": ["ZFS"]}},
    ]);
    let own = json!({"free_space_mgr_name": "a;ssd", "props": {"StorDriver/StorPoolName": "vg0"}});
    let shared = |node, free| pool(node, "san", with(sized(9, free), json!({"free_space_mgr_name": "Lun1"})));
    let pools = [pool("a", "ssd", own), pool("d", "ssd", json!({})), shared("a", 5), shared("b", 4), shared("d", 1)];
    let mut state = cluster();
    let findings = &state.survey(json!({"pools": pools, "groups": groups})).findings;
    let [ssd] = &findings["a"].pools[..] else { panic!("{findings:?}") };
    assert_eq!(ssd.aliases, ["any".into(), "listed".into()]);
    assert_eq!(findings["a"].volume_groups[&ssd.id], "vg0");
    assert!(!ssd.cordoned && findings["d"].pools[0].cordoned);
    let space = &findings["shared/linstor/lun1"];
    assert_eq!(figures(&space.pools), [(Health::Healthy, 9, 4)]);
    assert_eq!(space.facts.shared_by, Some(berth_model::LabelSelector::any_of(hosts::HOSTNAME_LABEL, ["a", "b"])));
}

/// cozystack/cozystack#2640, piraeusdatastore/piraeus#162
#[test]
fn only_a_sound_disk_on_an_online_node_is_a_current_replica() {
    for (node, layer, disk_state, flag, expected) in [
        ("a", "DRBD", json!("UpToDate"), "", Some(true)),
        ("a", "STORAGE", json!(""), "", Some(true)),
        ("a", "STORAGE", Value::Null, "", Some(true)),
        ("a", "STORAGE", json!("Created"), "", Some(true)),
        ("a", "STORAGE", json!(""), "INACTIVE", Some(false)),
        ("a", "DRBD", json!(""), "", Some(false)),
        ("a", "DRBD", json!("SyncTarget(12%)"), "", Some(false)),
        ("a", "DRBD", json!("Unknown"), "", Some(false)),
        ("c", "DRBD", json!("UpToDate"), "", Some(false)),
        ("c", "STORAGE", json!(""), "", Some(false)),
        ("outside", "DRBD", json!("UpToDate"), "", Some(false)),
        ("a", "DRBD", json!("Diskless"), "DRBD_DISKLESS", None),
        ("a", "DRBD", json!("TieBreaker"), "TIE_BREAKER", None),
        ("a", "DRBD", json!("UpToDate"), "DELETE", None),
    ] {
        let resource = json!({
            "name": "PVC-1", "node_name": node, "flags": [flag], "state": {},
            "layer_object": {"type": "CACHE", "children": [{"type": layer}]},
            "volumes": [{"state": {"disk_state": disk_state}}],
        });
        let found = cluster().survey(json!({"resources": [resource]})).volumes["linstor/pvc-1"].first().cloned();
        assert_eq!(found.map(|replica| replica.current), expected, "{node} {layer} {disk_state} {flag}");
    }
}

#[test]
fn satellites_match_by_name_hostname_address_or_short_name_and_the_rest_are_named() {
    let mut state = State { has_all_classes: true, ..State::default() };
    for (name, hostname, ip) in [
        ("one", "x", "10.0.0.1"),
        ("i-2", "Two", "10.0.0.2"),
        ("i-3", "y", "fd00::3"),
        ("four.example.org", "z", "10.0.0.4"),
        ("twin.east", "e", "10.0.0.5"),
        ("twin.west", "w", "10.0.0.6"),
    ] {
        state.step(node(name, hostname, ip));
    }
    let nodes = [
        satellite("ONE", "OFFLINE", "10.0.0.2"),
        satellite("two", "ONLINE", ""),
        satellite("replaced", "OFFLINE", "fd00::3"),
        satellite("three", "ONLINE", "FD00:0:0:0:0:0:0:3"),
        satellite("four", "ONLINE", ""),
        satellite("twin", "ONLINE", ""),
        with(satellite("boss", "ONLINE", "10.0.0.5"), json!({"type": "CONTROLLER"})),
    ];
    state.step(Input::Node(Change::Synced));
    let survey = state.survey(json!({"nodes": nodes}));
    let online =
        survey.findings.iter().filter_map(|(node, found)| Some((node.as_str(), found.facts.satellite?.online)));
    assert_eq!(Vec::from_iter(online), [("four.example.org", true), ("i-2", true), ("i-3", true), ("one", false)]);
    let named = survey.findings.values().flat_map(|found| &found.faults).filter_map(|fault| fault.split('"').nth(1));
    assert_eq!((Vec::from_iter(named), survey.unmatched), (vec!["replaced", "twin"], 2));
}

#[test]
fn a_failure_marks_the_last_view_and_only_changes_are_told() {
    let mut state = cluster();
    let failure = || Input::Failure("refused".into());
    let full = || view(json!({"pools": [pool("a", "p", sized(8, 4))], "resources": [{"name": "r", "node_name": "a"}]}));
    assert_eq!(state.step(failure()).last(), Some(&Observation::Unreachable(Driver::Linstor)));
    assert_eq!(state.step(full()).last(), Some(&Observation::Synced));
    assert_eq!(state.step(full()), []);

    let told = state.step(failure());
    assert!(told.iter().all(|observation| matches!(observation, Observation::Node(..))), "{told:?}");
    let finding = &state.told.as_ref().unwrap().findings["a"];
    assert_eq!(finding.facts.satellite, Some(Satellite { online: true, stale: true }));
    assert_eq!(figures(&finding.pools), [(Health::Healthy, 8, 4)]);

    assert!(state.step(view(json!({}))).contains(&Observation::Volume("linstor/r".into(), None)));
    let told = state.step(Input::Node(Change::Deleted(ObjectRef::new("", "b"))));
    assert!(told.contains(&Observation::Node("b".into(), Default::default())));
}
