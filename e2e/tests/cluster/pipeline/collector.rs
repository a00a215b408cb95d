//! The real collector and ranker. The objects that a node's agents would write are written by the test.

use anyhow::{Result, ensure};
use berth_crds::{NodeStorage, agent_lease_labels, agent_lease_name};
use berth_e2e::{Cluster, NAMESPACE, OpenEbs, Program, eventually, fixtures};
use berth_model::{Bytes, Driver, Health, Pool, keys};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use kube::Api;
use serde_json::{Value, json};

use super::Rankings;

fn lvm_node(node: &str, groups: Value) -> Value {
    let metadata = json!({"name": node, "namespace": "openebs"});
    json!({"apiVersion": "local.openebs.io/v1alpha1", "kind": "LVMNode", "metadata": metadata, "volumeGroups": groups})
}

fn group(name: &str, free: Value) -> Value {
    json!({"name": name, "uuid": format!("uuid-{name}"), "size": "32Gi", "free": free})
}

fn node_storage(node: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.storage/v1", "kind": "NodeStorage", "metadata": {"name": node}, "spec": spec})
}

async fn report_directories(cluster: &Cluster, node: &str, free_gib: &[u64]) -> Result<()> {
    let pool = |(at, free): (usize, &u64)| {
        json!({"name": format!("d{at}"), "id": format!("id{at}"), "kind": "directory", "location": "/d",
            "health": "healthy", "sizeBytes": Bytes::gib(10), "freeBytes": Bytes::gib(*free),
            "granularityBytes": Bytes::mib(1), "sizeEnforced": false})
    };
    let pools: Value = free_gib.iter().enumerate().map(pool).collect();
    cluster.patch_status::<NodeStorage>(node, json!({"status": {"pools": pools}})).await.map(drop)
}

/// The node's clock is decades behind.
async fn renew(cluster: &Cluster, node: &str, minute: u32, seconds: u32) -> Result<()> {
    let metadata = json!({"name": agent_lease_name(node), "namespace": NAMESPACE, "labels": agent_lease_labels(node)});
    let renewed = format!("2001-01-01T00:{minute:02}:00.000000Z");
    let spec = json!({"holderIdentity": node, "leaseDurationSeconds": seconds, "renewTime": renewed});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
    cluster.apply(lease).await.map(drop)
}

/// Waits until the objects for nodes are exactly these, each as "node class capacity largest".
async fn capacities(cluster: &Cluster, expected: &[&str]) -> Result<()> {
    let describe = |object: CSIStorageCapacity| {
        let node = object.node_topology?.match_labels?.remove(keys::NODE_TOPOLOGY)?;
        Some(format!("{node} {} {} {}", object.storage_class_name, object.capacity?.0, object.maximum_volume_size?.0))
    };
    eventually("CSIStorageCapacity to follow", async || {
        let objects = cluster.capacities_of_nodes().await?.into_iter();
        let found: Vec<_> = objects.map(|object| describe(object).unwrap_or_default()).collect();
        ensure!(found == expected, "{found:?}");
        Ok(())
    })
    .await
}

/// Waits until a pool's rows are exactly these, each as free GiB and whether it was removed.
async fn history(cluster: &Cluster, pool: &str, expected: &[(i64, bool)]) -> Result<()> {
    const ROWS: &str = "SELECT free_bytes >> 30, removed FROM capacity_samples WHERE pool_name = $1 ORDER BY time";
    eventually("capacity history", async || {
        let mut database = cluster.postgres.connect().await?;
        let rows: Vec<(i64, bool)> = sqlx::query_as(ROWS).bind(pool).fetch_all(&mut database).await?;
        ensure!(rows == expected, "{pool} has {rows:?}");
        Ok(())
    })
    .await
}

impl Rankings {
    async fn pool(&mut self, node: &str, name: &str, what: &str, holds: impl Fn(&Pool) -> bool) -> Result<()> {
        self.until(what, |seen| {
            let mut pools = seen.nodes.get(node).into_iter().flat_map(|ranking| &ranking.pools);
            pools.any(|ranked| ranked.pool.name.as_str() == name && holds(&ranked.pool))
        })
        .await
    }
}

#[tokio::test]
async fn capacity_reaches_rankings_and_history_through_every_outage() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.nats.start().await?;
    let collector = cluster.service(Program::Collector)?.args(["--openebs-thin-overcommit", "2.5"]).start().await?;
    let [ranker] = cluster.start_services([Program::Ranker]).await?;
    let mut seen = Rankings::watch(&cluster.nats).await?;
    seen.until("an empty cluster without OpenEBS to be complete", |seen| seen.completions > 0).await?;

    // OpenEBS is installed late, and some of its objects are malformed.
    let _openebs = OpenEbs::start(&cluster).await?;
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    let mut thin = group("tg", json!("8Gi"));
    thin["thinPools"] = json!([{"name": "tg_thinpool", "size": "24Gi", "free": "20Gi"}]);
    let groups = |free| json!([group("bad", json!("lots")), group("vg", free), thin]);
    cluster.apply(lvm_node("broken", json!("no list"))).await?;
    cluster.apply(lvm_node("a.example", groups(json!("32Gi")))).await?;
    seen.pool("a.example", "tg/tg_thinpool", "the thin pool", |pool| pool.overcommit == "2.5".parse().ok()).await?;
    seen.until("the class to be served", |seen| seen.nodes["a.example"].pools[2].classes.len() == 1).await?;
    assert_eq!((seen.nodes.len(), seen.nodes["a.example"].pools.len()), (1, 3));
    assert!(collector.log().contains("volumeGroups is not a list") && collector.log().contains("is not a size"));

    // One figure in two spellings is one change. History waits in NATS until Postgres is there.
    for free in [json!("20Gi"), json!(Bytes::gib(20)), json!("12Gi")] {
        cluster.apply(lvm_node("a.example", groups(free))).await?;
    }
    seen.pool("a.example", "vg", "the change", |pool| pool.free == Bytes::gib(12)).await?;
    assert_eq!(collector.metric("berth_collector_changes_total", &[]).await?, 3.0);
    cluster.postgres.start().await?;
    history(&cluster, "vg", &[(32, false), (20, false), (12, false)]).await?;

    cluster.apply(node_storage("a.example", json!({"pools": {"tg": {"cordon": true, "reserve": "1 GiB"}}}))).await?;
    seen.pool("a.example", "tg", "the policy", |pool| pool.cordoned && pool.reserve == Bytes::gib(1)).await?;

    // Berth's own pools are published for the scheduler while their agent lives.
    cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
    cluster.apply(node_storage("b", json!({}))).await?;
    renew(&cluster, "b", 0, 600).await?;
    report_directories(&cluster, "b", &[10, 6]).await?;
    capacities(&cluster, &["b local 16Gi 10Gi"]).await?;
    report_directories(&cluster, "b", &[1, 6]).await?;
    capacities(&cluster, &["b local 7Gi 6Gi"]).await?;
    renew(&cluster, "b", 1, 1).await?;
    seen.pool("b", "d0", "the Lease to lapse", |pool| pool.health == Health::Stale).await?;
    capacities(&cluster, &["b local 0 0"]).await?;
    renew(&cluster, "b", 2, 600).await?;
    capacities(&cluster, &["b local 7Gi 6Gi"]).await?;
    let api = Api::<CSIStorageCapacity>::namespaced(cluster.client(), NAMESPACE);
    api.delete_collection(&Default::default(), &Default::default()).await?;
    capacities(&cluster, &["b local 7Gi 6Gi"]).await?;
    cluster.delete::<StorageClass>("local").await?;
    capacities(&cluster, &[]).await?;
    cluster.create(fixtures::class("second", Driver::Local, json!({"pools": "d1"}))).await?;
    capacities(&cluster, &["b second 6Gi 6Gi"]).await?;

    // With tracking off the objects go, and rankings still follow.
    cluster.apply(fixtures::csi_driver(Driver::Local, false)).await?;
    capacities(&cluster, &[]).await?;
    report_directories(&cluster, "b", &[1, 4]).await?;
    seen.pool("b", "d1", "a change without tracking", |pool| pool.free == Bytes::gib(4)).await?;
    assert_eq!(api.list(&Default::default()).await?.items, []);
    cluster.apply(fixtures::csi_driver(Driver::Local, true)).await?;
    capacities(&cluster, &["b second 4Gi 4Gi"]).await?;

    // NATS comes back empty, after a change that nobody could be told of.
    cluster.nats.wipe()?;
    cluster.apply(lvm_node("a.example", groups(json!("5Gi")))).await?;
    cluster.nats.start().await?;
    seen.pool("a.example", "vg", "the change after the wipe", |pool| pool.free == Bytes::gib(5)).await?;
    let mut newcomer = Rankings::watch(&cluster.nats).await?;
    newcomer.until("the rankings to return", |fresh| fresh.completions > 0 && fresh.nodes == seen.nodes).await?;
    assert_eq!(seen.removed, []);
    let mut rows = vec![(32, false), (20, false), (12, false), (5, false)];
    history(&cluster, "vg", &rows).await?;

    // A node vanishes while both services are dead. Their successors notice, and repeat no history.
    collector.kill();
    ranker.kill();
    cluster.delete::<NodeStorage>("b").await?;
    collector.restart().await?;
    ranker.restart().await?;
    seen.until("the vanished node to go", |seen| seen.removed == ["b".into()]).await?;
    capacities(&cluster, &[]).await?;
    cluster.apply(lvm_node("a.example", json!([]))).await?;
    seen.until("the last node to go", |seen| seen.nodes.is_empty()).await?;
    rows.push((5, true));
    history(&cluster, "vg", &rows).await?;
    assert_eq!(cluster.postgres.count("SELECT count(*) FROM capacity_samples WHERE node = 'b' AND removed").await?, 2);

    // A pool vanishes while the collector is dead and NATS is emptied. Only history still knows of it.
    cluster.apply(lvm_node("a.example", json!([group("late", json!("3Gi"))]))).await?;
    history(&cluster, "late", &[(3, false)]).await?;
    collector.kill();
    cluster.nats.wipe()?;
    cluster.apply(lvm_node("a.example", json!([]))).await?;
    cluster.nats.start().await?;
    collector.restart().await?;
    history(&cluster, "late", &[(3, false), (3, true)]).await?;
    assert_eq!(cluster.postgres.count("SELECT sum(pools + size_bytes)::bigint FROM capacity_changes").await?, 0);

    cluster.nats.client().await?.request("$KV.berth-reports.junk", "junk".into()).await?;
    eventually("junk to be counted", async || {
        ensure!(ranker.metric("berth_bus_set_aside_total", &[("reason", "undecodable")]).await? >= 1.0);
        Ok(())
    })
    .await?;
    assert!(collector.terminate().await?.success());
    Ok(())
}
