//! Keeps the label on the Node that the node affinity of its PVs names.

use berth_crds::topology_value;
use berth_model::{NodeName, keys};
use berth_runtime::{Change, is_overtaken};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;

use super::RETRY_AFTER;

pub async fn label(client: Client, node: NodeName) -> anyhow::Result<()> {
    let api = Api::<Node>::all(client);
    let value = topology_value(node.as_str());
    let patch = Patch::Merge(json!({"metadata": {"labels": {keys::NODE_TOPOLOGY: value}}}));
    let mut changes = berth_runtime::watch_named(api.clone(), node.as_str());
    while let Some(change) = changes.next().await {
        if !matches!(change, Change::Applied(found) if found.labels().get(keys::NODE_TOPOLOGY) != Some(&value)) {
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
