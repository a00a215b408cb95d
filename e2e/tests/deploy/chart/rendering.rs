//! What needs no cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::helm;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    credentials::setup_program,
    manifests::{component, containers, items, name, of_kind, pod_spec, text, workload, workloads},
    release, variants,
};

#[tokio::test]
async fn every_variant_lints_and_renders_the_same_twice() -> Result<()> {
    for (variant, release) in variants() {
        let ((), first, second) = tokio::try_join!(release.lint(), release.template(), release.template())
            .with_context(|| format!("the variant {variant}"))?;
        ensure!(first == second, "two renders of {variant} differ");
        assert_eq!(of_kind(&helm::objects(&first)?, "Secret").count(), 0, "{variant} renders a Secret");
    }
    Ok(())
}

#[tokio::test]
async fn the_schema_names_a_typo() {
    for (values, culprit) in [
        (json!({"replica": 2}), "replica"),
        (json!({"mode": "observe"}), "mode"),
        (json!({"replicas": "two"}), "replicas"),
        (json!({"nats": {"existingSecrets": "own"}}), "existingSecrets"),
        (json!({"postgres": {"persistence": {"enable": true}}}), "enable"),
        (json!({"seats": {"life": "soon"}}), "life"),
        (json!({"agent": {"pool": []}}), "pool"),
        (json!({"linstor": {"endpiont": "http://linstor"}}), "endpiont"),
    ] {
        let refusal = release().values(values).template().await.expect_err(culprit).to_string();
        assert!(refusal.contains("schema") && refusal.contains(culprit), "{refusal}");
    }
}

#[tokio::test]
async fn the_scheduler_has_the_clusters_version_without_the_vendors_suffix() -> Result<()> {
    for (version, tag) in [
        ("v1.34.1", "v1.34.1"),
        ("v1.33.5-eks-113cf36", "v1.33.5"),
        ("v1.34.0-gke.1662000", "v1.34.0"),
        ("v1.32.9+k3s1", "v1.32.9"),
    ] {
        let objects = release().kube_version(version).render().await?;
        let scheduler = containers(workload(&objects, "scheduler")?).find(|found| found["name"] == "kube-scheduler");
        assert_eq!(scheduler.context("no scheduler")?["image"], format!("registry.k8s.io/kube-scheduler:{tag}"));
    }
    Ok(())
}

#[tokio::test]
async fn by_default_no_part_but_postgres_waits_for_berth_or_for_a_storage_class() -> Result<()> {
    let objects = release().render().await?;
    assert_eq!(workloads(&objects).count(), 11);
    assert_eq!(of_kind(&objects, "PersistentVolumeClaim").map(component).collect::<Vec<_>>(), ["postgres"]);
    assert!(objects.iter().all(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_null()));
    for workload in workloads(&objects) {
        let (name, spec) = (name(workload), pod_spec(workload));
        assert!(["", "default-scheduler"].contains(&text(&spec["schedulerName"])), "{name}");
        assert!(items(&workload["spec"]["volumeClaimTemplates"]).is_empty(), "{name}");
        for volume in items(&spec["volumes"]).iter().filter(|_| component(workload) != "postgres") {
            assert!(["persistentVolumeClaim", "ephemeral", "csi"].iter().all(|kind| volume[kind].is_null()), "{name}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_container_has_requests_and_every_server_has_probes_and_a_priority() -> Result<()> {
    for workload in workloads(&release().render().await?) {
        for container in containers(workload) {
            let (name, requests) = (&container["name"], &container["resources"]["requests"]);
            assert!(!requests["cpu"].is_null() && !requests["memory"].is_null(), "{name}");
            if workload["kind"] != "Job" {
                assert!(container["readinessProbe"].is_object() && container["livenessProbe"].is_object(), "{name}");
                assert_ne!(text(&pod_spec(workload)["priorityClassName"]), "", "{name}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_ha_preset_doubles_each_service_and_gives_it_a_budget() -> Result<()> {
    let objects = release().values_file("presets/ha.yaml").render().await?;
    assert_eq!(of_kind(&objects, "PodDisruptionBudget").count(), 7);
    for budget in of_kind(&objects, "PodDisruptionBudget").filter(|budget| component(budget) != "nats") {
        assert_eq!(replicas(&objects, component(budget)), 2, "{}", name(budget));
        assert_eq!(budget["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"], component(budget));
    }
    Ok(())
}

fn replicas(objects: &[Value], of: &str) -> u64 {
    of_kind(objects, "Deployment")
        .filter(|it| component(it) == of)
        .filter_map(|it| it["spec"]["replicas"].as_u64())
        .sum()
}

#[tokio::test]
async fn by_default_what_pods_wait_for_has_a_standby_and_no_pod_holds_up_a_drain() -> Result<()> {
    let objects = release().render().await?;
    assert_eq!(["scheduler", "admission-webhook"].map(|component| replicas(&objects, component)), [2, 2]);
    for workload in workloads(&objects).filter(|workload| workload["kind"] != "DaemonSet") {
        let is_local = |volume: &Value| volume["emptyDir"].is_object() || volume["hostPath"].is_object();
        assert!(!items(&pod_spec(workload)["volumes"]).iter().any(is_local), "{}", name(workload));
    }
    Ok(())
}

#[tokio::test]
async fn with_the_users_own_servers_and_secrets_none_is_deployed_or_made() -> Result<()> {
    let (_, release) = variants().into_iter().find(|(variant, _)| *variant == "external").context("no variant")?;
    let objects = release.render().await?;
    assert!(workloads(&objects).all(|workload| !["nats", "postgres", "credentials"].contains(&component(workload))));
    let variables = workloads(&objects).flat_map(containers).flat_map(|container| items(&container["env"]));
    let secrets = variables.filter_map(|variable| variable["valueFrom"]["secretKeyRef"]["name"].as_str());
    assert_eq!(secrets.collect::<BTreeSet<_>>(), ["own-db", "own-nats"].into());
    Ok(())
}

#[tokio::test]
async fn the_charts_definitions_are_the_embedded_ones() -> Result<()> {
    // Typed, since Helm writes 1.0 as 1.
    let specs = |objects: &[Value]| {
        let spec = |found: &Value| Ok((name(found).to_owned(), serde_json::from_value(found["spec"].clone())?));
        of_kind(objects, "CustomResourceDefinition").map(spec).collect::<Result<BTreeMap<_, _>>>()
    };
    let embedded: BTreeMap<_, _> =
        berth_crds::definitions().into_iter().map(|crd| (crd.name_any(), crd.spec)).collect();
    let printed = Command::new(setup_program()?).arg("crds").output()?.stdout;
    assert_eq!(specs(&helm::objects(str::from_utf8(&printed)?)?)?, embedded);
    let rendered = specs(&release().render().await?)?;
    ensure!(rendered == embedded, "they differ; run `berth-setup crds > deploy/chart/files/crds.yaml`");
    Ok(())
}
