//! Keeps the label on the Node that the node affinity of its PVs names, and passes on the others.

use berth_crds::topology_value;
use berth_model::{Labels, NodeName, keys};
use berth_runtime::{Change, is_overtaken};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::RETRY_AFTER;

pub async fn label(client: Client, node: NodeName, labels: watch::Sender<Option<Labels>>) -> anyhow::Result<()> {
    let api = Api::<Node>::all(client);
    let value = topology_value(node.as_str());
    let patch = Patch::Merge(json!({"metadata": {"labels": {keys::NODE_TOPOLOGY: value}}}));
    let mut changes = berth_runtime::watch_named(api.clone(), node.as_str());
    while let Some(change) = changes.next().await {
        let Change::Applied(found) = change else { continue };
        labels.send_if_modified(|known| known.replace(found.labels().clone()).as_ref() != Some(found.labels()));
        if found.labels().get(keys::NODE_TOPOLOGY) == Some(&value) {
            continue;
        }
        while let Err(error) = api.patch_metadata(node.as_str(), &PatchParams::default(), &patch).await {
            if is_overtaken(&error) {
                break;
            }
            tracing::warn!(%error, "cannot label the Node");
            sleep(RETRY_AFTER).await;
        }
    }
    Ok(())
}
