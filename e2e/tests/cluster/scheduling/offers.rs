use anyhow::{Result, ensure};
use berth_e2e::{Port, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, keys};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::Stage;

#[tokio::test]
async fn an_abandoned_offer_is_fenced_and_its_room_comes_back() -> Result<()> {
    let stage = Stage::new(&[&[32]]).await?;
    let cluster = &stage.cluster;
    // A second extender, which is down, fails the cycles of one pod after the gateway has made its offer.
    let down = Port::reserve()?;
    let mut scheduler = stage.scheduler();
    let second = json!({
        "urlPrefix": down.url("http"),
        "filterVerb": "filter",
        "managedResources": [{"name": "example.com/doom", "ignoredByScheduler": true}],
    });
    scheduler.config["extenders"] = json!([scheduler.config["extenders"][0], second]);
    cluster.start_scheduler(scheduler).await?;

    let read_before_filter: PersistentVolumeClaim =
        cluster.create(fixtures::claim("doomed", "lvm", "20Gi")).await?.try_parse()?;
    let mut doomed = fixtures::pod("doomed", &["doomed"]);
    doomed["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/doom": "1"});
    cluster.create(doomed).await?;
    eventually("an offer", async || {
        ensure!(stage.calls("filter", "offered").await? > 0.0);
        Ok(())
    })
    .await?;

    cluster.create_all(fixtures::pod_with_claims("rival", "lvm", &["20Gi"])).await?;
    assert_eq!(cluster.scheduled("rival").await?, "n0");
    assert!(cluster.get::<PersistentVolumeClaim>("doomed").await?.annotations().contains_key(keys::REVOKE));
    let mut late_write = read_before_filter;
    late_write.annotations_mut().insert(keys::SELECTED_NODE.into(), "n0".into());
    let conflict = cluster.api().replace("doomed", &Default::default(), &late_write).await.unwrap_err();
    assert!(matches!(&conflict, kube::Error::Api(status) if status.code == 409), "{conflict}");
    stage.gateway.gauge_reaches("berth_gateway_offers", 0).await
}

#[tokio::test]
async fn no_pod_is_evicted_for_one_whose_volumes_do_not_fit_there() -> Result<()> {
    let stage = Stage::new(&[&[10], &[10]]).await?;
    let Stage { cluster, openebs, .. } = &stage;
    cluster.start_scheduler(stage.scheduler()).await?;
    let priority = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    cluster.create(priority).await?;
    let greedy = |mut pod: Value| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("12");
        pod
    };
    for victim in ["one", "two"] {
        cluster.create(greedy(fixtures::pod(victim, &[]))).await?;
        cluster.scheduled(victim).await?;
    }
    let pods_on = async |node: &str| {
        let pods = cluster.list::<Pod>().await?.into_iter().filter(|pod| json!(pod.spec)["nodeName"] == node);
        anyhow::Ok(
            pods.filter(|pod| pod.metadata.deletion_timestamp.is_none()).map(|pod| pod.name_any()).collect::<Vec<_>>(),
        )
    };
    let before = [pods_on("n0").await?, pods_on("n1").await?];

    cluster.create(fixtures::claim("urgent", "lvm", "20Gi")).await?;
    let mut urgent = greedy(fixtures::pod("urgent", &["urgent"]));
    urgent["spec"]["priorityClassName"] = json!("high");
    cluster.create(&urgent).await?;
    cluster.unschedulable("urgent").await?;
    eventually("preemption to be refused", async || {
        ensure!(stage.calls("preempt", "refused").await? > 0.0);
        Ok(())
    })
    .await?;
    assert_eq!([pods_on("n0").await?, pods_on("n1").await?], before);

    openebs.set_group("n1", VolumeGroup::new("vg0", Bytes::gib(30))).await?;
    eventually("the gateway to see the room", async || may_preempt_on(&stage, &urgent, "n1").await).await?;
    // The scheduler would look at a pod that it refused for CPU again only after five minutes.
    cluster.delete::<Pod>("urgent").await?;
    cluster.create(&urgent).await?;
    assert_eq!(cluster.scheduled("urgent").await?, "n1");
    assert_eq!([pods_on("n0").await?, pods_on("n1").await?], [before[0].clone(), vec!["urgent".into()]]);

    let mut names = (0..).map(|number| format!("fresh-{number}"));
    eventually("preempt to wait for a claim that is made as it is asked", async || {
        let name = names.next().unwrap_or_default();
        let (pod, claim) = (fixtures::pod(&name, &[&name]), fixtures::claim(&name, "lvm", "1Gi"));
        tokio::try_join!(may_preempt_on(&stage, &pod, "n0"), cluster.create(claim)).map(drop)
    })
    .await
}

async fn may_preempt_on(stage: &Stage, pod: &Value, node: &str) -> Result<()> {
    let request = json!({"Pod": pod, "NodeNameToMetaVictims": {node: {"Pods": []}}});
    let request = stage.gateway.http().post(format!("{}/preempt", stage.gateway.extender_url())).json(&request);
    let reply = request.send().await?.text().await?;
    ensure!(reply.contains(node), "the reply is {reply}");
    Ok(())
}
