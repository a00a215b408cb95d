//! Follows one piece of `explain`'s advice, chosen at random. The pods have no controller by now.

use anyhow::{Context, Result, bail, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Cluster, eventually, fixtures};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{delete_if_pending, scheduler_has_seen_the_nodes};

const NO_ADVICE: &str = "no advice";

/// The other pods that wait are deleted, since they would take the room too.
pub async fn for_a_pod_that_did_not_fit(cluster: &Cluster, random: &mut Rng) -> Result<Option<String>> {
    let mut pending = cluster.list::<Pod>().await?;
    pending.retain(|pod| berth_k8s::pod::node(pod).is_none());
    random.shuffle(&mut pending);
    let Some(pod) = pending.pop() else { return Ok(None) };
    for other in pending {
        delete_if_pending(cluster, &other.name_any()).await?;
    }
    let followed = follow(cluster, &pod, random).await?;
    if followed == NO_ADVICE {
        cluster.delete::<Pod>(&pod.name_any()).await?;
    }
    Ok(Some(format!("for a pod that did not fit: {followed}")))
}

pub async fn for_a_pod_that_is_kept_from_its_data(cluster: &Cluster, random: &mut Rng) -> Result<Option<String>> {
    let mut pods = cluster.list::<Pod>().await?;
    random.shuffle(&mut pods);
    let Some(mut pod) = pods.pop() else { return Ok(None) };
    let node = &berth_k8s::pod::node(&pod).context("a pod is left pending")?.to_owned();
    let far = pods.into_iter().find(|other| berth_k8s::pod::node(other) != Some(node));
    cluster.delete::<Pod>(&pod.name_any()).await?;
    match random.u8(..4) {
        3 if far.is_some() => {
            let far = far.unwrap_or_default();
            cluster.delete::<Pod>(&far.name_any()).await?;
            let mut taken = far.spec.and_then(|spec| spec.volumes).unwrap_or_default().swap_remove(0);
            taken.name = "far".into();
            pod.spec.get_or_insert_default().volumes.get_or_insert_default().push(taken);
        }
        0 => _ = cluster.patch::<Node>(node, json!({"spec": {"unschedulable": true}})).await?,
        1 => {
            _ = cluster
                .patch::<Node>(node, json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}))
                .await?
        }
        _ => {
            let mut hog = fixtures::pod("hog", &[]);
            (hog["spec"]["nodeName"], hog["spec"]["containers"][0]["resources"]) =
                (json!(node), json!({"requests": {"cpu": "6"}}));
            cluster.create(hog).await?;
        }
    }
    scheduler_has_seen_the_nodes(cluster).await?;
    let pod = make_again(cluster, &pod).await?;
    Ok(Some(format!("for a pod that is kept from its data: {}", follow(cluster, &pod, random).await?)))
}

/// Under another name: a late write to a pod that is being deleted can make the API server delete its namesake.
async fn make_again(cluster: &Cluster, pod: &Pod) -> Result<Pod> {
    let mut again = Pod { spec: pod.spec.clone(), ..Pod::default() };
    (again.metadata.name, again.metadata.namespace) = (Some(format!("{}-again", pod.name_any())), pod.namespace());
    (again.metadata.labels, again.spec.get_or_insert_default().node_name) = (pod.metadata.labels.clone(), None);
    Ok(cluster.api().create(&Default::default(), &again).await?)
}

/// Returns the actions that were taken.
async fn follow(cluster: &Cluster, pod: &Pod, random: &mut Rng) -> Result<String> {
    let mut name = pod.name_any();
    let explained = eventually("the pod to be placed, or to be explained", async || {
        let explained = cluster.plugin().json(["explain", &name]).await?;
        let mut codes = explained["findings"].as_array().into_iter().flatten().map(|finding| &finding["code"]);
        let is_passing =
            codes.any(|code| ["fits-now", "awaiting-volumes", "untried", "retrying"].iter().any(|it| code == it));
        ensure!(
            explained["state"] == "placed" || (!is_passing && explained["schedulerMessage"].is_string()),
            "{explained:#}"
        );
        Ok(explained)
    })
    .await?;
    let Some(advice) = random.choice(explained["remedies"].as_array().into_iter().flatten().collect::<Vec<_>>()) else {
        return Ok(if explained["state"] == "placed" { "placed meanwhile" } else { NO_ADVICE }.into());
    };
    let changes = Vec::from_iter(advice["changes"].as_array().into_iter().flatten());
    let (mut actions, shrinks) = (Vec::new(), changes.iter().any(|change| change["action"] == "shrink"));
    if shrinks {
        cluster.delete::<Pod>(&name).await?;
    }
    for change in changes {
        actions.push(apply(cluster, change).await?);
    }
    if shrinks {
        name = make_again(cluster, pod).await?.name_any();
    }
    cluster.scheduled(&name).await.with_context(|| format!("after {advice} of {explained:#}"))?;
    actions.dedup();
    Ok(actions.join(" + "))
}

async fn apply<'a>(cluster: &Cluster, change: &'a Value) -> Result<&'a str> {
    let [action, node, pool, claim, pod] = ["action", "node", "pool", "claim", "pod"].map(|field| {
        let text = change[field].as_str().unwrap_or_default();
        text.strip_prefix("default/").unwrap_or(text)
    });
    let reserve = async |bytes: &Value| {
        cluster.patch::<NodeStorage>(node, json!({"spec": {"pools": {pool: {"reserve": bytes}}}})).await
    };
    match action {
        "lower-reserve" => _ = reserve(&change["toBytes"]).await?,
        "add-room" => {
            let before = json!(cluster.get::<NodeStorage>(node).await?.spec)["pools"][pool]["reserve"].as_u64();
            reserve(&json!(before.zip(change["bytes"].as_u64()).map(|(before, more)| before - more))).await?;
        }
        "shrink" => {
            cluster.delete::<PersistentVolumeClaim>(claim).await?;
            cluster.gone::<PersistentVolumeClaim>(claim).await?;
            cluster.create(fixtures::claim(claim, "any", &change["toBytes"].to_string())).await?;
        }
        "withdraw" => cluster.delete::<PersistentVolumeClaim>(claim).await?,
        "uncordon-node" => _ = cluster.patch::<Node>(node, json!({"spec": {"unschedulable": false}})).await?,
        "remove-taint" => _ = cluster.patch::<Node>(node, json!({"spec": {"taints": null}})).await?,
        "stop-pod" => cluster.delete::<Pod>(pod).await?,
        "move-claim" => {
            let ran = cluster.plugin().run(["move", &format!("pvc/{claim}"), "--to", node]).await?;
            ensure!(ran.status == 0, "{ran:?}");
        }
        _ => bail!("{change} was not expected"),
    }
    Ok(action)
}
