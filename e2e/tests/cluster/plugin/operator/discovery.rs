use anyhow::{Context, Result, ensure};
use berth_e2e::{NAMESPACE, Plugin, Program, eventually, fixtures};
use berth_model::keys;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, api::DeleteParams};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{COLLECTOR_POD, Stack, kubelet, refused};

const POOL: [&str; 5] = ["history", "pool/ssd", "--node=node-a", "--since=30d", "--output=json"];

pub async fn by_address_and_by_port_forward(stack: &Stack) -> Result<()> {
    let Stack { cluster, plugin, collector, broker, .. } = stack;
    let samples = async |more: &[&str]| anyhow::Ok(plugin.run([&POOL, more].concat()).await?.json()?["samples"].take());
    let (expected, urls) = (samples(&[]).await?, [broker.api_url(), collector.api_url()]);
    assert_eq!(samples(&["--berth-namespace=none", "--server", &urls[0], "--server", &urls[1]]).await?, expected);
    stack.refused(&["history", "pool/ssd", "--server", &urls[0]], "no --server is a capacity-collector").await?;

    let port = urls[1].rsplit(':').next().context("no port")?.parse()?;
    let requests = kubelet::start(cluster, "control", port).await?;
    let mut pod = fixtures::pod(COLLECTOR_POD, &[]);
    (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) = (NAMESPACE.into(), "control".into());
    cluster.create(pod).await?;
    assert_eq!(samples(&[]).await?, expected);
    let asked = requests.lock().expect("no holder panics").clone();
    assert_eq!(asked, [format!("/portForward/{NAMESPACE}/{COLLECTOR_POD}?port={port}")]);

    let rules = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list"]}]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "leases"}, "rules": rules});
    cluster.create(role).await?;
    let guest = Plugin::new(cluster.service_account("guest", &["leases"]).await?);
    eventually("the role to apply", async || {
        refused(&guest, &POOL, "may not port-forward to capacity-collector").await
    })
    .await?;
    let ran = guest.run(["doctor"]).await?;
    assert!(ran.status == 2 && ran.stdout.ends_with("15 checks could not be made.\n"), "{ran:?}");

    // Leases of a dead pod, in a namespace where the real collector does not renew them.
    cluster.create(fixtures::namespace("old")).await?;
    let mut pod = fixtures::pod("restarted", &[]);
    (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) = ("old".into(), "control".into());
    cluster.create(pod).await?;
    let old = ["history", "pool/ssd", "--berth-namespace=old"];
    for (pod, port, words) in [("restarted", port ^ 1, "connection refused"), ("gone", port, "neither a pod nor")] {
        cluster.apply(lease("old", &format!("{pod}_elsewhere_1"), port)).await?;
        stack.refused(&old, words).await?;
    }
    Api::<Lease>::namespaced(cluster.client(), "old").delete("capacity-collector", &DeleteParams::default()).await?;
    let at_once = DeleteParams::default().grace_period(0);
    Api::<Pod>::namespaced(cluster.client(), NAMESPACE).delete(COLLECTOR_POD, &at_once).await?;
    Ok(())
}

/// The ranker has left already.
pub async fn when_services_hang_leave_or_move(stack: &Stack) -> Result<()> {
    let Stack { cluster, collector, broker, .. } = stack;
    collector.signal(Signal::STOP)?;
    let impatient = ["history", "pool/ssd", "--request-timeout=1"];
    let server = ["--server", &collector.api_url()];
    stack.refused(&[&impatient[..], &server].concat(), "cannot reach").await?;
    collector.signal(Signal::CONT)?;

    tokio::try_join!(collector.terminate(), broker.terminate())?;
    stack.refused(&["capacity"], "capacity-collector").await?;
    cluster.create(fixtures::namespace("storage")).await?;
    // A crowded machine may have kept one from releasing its Lease.
    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    leases.delete_collection(&DeleteParams::default(), &Default::default()).await?;
    cluster.apply(lease(NAMESPACE, "", 1)).await?;
    stack.refused(&["capacity"], "capacity-collector has no leader").await?;
    cluster.service(Program::Collector)?.args(["--namespace=storage"]).start().await?;
    eventually("the collector to be found in its new namespace", async || {
        let shown = stack.plugin.json(["capacity", "--node=node-b"]).await?;
        ensure!(shown["pools"][0]["name"] == "ssd", "{shown}");
        Ok(())
    })
    .await?;

    cluster.api_server().signal(Signal::STOP)?;
    stack.refused(&impatient, "the cluster does not answer").await?;
    cluster.api_server().kill();
    stack.refused(&["doctor"], "kubectl cluster-info").await
}

fn lease(namespace: &str, holder: &str, port: u16) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "capacity-collector", "namespace": namespace, "annotations": {keys::API_PORT: port.to_string()}},
        "spec": {"holderIdentity": holder},
    })
}
