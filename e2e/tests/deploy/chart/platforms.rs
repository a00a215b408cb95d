//! What GKE, EKS, OpenShift and full clusters ask of the chart.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster, Logs, Sandbox, eventually, fixtures,
    helm::{find, first_release},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::PostParams};
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    manifests::{component, containers, items, name, of_kind, pod_spec, text, workload, workloads},
    release, variants,
};

fn webhooks(objects: &[Value]) -> impl Iterator<Item = &Value> {
    workloads(objects).filter(|workload| component(workload) == "admission-webhook")
}

fn ports(workload: &Value) -> Vec<u64> {
    containers(workload).flat_map(|it| items(&it["ports"])).filter_map(|port| port["containerPort"].as_u64()).collect()
}

#[tokio::test]
async fn the_webhook_is_on_a_port_that_the_api_server_can_reach() -> Result<()> {
    for (values, expected) in [
        (json!({}), [[8080, 10250], [8080, 10250]]),
        (json!({"port": 9443}), [[8080, 9443], [8080, 9443]]),
        (json!({"hostNetwork": true}), [[9852, 9850], [9853, 9851]]),
    ] {
        let objects = release().values(json!({"webhook": values})).render().await?;
        assert_eq!(Vec::from_iter(webhooks(&objects).map(ports)), expected);
        for (webhook, [health, port]) in webhooks(&objects).zip(expected) {
            let args = Vec::from_iter(containers(webhook).flat_map(|it| items(&it["args"])).map(text));
            assert!(
                args.contains(&&*format!("--listen=:{port}"))
                    && args.contains(&&*format!("--health-address=:{health}"))
            );
            assert_eq!(pod_spec(webhook)["hostNetwork"], values["hostNetwork"]);
            // On one node, the new pod cannot start until the old one has given up its ports.
            let gives_way = webhook["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 1;
            assert_eq!(gives_way, values["hostNetwork"] == true);
        }
        let policy = find(&objects, "NetworkPolicy", "berth-admission-webhook")?;
        assert_eq!(policy["spec"]["ingress"][0]["ports"][0]["port"], expected[0][1]);
    }
    Ok(())
}

#[tokio::test]
async fn user_ids_labels_and_digests_reach_every_pod() -> Result<()> {
    let (_, tailored) = variants().into_iter().find(|(variant, _)| *variant == "tailored").context("no variant")?;
    let objects = tailored.render().await?;
    for object in objects.iter().chain(workloads(&objects).map(|workload| &workload["spec"]["template"])) {
        assert_eq!(object["metadata"]["labels"]["example.com/team"], "storage", "{}", object["metadata"]);
        assert!(!object["spec"]["selector"].to_string().contains("team"), "a selector cannot be changed");
    }
    for workload in workloads(&objects) {
        let mut own = containers(workload).map(|it| text(&it["image"])).filter(|image| image.starts_with("berth"));
        assert!(own.all(|image| image.contains(":0.1.0@sha256:aaaa")), "{}", name(workload));
        let has_ids = ["runAsUser", "runAsGroup", "\"fsGroup\""].iter().any(|id| workload.to_string().contains(id));
        assert_eq!(has_ids, component(workload) == "node-agent", "{}", name(workload));
    }
    Ok(())
}

#[tokio::test]
async fn replicas_are_spread_over_zones_unless_that_could_undo_their_spread_over_nodes() -> Result<()> {
    for (values, zones) in [
        (json!({}), Value::Null),
        (json!({"spread": "DoNotSchedule"}), json!("ScheduleAnyway")),
        (json!({"zoneSpread": "DoNotSchedule"}), json!("DoNotSchedule")),
    ] {
        for deployment in of_kind(&release().values(values).render().await?, "Deployment") {
            let spreads = &pod_spec(deployment)["topologySpreadConstraints"];
            assert_eq!(spreads[0]["topologyKey"], "kubernetes.io/hostname");
            assert_eq!(spreads[1]["whenUnsatisfiable"], zones);
            assert!(zones.is_null() || spreads[1]["topologyKey"] == "topology.kubernetes.io/zone");
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_dashboards_grafana_may_reach_postgres() -> Result<()> {
    let usual = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app.kubernetes.io/name": "grafana"}}});
    let (own, observing) =
        (json!({"ipBlock": {"cidr": "10.0.0.0/8"}}), release().values_file("presets/observe-only.yaml"));
    for (release, peers) in [
        (release(), vec![]),
        (observing.clone(), vec![usual]),
        (observing.values(json!({"networkPolicy": {"grafana": [own]}})), vec![own]),
    ] {
        let objects = release.render().await?;
        assert_eq!(
            items(&find(&objects, "NetworkPolicy", "berth-postgres")?["spec"]["ingress"][0]["from"])[1..],
            peers
        );
    }
    Ok(())
}

/// A value that a release did not have is absent under `--reuse-values`.
#[tokio::test]
async fn absent_values_mean_their_defaults() -> Result<()> {
    let absent = json!({
        "zoneSpread": null, "commonLabels": null, "preemptionPolicy": null, "fixedUserIds": null, "resourceQuota": null,
        "image": {"digest": null}, "agent": {"image": {"digest": null}}, "webhook": {"port": null, "hostNetwork": null},
    });
    assert_eq!(release().values(absent).render().await?, release().render().await?);
    release().values_file(first_release("values-all.yaml")).template().await.map(drop)
}

/// The API server is given the rule that GKE's has.
#[tokio::test]
async fn on_gke_the_agent_is_admitted_and_no_service_preempts_unasked() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    let version = "apiserver.config.k8s.io/v1";
    let limits = json!([{"resource": "pods", "matchScopes": [scope]}]);
    let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": limits});
    let plugins = json!([{"name": "ResourceQuota", "configuration": quota}]);
    let admission = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins});
    let file = sandbox.write("admission.json", admission.to_string())?;
    let cluster =
        Cluster::start_with_api_flags(sandbox, &[format!("--admission-control-config-file={}", file.display())])
            .await?;
    cluster.create(fixtures::namespace(NAMESPACE)).await?;
    let admit = async |objects: &[Value], component| {
        let pod = json!({"metadata": {"name": component}, "spec": pod_spec(workload(objects, component)?)});
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let pods = Api::<Pod>::namespaced(cluster.client(), NAMESPACE);
        anyhow::Ok(json!(pods.create(&dry_run, &serde_json::from_value(pod)?).await?))
    };
    let objects = release().render().await?;
    eventually("the agent to be refused without a quota", async || {
        let outcome = admit(&objects, "node-agent").await;
        ensure!(outcome.as_ref().is_err_and(|error| error.to_string().contains("insufficient quota")), "{outcome:?}");
        Ok(())
    })
    .await?;

    // As the first release had it, and then as each upgrade would change it.
    let first = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "berth"}, "value": 1_000_000_000});
    cluster.apply(first).await?;
    for (values, policy) in [
        (json!({}), "Never"),
        (json!({"preemptionPolicy": "PreemptLowerPriority"}), "PreemptLowerPriority"),
        (json!({"agent": {"priorityClassName": "berth"}}), "Never"),
    ] {
        let objects = release().values(values).render().await?;
        for object in objects.iter().filter(|object| component(object) == "priority") {
            cluster.apply(object).await?;
        }
        let rendered = BTreeSet::from_iter(of_kind(&objects, "PriorityClass").map(name));
        let mut named = workloads(&objects).map(|workload| text(&pod_spec(workload)["priorityClassName"]));
        assert!(named.all(|class| class.starts_with("system-") || rendered.contains(class)), "{rendered:?}");
        eventually("the agent to be admitted", async || admit(&objects, "node-agent").await).await?;
        let scheduler = eventually("the scheduler to be admitted", async || admit(&objects, "scheduler").await).await?;
        assert_eq!(scheduler["spec"]["preemptionPolicy"], policy);
    }
    Ok(())
}
