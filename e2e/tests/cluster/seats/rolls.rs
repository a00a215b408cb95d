use std::time::Duration;

use berth_e2e::within;
use berth_model::keys;
use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;

use super::*;

/// Twice the scheduler's longest backoff, and a third of a seat's life.
const AT_ONCE: Duration = Duration::from_secs(20);

pub async fn six_members_are_rolled_against_a_backlog_and_one_is_scaled_away(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let mut set = fixtures::stateful_set("broker", 6, CLASS, &["1Gi"]);
    set["spec"]["template"] = asking(4, set["spec"]["template"].take());
    set["spec"]["template"]["spec"]["priorityClassName"] = json!("high");
    cluster.create(set).await?;
    stage.places(6).await?;
    // They fill the nodes, and 14 wait.
    cluster.create_all((0..40).map(|pod| asking(4, fixtures::pod(&format!("batch-{pod}"), &[])))).await?;
    let before = stage.places(32).await?;

    let mut successors = Vec::new();
    for member in 0..6 {
        let name = format!("broker-{member}");
        let uid = cluster.get::<Pod>(&name).await?.uid();
        if member % 2 == 0 {
            end_gracefully(stage, &name).await?;
        }
        cluster.delete::<Pod>(&name).await?;
        let successor = eventually(&format!("{name} to be back"), async || {
            let pod = cluster.get::<Pod>(&name).await?;
            ensure!(pod.uid() != uid && berth_k8s::pod::node(&pod).is_some(), "its status is {:?}", pod.status);
            Ok(pod.uid())
        })
        .await?;
        successors.push(successor);
    }
    assert_eq!(stage.placed().await?, before);
    for event in cluster.list::<Event>().await? {
        let is_about_a_member = successors.contains(&event.involved_object.uid);
        let reason = event.reason.as_deref().unwrap_or_default();
        ensure!(reason != "Preempted" && !(is_about_a_member && reason == "FailedScheduling"), "{event:?}");
    }

    cluster.patch::<StatefulSet>("broker", json!({"spec": {"replicas": 5}})).await?;
    within(AT_ONCE, "a waiting pod to get the last member's CPU", async || {
        let placed = stage.placed().await?;
        ensure!(placed.len() == 32 && !placed.contains_key("broker-5"), "there are {placed:?}");
        Ok(())
    })
    .await?;
    stage.has_seats(&[]).await?;
    stage.clear().await
}

/// As a kubelet does: the pod's phase frees its CPU while its name is still taken. Returns once another has tried for it.
async fn end_gracefully(stage: &Stage, pod: &str) -> Result<()> {
    let before = stage.verdicts("seat").await?;
    stage.cluster.api::<Pod>().delete(pod, &DeleteParams::default().grace_period(300)).await?;
    stage.cluster.patch_status::<Pod>(pod, json!({"status": {"phase": "Succeeded"}})).await?;
    eventually("a waiting pod to be turned away", async || {
        ensure!(stage.verdicts("seat").await? > before, "none has been");
        Ok(())
    })
    .await
}

/// kubernetes/kubernetes#78638
pub async fn a_bare_pods_seat_outlasts_a_restart_and_ends_with_its_claim(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let database = asking(24, fixtures::pod("db", &["data"]));
    cluster.create(fixtures::claim("data", CLASS, "1Gi")).await?;
    cluster.create(&database).await?;
    let node = cluster.scheduled("db").await?;
    let rival = |name| {
        let mut pod = asking(16, fixtures::pod(name, &[]));
        pod["spec"]["nodeSelector"] = json!({keys::HOSTNAME: node});
        pod
    };
    cluster.create(rival("early")).await?;
    cluster.unschedulable_for("early", "Insufficient cpu").await?;
    cluster.delete::<Pod>("db").await?;
    is_turned_away(cluster, "early", &node).await?;
    stage.has_seats(&["db"]).await?;
    eventually("explain to show the seat", async || {
        let findings = cluster.plugin().json(["explain", "early"]).await?["findings"].take();
        ensure!([&findings[0]["code"], &findings[1]["code"]] == ["turned-away", "seat"], "it finds {findings}");
        ensure!(findings[1]["text"].to_string().contains(&format!("24000m of CPU and 128Mi of memory on {node}")));
        Ok(())
    })
    .await?;

    // With both replicas down it would be bound.
    cluster.delete::<Pod>("early").await?;
    stage.chart.webhooks.iter().for_each(|webhook| webhook.kill());
    futures::future::try_join_all(stage.chart.webhooks.iter().map(Service::restart)).await?;
    cluster.create(rival("late")).await?;
    is_turned_away(cluster, "late", &node).await?;

    let mut urgent = rival("urgent");
    (urgent["spec"]["priorityClassName"], urgent["spec"]["schedulerName"]) = (json!("high"), json!("by-hand"));
    cluster.create(urgent).await?;
    let (pods, dry_run) = (cluster.api::<Pod>(), PostParams { dry_run: true, ..PostParams::default() });
    let binding = |pod| json!({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}});
    assert!(pods.create_subresource::<_, Value>("binding", "late", &dry_run, &binding("late")).await.is_err());
    pods.create_subresource::<_, Value>("binding", "urgent", &dry_run, &binding("urgent")).await?;

    cluster.create(&database).await?;
    assert_eq!(cluster.scheduled("db").await?, node);
    stage.has_seats(&[]).await?;
    cluster.delete::<Pod>("db").await?;
    stage.has_seats(&["db"]).await?;
    cluster.delete::<PersistentVolumeClaim>("data").await?;
    within(AT_ONCE, "the seat to end with the claim", async || cluster.scheduled("late").await).await?;
    stage.clear().await
}

async fn is_turned_away(cluster: &Cluster, pod: &str, node: &str) -> Result<()> {
    eventually(&format!("{pod} to be told for whom {node} is kept"), async || {
        let mut events = cluster.list::<Event>().await?.into_iter();
        let told = events
            .find(|it| it.involved_object.name.as_deref() == Some(pod) && it.reason.as_deref() == Some("TurnedAway"));
        let note = told.and_then(|event| event.message).context("it has no such event")?;
        ensure!(note.contains(&format!("on node {node} is kept for pod default/db")), note);
        Ok(())
    })
    .await
}
