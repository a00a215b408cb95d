use serde_json::{Value, from_value, json};

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn pod(app: &str, spec: Value) -> Pod {
    from_value(json!({"metadata": {"name": app, "namespace": "shop", "labels": {"app": app}}, "spec": spec})).unwrap()
}

/// Nodes a and b are in zone 1, and c is in zone 2. Each has two processors and room for three pods.
fn cluster(specs: [Value; 3], pods: &[Pod]) -> Cluster {
    let node = |((name, zone), spec)| {
        let status = json!({"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "3"}});
        let metadata = json!({"name": name, "labels": {"host": name, "zone": zone}});
        from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    };
    let nodes = Vec::from_iter([("a", "1"), ("b", "1"), ("c", "2")].into_iter().zip(specs).map(node));
    let shop = from_value(json!({"metadata": {"name": "shop", "labels": {"team": "x"}}})).unwrap();
    Cluster::new(&nodes, pods, &[shop]).unwrap()
}

fn plain(pods: &[Pod]) -> Cluster {
    cluster([json!({}), json!({}), json!({})], pods)
}

fn allowed(cluster: &Cluster, spec: Value) -> String {
    let obstacles = cluster.obstacles(&Wants::of(&pod("new", spec)).unwrap());
    cluster.hosts().iter().zip(obstacles).filter(|(_, it)| it.is_none()).map(|(host, _)| host.name.as_str()).collect()
}

fn needing(cpu: &str) -> Value {
    json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn selectors_and_node_affinity_choose_nodes() {
    let cluster = plain(&[]);
    let terms = |terms| json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}});
    let one = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
    assert_eq!(allowed(&cluster, json!({"nodeSelector": {"zone": "1"}})), "ab");
    assert_eq!(allowed(&cluster, terms(json!([{}, {"matchExpressions": one("zone", "Gt", "1")}]))), "c");
    let both = json!({"matchExpressions": one("zone", "In", "1"), "matchFields": one("metadata.name", "NotIn", "a")});
    assert_eq!(allowed(&cluster, terms(json!([both]))), "b");
}

#[test]
fn taints_and_cordons_stop_the_scheduler_and_only_no_execute_stops_the_kubelet() {
    let taint = |effect| json!({"taints": [{"key": "k", "value": "v", "effect": effect}]});
    let cluster = cluster([json!({"unschedulable": true}), taint("NoSchedule"), taint("NoExecute")], &[]);
    for (toleration, expected) in [
        (json!({"key": "k", "value": "other"}), ""),
        (json!({"key": "k", "value": "v"}), "bc"),
        (json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}), "c"),
        (json!({"operator": "Exists"}), "abc"),
    ] {
        assert_eq!(allowed(&cluster, json!({"tolerations": [toleration]})), expected);
    }
    assert_eq!(["a", "b", "c"].map(|node| allowed(&cluster, json!({"nodeName": node}))), ["a", "b", ""]);
}

#[test]
fn requests_count_as_the_scheduler_counts_them() {
    let on = |node, cpu| pod("old", json!({"nodeName": node, "containers": [needing(cpu)]}));
    let finished = Pod { status: from_value(json!({"phase": "Succeeded"})).unwrap(), ..on("a", "2") };
    let cluster = plain(&[finished, on("b", "0.5"), on("c", "0"), on("c", "0"), on("c", "0")]);
    let mut sidecar = needing("1");
    sidecar["restartPolicy"] = json!("Always");
    for (spec, expected) in [
        (json!({"containers": [needing("1500m")]}), "ab"),
        (json!({"containers": [needing("1"), needing("0.5001")]}), "a"),
        (json!({"containers": [{"name": "c", "resources": {"limits": {"memory": "5Gi"}}}]}), ""),
        (json!({"containers": [{"name": "c", "resources": {"limits": {"example.com/gpu": "1"}}}]}), ""),
        (json!({"containers": [needing("1")], "initContainers": [needing("1.5")]}), "ab"),
        (json!({"containers": [needing("1")], "initContainers": [needing("1.5"), sidecar]}), "a"),
        (json!({"containers": [], "initContainers": [sidecar, needing("1.5")]}), ""),
        (json!({"containers": [needing("1")], "resources": {"requests": {"cpu": "2"}}}), "a"),
    ] {
        assert_eq!(allowed(&cluster, spec.clone()), expected, "{spec}");
    }
}

#[test]
fn a_host_port_is_given_once() {
    let listening = |port: Value| json!([{"name": "c", "ports": [port]}]);
    let old = json!({"nodeName": "a", "hostNetwork": true, "containers": listening(json!({"containerPort": 80}))});
    let cluster = plain(&[pod("old", old)]);
    let on = |protocol| json!({"containers": listening(json!({"hostPort": 80, "protocol": protocol}))});
    assert_eq!([allowed(&cluster, on("TCP")), allowed(&cluster, on("UDP"))], ["bc", "abc"]);
}

#[test]
fn affinity_between_pods_works_by_domain_and_both_ways() {
    let term = |app, key| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    let rule = |kind: &str, term| json!({"affinity": {kind: {REQUIRED: [term]}}});
    let cluster = plain(&[pod("db", json!({"nodeName": "a"}))]);
    assert_eq!(allowed(&cluster, rule("podAntiAffinity", term("db", "host"))), "bc");
    assert_eq!(allowed(&cluster, rule("podAntiAffinity", term("db", "zone"))), "c");
    assert_eq!(allowed(&cluster, rule("podAffinity", term("db", "zone"))), "ab");
    assert_eq!(["new", "absent"].map(|app| allowed(&cluster, rule("podAffinity", term(app, "zone")))), ["abc", ""]);
    for (field, value, expected) in [
        ("namespaces", json!(["other"]), "abc"),
        ("namespaceSelector", json!({"matchLabels": {"team": "x"}}), "bc"),
        ("namespaceSelector", json!({"matchLabels": {"team": "y"}}), "abc"),
        ("matchLabelKeys", json!(["app"]), "abc"),
    ] {
        let mut term = term("db", "host");
        term[field] = value;
        assert_eq!(allowed(&cluster, rule("podAntiAffinity", term)), expected, "{field}");
    }
    let mut loner = rule("podAntiAffinity", term("new", "zone"));
    loner["nodeName"] = json!("b");
    assert_eq!(allowed(&plain(&[pod("loner", loner)]), json!({})), "c");
}

#[test]
fn a_prospect_tells_what_passes_from_what_lasts() {
    let shy = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "host"});
    let on = |app, node| pod(app, json!({"nodeName": node, "containers": [needing("2")]}));
    let cluster = plain(&[on("db", "a"), on("web", "b")]);
    let prospects = |cpu| {
        let spec = json!({"containers": [needing(cpu)], "affinity": {"podAntiAffinity": {REQUIRED: [shy]}}});
        cluster.prospects(&Wants::of(&pod("new", spec)).unwrap())
    };
    assert_eq!(prospects("1"), [Err(Obstacle::PodAntiAffinity), Ok(Prospect::Later), Ok(Prospect::Now)]);
    assert_eq!(prospects("3")[1..], [Ok(Prospect::TooLarge), Ok(Prospect::TooLarge)]);
}

#[test]
fn a_hard_spread_counts_domains_as_the_scheduler_does() {
    let old = || pod("new", json!({"nodeName": "a"}));
    let spread = |changes: Value| {
        let mut rule = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
        rule["labelSelector"] = json!({"matchLabels": {"app": "new"}});
        changes.as_object().unwrap().iter().for_each(|(field, value)| rule[field] = value.clone());
        json!({"topologySpreadConstraints": [rule]})
    };
    let cluster_of_one = plain(&[old()]);
    for (changes, expected) in [
        (json!({}), "c"),
        (json!({"maxSkew": 2}), "abc"),
        (json!({"topologyKey": "host"}), "bc"),
        (json!({"topologyKey": "rack"}), ""),
        (json!({"whenUnsatisfiable": "ScheduleAnyway"}), "abc"),
        (json!({"labelSelector": {}}), "abc"),
    ] {
        assert_eq!(allowed(&cluster_of_one, spread(changes.clone())), expected, "{changes}");
    }
    let even = plain(&[old(), pod("new", json!({"nodeName": "c"}))]);
    assert_eq!([json!({}), json!({"minDomains": 3})].map(|it| allowed(&even, spread(it))), ["abc", ""]);

    let tainted = cluster([json!({}), json!({}), json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})], &[old()]);
    assert_eq!([json!({}), json!({"nodeTaintsPolicy": "Honor"})].map(|it| allowed(&tainted, spread(it))), ["", "ab"]);
    for (policy, expected) in [("Honor", "ab"), ("Ignore", "")] {
        let mut spec = spread(json!({"nodeAffinityPolicy": policy}));
        spec["nodeSelector"] = json!({"zone": "1"});
        assert_eq!(allowed(&cluster_of_one, spec), expected);
    }
    let mut leaving = old();
    leaving.metadata.deletion_timestamp = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    assert_eq!(allowed(&plain(&[leaving]), spread(json!({}))), "abc");
    let prospects = cluster_of_one.prospects(&Wants::of(&pod("new", spread(json!({})))).unwrap());
    assert_eq!(prospects, [Prospect::Later, Prospect::Later, Prospect::Now].map(Ok));
}
