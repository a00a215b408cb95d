//! Whether the API server reaches the webhook. It skips one that it cannot, and tells nobody.

use anyhow::{Context as _, Result};
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    core::v1::{Namespace, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
    core::Selector,
};
use serde_json::json;

use super::{
    checkup::{Check, Status},
    wiring::DEFAULT_SCHEDULER,
};
use crate::context::Context;

const CONFIGURATION: &str = "berth";
const UNREACHED: &str = "If the scheduler leads and the webhook's pods are ready, the API server cannot reach them: \
    open webhook.port to it, or set webhook.hostNetwork.";

pub async fn check(context: &Context) -> Result<Check> {
    let found = Api::<MutatingWebhookConfiguration>::all(context.kube()).get_opt(CONFIGURATION).await;
    let found = found.context("cannot read the webhook's configuration")?;
    let Some(webhook) = found.and_then(|it| it.webhooks?.into_iter().next()) else {
        return Ok(Check::skipped("none is installed, so pods must name Berth's scheduler"));
    };
    let selection =
        ListParams::default().labels_from(&Selector::try_from(webhook.namespace_selector.unwrap_or_default())?);
    let served = context.list_in(Api::<Namespace>::all(context.kube()), selection).await?;
    let names = served.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).map(Namespace::name_any);
    let Some(namespace) = names.min_by_key(|name| name != context.namespace()) else {
        return Ok(Check::not_checked("the webhook serves no namespace", "See webhook.namespaceSelector."));
    };
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let admitted = match Api::<Pod>::namespaced(context.kube(), &namespace).create(&dry_run, &probe()?).await {
        Ok(admitted) => admitted,
        Err(kube::Error::Api(refusal)) => {
            let is_rbac = refusal.message.contains(r#"cannot create resource "pods""#);
            let cause = if is_rbac { "you may not create pods there" } else { &refusal.message };
            let message = format!("a dry run of a pod in namespace {namespace} was refused: {cause}");
            return Ok(Check::not_checked(
                message,
                "Name another namespace with -n, or ask an administrator to run this.",
            ));
        }
        Err(error) => return Err(error).context("cannot make a dry run of a pod"),
    };
    Ok(match admitted.spec.and_then(|spec| spec.scheduler_name).filter(|name| name != DEFAULT_SCHEDULER) {
        Some(scheduler) => {
            Check::new(format!("a dry run in namespace {namespace} was given the scheduler {scheduler}"))
        }
        None => Check::new(format!("did not act on a dry run in namespace {namespace}")).with(
            Status::Fault,
            "new pods with volumes go to the default scheduler",
            UNREACHED,
        ),
    })
}

/// The webhook takes a pod whose claim does not exist yet. The rest is for pod security and quotas.
fn probe() -> serde_json::Result<Pod> {
    let little = json!({"cpu": "100m", "memory": "64Mi"});
    serde_json::from_value(json!({
        "metadata": {"generateName": "berth-doctor-"},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "never-run",
                "image": "registry.k8s.io/pause:3.10",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                "resources": {"requests": little, "limits": little},
            }],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "berth-doctor-never-made"}}],
        },
    }))
}
