use anyhow::{Context, Result, ensure};
use berth_e2e::{eventually, fixtures};
use berth_model::Bytes;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use serde_json::{Value, json};

use super::{Stack, columns, has_row};

pub async fn of_a_claim_that_changes_hands(stack: &Stack) -> Result<()> {
    let Stack { cluster, plugin, .. } = stack;
    cluster.create(fixtures::claim("data", "fast", "64Mi")).await?;
    run(stack, "backup").await?;
    cluster.delete::<Pod>("backup").await?;
    let ended = stay(stack, "backup", "until").await?;
    // Kubernetes gives a pod's times in whole seconds.
    eventually("the next second", async || {
        let ended: Timestamp = ended.as_str().context("no time")?.parse()?;
        ensure!(Timestamp::now().as_second() > ended.as_second() + 1);
        Ok(())
    })
    .await?;
    run(stack, "db").await?;

    let volume = cluster.bound("data").await?;
    let stays = plugin.json(["history", "pvc", "data"]).await?["attachments"].clone();
    let expected = json!([["backup", "node-a", volume], ["db", "node-a", volume]]);
    assert_eq!(columns(&stays, &["pod", "node", "volume"]), expected);
    assert_eq!(stays[1]["until"], Value::Null);
    assert_eq!(plugin.json(["history", &format!("pv/{volume}")]).await?["attachments"], stays);
    let handover = stays[1]["since"].as_str().context("no time")?;
    for (flag, pod) in [("--until", "backup"), ("--since", "db")] {
        let shown = plugin.json(["history", "pvc/data", flag, handover]).await?;
        assert_eq!(columns(&shown["attachments"], &["pod"]), json!([[pod]]), "{flag} {handover}: {shown}");
    }
    let text = stack.text(&["history", "pvc/data", "--since", "12h"], 0).await?;
    assert!(has_row(&text, &["node-a", "backup", "detached"]) && has_row(&text, &["db", "attached"]), "{text}");
    assert!(stack.text(&["history", "pvc/data", "-n", "other"], 0).await?.starts_with("Nothing is recorded"));
    stack.refused(&["history", "pvc/data", "--since=1h", "--until=2h"], "must be before").await
}

/// `ssd` on `node-a` has an hourly sample for 28 days.
pub async fn of_a_pool_and_a_node(stack: &Stack) -> Result<()> {
    let Stack { cluster, plugin, .. } = stack;
    let pool = ["history", "pool/ssd", "--node", "node-a"];
    let stored = "SELECT count(*) FROM capacity_samples WHERE node = 'node-a' AND pool_name = 'ssd'";
    let samples = eventually("every stored sample to be shown", async || {
        let all = plugin.json([&pool[..], &["--since", "30d"]].concat()).await?;
        let samples = all["samples"].as_array().context("no samples")?;
        ensure!(samples.len() as i64 == cluster.postgres.count(stored).await?);
        Ok(samples.clone())
    })
    .await?;
    let used = [&samples[0], &samples[samples.len() - 1]].map(|sample| sample["usedBytes"].clone());
    assert_eq!(used, [64 - 2 * 28, 64].map(|size| json!(Bytes::mib(size))));

    // Two samples lie within it, and one before it still held at its start.
    let night = plugin.json([&pool[..], &["--since", "12h", "--until", "10h"]].concat()).await?;
    assert_eq!(night["samples"].as_array().map(Vec::len), Some(3), "{night}");
    let cut = plugin.json([&pool[..], &["--limit", "2"]].concat()).await?;
    assert_eq!((&cut["samples"], &cut["truncated"]), (&json!(samples[samples.len() - 2..]), &json!(true)));
    stack.text(&[&pool[..], &["--since", "30d"]].concat(), 0).await?;

    let text = stack.text(&["history", "node/node-a"], 0).await?;
    assert!(has_row(&text, &["default/data", "db"]) && text.contains("Pool hdd on node-a"), "{text}");
    assert!(!text.contains("node-b"), "{text}");
    Ok(())
}

pub async fn without_postgres(stack: &Stack) -> Result<()> {
    stack.refused(&["history", "pvc/data"], "Postgres").await
}

/// Has the pod scheduled, and does the kubelet's part.
async fn run(stack: &Stack, name: &str) -> Result<()> {
    let mut pod = fixtures::pod(name, &["data"]);
    pod["spec"]["schedulerName"] = "berth".into();
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node-a"});
    stack.cluster.create(pod).await?;
    stack.cluster.scheduled(name).await?;
    stack.cluster.patch_status::<Pod>(name, json!({"status": {"phase": "Running"}})).await?;
    stay(stack, name, "attached").await.map(drop)
}

/// Waits until the pod's attachment has this time.
async fn stay(stack: &Stack, pod: &str, time: &str) -> Result<Value> {
    eventually(&format!("the history of {pod} to have {time:?}"), async || {
        let shown = stack.plugin.json(["history", "pvc/data"]).await?;
        let stay = shown["attachments"].as_array().into_iter().flatten().find(|stay| stay["pod"] == pod);
        stay.map(|stay| stay[time].clone()).filter(Value::is_string).with_context(|| shown.to_string())
    })
    .await
}
