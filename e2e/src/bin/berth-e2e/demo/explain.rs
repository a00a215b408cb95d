//! One pod too many, and what `kubectl berth` says of it.

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, eventually};

use super::{PODS, trial::pod_with_claims};

/// Returns the command and its output.
pub async fn one_pod_more(cluster: &Cluster) -> Result<String> {
    let (pod, plugin) = (format!("db-{PODS}"), cluster.plugin());
    cluster.create_all(pod_with_claims(PODS)).await?;
    cluster.unschedulable(&pod).await?;
    eventually(&format!("pod {pod} to be explained"), async || {
        let explained = plugin.json(["explain", &pod]).await?;
        let has_advice = explained["remedies"].as_array().is_some_and(|remedies| !remedies.is_empty());
        ensure!(explained["source"]["kind"] == "decision" && has_advice, "kubectl-berth said {explained}");
        Ok(())
    })
    .await?;
    let ran = plugin.run(["explain", &pod]).await?;
    ensure!(ran.status == 0, "kubectl-berth failed: {}", ran.stderr);
    Ok(format!("$ kubectl berth explain {pod}\n{}", ran.stdout))
}
