use futures::future::try_join_all;

use super::*;

fn urgent(name: &str, class: &str, size: &str) -> Vec<Value> {
    let mut objects = fixtures::pod_with_claims(name, class, &[size]);
    objects[1]["spec"]["priorityClassName"] = json!("urgent");
    objects
}

pub async fn a_hopeless_pods_seat_gives_way(cluster: &Cluster) -> Result<()> {
    cluster
        .create_all([fixtures::claim_on("a", "old", "seated", "10Mi"), fixtures::claim("new", "seated", "80Mi")])
        .await?;
    cluster.bound("old").await?;
    let mut greedy = fixtures::pod("greedy", &["old", "new"]);
    greedy["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("1000");
    cluster.create(greedy).await?;
    cluster.unschedulable_for("greedy", "Insufficient cpu").await?;
    cluster.create_all(urgent("first", "seated", "50Mi")).await?;
    cluster.scheduled("first").await.map(drop)
}

pub async fn freed_room_is_kept_from_a_stream_of_jobs(cluster: &Cluster) -> Result<()> {
    let jobs = ["job-a", "job-b", "job-c", "job-d", "job-e"];
    cluster.create_all(jobs.iter().flat_map(|job| fixtures::pod_with_claims(job, "jobs", &["20Mi"]))).await?;
    try_join_all(jobs.map(|job| cluster.scheduled(job))).await?;
    cluster.create_all(urgent("large", "jobs", "60Mi")).await?;
    eventually("the large pod to lack room", async || {
        let refusal = cluster.unschedulable("large").await?;
        ensure!(refusal.contains("free storage") || refusal.contains("berth:"), "{refusal}");
        Ok(())
    })
    .await?;
    cluster.create_all(fixtures::pod_with_claims("next", "jobs", &["20Mi"])).await?;
    let finish = async |job: &str| {
        cluster.delete::<Pod>(job).await?;
        cluster.delete::<PersistentVolumeClaim>(&format!("{job}-0")).await
    };

    finish(jobs[0]).await?;
    cluster.unschedulable_for("next", "kept for a pod of higher priority").await?;
    assert!(finding(cluster, "next", "reserved").await?.contains("on a is kept for pod default/large"));
    assert!(finding(cluster, "large", "room-kept").await?.contains("freed on a"));
    finish(jobs[1]).await?;
    finish(jobs[2]).await?;
    cluster.scheduled("large").await?;
    finish(jobs[3]).await?;
    cluster.scheduled("next").await.map(drop)
}
