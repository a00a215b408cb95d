//! What is said to fit, what is said not to, and what is left open.

use serde_json::{Value, json};

use super::{
    placing::{fit, sized, try_fit},
    read, set,
};
use crate::{
    fit::{files::Input, manifests::parse, plan::plan, report::Fit},
    state::State,
    trial::{Verdict, fixtures::*},
};

pub fn on(state: State, input: &[Value]) -> Fit {
    plan(read(json!(input).to_string()).unwrap(), state, &[]).unwrap()
}

pub fn parallel(name: &str, replicas: u32, size: &str) -> Value {
    let changes = [
        ("metadata/name", json!(name)),
        ("spec/podManagementPolicy", json!("Parallel")),
        ("spec/template/metadata/labels/app", json!(name)),
        ("spec/selector/matchLabels/app", json!(name)),
    ];
    with(&sized(json!(replicas), json!(size)), changes)
}

fn object(version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "it", "namespace": "shop"}, "spec": spec})
}

fn verdicts(fit: &Fit) -> Vec<Verdict> {
    fit.items.iter().map(|item| item.verdict).collect()
}

#[test]
fn a_hard_spread_stops_at_the_zone_that_is_full() {
    let input = [with(&parallel("db", 6, "200Gi"), [("spec/template/spec/topologySpreadConstraints", spread(ZONE))])];
    let found = on(state(&[("a1", &[1000]), ("b1", &[1000]), ("c1", &[190])], &[]), &input);
    assert_eq!(verdicts(&found), [vec![Verdict::Fits; 2], vec![Verdict::DoesNotFit; 4]].concat());
    assert!(words(&found).contains("a1, b1: the pod's spread over topology.kubernetes.io/zone rules it out"));
}

#[test]
fn an_outcome_that_depends_on_the_schedulers_choices_is_unchecked() {
    let input = [parallel("large", 1, "10Gi"), parallel("small", 1, "4Gi")];
    let verdict = |a, b| on(state(&[("a", &[a]), ("b", &[b])], &[]), &input).verdict;
    assert_eq!(
        [verdict(14, 4), verdict(10, 10), verdict(10, 4), verdict(10, 3)],
        [Verdict::Fits, Verdict::Fits, Verdict::Unchecked, Verdict::DoesNotFit]
    );
    let reversed = on(state(&[("a", &[10]), ("b", &[4])], &[]), &[input[1].clone(), input[0].clone()]);
    assert!(words(&reversed).contains("so that all find a node, but is not likely to"), "{}", words(&reversed));
}

#[test]
fn many_workloads_on_a_roomy_cluster_need_no_search() {
    let names = Vec::from_iter((0..60).map(|node| format!("{}{node}", ["a", "b", "c"][node % 3])));
    let cluster = state(&Vec::from_iter(names.iter().map(|name| (name.as_str(), &[500][..]))), &[]);
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "queue"}}, "topologyKey": ZONE}]);
    let both = json!([spread(ZONE)[0], spread("kubernetes.io/hostname")[0]]);
    let input = [
        with(&parallel("db", 12, "200Gi"), [("spec/template/spec/topologySpreadConstraints", both)]),
        with(
            &parallel("queue", 3, "100Gi"),
            [("spec/template/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution", apart)],
        ),
        parallel("cache", 40, "1Gi"),
    ];
    assert_eq!(on(cluster, &input).verdict, Verdict::Fits);
}

#[test]
fn a_pod_that_follows_another_waits_for_it() {
    let near = json!([{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE}]);
    let follower = with(
        &parallel("web", 1, "1Gi"),
        [("spec/template/spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", near)],
    );
    assert_eq!(fit(&[], &[follower, parallel("db", 1, "15Gi")]), ["web-0 on a", "db-0 on a"]);
}

#[test]
fn jobs_and_daemon_sets_are_weighed() {
    let template = |size| json!({"spec": {"containers": [{"name": "main"}], "volumes": ephemeral(size)}});
    let job = json!({"parallelism": 5, "completions": 2, "template": template("15Gi")});
    let refused = "not enough room (class fast)";
    for input in
        [object("batch/v1", "Job", job.clone()), object("batch/v1", "CronJob", json!({"jobTemplate": {"spec": job}}))]
    {
        assert_eq!(fit(&[], &[input]), ["it-(1) on a".into(), format!("it-(2): {refused}")]);
    }
    let daemons = try_fit(&[], &[object("apps/v1", "DaemonSet", json!({"template": template("15Gi")}))]).unwrap();
    assert_eq!(verdicts(&daemons), [Verdict::Fits, Verdict::DoesNotFit]);
}

#[test]
fn what_is_not_weighed_never_reads_as_fitting() {
    let operated = object("postgresql.cnpg.io/v1", "Cluster", json!({"storage": {"size": "900Gi"}}));
    let input =
        json!([claim("small", "1Gi"), object("monitoring.coreos.com/v1", "ServiceMonitor", json!({})), operated]);
    let ignoring = |kinds: &[String]| {
        let manifests =
            parse(&[Input { name: "all".into(), content: input.to_string().into() }], "shop", kinds).unwrap();
        verdicts(&plan(manifests, state(&[("a", &[20])], &[]), &[]).unwrap())
    };
    assert_eq!(
        [ignoring(&[]), ignoring(&["cluster".into()])],
        [vec![Verdict::Fits, Verdict::Unchecked], vec![Verdict::Fits]]
    );
    for (field, value) in [
        ("schedulingGates", json!([{"name": "queue"}])),
        ("schedulerName", json!("volcano")),
        ("runtimeClassName", json!("kata")),
    ] {
        assert_eq!(fit(&[], &[with(&pod("p", &[]), [(&format!("spec/{field}"), value)])]), ["p on a unchecked"]);
    }
    let blind = State { unread: [("resourcequotas".into(), "forbidden".into())].into(), ..state(&[("a", &[20])], &[]) };
    assert_eq!(on(blind, &[set()]).verdict, Verdict::Unchecked);
}

#[test]
fn a_raised_claim_or_template_must_have_room_to_grow() {
    let cluster = [&bound("data-db-0", "4Gi", "a")[..], &[running("db-0", "a", &["data-db-0"])]].concat();
    let refused = "data-db-0: it cannot grow in pool p0: not enough room";
    assert_eq!(fit(&cluster, &[claim("data-db-0", "20Gi")]), ["data-db-0 on a"]);
    assert_eq!(fit(&cluster, &[claim("data-db-0", "21Gi")]), [refused]);
    assert_eq!(fit(&cluster, &[sized(json!(1), json!("21Gi"))]), [refused, "db-0 on a exists"]);
    assert_eq!(
        fit(&cluster, &[claim("data-db-0", "15Gi"), claim("new", "8Gi")]),
        ["data-db-0 on a unchecked", "new on b"]
    );
    let rigid = with(&class("fast", json!({})), [("allowVolumeExpansion", json!(false))]);
    assert!(fit(&cluster, &[rigid, claim("data-db-0", "5Gi")])[0].contains("allowVolumeExpansion"));
}

#[test]
fn quotas_and_limit_ranges_refuse_what_the_api_server_would() {
    let quota = |name: &str, amount: &str| object("v1", "ResourceQuota", json!({"hard": {name: amount}}));
    let range = |item: Value| object("v1", "LimitRange", json!({"limits": [item]}));
    let cpu = range(json!({"type": "Container", "default": {"cpu": "600m"}}));
    for (cluster, placed, cause) in [
        (
            vec![quota("requests.storage", "13Gi")],
            2,
            "claim data-db-2 needs 6Gi of requests.storage, and quota it has 1Gi left",
        ),
        (vec![quota("fast.storageclass.storage.k8s.io/persistentvolumeclaims", "1")], 1, "has 0 left"),
        (vec![quota("pods", "2"), running("other", "a", &[])], 1, "the pod needs 1 of pods"),
        (vec![quota("limits.cpu", "1")], 0, "needs container main to state limits.cpu"),
        (vec![quota("requests.cpu", "1"), cpu], 1, "the pod needs 600m of requests.cpu, and quota it has 400m left"),
        (
            vec![range(json!({"type": "PersistentVolumeClaim", "max": {"storage": "5Gi"}}))],
            0,
            "more storage than limit range it allows",
        ),
    ] {
        let found = fit(&cluster, &[set()]);
        assert!(found[placed].contains(cause) && found[..placed].iter().all(|it| it.contains(" on ")), "{found:?}");
    }
    let scoped = with(&quota("pods", "0"), [("spec/scopes", json!(["Terminating"]))]);
    assert_eq!(try_fit(&[scoped], &[set()]).unwrap().verdict, Verdict::Unchecked);
}

#[test]
fn a_seat_is_kept_from_all_but_its_successor_and_a_higher_priority() {
    let spec = json!({"node": "a", "namespace": "shop", "pod": "away", "priority": 0, "cpuMillis": 3000, "memoryBytes": 0, "claims": ["x"]});
    let cluster = [
        with(&object("berth.storage/v1", "Seat", spec), [("metadata/namespace", json!(null))]),
        needing(&running("hog", "b", &[]), "4"),
    ];
    let asking = |name| needing(&pod(name, &[]), "2");
    assert_eq!(
        [fit(&cluster, &[asking("new")]), fit(&cluster, &[asking("away")])],
        [["new: not enough cpu"], ["away on a"]]
    );
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    let urgent = with(&asking("new"), [("spec/priorityClassName", json!("high"))]);
    assert_eq!(fit(&cluster, std::slice::from_ref(&urgent)), ["new: priority class high does not exist"]);
    assert_eq!(try_fit(&cluster, &[class, urgent]).unwrap().verdict, Verdict::Unchecked);
}

#[test]
fn a_changed_template_is_placed_again_and_a_pod_that_waits_competes() {
    let cluster = [
        &bound("data-db-0", "6Gi", "a")[..],
        &[running("db-0", "a", &["data-db-0"]), needing(&running("hog", "a", &[]), "3")],
    ]
    .concat();
    let asking = |cpu: u32| {
        [with(&sized(json!(1), json!("6Gi")), [("spec/template/spec/containers/0/resources/requests/cpu", json!(cpu))])]
    };
    assert_eq!(
        [1, 2].map(|cpu| try_fit(&cluster, &asking(cpu)).unwrap().verdict),
        [Verdict::Fits, Verdict::DoesNotFit]
    );

    let waiting =
        [with(&claim("theirs", "9Gi"), [("spec/storageClassName", json!("fast"))]), pod("other", &["theirs"])];
    assert_eq!(fit(&waiting, &[claim("mine", "15Gi")]), ["mine on a unchecked"]);
}

#[test]
fn pods_that_must_go_together_fit_where_every_node_could_take_them_all() {
    let names = Vec::from_iter((0..200).map(|node| format!("a{node}")));
    let verdict = |smallest: u64, input: &[Value]| {
        let sizes = Vec::from_iter((0..names.len()).map(|node| [if node == 0 { smallest } else { 100 }]));
        on(state(&Vec::from_iter(names.iter().zip(&sizes).map(|(name, size)| (name.as_str(), &size[..]))), &[]), input)
            .verdict
    };
    let near = json!([{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let following = with(
        &parallel("web", 2, "5Gi"),
        [("spec/template/spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", near)],
    );
    let sharing = [
        claim("x", "10Gi"),
        claim("y", "5Gi"),
        pod("app", &["x"]),
        pod("backup", &["x", "y"]),
        parallel("cache", 3, "1Gi"),
    ];
    for input in [&[parallel("db", 1, "10Gi"), following][..], &sharing] {
        assert_eq!([verdict(100, input), verdict(12, input)], [Verdict::Fits, Verdict::Unchecked]);
    }
}

#[test]
fn an_update_is_weighed_as_kubernetes_would_take_it() {
    let old = with(&running("db-0", "a", &["data-db-0"]), [("metadata/labels/app", json!("db"))]);
    let (one, volume) = (sized(json!(1), json!("6Gi")), bound("data-db-0", "6Gi", "a"));
    let cluster = [&volume[..], &[old.clone(), with(&one, [("metadata/namespace", json!("shop"))])]].concat();
    let verdict = |cluster: &[Value], input: Value| try_fit(cluster, &[input]).unwrap().verdict;
    let changed = |path: &str, value: Value| with(&one, [(&format!("spec/template/spec/{path}"), value)]);
    assert_eq!(verdict(&cluster, one.clone()), Verdict::Fits);
    assert_eq!(
        verdict(&cluster, with(&one, [("spec/volumeClaimTemplates/0/metadata/name", json!("log"))])),
        Verdict::Unchecked
    );
    for input in [
        claim("data-db-0", "5Gi"),
        with(&claim("data-db-0", "6Gi"), [("spec/storageClassName", json!("other"))]),
        changed("priorityClassName", json!("absent")),
        changed("volumes", ephemeral("5Ti")),
        changed("containers/0/resources", json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}})),
    ] {
        assert_eq!(verdict(&cluster, input.clone()), Verdict::DoesNotFit, "{input}");
    }
    let scratch =
        [&volume[..], &[with(&old, [("spec/volumes", json!([old["spec"]["volumes"][0], ephemeral("1Gi")[0]]))])]]
            .concat();
    assert_eq!(
        ["1Gi", "5Ti"].map(|size| verdict(&scratch, changed("volumes", ephemeral(size)))),
        [Verdict::Fits, Verdict::DoesNotFit]
    );
    let stuck = [&volume[..], &[needing(&with(&old, [("spec/nodeName", json!(null))]), "40")]].concat();
    assert_eq!(verdict(&stuck, one.clone()), Verdict::Fits, "it asks for less now");
}

/// A proof that is wrong would say `fits`, so it is set against the search.
#[test]
fn no_proof_holds_where_a_search_finds_a_pod_without_a_node() {
    let (mut random, mut proved) = (fastrand::Rng::with_seed(7), 0);
    for case in 0..100 {
        let pools = Vec::from_iter((0..4).map(|_| Vec::from_iter((0..random.usize(1..3)).map(|_| random.u64(2..24)))));
        let cluster =
            state(&Vec::from_iter(["a1", "a2", "b1", "b2"].into_iter().zip(pools.iter().map(Vec::as_slice))), &[]);
        let mut pods = Vec::new();
        for app in ["db", "web"] {
            let (key, size, cpu) =
                ([ZONE, "kubernetes.io/hostname"][random.usize(..2)], random.u32(1..9), random.u32(..3));
            let apart = json!([{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": key}]);
            let rule = match random.u32(..5) {
                0 => ("spec/topologySpreadConstraints", spread(key)),
                1 => ("spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution", apart),
                2 => ("spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", apart),
                _ => ("spec/priority", json!(0)),
            };
            let one = |number| {
                let own = [
                    ("metadata/labels/app", json!(app)),
                    ("spec/volumes", ephemeral(&format!("{size}Gi"))),
                    rule.clone(),
                ];
                with(&needing(&pod(&format!("{app}-{number}"), &[]), &cpu.to_string()), own)
            };
            pods.extend((0..random.u32(1..3)).map(one));
        }
        let (is_proved, can_fail) = crate::trial::Trial::proof_and_search(&cluster, &pods);
        assert!(!(is_proved && can_fail), "case {case}: {pools:?} {pods:#?}");
        proved += usize::from(is_proved);
    }
    assert!((20..95).contains(&proved), "{proved}");
}
