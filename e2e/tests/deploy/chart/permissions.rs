//! What the rendered roles grant.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, eventually};
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use kube::Api;
use serde_json::{Value, json};

use super::{
    NAMESPACE, SCHEDULER,
    manifests::{items, name, of_kind, pod_spec, text, workload},
    release,
};

/// The user to whom the API server binds system:kube-scheduler and system:volume-scheduler.
const KUBE_SCHEDULER: &str = "system:kube-scheduler";

/// One verb on one resource, in the form of a SubjectAccessReview. An empty namespace or name stands for all.
pub type Grant = Value;

/// Everything that the rendered bindings give to the account of a component.
pub async fn grants(cluster: &Cluster, objects: &[Value], component: &str) -> Result<Vec<Grant>> {
    let account = &pod_spec(workload(objects, component)?)["serviceAccountName"];
    let mut grants = Vec::new();
    for binding in of_kind(objects, "ClusterRoleBinding").chain(of_kind(objects, "RoleBinding")) {
        if items(&binding["subjects"]).iter().any(|subject| subject["name"] == *account) {
            let namespace = text(&binding["metadata"]["namespace"]);
            for rule in items(&role(cluster, objects, &binding["roleRef"], namespace).await?["rules"]) {
                ensure!(rule["nonResourceURLs"].is_null(), "{rule} is not about resources");
                grants.extend(spell_out(rule, namespace));
            }
        }
    }
    ensure!(!grants.is_empty(), "{component} is granted nothing");
    Ok(grants)
}

async fn role(cluster: &Cluster, objects: &[Value], reference: &Value, namespace: &str) -> Result<Value> {
    let (kind, wanted) = (text(&reference["kind"]), text(&reference["name"]));
    let is_near = |role: &Value| kind == "ClusterRole" || role["metadata"]["namespace"] == namespace;
    Ok(match of_kind(objects, kind).find(|role| name(role) == wanted && is_near(role)) {
        Some(rendered) => rendered.clone(),
        None if kind == "Role" => json!(Api::<Role>::namespaced(cluster.client(), namespace).get(wanted).await?),
        None => json!(cluster.get::<ClusterRole>(wanted).await?),
    })
}

fn spell_out(rule: &Value, namespace: &str) -> Vec<Grant> {
    let any_name = [json!("")];
    let names = rule["resourceNames"].as_array().map_or(&any_name[..], Vec::as_slice);
    let mut grants = Vec::new();
    for group in items(&rule["apiGroups"]) {
        for path in items(&rule["resources"]) {
            let (resource, subresource) = text(path).split_once('/').unwrap_or((text(path), ""));
            for verb in items(&rule["verbs"]) {
                grants.extend(names.iter().map(|name| {
                    json!({
                        "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
                        "name": name, "verb": verb,
                    })
                }));
            }
        }
    }
    grants
}

/// The gateway shares its pod, and so its account, with the scheduler. The API server's own authorizer is the judge.
pub async fn the_gateways_are_within_kube_schedulers(cluster: &Cluster) -> Result<()> {
    let objects = release().render().await?;
    let mut granted = grants(cluster, &objects, "scheduler").await?;
    for grant in &mut granted {
        if grant["resource"] == "leases" && grant["name"] == SCHEDULER && grant["namespace"] == NAMESPACE {
            grant["name"] = json!("kube-scheduler");
        }
    }
    allowed(cluster, KUBE_SCHEDULER, &granted).await?;
    let provisioners = grants(cluster, &objects, "provisioner").await?;
    assert!(!denied(cluster, KUBE_SCHEDULER, &provisioners).await?.is_empty(), "the comparison refuses nothing");
    Ok(())
}

/// Waits, since the authorizer learns of a role a moment after it is stored.
pub async fn allowed(cluster: &Cluster, user: &str, grants: &[Grant]) -> Result<()> {
    eventually(&format!("{user} to be allowed all that was granted"), async || {
        let denied = denied(cluster, user, grants).await?;
        ensure!(denied.is_empty(), "it is denied {}", json!(denied));
        Ok(())
    })
    .await
}

async fn denied(cluster: &Cluster, user: &str, grants: &[Grant]) -> Result<Vec<Grant>> {
    let mut denied = Vec::new();
    for grant in grants {
        let spec = json!({"user": user, "resourceAttributes": grant});
        let version = "authorization.k8s.io/v1";
        let review = json!({"apiVersion": version, "kind": "SubjectAccessReview", "metadata": {}, "spec": spec});
        if !cluster.create(review).await?.data["status"]["allowed"].as_bool().context("no verdict")? {
            denied.push(grant.clone());
        }
    }
    Ok(denied)
}
