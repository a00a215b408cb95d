//! Pods follow their data, and the gateway knows how old its view is.

use anyhow::{Context, Result, ensure};
use berth_bus::{Bus, BusArgs, Writer};
use berth_e2e::{Cluster, OpenEbs, Program, Scheduler, Service, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver, NodeFacts, NodeReport, Replica, Satellite, Version, VolumeReport, drivers};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::VolumeAttachment,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const NODES: [&str; 3] = ["n0", "n1", "n2"];

/// Writes what the snapshot controller and OpenEBS would.
async fn take_snapshot(cluster: &Cluster, name: &str, volume: &str) -> Result<()> {
    let content = json!({
        "apiVersion": format!("{SNAPSHOTS}/v1"),
        "kind": "VolumeSnapshotContent",
        "metadata": {"name": name},
        "spec": {"driver": Driver::OpenEbsLvm.name(), "source": {"volumeHandle": volume}},
        "status": {"snapshotHandle": format!("{volume}@{name}")},
    });
    let snapshot = json!({
        "apiVersion": format!("{SNAPSHOTS}/v1"),
        "kind": "VolumeSnapshot",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"source": {"persistentVolumeClaimName": "source"}},
        "status": {"boundVolumeSnapshotContentName": name},
    });
    cluster.create(content).await?;
    cluster.create(snapshot).await.map(drop)
}

async fn start_copy(cluster: &Cluster, name: &str, size: &str, source: Value) -> Result<()> {
    let mut claim = fixtures::claim(name, "lvm", size);
    claim["spec"]["dataSource"] = source;
    cluster.create_all([claim, fixtures::pod(name, &[name])]).await
}

fn from_snapshot(name: &str) -> Value {
    json!({"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": name})
}

async fn gauge_comes_to(service: &Service, name: &str, wanted: impl Fn(f64) -> bool) -> Result<()> {
    eventually(name, async || {
        let value = service.metric(name, &[]).await?;
        ensure!(wanted(value), "it is {value}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn copies_go_to_their_source_and_a_silent_pipeline_is_noticed() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let openebs = OpenEbs::start(&cluster).await?;
    // By room alone, the source's node would be the last choice.
    for (node, size) in NODES.into_iter().zip([100, 10, 100]) {
        openebs.add_node(node, &[VolumeGroup::new("vg", Bytes::gib(size))]).await?;
    }
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    cluster.create(fixtures::claim_on("n1", "source", "lvm", "1Gi")).await?;
    let [collector, ranker, gateway] =
        cluster.start_services([Program::Collector, Program::Ranker, Program::Gateway]).await?;
    let scheduler = cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
    let volume = cluster.bound("source").await?;

    start_copy(&cluster, "clone", "1Gi", json!({"kind": "PersistentVolumeClaim", "name": "source"})).await?;
    assert_eq!(cluster.scheduled("clone").await?, "n1");

    // The snapshot, and even its definition, come after the pod that needs it.
    start_copy(&cluster, "restore", "1Gi", from_snapshot("first")).await?;
    cluster.unschedulable("restore").await?;
    let definitions = [
        fixtures::definition(SNAPSHOTS, "v1", "VolumeSnapshot", "Namespaced"),
        fixtures::definition(SNAPSHOTS, "v1", "VolumeSnapshotContent", "Cluster"),
        fixtures::definition("local.openebs.io", "v1alpha1", "LVMSnapshot", "Namespaced"),
    ];
    cluster.define(definitions).await?;
    take_snapshot(&cluster, "first", &volume).await?;
    assert_eq!(cluster.scheduled("restore").await?, "n1");
    start_copy(&cluster, "large", "20Gi", from_snapshot("first")).await?;
    cluster.unschedulable("large").await?;

    // With the source gone, only the driver's own object tells a new ranker where the snapshot is.
    ranker.kill();
    take_snapshot(&cluster, "second", &volume).await?;
    let record = json!({
        "apiVersion": "local.openebs.io/v1alpha1",
        "kind": "LVMSnapshot",
        "metadata": {"name": "second", "namespace": "openebs"},
        "spec": {"ownerNodeID": "n1"},
    });
    cluster.create(record).await?;
    cluster.delete::<PersistentVolumeClaim>("source").await?;
    cluster.gone::<PersistentVolume>(&volume).await?;
    ranker.restart().await?;
    start_copy(&cluster, "orphan", "1Gi", from_snapshot("second")).await?;
    assert_eq!(cluster.scheduled("orphan").await?, "n1");
    scheduler.kill();

    let is_stale =
        async |stale| gauge_comes_to(&gateway, "berth_gateway_stale_seconds", |age| (age > 0.0) == stale).await;
    is_stale(false).await?;
    collector.kill();
    is_stale(true).await?;
    collector.restart().await?;
    is_stale(false).await?;
    cluster.api_server().signal(Signal::STOP)?;
    is_stale(true).await?;
    cluster.api_server().signal(Signal::CONT)?;
    is_stale(false).await
}

/// A bound LINSTOR volume that has been attached to `node`, and detached again.
async fn use_once(cluster: &Cluster, broker: &Service, name: &str, node: &str) -> Result<()> {
    let driver = Driver::Linstor.name();
    let claim = cluster.create(fixtures::claim(name, "", "1Gi")).await?;
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": "default", "name": name, "uid": claim.metadata.uid},
            "csi": {"driver": driver, "volumeHandle": format!("resource-{name}")},
        },
    });
    let mut attachment = crate::attachments::attachment(name);
    attachment["metadata"]["finalizers"] = json!([]);
    attachment["spec"] = json!({"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": name}});
    cluster.create(volume).await?;
    cluster.bound(name).await?;
    let attaches =
        async || broker.metric("berth_broker_events_total", &[("kind", "attached")]).await.unwrap_or_default();
    let before = attaches().await;
    cluster.create(attachment).await?;
    cluster.patch_status::<VolumeAttachment>(name, json!({"status": {"attached": true}})).await?;
    eventually("the broker to announce it", async || (attaches().await > before).then_some(()).context("not yet"))
        .await?;
    cluster.delete::<VolumeAttachment>(name).await
}

/// The test stands in for the collector.
#[tokio::test]
async fn the_last_attachment_breaks_a_tie_between_replicas() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    cluster.create_all(NODES.map(fixtures::node)).await?;
    let [broker, ranker, gateway] =
        cluster.start_services([Program::Broker, Program::Ranker, Program::Gateway]).await?;
    let bus = Bus::connect(&BusArgs::new(cluster.nats.url()), "test").await?;
    let (nodes, volumes, version) =
        (Writer::<NodeReport>::new(&bus), Writer::<VolumeReport>::new(&bus), Version::default());
    for node in NODES {
        let facts = NodeFacts { satellite: Some(Satellite { online: true, stale: false }), ..NodeFacts::default() };
        nodes.put(&NodeReport { node: node.into(), version, facts, pools: Vec::new() });
    }
    // The last was attached where it has no replica, which must not outweigh them.
    let cases = [("a", "n0", [10, 9, 0]), ("b", "n1", [9, 10, 0]), ("c", "n2", [10, 10, 1])];
    for (name, ..) in cases {
        let replicas = ["n0", "n1"].map(|node| Replica { node: node.into(), current: true }).into();
        volumes.put(&VolumeReport {
            volume: drivers::linstor::volume_key(&format!("resource-{name}")),
            version,
            replicas,
        });
    }
    nodes.complete();
    volumes.complete();

    // One attachment is heard as it happens, and the others are found by a ranker that starts later.
    for (name, node, _) in cases {
        use_once(&cluster, &broker, name, node).await?;
        if name == "a" {
            scores_come_to(&gateway, name, cases[0].2).await?;
            ranker.kill();
        }
    }
    ranker.restart().await?;
    for (name, _, scores) in cases.into_iter().rev() {
        scores_come_to(&gateway, name, scores).await?;
    }
    cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
    for (name, node, _) in &cases[..2] {
        cluster.create(fixtures::pod(name, &[name])).await?;
        assert_eq!(cluster.scheduled(name).await?, *node);
    }
    Ok(())
}

async fn scores_come_to(gateway: &Service, claim: &str, wanted: [u8; 3]) -> Result<()> {
    let mut pod = fixtures::pod("probe", &[claim]);
    pod["metadata"]["uid"] = json!("probe");
    let (url, question) = (format!("{}/prioritize", gateway.extender_url()), json!({"Pod": pod, "NodeNames": NODES}));
    eventually(&format!("the scores for {claim}"), async || {
        let answer: Vec<Value> = gateway.http().post(&url).json(&question).send().await?.json().await?;
        let score =
            |node| answer.iter().find(|entry| entry["Host"] == node).map_or(json!(0), |entry| entry["Score"].clone());
        ensure!(NODES.map(score) == wanted.map(Value::from), "they are {answer:?}");
        Ok(())
    })
    .await
}
