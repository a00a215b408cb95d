//! The API server's own count of what it has been asked.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_e2e::Cluster;
use kube::core::Request;

/// By resource.
pub async fn count(cluster: &Cluster, verbs: &[&str]) -> Result<BTreeMap<String, f64>> {
    let metrics = cluster.client().request_text(Request::new("").get("metrics", &Default::default())?).await?;
    let mut counts = BTreeMap::new();
    for (labels, count) in
        metrics.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")?.rsplit_once(' '))
    {
        let label = |name: &str| labels.split_once(&format!(",{name}=\"")).and_then(|(_, rest)| rest.split('"').next());
        if let Some(resource) = label("resource").filter(|_| label("verb").is_some_and(|verb| verbs.contains(&verb))) {
            *counts.entry(resource.to_owned()).or_default() += count.parse::<f64>()?;
        }
    }
    // Such as these very metrics.
    counts.remove("");
    Ok(counts)
}
