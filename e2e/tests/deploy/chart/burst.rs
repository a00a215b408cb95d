//! More pods at once than there is room for.

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, eventually, fixtures};
use berth_model::keys;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{ResourceExt, api::PostParams};

use super::SCHEDULER;

/// Starts pods together, each with two claims of `size`. Returns the nodes of those that are placed, in order, once
/// `fitting` are and the rest are refused.
pub async fn burst(cluster: &Cluster, class: &str, size: &str, pods: u32, fitting: usize) -> Result<Vec<String>> {
    let set = fixtures::stateful_set("burst", pods, class, &[size, size]);
    webhook_acts(cluster).await?;
    cluster.create(set).await?;
    let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
    let settled = eventually(&format!("{fitting} of {pods} pods to be placed"), async || {
        let mut found = cluster.list::<Pod>().await?;
        found.retain(|pod| pod.name_any().starts_with("burst-"));
        let nodes: Vec<_> = found.iter().map(node_of).collect();
        ensure!(nodes.len() == pods as usize && nodes.iter().flatten().count() == fitting, "they are on {nodes:?}");
        Ok(found)
    })
    .await?;
    for refused in settled.iter().filter(|pod| node_of(pod).is_none()) {
        cluster.unschedulable(&refused.name_any()).await?;
    }
    let claims = cluster.list::<PersistentVolumeClaim>().await?;
    let given_a_node = claims.iter().filter(|claim| claim.annotations().contains_key(keys::SELECTED_NODE));
    assert_eq!(given_a_node.count(), 2 * fitting, "a refused pod has a claim with a node");
    let mut nodes: Vec<_> = settled.iter().filter_map(node_of).collect();
    nodes.sort();
    Ok(nodes)
}

/// Returns once the webhook acts. The API server learns of the webhook's certificate a moment after the webhook is ready.
pub async fn webhook_acts(cluster: &Cluster) -> Result<()> {
    let pod: Pod = serde_json::from_value(fixtures::pod("probe", &["not-made-yet"]))?;
    eventually("the webhook to choose Berth's scheduler", async || {
        let admitted = cluster.api().create(&PostParams { dry_run: true, ..Default::default() }, &pod).await?;
        let scheduler = admitted.spec.and_then(|spec| spec.scheduler_name);
        ensure!(scheduler.as_deref() == Some(SCHEDULER), "the pod has {scheduler:?}");
        Ok(())
    })
    .await
}
