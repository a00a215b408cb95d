//! `berth-setup credentials`, which the chart's Job runs.

use std::{collections::BTreeMap, path::PathBuf, process::Output};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Program};
use futures::future::try_join_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Api;
use tokio::process::Command;

use super::NAMESPACE;

pub fn setup_program() -> Result<PathBuf> {
    Ok(Program::Gateway.path()?.with_file_name("berth-setup"))
}

pub async fn read(cluster: &Cluster, secret: &str) -> Result<BTreeMap<String, ByteString>> {
    Ok(Api::<Secret>::namespaced(cluster.client(), NAMESPACE).get(secret).await?.data.unwrap_or_default())
}

async fn run(cluster: &Cluster, namespace: &str, keys: &str) -> Result<Output> {
    let mut command = Command::new(setup_program()?);
    command.args(["credentials", "--secret=raced", "--namespace", namespace, "--key", keys]);
    Ok(command.env("KUBECONFIG", cluster.kubeconfig()).output().await?)
}

pub async fn runs_at_once_agree_and_change_no_value(cluster: &Cluster) -> Result<()> {
    let race = async |keys: [&str; 4]| {
        let outputs = try_join_all(keys.map(|keys| run(cluster, NAMESPACE, keys))).await?;
        ensure!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
        let said: String = outputs.iter().map(|output| String::from_utf8_lossy(&output.stdout)).collect();
        anyhow::Ok((said, read(cluster, "raced").await?))
    };
    let (said, first) = race(["shared,a", "shared,b", "shared,c", "shared"]).await?;
    assert_eq!(said.matches("shared").count(), 1, "{said}");
    let (_, mut second) = race(["a,d", "b,e", "shared", "d,e"]).await?;
    assert!(second.keys().eq(["a", "b", "c", "d", "e", "shared"]));
    second.retain(|key, _| first.contains_key(key));
    assert_eq!(second, first);

    let lost = run(cluster, "missing", "a").await?;
    let complaint = String::from_utf8_lossy(&lost.stderr);
    assert!(lost.status.code() == Some(1) && complaint.contains("not found"), "{complaint}");
    Ok(())
}
