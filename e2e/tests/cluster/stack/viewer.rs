//! `kubectl berth` on the stack, with only a kubeconfig whose account has only the chart's `berth-viewer` roles.

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, NAMESPACE, Plugin, eventually, fixtures, helm::Release};
use berth_model::Driver;
use serde_json::json;

const ROLE: &str = "berth-viewer";

pub async fn runs_every_command(cluster: &Cluster) -> Result<()> {
    for object in Release::new("berth", NAMESPACE).render().await? {
        let name = &object["metadata"]["name"];
        // With the scheduler's configuration, `doctor` also reads that scheduler's Lease.
        if name == ROLE || (name == "berth-scheduler" && object["kind"] == "ConfigMap") {
            cluster.create(object).await?;
        }
    }
    cluster.create_all([fixtures::class("fast", Driver::Local, json!({})), fixtures::node("a")]).await?;
    cluster.create_all(fixtures::pod_with_claims("waiting", "fast", &["1Gi"])).await?;
    let plugin = Plugin::new(cluster.service_account("viewer", &[ROLE]).await?);
    eventually("the ClusterRole alone to open no API", async || {
        let ran = plugin.run(["history", "node/a"]).await?;
        ensure!(ran.status == 2 && ran.stderr.contains("port-forward"), "{ran:?}");
        Ok(())
    })
    .await?;

    cluster
        .create(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "viewer", "namespace": NAMESPACE},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ROLE},
            "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": NAMESPACE}],
        }))
        .await?;
    let manifest = fixtures::stateful_set("new", 1, "fast", &["1Gi"]).to_string();
    for command in ["capacity", "history node/a", "doctor", "explain waiting", "dump", "drain-check a", "fit -f -"] {
        eventually(&format!("the viewer to run {command}"), async || {
            let ran = plugin.run_with_input(command.split(' '), &manifest).await?;
            // `doctor` reports a refusal among its findings.
            let is_refused = ran.stdout.contains("forbidden") || ran.stderr.contains("forbidden");
            ensure!(ran.status != 2 && !is_refused, "{ran:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
