//! What Berth shows to cluster-autoscaler and Karpenter. Neither is run.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, NAMESPACE, Program, Scheduler, eventually, fixtures, scenario, scenarios};
use berth_model::{Driver, Labels, keys};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    storage::v1::CSIStorageCapacity,
};
use kube::{Api, ResourceExt};
use serde_json::json;

const GROUP: &str = "eks.amazonaws.com/nodegroup";
const TEMPLATE: &str = "cluster-autoscaler.kubernetes.io/template-node";
const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

#[tokio::test]
async fn nodes_with_volumes_are_kept_and_full_groups_can_grow() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        cluster.start_volume_controllers()?;
        cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
        tokio::try_join!(
            cluster.add_directory_node("small", &[("disk", "5Mi")]),
            cluster.add_directory_node("large", &[("disk", "20Mi")]),
            cluster.service(Program::Provisioner)?.args(["--plan-wait", "100ms"]).start(),
            cluster.start_services([Program::Collector]),
        )?;
        cluster.patch::<Node>("small", json!({"metadata": {"annotations": {KARPENTER: "true"}}})).await?;
        for (node, size) in [("small", "5Mi"), ("large", "20Mi")] {
            cluster.patch::<Node>(node, json!({"metadata": {"labels": {GROUP: node}}})).await?;
            cluster.create(fixtures::claim_on(node, node, "local", size)).await?;
            cluster.bound(node).await?;
        }
        scenario!(run, a_template_has_the_room_of_an_empty_node_of_its_group(&cluster));
        scenario!(run, marks_come_and_go_with_volumes_and_a_users_own_stay(&cluster));
        Ok(())
    })
    .await
}

/// cluster-autoscaler runs the scheduler's own filters on a copy of a node. Here the copy is a Node, and the real
/// scheduler runs them.
async fn a_template_has_the_room_of_an_empty_node_of_its_group(cluster: &Cluster) -> Result<()> {
    eventually("the nodes to show as full, and their groups as empty", async || {
        let objects =
            Api::<CSIStorageCapacity>::namespaced(cluster.client(), NAMESPACE).list(&Default::default()).await?;
        let mut room = Vec::from_iter(objects.into_iter().filter_map(|object| Some(object.capacity?.0)));
        room.sort();
        ensure!(room == ["0", "0", "20Mi", "5Mi"], "they have {room:?}");
        Ok(())
    })
    .await?;
    let copy = async |sample: &str, name: &str, is_labelled: bool| {
        let mut node = fixtures::node(name);
        node["metadata"]["labels"] = json!(cluster.get::<Node>(sample).await?.labels());
        node["metadata"]["labels"][keys::HOSTNAME] = json!(name);
        if is_labelled {
            node["metadata"]["labels"][TEMPLATE] = json!("true");
        }
        cluster.create(node).await.map(drop)
    };
    // Older autoscalers do not label their copies.
    tokio::try_join!(copy("small", "template-of-small", true), copy("large", "unlabelled", false))?;
    cluster.start_scheduler(Scheduler::stock()).await?;
    cluster.create_all(fixtures::pod_with_claims("db", "local", &["20Mi"])).await?;
    cluster.unschedulable_for("db", "4 node(s) did not have enough free storage").await?;
    copy("large", "template-of-large", true).await?;
    let chosen = eventually("the claim to be given a node", async || {
        let claim = cluster.get::<PersistentVolumeClaim>("db-0").await?;
        claim.annotations().get(keys::SELECTED_NODE).cloned().context("it has none")
    });
    assert_eq!(chosen.await?, "template-of-large");
    cluster.delete::<Pod>("db").await?;
    cluster.delete::<PersistentVolumeClaim>("db-0").await
}

async fn marks_come_and_go_with_volumes_and_a_users_own_stay(cluster: &Cluster) -> Result<()> {
    let has_marks = async |node: &str, marks: &[&str]| {
        eventually(&format!("{node} to have the marks {marks:?}"), async || {
            let mut found = cluster.get::<Node>(node).await?.annotations().clone();
            found.retain(|key, _| [AUTOSCALER, KARPENTER].contains(&key.as_str()));
            ensure!(
                found == Labels::from_iter(marks.iter().map(|key| (key.to_string(), "true".into()))),
                "it has {found:?}"
            );
            Ok(())
        })
        .await
    };
    for node in ["small", "large"] {
        has_marks(node, &[AUTOSCALER, KARPENTER]).await?;
    }
    let metadata = json!({"name": "large", "annotations": {AUTOSCALER: "true"}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await?;
    for (node, own) in [("small", KARPENTER), ("large", AUTOSCALER)] {
        cluster.delete::<PersistentVolumeClaim>(node).await?;
        has_marks(node, &[own]).await?;
        assert!(!cluster.get::<Node>(node).await?.annotations().contains_key(keys::MARKS));
    }
    Ok(())
}
