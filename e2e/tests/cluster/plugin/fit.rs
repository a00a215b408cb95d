//! `fit` says what will happen, and then the real scheduler is given the same manifests.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_crds::LocalVolume;
use berth_e2e::{Cluster, Kind, Plugin, Program, Scheduler, eventually, fixtures, scenario, scenarios};
use berth_model::{Driver, keys};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::drain;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
const IMMEDIATE: &str = "eager";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[tokio::test]
async fn fit_and_drain_check_say_what_the_cluster_then_does() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager_with(&["deployment", "replicaset", "daemonset", "disruption"])?;
        let class = |name, pools| fixtures::class(name, Driver::Local, json!({"pools": pools}));
        let _nodes = tokio::try_join!(
            cluster.add_directory_node("a", &[("ssd", "100Mi"), ("hdd", "64Mi"), ("scratch", "12Mi")]),
            cluster.add_directory_node("b", &[("ssd", "60Mi"), ("hdd", "40Mi"), ("left", "10Mi"), ("right", "10Mi")]),
            cluster.add_directory_node("c", &[("scratch", "40Mi")]),
            cluster.create_all(["ssd", "hdd", "scratch"].map(|pool| class(pool, pool))),
            cluster.create(class("split", "left,right")),
        )?;
        let [_collector, _ranker, _provisioner, gateway] = cluster
            .start_services([Program::Collector, Program::Ranker, Program::Provisioner, Program::Gateway])
            .await?;
        eventually("every node's pools to be known", async || {
            let claims = [("x", "ssd", "100Mi"), ("y", "split", "10Mi"), ("z", "scratch", "40Mi")];
            let fit = ask(&cluster, &claims.map(|(name, class, size)| fixtures::claim(name, class, size))).await?;
            ensure!(fit["fits"] == true, "{fit:#}");
            Ok(())
        })
        .await?;
        cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;

        scenario!(run, files_are_read_and_nothing_is_changed(&cluster));
        scenario!(run, a_dump_gives_the_same_answers_with_no_cluster(&cluster));
        scenario!(run, two_pools_of_ten_do_not_take_fifteen(&cluster));
        scenario!(run, a_set_fits_and_costs_nothing_the_second_time(&cluster), "the_schedulers_own_rules_decide_too");
        scenario!(run, as_many_are_placed_of_a_set_that_does_not_fit(&cluster));
        scenario!(run, drain::verdicts_match_a_real_drain(&cluster), "the_schedulers_own_rules_decide_too");
        scenario!(run, the_schedulers_own_rules_decide_too(&cluster));
        Ok(())
    })
    .await
}

/// The exit status must say the same as the document.
pub async fn ask(cluster: &Cluster, objects: &[Value]) -> Result<Value> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let ran = cluster.plugin().run_with_input(["fit", "-f", "-", "-o", "json"], list).await?;
    let fit = ran.json()?;
    let verdicts = [(0, "fits"), (1, "does-not-fit"), (3, "unchecked")];
    ensure!(verdicts.iter().any(|(status, it)| ran.status == *status && fit["verdict"] == *it), "{ran:?}");
    Ok(fit)
}

/// Each pod's node, if it has one.
type Nodes = BTreeMap<String, Option<String>>;

fn nodes_in(fit: &Value) -> Nodes {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let pods = fit["items"].as_array().into_iter().flatten().filter(|item| item["kind"] == "Pod");
    pods.filter_map(|pod| Some((text(&pod["name"])?, text(&pod["node"])))).collect()
}

/// The scheduler takes a set's pods in any order.
fn tally(nodes: &Nodes) -> Vec<&str> {
    let mut all = Vec::from_iter(nodes.values().map(|node| node.as_deref().unwrap_or("-")));
    all.sort_unstable();
    all
}

/// Returns the pod's node, or `None` once the scheduler has refused it.
pub fn outcome(pod: &Pod) -> Result<Option<String>> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    let is_refused = conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"));
    ensure!(node.is_some() || is_refused, "{} is undecided", pod.name_any());
    Ok(node)
}

/// The scheduler has seen a change to a node once it gives that as a reason to refuse a pod.
pub async fn scheduler_sees(cluster: &Cluster, reason: &str) -> Result<()> {
    let mut probe = fixtures::pod("", &[]);
    (probe["metadata"]["generateName"], probe["spec"]["nodeSelector"]) = (json!("probe-"), json!({"no": "node"}));
    eventually(&format!("the scheduler to say {reason:?}"), async || {
        let message = cluster.unschedulable(&cluster.create(&probe).await?.name_any()).await?;
        ensure!(message.contains(reason), "it says {message:?}");
        Ok(())
    })
    .await
}

/// Asks, applies, and waits for the cluster to agree. Returns the answer.
async fn foretell(cluster: &Cluster, objects: &[Value], agree: fn(&Nodes, &Nodes) -> bool) -> Result<Value> {
    let fit = ask(cluster, objects).await?;
    for object in objects {
        let applied = cluster.apply(object).await?;
        // A scheduler that meets a pod just as its claim is bound can miss the binding, and tries again in five minutes.
        if object["spec"]["storageClassName"] == IMMEDIATE {
            cluster.bound(&applied.name_any()).await?;
        }
    }
    let foretold = nodes_in(&fit);
    eventually("the scheduler to do as fit said", async || {
        let pods = cluster.list::<Pod>().await?.into_iter().filter(|pod| foretold.contains_key(&pod.name_any()));
        let real = pods.map(|pod| Ok((pod.name_any(), outcome(&pod)?))).collect::<Result<Nodes>>()?;
        ensure!(agree(&foretold, &real), "it did {real:?}, and fit said {fit:#}");
        Ok(())
    })
    .await?;
    Ok(fit)
}

async fn versions<K: Kind>(cluster: &Cluster) -> Result<Vec<Option<String>>> {
    Ok(cluster.list::<K>().await?.iter().map(ResourceExt::resource_version).collect())
}

async fn files_are_read_and_nothing_is_changed(cluster: &Cluster) -> Result<()> {
    let state = async || {
        tokio::try_join!(
            versions::<Pod>(cluster),
            versions::<PersistentVolumeClaim>(cluster),
            versions::<PersistentVolume>(cluster),
            versions::<StorageClass>(cluster),
            versions::<StatefulSet>(cluster),
            versions::<LocalVolume>(cluster),
        )
    };
    let before = state().await?;
    let directory = cluster.sandbox.directory("manifests")?;
    let set = serde_saphyr::to_string(&fixtures::stateful_set("db", 3, "new", &["50Mi"]))?;
    cluster.sandbox.write("manifests/db.yaml", format!("\u{feff}kind: Service\n---\n{set}").replace('\n', "\r\n"))?;
    cluster.sandbox.write("manifests/README.md", "Not a manifest")?;
    let class = fixtures::class("new", Driver::Local, json!({"pools": "ssd"}));
    let class = cluster.sandbox.write("class.json", class.to_string())?;
    let (directory, class) = (directory.display().to_string(), class.display().to_string());

    let plugin = cluster.plugin();
    for (files, status, phrase) in [
        (vec![&directory, &class], 0, "Ignored: 1 Service\nEverything fits. Of 3 pods: 3 would be placed."),
        (vec![&directory], 1, "storage class new of claim v0-db-0 does not exist"),
        (vec![&class], 2, "nothing to check"),
        (vec![&format!("{directory}/absent.yaml")], 2, "absent.yaml"),
    ] {
        let ran = plugin.run(["fit"].into_iter().chain(files.iter().flat_map(|file| ["-f", file.as_str()]))).await?;
        let said = if status == 2 { &ran.stderr } else { &ran.stdout };
        ensure!(ran.status == status && said.contains(phrase), "{ran:?}");
    }
    let endless = plugin.run_with_input(["fit", "-f", "-"], vec![b'#'; (16 << 20) + 1]).await?;
    ensure!(endless.status == 2 && endless.stderr.contains("limit of 16Mi"), "{endless:?}");
    assert_eq!(state().await?, before);
    Ok(())
}

async fn a_dump_gives_the_same_answers_with_no_cluster(cluster: &Cluster) -> Result<()> {
    let mut objects = fixtures::pod_with_claims("dumped", "ssd", &["200Mi"]);
    objects[1]["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    cluster.create_all(objects).await?;
    cluster.unschedulable("dumped").await?;
    let (live, offline) = (cluster.plugin(), Plugin::new(cluster.sandbox.path().join("no-kubeconfig")));
    eventually("the answers from a dump to be those of the cluster", async || {
        let dump = live.run(["dump"]).await?.stdout;
        ensure!(!dump.contains("hunter2") && !dump.contains("PASSWORD"), "{dump}");
        let file = cluster.sandbox.write("dump.json", dump)?.display().to_string();
        for line in [
            "fit --claims 70Mi:ssd --replicas 2",
            "explain -A",
            "explain pvc/dumped-0",
            "drain-check a b",
            "capacity --by ns",
        ] {
            let (then, now) =
                (offline.run(line.split(' ').chain(["--from", &file])).await?, live.run(line.split(' ')).await?);
            ensure!(
                then.status != 2 && (then.status, &then.stdout) == (now.status, &now.stdout),
                "{line}: {then:?} {now:?}"
            );
        }
        let explained = offline.run(["explain", "dumped", "--from", &file]).await?;
        ensure!(explained.stdout.contains("Free or add 100Mi in pool ssd on a."), "{explained:?}");
        Ok(())
    })
    .await?;
    let cut = offline.run_with_input(["capacity", "--from", "-"], r#"{"berthDump": 1, "#).await?;
    ensure!(cut.status == 2 && cut.stderr.contains("not all of it"), "{cut:?}");
    cluster.delete::<Pod>("dumped").await?;
    cluster.delete::<PersistentVolumeClaim>("dumped-0").await
}

async fn two_pools_of_ten_do_not_take_fifteen(cluster: &Cluster) -> Result<()> {
    let whole = foretell(cluster, &fixtures::pod_with_claims("whole", "split", &["15Mi"]), Nodes::eq).await?;
    let nearest = &whole["items"][0]["refusals"][0];
    assert_eq!([&nearest["reason"], &nearest["nodes"]], [&json!("fragmented"), &json!(["b"])]);
    assert_eq!([&nearest["needed"], &nearest["free"]], [15 << 20, 20 << 20]);

    let parts = foretell(cluster, &fixtures::pod_with_claims("parts", "split", &["10Mi", "10Mi"]), Nodes::eq).await?;
    assert_eq!(tally(&nodes_in(&parts)), ["b"]);
    let claims = &parts["items"][0]["claims"];
    assert_ne!(claims[0]["pool"], claims[1]["pool"]);
    Ok(())
}

async fn a_set_fits_and_costs_nothing_the_second_time(cluster: &Cluster) -> Result<()> {
    let set = |replicas| [fixtures::stateful_set("db", replicas, "ssd", &["45Mi"])];
    let both = nodes_in(&ask(cluster, &set(2)).await?);
    assert_eq!(tally(&both), ["a", "b"]);
    // One at a time: if the first pod's choice is slow to be written, the gateway offers the second only a.
    foretell(cluster, &set(1), Nodes::eq).await?;
    assert_eq!(nodes_in(&foretell(cluster, &set(2), Nodes::eq).await?), both);
    let more = foretell(cluster, &set(3), Nodes::eq).await?;
    assert_eq!([0, 1, 2].map(|pod| &more["items"][pod]["verdict"]), ["exists", "exists", "fits"]);
    assert_eq!(more["items"][2]["node"], "a");
    assert_eq!(ask(cluster, &set(3)).await?["fits"], true);
    assert_eq!(ask(cluster, &set(4)).await?["items"][3]["refusals"][0]["free"], 15 << 20);
    Ok(())
}

async fn as_many_are_placed_of_a_set_that_does_not_fit(cluster: &Cluster) -> Result<()> {
    let set = [fixtures::stateful_set("queue", 7, "hdd", &["12Mi", "8Mi"])];
    let fit = foretell(cluster, &set, |one, other| tally(one) == tally(other)).await?;
    assert_eq!(tally(&nodes_in(&fit)), ["-", "-", "a", "a", "a", "b", "b"]);
    Ok(())
}

/// Node a is tainted and c is cordoned. For `ssd`, a has 10Mi left and b has 15Mi, so b wins where nothing else counts.
async fn the_schedulers_own_rules_decide_too(cluster: &Cluster) -> Result<()> {
    cluster.patch::<Node>("a", json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}})).await?;
    let mut only_a = fixtures::class("only-a", Driver::Local, json!({"pools": "ssd"}));
    only_a["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": keys::NODE_TOPOLOGY, "values": ["a"]}]}]);
    let mut eager = fixtures::class(IMMEDIATE, Driver::Local, json!({"pools": "scratch"}));
    eager["volumeBindingMode"] = json!("Immediate");
    cluster.create_all([only_a, eager]).await?;
    scheduler_sees(cluster, "untolerated taint").await?;

    let any = json!([{"key": "own", "operator": "Exists"}]);
    let not_b = json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["b"]}]}]);
    let near_plain = json!([{"labelSelector": {"matchLabels": {"name": "plain"}}, "topologyKey": HOSTNAME}]);
    let needing = |limits| json!([{"name": "main", "image": "never-pulled", "resources": {"limits": limits}}]);
    let cases = [
        ("plain", "ssd", json!({}), Some("b")),
        ("tainted", "ssd", json!({"nodeSelector": {HOSTNAME: "a"}}), None),
        ("tolerant", "ssd", json!({"nodeSelector": {HOSTNAME: "a"}, "tolerations": any}), Some("a")),
        ("cordoned", "scratch", json!({"nodeSelector": {HOSTNAME: "c"}}), None),
        ("named", "scratch", json!({"nodeName": "c"}), Some("c")),
        ("affine", "ssd", json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": not_b}}}}), None),
        (
            "apart",
            "ssd",
            json!({"affinity": {"podAntiAffinity": {REQUIRED: near_plain}}, "tolerations": any}),
            Some("a"),
        ),
        (
            "together",
            "ssd",
            json!({"affinity": {"podAffinity": {REQUIRED: near_plain}}, "tolerations": any}),
            Some("b"),
        ),
        ("zonal", "only-a", json!({"tolerations": any}), Some("a")),
        ("eager", IMMEDIATE, json!({"tolerations": any}), Some("a")),
        ("busy", "ssd", json!({"containers": needing(json!({"cpu": "15.9"}))}), None),
        ("large", "ssd", json!({"containers": needing(json!({"memory": "64Gi"}))}), None),
    ];
    let (mut objects, mut expected) = (Vec::new(), Nodes::new());
    for (name, class, fields, node) in cases {
        let mut pod = fixtures::pod(name, &[name]);
        pod["metadata"]["labels"] = json!({"name": name});
        fields.as_object().into_iter().flatten().for_each(|(field, value)| pod["spec"][field] = value.clone());
        objects.extend([fixtures::claim(name, class, "1Mi"), pod]);
        expected.insert(name.into(), node.map(Into::into));
    }
    // Its volume is on the node that it does not tolerate.
    objects.push(fixtures::pod("tied", &["v0-db-2"]));
    expected.insert("tied".into(), None);
    // Others refer to the first pod, so it must be placed before the scheduler meets them.
    let others = objects.split_off(2);
    let mut found = nodes_in(&foretell(cluster, &objects, Nodes::eq).await?);
    found.extend(nodes_in(&foretell(cluster, &others, Nodes::eq).await?));
    assert_eq!(found, expected);
    Ok(())
}
