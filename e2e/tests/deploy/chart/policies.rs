//! What the chart's admission policies take from accounts whose roles would allow it.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, eventually, fixtures};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Secret};
use kube::{
    Api, Client, Config,
    api::{Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use super::{
    NAMESPACE,
    manifests::{component, name, text, workloads},
    release,
};

const WITH_API: [&str; 3] = ["attach-broker", "capacity-collector", "placement-ranker"];

pub async fn hold_viewers_and_makers_of_secrets(cluster: &Cluster) -> Result<()> {
    // The pods here are only names.
    let unrestricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    cluster.patch::<Namespace>(NAMESPACE, unrestricted).await?;
    let objects = release().render().await?;
    for object in &objects {
        let kinds = ["Role", "RoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];
        if kinds.iter().any(|kind| object["kind"] == *kind) {
            cluster.apply(object).await?;
        }
    }
    let rule = json!({"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["create"]});
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", |name| json!({"name": name, "namespace": NAMESPACE}));
    cluster
        .create(json!({"apiVersion": version, "kind": "Role", "metadata": metadata("own"), "rules": [rule]}))
        .await?;
    for (user, role) in [("viewer", "berth-viewer"), ("operator", "own")] {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role});
        let subjects = json!([{"kind": "User", "name": user}]);
        let binding = json!({"apiVersion": version, "kind": "RoleBinding", "metadata": metadata(user), "roleRef": role, "subjects": subjects});
        cluster.create(binding).await?;
    }
    let (viewer, operator) = (client_of(cluster, "viewer").await?, client_of(cluster, "operator").await?);
    for workload in workloads(&objects) {
        let pod = format!("{}-0", name(workload));
        let mut object = fixtures::pod(&pod, &[]);
        object["metadata"]["namespace"] = json!(NAMESPACE);
        eventually("the pod to be admitted", async || cluster.create(&object).await).await?;
        port_forward(&viewer, &pod, WITH_API.contains(&component(workload))).await?;
        port_forward(&operator, &pod, true).await?;
        port_forward(&cluster.client(), &pod, true).await?;
    }

    for (account, own) in [("credentials", "berth-nats"), ("admission-webhook", "berth-webhook-tls")] {
        let client = client_of(cluster, &format!("system:serviceaccount:{NAMESPACE}:berth-{account}")).await?;
        create_secret(&client, own, "kubernetes.io/service-account-token", false).await?;
        create_secret(&client, "another", "Opaque", false).await?;
        create_secret(&client, own, "Opaque", true).await?;
    }
    Ok(())
}

pub async fn hold_the_collector_to_its_marks(cluster: &Cluster) -> Result<()> {
    for object in release().render().await?.iter().filter(|object| component(object) == "capacity-collector") {
        if text(&object["kind"]).starts_with("ClusterRole") || text(&object["kind"]).starts_with("Validating") {
            cluster.apply(object).await?;
        }
    }
    let mut node = fixtures::node("marked");
    node["metadata"]["annotations"] = json!({"owner": "ops"});
    cluster.create(node).await?;
    let nodes = Api::<Node>::all(
        client_of(cluster, &format!("system:serviceaccount:{NAMESPACE}:berth-capacity-collector")).await?,
    );
    for (patch, is_allowed) in [
        (json!({"spec": {"unschedulable": true}}), false),
        (json!({"metadata": {"labels": {"zone": "east"}}}), false),
        (json!({"metadata": {"annotations": {"owner": null}}}), false),
        (json!({"metadata": {"annotations": {"other": "true"}}}), false),
        (json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}), true),
    ] {
        eventually(&format!("the verdict on {patch}"), async || {
            match nodes.patch("marked", &PatchParams::default().dry_run(), &Patch::Merge(&patch)).await {
                Ok(_) => ensure!(is_allowed, "it is allowed"),
                Err(error) => ensure!(!is_allowed && error.to_string().contains("may change only"), error),
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn client_of(cluster: &Cluster, user: &str) -> Result<Client> {
    let file = Kubeconfig::read_from(cluster.kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.auth_info.impersonate = Some(user.into());
    Ok(config.try_into()?)
}

/// The pod has no node, which the API server says once it has let the request through.
async fn port_forward(client: &Client, pod: &str, is_allowed: bool) -> Result<()> {
    let words = if is_allowed { "does not have a host assigned" } else { "may port-forward only to" };
    let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
    eventually(&format!("a port-forward to {pod} to end with {words:?}"), async || {
        let answer = pods.create_subresource::<_, Pod>("portforward", pod, &PostParams::default(), &json!({})).await;
        let error = answer.err().context("it succeeded")?;
        ensure!(error.to_string().contains(words), error);
        Ok(())
    })
    .await
}

async fn create_secret(client: &Client, name: &str, kind: &str, is_allowed: bool) -> Result<()> {
    let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "berth-provisioner"}});
    let secret: Secret = serde_json::from_value(json!({"metadata": metadata, "type": kind}))?;
    let (secrets, dry) =
        (Api::namespaced(client.clone(), NAMESPACE), PostParams { dry_run: true, ..Default::default() });
    eventually(&format!("the verdict on the {kind} Secret {name}"), async || {
        match secrets.create(&dry, &secret).await {
            Ok(_) => ensure!(is_allowed, "it may be made"),
            Err(error) => ensure!(!is_allowed && error.to_string().contains("may create only"), error),
        }
        Ok(())
    })
    .await
}
