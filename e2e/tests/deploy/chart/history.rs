//! History's claim in a new installation.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Scheduler, eventually, fixtures};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    burst::webhook_acts,
    empty_cluster,
    kubelet::{Database, Kubelet},
    manifests::{containers, of_kind, workload},
    release,
};

#[tokio::test]
async fn the_claim_has_a_class_whose_volumes_postgres_can_reach() -> Result<()> {
    let (off, storage, system) = (json!({"enabled": false}), json!({"role": "storage"}), json!({"role": "system"}));
    let rbd = json!({"driver": "rbd", "parameters": {"pool": "berth"}});
    for (values, class) in [
        (json!({}), json!("berth-local")),
        (json!({"postgres": {"persistence": {"storageClass": "network"}}}), json!("network")),
        (json!({"storageClasses": {"berth-local": off, "a": {}, "b": {"default": true}}}), json!("b")),
        (json!({"agent": {"pools": []}, "ceph": {"enabled": true}, "storageClasses": {"rbd": rbd}}), json!("rbd")),
        (json!({"agent": {"nodeSelector": storage}}), json!("berth-local")),
        (json!({"nodeSelector": system}), json!("berth-local")),
        (json!({"nodeSelector": storage, "agent": {"nodeSelector": storage}}), json!("berth-local")),
        // These leave the class to the cluster.
        (json!({"nodeSelector": system, "agent": {"nodeSelector": storage}}), Value::Null),
        (json!({"nodeSelector": system, "agent": {"pools": [{"volumeGroup": "data", "nodes": ["a"]}]}}), Value::Null),
        (
            json!({"nodeSelector": system, "agent": {"pools": [{"volumeGroup": "a", "nodeSelector": storage}]}}),
            Value::Null,
        ),
        (json!({"storageClasses": {"berth-local": off}}), Value::Null),
        (json!({"agent": {"pools": []}}), Value::Null),
        (json!({"mode": "scheduler-only"}), Value::Null),
        (json!({"mode": "observe-only"}), Value::Null),
    ] {
        let objects = release().values(values.clone()).render().await?;
        let claim = of_kind(&objects, "PersistentVolumeClaim").next().with_context(|| format!("none with {values}"))?;
        assert_eq!(claim["spec"]["storageClassName"], class, "{values}");
    }
    Ok(())
}

/// Otherwise nothing could unmount Postgres's volume, and its pod would never finish terminating.
#[tokio::test]
async fn in_an_uninstall_the_agent_outlasts_postgres() -> Result<()> {
    let objects = release().render().await?;
    let agent = containers(workload(&objects, "node-agent")?).last().context("no container")?;
    assert_eq!(agent["lifecycle"]["preStop"]["exec"]["command"], json!(["sleep", "15"]));
    Ok(())
}

#[tokio::test]
async fn berth_places_pods_and_makes_historys_volume_before_postgres_runs() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let cluster = empty_cluster().await?;
    let mut node = fixtures::node("a");
    node["metadata"]["labels"]["kubernetes.io/os"] = json!("linux");
    cluster.create(node).await?;
    let pools =
        json!([{"name": "default", "directory": "/pool", "layout": "directory", "budget": "5Gi", "keepFree": 0}]);
    let mut kubelet = Kubelet::install(&cluster, &release().values(json!({"agent": {"pools": pools}}))).await?;
    cluster.start_controller_manager()?;
    let mut database = Database::new(&cluster)?;
    tokio::try_join!(kubelet.run(&database, &["a"]), cluster.start_scheduler(Scheduler::stock()))?;

    webhook_acts(&cluster).await?;
    for object in fixtures::pod_with_claims("early", "berth-local", &["8Mi"]) {
        cluster.create(object).await?;
    }
    cluster.scheduled("early").await?;
    eventually("the default scheduler to place Postgres", async || {
        let pod = json!(Api::<Pod>::namespaced(cluster.client(), NAMESPACE).get("berth-postgres-0").await?);
        ensure!(pod["spec"]["nodeName"] == "a", "it is {}", pod["status"]);
        Ok(())
    })
    .await?;

    database.start(&kubelet).await?;
    database.records("SELECT count(*) FROM decisions WHERE pod_name = 'early'").await?;
    database.records("SELECT count(*) FROM current_pools WHERE volume_bytes > 4::bigint << 30").await?;
    let doctor = cluster.plugin().json(["doctor"]).await?;
    for name in ["history", "pods", "classes", "orphans"] {
        let check = doctor["checks"].as_array().into_iter().flatten().find(|check| check["name"] == name);
        assert_eq!(check.context(name)?["status"], "ok", "{doctor:#}");
    }
    Ok(())
}
