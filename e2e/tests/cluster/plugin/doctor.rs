//! Faults of volumes and settings, and the commands that `doctor` gives for them, run by a shell with the real kubectl.

use std::{env, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, NodeStorage};
use berth_e2e::{
    Cluster, DirectoryNode, NAMESPACE, Plugin, Program, Tools, eventually, fixtures,
    helm::{Release, find},
    scenario, scenarios,
};
use berth_model::Driver;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use tokio::process::Command;

#[tokio::test]
async fn doctors_commands_mend_what_it_finds() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let mut class = fixtures::class("kept", Driver::Local, json!({}));
        (class["reclaimPolicy"], class["allowVolumeExpansion"], class["volumeBindingMode"]) =
            (json!("Retain"), json!(true), json!("Immediate"));
        let (node, _) = tokio::try_join!(cluster.add_directory_node("a", &[("nvme", "64Mi")]), cluster.create(class))?;
        let _services = cluster.start_services([Program::Collector, Program::Provisioner]).await?;
        let claims = ["released", "unlisted", "forgotten", "growing"];
        cluster.create_all(claims.map(|name| fixtures::claim(name, "kept", "8Mi"))).await?;
        scenario!(run, settings_that_do_nothing(&cluster));
        scenario!(run, data_that_nobody_has(&cluster, &node));
        scenario!(run, a_stuck_growth_and_a_terminating_volume(&cluster));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn doctor_checks_the_drivers_the_webhook_and_the_schedulers_version() -> Result<()> {
    let cluster = Cluster::start().await?;
    let _collector = cluster.start_services([Program::Collector]).await?;
    let (chart, _gateway) = cluster.start_chart_scheduler().await?;
    let server = cluster.client().apiserver_version().await?.git_version;
    let older = format!("v1.{}.0", berth_k8s::minor_version(&server).context("no version")? - 1);
    let objects = Release::new("berth", NAMESPACE).kube_version(&older).render().await?;
    for (kind, name) in [("DaemonSet", "berth-node-agent"), ("Deployment", "berth-scheduler")] {
        let mut pod = find(&objects, kind, name)?["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!(name));
        (pod["spec"]["nodeName"], pod["spec"]["priorityClassName"]) = (json!("a"), Value::Null);
        pod["metadata"]["namespace"] = json!(NAMESPACE);
        cluster.create(pod).await?;
    }
    let status = |shown: &Value, name: &str| {
        shown["checks"].as_array().into_iter().flatten().find(|it| it["name"] == name).map(|it| it["status"].clone())
    };

    let shown = finds(&cluster, "version", &["one version behind"]).await?;
    assert_eq!(status(&shown, "webhook"), Some(json!("ok")), "{shown}");
    let scheduler = find(&objects, "Deployment", "berth-scheduler")?;
    let variables = scheduler["spec"]["template"]["spec"]["containers"][1]["env"].as_array().context("no variables")?;
    assert!(variables.contains(&json!({"name": "BERTH_SCHEDULER_VERSION", "value": older})));
    let gateway = cluster.service(Program::Gateway)?.args(["--scheduler-lease=kube-system/never-held"]);
    let gateway = gateway.env("BERTH_SCHEDULER_VERSION", &older).spawn()?;
    gateway.gauge_reaches("berth_gateway_scheduler_versions_behind", 1).await?;

    run_commands(&cluster, &finds(&cluster, "drivers", &["agent.kubeletDir"]).await?, "drivers").await?;
    let spec = json!({"drivers": [{"name": Driver::Local.name(), "nodeID": "a"}]});
    cluster
        .create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "a"}, "spec": spec}))
        .await?;

    cluster.create(find(&objects, "ClusterRole", "berth-viewer")?).await?;
    let viewer = Plugin::new(cluster.service_account("viewer", &["berth-viewer"]).await?);
    eventually("a viewer to be told what is not checked", async || {
        let shown = viewer.run(["doctor", "-o", "json"]).await?.json()?;
        let statuses = ["drivers", "webhook"].map(|name| status(&shown, name));
        ensure!(
            json!(statuses) == json!(["ok", "unknown"]) && shown.to_string().contains("may not create pods"),
            "{shown}"
        );
        Ok(())
    })
    .await?;

    // A namespace that has opted out is no sign of a fault, and one that admits only restricted pods will do.
    cluster
        .patch::<Namespace>("default", json!({"metadata": {"labels": {"berth.storage/scheduling": "disabled"}}}))
        .await?;
    let mut shop = fixtures::namespace("shop");
    shop["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.create(shop).await?;
    finds(&cluster, "webhook", &[]).await?;
    chart.webhooks.iter().for_each(|webhook| webhook.kill());
    finds(&cluster, "webhook", &["webhook.hostNetwork"]).await.map(drop)
}

fn findings<'a>(shown: &'a Value, check: &str) -> Vec<&'a Value> {
    let checks = shown["checks"].as_array().into_iter().flatten().filter(|found| found["name"] == check);
    checks.filter_map(|check| check["findings"].as_array()).flatten().collect()
}

/// Every finding of the check must have commands, and each must succeed. Returns what they print.
pub async fn run_commands(cluster: &Cluster, shown: &Value, check: &str) -> Result<String> {
    let (plugins, kubectl) =
        (cluster.sandbox.directory(&format!("plugins-{}", fastrand::u64(..)))?, Tools::Kubernetes.program("kubectl")?);
    symlink(Plugin::path()?, plugins.join("kubectl-berth"))?;
    let path = env::join_paths([&plugins, kubectl.parent().context("kubectl is in no directory")?])?;
    let mut printed = String::new();
    for finding in findings(shown, check) {
        let commands = finding["commands"]
            .as_array()
            .filter(|all| !all.is_empty())
            .with_context(|| format!("no command in {finding}"))?;
        for command in commands.iter().filter_map(Value::as_str) {
            let mut shell = Command::new("/bin/sh");
            shell.env_clear().env("PATH", &path).env("HOME", &plugins).env("KUBECONFIG", cluster.kubeconfig());
            let output = shell.args(["-c", command]).output().await?;
            ensure!(output.status.success(), "{command}: {output:?}");
            printed += std::str::from_utf8(&output.stdout)?;
        }
    }
    Ok(printed)
}

/// Waits until the check has one finding for each phrase, and that has it.
async fn finds(cluster: &Cluster, check: &str, phrases: &[&str]) -> Result<Value> {
    eventually(&format!("check {check} to find {phrases:?}"), async || {
        let shown = cluster.plugin().json(["doctor"]).await?;
        let found = Vec::from_iter(findings(&shown, check).into_iter().map(Value::to_string));
        ensure!(
            found.len() == phrases.len() && phrases.iter().all(|it| found.iter().any(|one| one.contains(it))),
            "{found:?}"
        );
        Ok(shown)
    })
    .await
}

async fn settings_that_do_nothing(cluster: &Cluster) -> Result<()> {
    let set = async |pools: Value| cluster.patch::<NodeStorage>("a", json!({"spec": {"pools": pools}})).await;
    set(json!({"nvme": {"reserve": "a tenth"}, "it's $(gone)": {"cordon": true}})).await?;
    run_commands(cluster, &finds(cluster, "policies", &["the reserve of pool", "do nothing"]).await?, "policies")
        .await?;
    finds(cluster, "policies", &[]).await?;

    set(json!({"nvme": null, "nmve": {"cordon": true}})).await?;
    run_commands(cluster, &finds(cluster, "policies", &["If nvme was meant"]).await?, "policies").await?;
    assert_eq!(json!(cluster.get::<NodeStorage>("a").await?.spec), json!({"pools": {"nvme": {"cordon": true}}}));
    set(json!(null)).await.map(drop)
}

async fn data_that_nobody_has(cluster: &Cluster, node: &DirectoryNode) -> Result<()> {
    let mut volumes = Vec::new();
    for claim in ["released", "unlisted", "forgotten"] {
        volumes.push(cluster.bound(claim).await?);
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
    }
    for volume in &volumes[1..] {
        cluster.delete::<PersistentVolume>(volume).await?;
        cluster.gone::<PersistentVolume>(volume).await?;
    }
    cluster.api::<LocalVolume>().delete(&volumes[2], &Default::default()).await.ok();
    cluster.gone::<LocalVolume>(&volumes[2]).await?;
    ensure!(volumes.iter().all(|volume| node.volume_path("nvme", volume).exists()));
    let shown = finds(cluster, "orphans", &["retained without a claim", &volumes[2]]).await?;
    run_commands(cluster, &shown, "orphans").await?;
    eventually("the data to be erased, and its room free", async || {
        let shown = cluster.plugin().json(["capacity"]).await?;
        ensure!(shown["pools"][0]["freeBytes"] == 56 << 20, "{shown}");
        ensure!(!volumes.iter().any(|volume| node.volume_path("nvme", volume).exists()));
        Ok(())
    })
    .await?;
    finds(cluster, "orphans", &[]).await.map(drop)
}

async fn a_stuck_growth_and_a_terminating_volume(cluster: &Cluster) -> Result<()> {
    let volume = cluster.bound("growing").await?;
    let ask = async |size: &Value| {
        cluster
            .patch::<PersistentVolumeClaim>("growing", json!({"spec": {"resources": {"requests": {"storage": size}}}}))
            .await
    };
    ask(&json!("100Mi")).await?;
    let printed = run_commands(cluster, &finds(cluster, "volumes", &["growth is stuck"]).await?, "volumes").await?;
    ensure!(printed.contains("Lower the request of claim growing to"), "{printed}");
    let remedies = cluster.plugin().json(["explain", "pvc/growing"]).await?["growthRemedies"].take();
    ask(&remedies[1]["changes"][0]["toBytes"]).await?;
    finds(cluster, "volumes", &[]).await?;

    cluster.patch::<PersistentVolume>(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})).await?;
    cluster.delete::<PersistentVolume>(&volume).await?;
    run_commands(cluster, &finds(cluster, "volumes", &["terminating, but still bound"]).await?, "volumes").await?;
    assert!(!berth_k8s::pv::is_erased_on_release(&cluster.get(&volume).await?));
    Ok(())
}
