//! One node is emptied onto a new one.

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{LARGE_NODE, PODS};

const NODE: &str = "large-1";

/// Returns the commands and their output.
pub async fn one_node(cluster: &Cluster) -> Result<String> {
    // The pod that waits would take the new room, and the demo's pods have no controller to bring them back.
    for pod in cluster.list::<Pod>().await? {
        if berth_k8s::pod::node(&pod) == Some(NODE) || pod.name_any() == format!("db-{PODS}") {
            cluster.delete::<Pod>(&pod.name_any()).await?;
        }
    }
    let (plugin, _new) =
        (cluster.plugin(), cluster.add_image_node("new", &[("disk", &LARGE_NODE.to_quantity())]).await?);
    let evacuate = async |flags: &[&str]| {
        let words = [&["evacuate", NODE], flags].concat();
        let ran = plugin.run(&words).await?;
        ensure!(ran.status == 0, "kubectl-berth said {}{}", ran.stdout, ran.stderr);
        Ok(format!("$ kubectl berth {}\n{}", words.join(" "), ran.stdout))
    };
    let plan = eventually("the new node to have room", async || evacuate(&["--dry-run"]).await).await?;
    Ok(format!(
        "Node {NODE} is to be retired. Its pods are stopped, and a new node has joined.\n\n{plan}\n{}",
        evacuate(&[]).await?
    ))
}
