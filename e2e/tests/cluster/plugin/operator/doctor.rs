use std::fs;

use anyhow::{Result, ensure};
use berth_crds::{LocalVolume, agent_lease_name};
use berth_e2e::{NAMESPACE, Process, Scheduler, eventually, fixtures};
use berth_model::{Driver, keys};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, api::Patch};
use serde_json::{Value, json};

use super::{Stack, columns, has_row};

pub async fn only_observing(stack: &Stack) -> Result<()> {
    eventually("a clean bill of health", async || {
        let text = stack.text(&["doctor"], 0).await?;
        ensure!(has_row(&text, &["skipped", "scheduler"]) && text.ends_with("0 faults, 0 warnings.\n"), "{text}");
        Ok(())
    })
    .await
}

pub async fn finds_nothing(stack: &Stack) -> Result<()> {
    let checks = [
        "services",
        "history",
        "scheduler",
        "extender",
        "pods",
        "version",
        "webhook",
        "drivers",
        "sources",
        "pools",
        "classes",
        "orphans",
        "policies",
        "volumes",
        "snapshots",
    ];
    // This cluster has neither the chart's pods and webhook nor the VolumeSnapshot CRDs.
    let skipped = ["version", "webhook", "drivers", "snapshots"];
    eventually("every check to pass", async || {
        let shown = stack.plugin.json(["doctor"]).await?;
        let expected = checks.map(|name| [name, if skipped.contains(&name) { "skipped" } else { "ok" }]);
        ensure!(columns(&shown["checks"], &["name", "status"]) == json!(expected), "{shown}");
        Ok(())
    })
    .await?;
    let text = stack.text(&["doctor"], 0).await?;
    for summary in
        ["1 pod with managed claims", "2 of 2 fresh", "3 of 3 pools", "2 of 2 classes", "1 volume on 2 nodes"]
    {
        assert!(text.contains(summary), "no {summary:?} in {text}");
    }
    Ok(())
}

pub async fn finds_planted_faults(stack: &Stack, scheduler: &Process) -> Result<()> {
    let Stack { cluster, nodes: [a, b], .. } = stack;
    let mut misspelt = fixtures::pod("misspelt", &["waiting"]);
    misspelt["spec"]["schedulerName"] = "breth".into();
    let mut elsewhere = fixtures::pod("elsewhere", &["data"]);
    elsewhere["spec"]["nodeName"] = "node-a".into();
    let classes = [("nowhere", json!({"pools": "nvme"})), ("broken", json!({"pool": "ssd"}))];
    let classes = classes.map(|(name, parameters)| fixtures::class(name, Driver::Local, parameters));
    let orphan = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "left-behind", "labels": {keys::ORPHANED: "true"}},
        "spec": {
            "capacity": {"storage": "1Mi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": Driver::Local.name(), "volumeHandle": "left-behind"},
        },
    });
    cluster
        .create_all([misspelt, elsewhere, orphan, fixtures::pod("bystander", &[])].into_iter().chain(classes))
        .await?;
    let mut stranded = cluster.list::<LocalVolume>().await?.remove(0).spec;
    (stranded.node, stranded.together) = ("node-gone".into(), Vec::new());
    cluster.create(LocalVolume::new("stranded", stranded)).await?;

    fs::rename(a.pool_path("hdd"), a.pool_path("unplugged"))?;
    a.agent.restart().await?;
    b.agent.kill();
    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    leases.delete(&agent_lease_name(&b.name), &Default::default()).await?;
    scheduler.kill();
    let released = Patch::Merge(json!({"spec": {"holderIdentity": ""}}));
    leases.patch("berth", &Default::default(), &released).await?;
    let mut config = Scheduler::berth("http://127.0.0.1:8099").config;
    config["extenders"][0]["ignorable"] = true.into();
    config["profiles"] = json!([{"schedulerName": "berth"}]);
    config["leaderElection"] = json!({"resourceNamespace": NAMESPACE, "resourceName": "berth"});
    let file = cluster.sandbox.write("ignorable.yaml", config.to_string())?.display().to_string();

    let expected = [
        ["scheduler", "fault", "nobody renews Lease berth-system/berth", ""],
        ["extender", "fault", "ignorable", ""],
        ["pods", "fault", "no scheduler named breth", "default/misspelt"],
        ["pods", "warning", "default-scheduler", "default/elsewhere"],
        ["sources", "fault", "node-agent", "node-b"],
        ["pools", "fault", "", "hdd on node-a"],
        ["pools", "warning", "old", "ssd on node-b"],
        ["classes", "fault", "broken is invalid: unknown parameter \"pool\"", ""],
        ["classes", "fault", "nowhere matches no pool", ""],
        ["orphans", "warning", "lost node", "left-behind"],
        ["orphans", "fault", "no longer exists", "stranded"],
    ];
    eventually("every fault to be found", async || {
        let shown = stack.plugin.json(["doctor", "--scheduler-config", &file]).await?;
        ensure!(!shown.to_string().contains("bystander"), "{shown}");
        expected.iter().try_for_each(|finding| has_finding(&shown, finding))
    })
    .await?;
    stack.text(&["doctor", "--scheduler-config", &file], 1).await?;
    let shown = stack.plugin.json(["doctor", "--scheduler-config", &file]).await?;
    for check in ["scheduler", "pods", "sources", "pools", "classes", "orphans"] {
        crate::plugin::doctor::run_commands(cluster, &shown, check).await?;
    }
    eventually("the ranker to know of the stale pool", async || {
        let shown = stack.plugin.json(["capacity", "--node", "node-b"]).await?;
        ensure!(columns(&shown["pools"], &["health", "largestBytes"]) == json!([["stale", 0]]), "{shown}");
        Ok(())
    })
    .await
}

pub async fn without_postgres_or_a_ranker(stack: &Stack) -> Result<()> {
    let map = Api::<ConfigMap>::namespaced(stack.cluster.client(), NAMESPACE);
    map.delete("berth-scheduler", &Default::default()).await?;
    let shown = stack.plugin.json(["doctor"]).await?;
    let expected = [
        ["services", "fault", "placement-ranker", ""],
        ["history", "fault", "Postgres", ""],
        ["extender", "unknown", "not in the cluster", ""],
    ];
    expected.iter().try_for_each(|finding| has_finding(&shown, finding))
}

/// Whether a check has a finding of this status, with these words, about this object, and with advice.
fn has_finding(shown: &Value, wanted @ [check, status, words, object]: &[&str; 4]) -> Result<()> {
    let checks = shown["checks"].as_array().into_iter().flatten().filter(|found| found["name"] == *check);
    let is_it = |finding: &Value| {
        finding["status"] == *status
            && finding["message"].as_str().is_some_and(|message| message.contains(words))
            && finding["objects"].to_string().contains(object)
            && finding["advice"] != ""
    };
    ensure!(checks.filter_map(|check| check["findings"].as_array()).flatten().any(is_it), "no {wanted:?} in {shown}");
    Ok(())
}
