//! Marks the nodes that hold volumes, so that no autoscaler removes them and the data with them.

mod holdings;
mod rules;

use std::time::Duration;

use berth_model::NodeName;
use berth_runtime::{Service, is_overtaken};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

pub use self::holdings::Holdings;

const WRITES_IN_FLIGHT: usize = 8;
const RETRY: Duration = Duration::from_secs(10);

/// The nodes whose marks look wrong, each with whether it holds volumes.
pub type Due = Vec<(NodeName, bool)>;

/// Each list that is sent replaces the last.
pub fn start(service: &Service) -> watch::Sender<Due> {
    let (api, (sender, mut due)) = (Api::all(service.kube()), watch::channel(Due::new()));
    service.spawn("marks", async move {
        while due.changed().await.is_ok() {
            let nodes = due.borrow_and_update().clone();
            let writes = stream::iter(nodes).map(|(node, holds)| write(&api, node, holds));
            let outcomes: Vec<_> = writes.buffer_unordered(WRITES_IN_FLIGHT).collect().await;
            if let Some(error) = outcomes.into_iter().filter_map(Result::err).find(|error| !is_overtaken(error)) {
                warn!(%error, "cannot mark a node for autoscalers; retrying");
                tokio::time::sleep(RETRY).await;
            }
        }
        Ok(())
    });
    sender
}

/// It reads the node again, since a watch does not show who else has set a mark.
async fn write(api: &Api<Node>, node: NodeName, holds: bool) -> kube::Result<()> {
    let meta = api.get_metadata(node.as_str()).await?.metadata;
    let is_shared = |key: &str| berth_k8s::annotation_managers(&meta, key).any(|manager| manager != crate::NAME);
    let changes = rules::changes(&meta.annotations.clone().unwrap_or_default(), holds, is_shared);
    if !changes.is_empty() {
        let patch = json!({"metadata": {"resourceVersion": meta.resource_version, "annotations": changes}});
        let params = PatchParams { field_manager: Some(crate::NAME.into()), ..PatchParams::default() };
        api.patch_metadata(node.as_str(), &params, &Patch::Merge(patch)).await?;
        info!(%node, holds_volumes = holds, "changed a node's marks for autoscalers");
    }
    Ok(())
}
