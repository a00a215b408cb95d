//! Every variant before a real API server.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, fixtures, scenario, scenarios};
use futures::future::try_join_all;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    NAMESPACE, credentials, empty_cluster,
    manifests::{component, items, name, of_kind, pod_spec, workloads},
    permissions, policies, variants,
};

#[tokio::test]
async fn the_api_server_accepts_every_variant_and_every_pod_but_the_agents_as_restricted() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    scenarios(async |run| {
        let cluster = empty_cluster().await?;
        let mut namespace = fixtures::namespace(NAMESPACE);
        namespace["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        cluster.create(namespace).await?;
        cluster.define([operator_kind("PodMonitor"), operator_kind("PrometheusRule")]).await?;
        for (variant, release) in variants() {
            let objects = release.render().await?;
            admit(&cluster, variant, &objects).await.with_context(|| format!("the variant {variant}"))?;
            if variant == "monitored" {
                for kind in ["PodMonitor", "PrometheusRule", "NetworkPolicy"] {
                    assert_ne!(of_kind(&objects, kind).count(), 0, "there is no {kind}");
                }
            }
        }
        scenario!(run, permissions::the_gateways_are_within_kube_schedulers(&cluster));
        scenario!(run, policies::hold_viewers_and_makers_of_secrets(&cluster));
        scenario!(run, policies::hold_the_collector_to_its_marks(&cluster));
        scenario!(run, credentials::runs_at_once_agree_and_change_no_value(&cluster));
        Ok(())
    })
    .await
}

async fn admit(cluster: &Cluster, variant: &str, objects: &[Value]) -> Result<()> {
    try_join_all(objects.iter().map(|object| dry_run(cluster, object))).await?;
    for class in of_kind(objects, "PriorityClass") {
        cluster.apply(class).await?;
    }
    let mut refused = Vec::new();
    for workload in workloads(objects) {
        // A new PriorityClass takes a moment to reach admission.
        let verdict = berth_e2e::eventually("a verdict", async || match dry_run(cluster, &pod_of(workload)).await {
            Err(error) if format!("{error:#}").contains(r#"violates PodSecurity "restricted"#) => Ok(Some(error)),
            other => other.map(|()| None),
        });
        refused.extend(verdict.await?.map(|error| (component(workload), format!("{error:#}"))));
    }
    let expected: &[&str] = if variant.ends_with("-only") { &[] } else { &["node-agent"] };
    ensure!(refused.iter().map(|(component, _)| component).eq(expected), "refused were {refused:?}");
    Ok(())
}

/// Strict, so that a misspelt field is an error.
async fn dry_run(cluster: &Cluster, object: &Value) -> Result<()> {
    let (api, _) = cluster.locate(object)?;
    let parameters = PatchParams::apply("chart").force().dry_run().validation_strict();
    let outcome = api.patch(name(object), &parameters, &Patch::Apply(object)).await;
    outcome.map(drop).with_context(|| format!("{} {}", object["kind"], name(object)))
}

/// As the workload's controller would make it.
fn pod_of(workload: &Value) -> Value {
    let mut spec = pod_spec(workload).clone();
    let claim = |template| json!({"name": name(template), "persistentVolumeClaim": {"claimName": name(template)}});
    let claims = items(&workload["spec"]["volumeClaimTemplates"]).iter().map(claim);
    spec["volumes"] = items(&spec["volumes"]).iter().cloned().chain(claims).collect();
    let mut metadata = workload["spec"]["template"]["metadata"].clone();
    (metadata["name"], metadata["namespace"]) = (json!(name(workload)), json!(NAMESPACE));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Stands in for a CRD of the Prometheus Operator. It takes any spec.
fn operator_kind(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
