use berth_crds::agent_lease_name;
use berth_e2e::NAMESPACE;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::Patch};

use super::*;

pub async fn a_stopped_agent_closes_only_its_pools(stack: &Stack) -> Result<()> {
    let cluster = &stack.cluster;
    let home = cluster.scheduled("kept").await?;
    let silent = stack.directories.iter().find(|node| node.name == home).context("no such node")?;
    silent.agent.kill();
    // To spare the test the Lease's 40 s.
    let shorter = Patch::Merge(json!({"spec": {"leaseDurationSeconds": 1}}));
    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    leases.patch(&agent_lease_name(&home), &Default::default(), &shorter).await?;
    cluster.create(fixtures::claim("small", "local", "1Mi")).await?;
    eventually("the silent node to be refused", async || {
        let answer = stack.filter(&stack.gateway, "small").await?;
        ensure!(answer.to_string().contains("the pool has stopped reporting"), "the answer is {answer}");
        Ok(())
    })
    .await?;
    cluster.delete::<k8s_openapi::api::core::v1::PersistentVolumeClaim>("small").await?;

    // The class would choose the silent node, which is the fuller one.
    cluster.create(fixtures::pod("heir", &["kept-0"])).await?;
    let (heir, elsewhere) = tokio::try_join!(cluster.scheduled("heir"), stack.place("elsewhere", "local", &["8Mi"]))?;
    assert!(heir == home && elsewhere != home, "they are on {heir} and {elsewhere}");

    cluster.create_all(fixtures::pod_with_claims("patient", "local", &["14Mi"])).await?;
    cluster.unschedulable("patient").await?;
    silent.agent.restart().await?;
    assert_eq!(cluster.scheduled("patient").await?, home);
    Ok(())
}
