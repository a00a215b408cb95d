//! The oldest Kubernetes that the chart accepts. `life` has the same burst on the newest.

use std::sync::Arc;

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Logs, Sandbox, Tools, fixtures};
use serde_json::json;

use super::{burst::burst, kubelet::Kubelet, release};

const NODES: [&str; 2] = ["a", "b"];

#[tokio::test]
async fn the_oldest_kubernetes_that_the_chart_accepts_passes_a_burst() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let mut sandbox = Sandbox::new(Logs::Tails)?;
    sandbox.control_plane = Tools::OldestKubernetes;
    let cluster = Cluster::start_empty(Arc::new(sandbox)).await?;
    let version = cluster.client().apiserver_version().await?.git_version;
    let minor = berth_k8s::minor_version(&version).context("the server has no version")?;
    release().kube_version(&format!("v1.{minor}.0-eks-1")).template().await?;
    let older = release().kube_version(&format!("v1.{}.99", minor - 1)).template().await;
    assert!(older.is_err_and(|refusal| refusal.to_string().contains("kubeVersion")), "no test runs the chart's floor");

    cluster.create_all(NODES.map(fixtures::node)).await?;
    let pools =
        json!([{"name": "default", "directory": "/pool", "layout": "directory", "budget": "50Mi", "keepFree": 0}]);
    let release = release().kube_version(&version).values(json!({"agent": {"pools": pools}}));
    let mut kubelet = Kubelet::install(&cluster, &release).await?;
    cluster.start_controller_manager()?;
    let database = kubelet.initialize_database().await?;
    kubelet.run(&database, &NODES).await?;
    assert_eq!(burst(&cluster, "berth-local", "10Mi", 6, 4).await?, ["a", "a", "b", "b"]);
    database.records("SELECT count(*) FROM decisions WHERE outcome = 'refused'").await?;
    kubelet.check_logs()
}
