use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, DirectoryNode, Program, Scheduler, eventually, fixtures, scenario, scenarios};
use berth_model::{Bytes, Driver, keys};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

#[tokio::test]
async fn explain_gives_the_clusters_figures_and_advice_that_works() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let classes = ["disk", "spare"].map(|pool| fixtures::class(pool, Driver::Local, json!({"pools": pool})));
        let (big, _small, (), ()) = tokio::try_join!(
            cluster.add_directory_node("big", &[("disk", "256Mi"), ("spare", "16Mi")]),
            cluster.add_directory_node("small", &[("disk", "128Mi"), ("spare", "64Mi")]),
            cluster.create_all(classes),
            cluster.postgres.start(),
        )?;
        let [_collector, _ranker, gateway] =
            cluster.start_services([Program::Collector, Program::Ranker, Program::Gateway]).await?;
        eventually("both pools of both nodes to be published", async || {
            ensure!(cluster.capacities_of_nodes().await?.len() == 4);
            Ok(())
        })
        .await?;
        cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;

        // No provisioner runs yet, so this pod's claim stays held.
        cluster.create_all(fixtures::pod_with_claims("first", "disk", &["200Mi"])).await?;
        explained(&cluster, "first", &["awaiting-volumes"]).await?;
        let advised = Cell::new(0);
        scenario!(
            run,
            a_pending_pod_has_figures_a_holder_and_advice(&cluster, &advised),
            "the_advised_room_is_enough_and_one_step_less_is_not",
            "the_advised_size_fits_and_one_step_more_does_not"
        );
        scenario!(run, pods_that_berth_was_not_asked_about(&cluster));
        let _provisioner = cluster.start_services([Program::Provisioner]).await?;
        scenario!(
            run,
            the_advised_size_fits_and_one_step_more_does_not(&cluster, advised.get()),
            "the_advised_room_is_enough_and_one_step_less_is_not"
        );
        scenario!(run, the_advised_room_is_enough_and_one_step_less_is_not(&cluster, &big));
        scenario!(run, advice_keeps_to_the_node_of_a_bound_volume(&cluster));
        scenario!(run, placed_and_deleted_pods(&cluster), "without_history_the_present_state_answers");
        scenario!(run, without_history_the_present_state_answers(&cluster));
        scenario!(run, with_nats_frozen_it_says_what_it_can(&cluster));
        Ok(())
    })
    .await
}

async fn with_nats_frozen_it_says_what_it_can(cluster: &Cluster) -> Result<()> {
    cluster.create_all(fixtures::pod_with_claims("frozen", "spare", &["100Mi"])).await?;
    cluster.unschedulable("frozen").await?;
    cluster.nats.process()?.signal(rustix::process::Signal::STOP)?;
    eventually("an answer from the collector's figures", async || {
        let ran = cluster.plugin().run(["explain", "frozen", "--request-timeout=3"]).await?;
        let has = |phrase| ran.stdout.contains(phrase);
        ensure!(
            ran.status == 0 && has("in pool spare on small") && has("These are the collector's figures"),
            "{ran:?}"
        );
        Ok(())
    })
    .await
}

fn mib(count: u64) -> u64 {
    Bytes::mib(count).get()
}

/// Waits for an explanation with these findings that passes the check.
async fn explained_as(cluster: &Cluster, pod: &str, codes: &[&str], check: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(&format!("pod {pod} to be explained as {codes:?}"), async || {
        let explained = cluster.plugin().json(["explain", pod]).await?;
        let found = explained["findings"].as_array().into_iter().flatten().filter_map(|it| it["code"].as_str());
        ensure!(found.eq(codes.iter().copied()) && check(&explained), "{explained:#}");
        Ok(explained)
    })
    .await
}

async fn explained(cluster: &Cluster, pod: &str, codes: &[&str]) -> Result<Value> {
    explained_as(cluster, pod, codes, |_| true).await
}

async fn refused_by_berth(cluster: &Cluster, pod: &str) -> Result<Value> {
    cluster.unschedulable(pod).await?;
    explained_as(cluster, pod, &["refused"], |explained| explained["source"]["kind"] == "decision").await
}

/// Phrases are compared with single spaces between their words.
async fn says(cluster: &Cluster, pod: &str, phrases: &[&str]) -> Result<()> {
    let text = eventually(&format!("the explanation of {pod} to have {phrases:?}"), async || {
        let ran = cluster.plugin().run(["explain", pod]).await?;
        let words = Vec::from_iter(ran.stdout.split_whitespace()).join(" ");
        ensure!(ran.status == 0 && phrases.iter().all(|phrase| words.contains(phrase)), "{ran:?}");
        Ok(ran.stdout)
    })
    .await?;
    println!("{text}");
    ensure!(text.lines().all(|line| line.len() < 100), "a line is too long in:\n{text}");
    Ok(())
}

fn figures(explained: &Value, node: &str) -> Result<[Value; 3]> {
    let mut groups = explained["groups"].as_array().into_iter().flatten();
    let group = groups.find(|group| group["nodes"] == json!([node])).context("no group is that node alone")?;
    Ok(["neededBytes", "freeBytes", "heldBytes"].map(|figure| group[figure].clone()))
}

/// Returns the size that the first claim should have.
async fn a_pending_pod_has_figures_a_holder_and_advice(cluster: &Cluster, advised: &Cell<u64>) -> Result<()> {
    let held: PersistentVolumeClaim = cluster.get("first-0").await?;
    assert_eq!(held.annotations()[keys::SELECTED_NODE], "big");
    cluster.create_all(fixtures::pod_with_claims("late", "disk", &["96Mi", "48Mi"])).await?;
    let late = refused_by_berth(cluster, "late").await?;
    assert_eq!(figures(&late, "big")?, [mib(96), mib(256 - 200), mib(200)]);
    assert_eq!(figures(&late, "small")?, [mib(96 + 48), mib(128), 0]);
    let holder = json!({"node": "big", "namespace": "default", "claim": "first-0", "pod": "first", "bytes": mib(200)});
    assert_eq!([&late["groups"][0]["holders"], &late["groups"][1]["holders"]], [&json!([]), &json!([holder])]);
    let advice = [
        "Recreate claim late-0 with 80Mi instead of 96Mi: it then fits on small.",
        "Free or add 16Mi in pool disk on small.",
        "Delete claim default/first-0, which holds 200Mi: it then fits on big.",
    ];
    let rows = ["big no room 96Mi 56Mi 200Mi late-0", "big 200Mi default/first-0 first"];
    says(cluster, "late", &[&rows[..], &advice].concat()).await?;

    // A change of its claim makes the scheduler try the pod again.
    let annotation = json!({"metadata": {"annotations": {"try": "again"}}});
    cluster.patch::<PersistentVolumeClaim>("late-0", annotation).await?;
    let repeated = explained_as(cluster, "late", &["refused"], |it| it["source"]["repeats"].as_u64() > Some(0)).await?;
    assert_eq!(repeated["groups"], late["groups"]);
    advised.set(late["remedies"][0]["changes"][0]["toBytes"].as_u64().context("the advice has no size")?);
    Ok(())
}

async fn pods_that_berth_was_not_asked_about(cluster: &Cluster) -> Result<()> {
    let with = |name: &str, claim: &str, field: &str, value: Value| {
        let mut pod = fixtures::pod(name, &[claim]);
        pod["spec"][field] = value;
        pod
    };
    let mut plain = with("plain", "idle", "nodeSelector", json!({"no": "such"}));
    plain["spec"]["volumes"] = json!([]);
    cluster.create_all([fixtures::claim("idle", "spare", "1Mi"), fixtures::claim("odd", "nowhere", "1Mi")]).await?;
    let pods = [
        with("foreign", "idle", "schedulerName", json!("other")),
        with("gated", "idle", "schedulingGates", json!([{"name": "example.com/quota"}])),
        with("choosy", "idle", "nodeSelector", json!({"no": "such"})),
        fixtures::pod("claimless", &["absent"]),
        fixtures::pod("classless", &["odd"]),
        plain,
    ];
    cluster.create_all(pods).await?;
    explained(cluster, "foreign", &["other-scheduler", "fits-now"]).await?;
    says(cluster, "foreign", &["Its scheduler is other", "schedulerName: default-scheduler"]).await?;
    says(cluster, "gated", &["scheduling gates are removed: example.com/quota"]).await?;
    says(cluster, "claimless", &["Claim absent does not exist"]).await?;
    says(cluster, "classless", &["storage class nowhere, which does not exist"]).await?;
    for (pod, codes) in [("choosy", &["scheduler-refused", "volumes-fit"][..]), ("plain", &["no-managed-claim"])] {
        // Until the scheduler has seen the claim, its message is that there is none.
        says(cluster, pod, &["2 node(s) didn't match Pod's node affinity/selector"]).await?;
        let message = cluster.unschedulable(pod).await?;
        assert_eq!(explained(cluster, pod, codes).await?["schedulerMessage"], message);
    }
    let missing = cluster.plugin().run(["explain", "nobody"]).await?;
    ensure!(missing.status == 2 && missing.stderr.contains("no pod nobody in namespace default"), "{missing:?}");
    Ok(())
}

async fn the_advised_size_fits_and_one_step_more_does_not(cluster: &Cluster, advised: u64) -> Result<()> {
    let recreate = async |size: u64| {
        cluster.delete::<Pod>("late").await?;
        cluster.gone::<Pod>("late").await?;
        // Under the old name, a gateway whose watch lags would answer for the old size.
        let claim = format!("late-{size}");
        cluster.create(fixtures::claim(&claim, "disk", &size.to_string())).await?;
        cluster.create(fixtures::pod("late", &[&claim, "late-1"])).await
    };
    let second = recreate(advised + mib(1)).await?;
    let refused = refused_by_berth(cluster, "late").await?;
    assert_eq!(refused["uid"], json!(second.uid()));
    assert_eq!(figures(&refused, "small")?, [mib(129), mib(128), 0], "those of this pod, not of its namesake");
    recreate(advised).await?;
    assert_eq!(cluster.scheduled("late").await?, "small");
    Ok(())
}

/// Here kube-scheduler's own check of capacity comes to refuse both nodes, so Berth may not be asked.
async fn the_advised_room_is_enough_and_one_step_less_is_not(cluster: &Cluster, big: &DirectoryNode) -> Result<()> {
    assert_eq!(cluster.scheduled("first").await?, "big");
    let advised = async |pod: &str, bytes: u64| {
        cluster.unschedulable(pod).await?;
        let room = json!([{"action": "add-room", "node": "big", "pool": "disk", "bytes": bytes}]);
        explained_as(cluster, pod, &["refused"], |explained| explained["remedies"][1]["changes"] == room).await
    };
    let resize = async |bytes: u64| {
        let mut config: Value = serde_json::from_slice(&std::fs::read(&big.config)?)?;
        config["pools"][0]["budget"] = bytes.to_string().into();
        std::fs::write(&big.config, config.to_string())?;
        big.agent.restart().await
    };
    cluster.create_all(fixtures::pod_with_claims("wide", "disk", &["60Mi"])).await?;
    advised("wide", mib(4)).await?;
    says(cluster, "wide", &["Free or add 4Mi in pool disk on big."]).await?;
    resize(mib(256 + 3)).await?;
    advised("wide", mib(1)).await?;
    resize(mib(256 + 4)).await?;
    assert_eq!(cluster.scheduled("wide").await?, "big");
    Ok(())
}

async fn advice_keeps_to_the_node_of_a_bound_volume(cluster: &Cluster) -> Result<()> {
    cluster.create(fixtures::claim("extra", "spare", "20Mi")).await?;
    cluster.create(fixtures::pod("tied", &["first-0", "extra"])).await?;
    cluster.unschedulable("tied").await?;
    explained(cluster, "tied", &["refused"]).await?;
    let phrases = ["small the volume of claim first-0 is elsewhere", "Free or add 4Mi in pool spare on big."];
    says(cluster, "tied", &phrases).await
}

async fn placed_and_deleted_pods(cluster: &Cluster) -> Result<()> {
    assert_eq!(explained(cluster, "first", &["only-node"]).await?["node"], "big");
    cluster.create_all(fixtures::pod_with_claims("tiny", "spare", &["8Mi"])).await?;
    assert_eq!(cluster.scheduled("tiny").await?, "small");
    let placed = explained(cluster, "tiny", &["best-score", "scoring"]).await?;
    says(cluster, "tiny", &["is on small", "small fits 3", "big fits 2", "(policy balanced)"]).await?;

    cluster.delete::<Pod>("tiny").await?;
    let deleted = explained(cluster, "tiny", &["scored", "scoring"]).await?;
    assert_eq!((&deleted["state"], &deleted["groups"]), (&json!("deleted"), &placed["groups"]));

    let mut namesake = fixtures::pod("tiny", &[]);
    namesake["spec"]["nodeName"] = "big".into();
    cluster.create(namesake).await?;
    assert_eq!(explained(cluster, "tiny", &["no-managed-claim"]).await?["groups"], json!([]));
    Ok(())
}

async fn without_history_the_present_state_answers(cluster: &Cluster) -> Result<()> {
    cluster.postgres.kill();
    cluster.create_all(fixtures::pod_with_claims("last", "spare", &["40Mi", "40Mi"])).await?;
    cluster.unschedulable("last").await?;
    let is_noted = |it: &Value| it["notes"][0].as_str().is_some_and(|note| note.contains("cannot be read"));
    let last = explained_as(cluster, "last", &["refused"], is_noted).await?;
    assert_eq!(last["source"]["kind"], "snapshot");
    assert_eq!(figures(&last, "small")?[..2], [mib(80), mib(64 - 8)]);
    assert_eq!(last["remedies"][1]["changes"][0]["bytes"], mib(24));
    Ok(())
}
