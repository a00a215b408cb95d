//! `drain-check` gives its verdicts, and then the node is really drained. It shares the cluster of `fit`'s test.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, eventually, fixtures};
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Config, ResourceExt,
    api::{DeleteParams, EvictParams},
    config::Kubeconfig,
};
use serde_json::{Value, json};

use super::fit::{HOSTNAME, outcome, scheduler_sees};

/// Node c is empty, and of the others only a has a pool for `scratch`, of 12Mi. It leaves c cordoned.
pub async fn verdicts_match_a_real_drain(cluster: &Cluster) -> Result<()> {
    let empty = cluster.plugin().run(["drain-check", "c"]).await?;
    let absent = cluster.plugin().run(["drain-check", "node/z"]).await?;
    ensure!(empty.status == 0 && absent.status == 2 && absent.stderr.contains("z does not"), "{empty:?} {absent:?}");

    let pods = populate(cluster).await?;
    let ran = cluster.plugin().run(["drain-check", "c", "-o", "json"]).await?;
    let drain = ran.json()?;
    let verdict = |pod: &Value| {
        let said = [&pod["to"], &pod["reasons"][0]["reason"], &pod["verdict"]].into_iter().find_map(Value::as_str)?;
        Some((app(pods.iter().find(|real| pod["name"] == real.name_any())?), said.to_owned()))
    };
    let verdicts = Vec::from_iter(drain["pods"].as_array().into_iter().flatten().filter_map(verdict));
    let expected = [
        "agent daemon-set",
        "bare no-controller",
        "cache a",
        "cache no-room",
        "guarded disruption-budget",
        "ledger local-volume",
        "named no-node",
        "pinned no-node",
        "web b",
    ];
    assert_eq!(Vec::from_iter(verdicts.iter().map(|(app, said)| format!("{app} {said}"))), expected, "{drain:#}");
    assert_eq!(ran.status, 1);

    cluster.patch::<Node>("c", json!({"spec": {"unschedulable": true}})).await?;
    scheduler_sees(cluster, "were unschedulable").await?;
    let at_once = EvictParams { delete_options: Some(DeleteParams::default().grace_period(0)), ..Default::default() };
    // The usual client would retry a refused eviction for minutes.
    let file = Kubeconfig::read_from(cluster.kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
    config.default_retry = false;
    let api = Api::<Pod>::default_namespaced(config.try_into()?);
    for pod in pods.iter().filter(|pod| app(pod) != "agent") {
        let evicted = api.evict(&pod.name_any(), &at_once).await;
        let is_refused = matches!(&evicted, Err(kube::Error::Api(status)) if status.code == 429);
        ensure!(if app(pod) == "guarded" { is_refused } else { evicted.is_ok() }, "{}: {evicted:?}", app(pod));
    }
    eventually("the pods to go where drain-check said", async || {
        let mut real = Vec::new();
        for pod in cluster.list::<Pod>().await?.iter().filter(|pod| pod.labels().contains_key("drained")) {
            real.push(format!("{} {}", app(pod), outcome(pod)?.as_deref().unwrap_or("pending")));
        }
        real.retain(|pod| !pod.starts_with("agent"));
        real.sort();
        let stuck = ["guarded c", "ledger pending", "named c", "pinned pending"];
        ensure!(real == [&["cache a", "cache pending"][..], &stuck, &["web b"]].concat(), "they are {real:?}");
        Ok(())
    })
    .await
}

fn app(pod: &Pod) -> String {
    pod.labels().get("drained").cloned().unwrap_or_default()
}

fn workload(kind: &str, name: &str, replicas: u32, fields: Value) -> Value {
    let mut object = fixtures::stateful_set(name, replicas, "scratch", &["4Mi"]);
    let labels = json!({"drained": name});
    object["kind"] = json!(kind);
    let spec = &mut object["spec"];
    (spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"]) = (labels.clone(), labels);
    let on_c = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["c"]}]});
    let preferred = json!([{"weight": 100, "preference": on_c}]);
    let pod = &mut spec["template"]["spec"];
    pod["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    fields.as_object().into_iter().flatten().for_each(|(field, value)| pod[field] = value.clone());
    let is_kept = |field: &str| match kind {
        "StatefulSet" => true,
        _ => ["selector", "template"].contains(&field) || (field == "replicas" && kind == "Deployment"),
    };
    spec.as_object_mut().into_iter().for_each(|spec| spec.retain(|field, _| is_kept(field)));
    object
}

/// Returns the pods on c, all of them running.
async fn populate(cluster: &Cluster) -> Result<Vec<Pod>> {
    let claim = fixtures::claim("", "scratch", "8Mi");
    let scratch = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}]);
    let not_a = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["a"]}]});
    let mut web = workload("Deployment", "web", 1, json!({}));
    let affinity = &mut web["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    affinity["requiredDuringSchedulingIgnoredDuringExecution"] = json!({"nodeSelectorTerms": [not_a]});
    let mut bare = fixtures::pod("bare", &[]);
    (bare["metadata"]["labels"], bare["spec"]["nodeName"]) = (json!({"drained": "bare"}), json!("c"));
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "guarded", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"drained": "guarded"}}},
    });
    let only_c = json!({"nodeSelector": {HOSTNAME: "c"}});
    let workloads = [
        workload("DaemonSet", "agent", 1, only_c.clone()),
        workload("Deployment", "cache", 2, json!({"volumes": scratch})),
        workload("Deployment", "guarded", 1, json!({})),
        workload("StatefulSet", "ledger", 1, json!({})),
        workload("Deployment", "named", 1, json!({"nodeName": "c"})),
        workload("Deployment", "pinned", 1, only_c),
    ];
    cluster.create_all(workloads.into_iter().chain([web, bare, budget])).await?;
    let pods = eventually("nine pods to be on c", async || {
        let mut pods = cluster.list::<Pod>().await?;
        pods.retain(|pod| pod.labels().contains_key("drained"));
        let nodes = BTreeMap::from_iter(pods.iter().map(|pod| (pod.name_any(), outcome(pod).ok().flatten())));
        ensure!(nodes.values().filter(|node| node.as_deref() == Some("c")).count() == 9, "{nodes:?}");
        Ok(pods)
    })
    .await?;
    // No kubelet runs here to say so.
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for pod in &pods {
        cluster.patch_status::<Pod>(&pod.name_any(), running.clone()).await?;
    }
    eventually("the budget to count its pod", async || {
        let status = cluster.get::<PodDisruptionBudget>("guarded").await?.status.context("it has no status")?;
        ensure!(status.current_healthy == 1, "{status:?}");
        Ok(())
    })
    .await?;
    Ok(pods)
}
