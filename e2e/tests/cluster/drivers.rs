//! TopoLVM and CSIStorageCapacity, as stand-ins, behind the real scheduler and gateway.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, OpenEbs, PlainCsi, Program, Scheduler, Service, TopoLvm, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver, keys};
use k8s_openapi::api::{
    core::v1::{Event, Node, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// Longer than a burst takes, so that the burst sees no report of its own volumes.
const LATE: Duration = Duration::from_secs(4);

fn group(name: &str, gib: u64) -> VolumeGroup {
    VolumeGroup::new(name, Bytes::gib(gib))
}

fn plain_class(name: &str, managed: bool) -> Value {
    let mut class = fixtures::class(name, Driver::Other, json!({}));
    class["provisioner"] = json!(PlainCsi::NAME);
    class["metadata"]["annotations"] = json!({keys::MANAGED: managed.to_string()});
    class
}

async fn reaches(service: &Service, metric: &str, wanted: u32) -> Result<()> {
    eventually(&format!("{metric} to be {wanted}"), async || {
        let value = service.metric(metric, &[]).await?;
        ensure!(value == f64::from(wanted), "it is {value}");
        Ok(())
    })
    .await
}

async fn start_berth(cluster: &Cluster, reports: u32) -> Result<Service> {
    cluster.start_controller_manager()?;
    let [_, _, gateway] = cluster.start_services([Program::Collector, Program::Ranker, Program::Gateway]).await?;
    reaches(&gateway, "berth_gateway_ranked_nodes", reports).await?;
    cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
    Ok(gateway)
}

/// Waits until this many pods of the set are placed and the rest refused, checks that no refused pod has a claim with
/// a node, and returns how many pods each node has.
async fn settled(cluster: &Cluster, set: &str, placed: usize, refused: usize) -> Result<BTreeMap<String, usize>> {
    let pods = eventually(&format!("{placed} pods of {set} to be placed"), async || {
        let mut pods = cluster.list::<Pod>().await?;
        pods.retain(|pod| pod.name_any().starts_with(set));
        let pods: Vec<_> = pods.into_iter().map(|pod| (pod.name_any(), pod.spec.and_then(|it| it.node_name))).collect();
        let have_nodes = pods.iter().filter(|(_, node)| node.is_some()).count();
        ensure!((have_nodes, pods.len()) == (placed, placed + refused), "they are {pods:?}");
        Ok(pods)
    })
    .await?;
    let mut counts = BTreeMap::new();
    for (pod, node) in pods {
        if let Some(node) = node {
            *counts.entry(node).or_default() += 1;
            continue;
        }
        cluster.unschedulable(&pod).await?;
        for claim in [format!("v0-{pod}"), format!("v1-{pod}")] {
            let claim: PersistentVolumeClaim = cluster.get(&claim).await?;
            ensure!(!claim.annotations().contains_key(keys::SELECTED_NODE), "{} is stranded", claim.name_any());
        }
    }
    Ok(counts)
}

#[tokio::test]
async fn a_burst_over_topolvm_fills_each_node_and_one_pod_mixes_drivers() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (topolvm, plain) = (TopoLvm::start(&cluster).await?, PlainCsi::start(&cluster).await?);
    // On a, the default class cannot be told from the other by its figure.
    for (node, ssd) in [("a", 50), ("b", 30), ("c", 70), ("d", 15)] {
        topolvm.add_node(node, &[group("ssd", ssd), group("hdd", 50)]).await?;
    }
    for (node, near) in [("b", 5), ("c", 20), ("d", 20)] {
        plain.add_node(node, &[group("near", near)]).await?;
    }
    let default = fixtures::class("default", Driver::TopoLvm, json!({}));
    let ssd = fixtures::class("ssd", Driver::TopoLvm, json!({"topolvm.io/device-class": "ssd"}));
    cluster.create_all([default, ssd, plain_class("near", true)]).await?;
    let gateway = start_berth(&cluster, 4).await?;
    topolvm.delay_reports(LATE).await;

    let mut set = fixtures::stateful_set("db", 8, "default", &["10Gi", "10Gi"]);
    set["spec"]["volumeClaimTemplates"][1]["spec"]["storageClassName"] = json!("ssd");
    cluster.create(set).await?;
    assert_eq!(json!(settled(&cluster, "db", 6, 2).await?), json!({"a": 2, "b": 1, "c": 3}));

    // Only d has 12Gi left in TopoLVM. With the third claim the pod fits nowhere, though each claim fits alone.
    let claims = [("wide", "ssd", "12Gi"), ("first", "near", "12Gi"), ("second", "near", "12Gi")];
    cluster.create_all(claims.map(|(name, class, size)| fixtures::claim(name, class, size))).await?;
    cluster.create(fixtures::pod("greedy", &["wide", "first", "second"])).await?;
    cluster.unschedulable_for("greedy", "berth: not enough room").await?;
    cluster.create(fixtures::pod("mixed", &["wide", "first"])).await?;
    assert_eq!(cluster.scheduled("mixed").await?, "d");
    reaches(&gateway, "berth_gateway_holds", 0).await?;
    assert_eq!((topolvm.refusals().await, plain.refusals().await), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_burst_over_storage_capacity_counts_shared_room_once() -> Result<()> {
    let cluster = Cluster::start().await?;
    let plain = PlainCsi::start(&cluster).await?;
    for (node, near) in [("a", 50), ("b", 30), ("c", 25), ("d", 15)] {
        plain.add_node(node, &[group("near", near)]).await?;
    }
    plain.add_zone("east", &["a", "b"], &[group("far", 50)]).await?;
    plain.add_zone("west", &["c", "d"], &[group("far", 30)]).await?;
    cluster.create_all([plain_class("near", true), plain_class("far", false)]).await?;
    let gateway = start_berth(&cluster, 4).await?;
    cluster.patch::<StorageClass>("far", json!({"metadata": {"annotations": {keys::MANAGED: "true"}}})).await?;
    reaches(&gateway, "berth_gateway_ranked_nodes", 6).await?;
    plain.delay_reports(LATE).await;

    cluster.create(fixtures::stateful_set("own", 6, "near", &["10Gi", "10Gi"])).await?;
    cluster.create(fixtures::stateful_set("shared", 5, "far", &["10Gi", "10Gi"])).await?;
    assert_eq!(json!(settled(&cluster, "own", 4, 2).await?), json!({"a": 2, "b": 1, "c": 1}));
    settled(&cluster, "shared", 3, 2).await?;
    assert_eq!([plain.free("east").await, plain.free("west").await], [Bytes::gib(10); 2]);
    assert_eq!(plain.refusals().await, 0);
    reaches(&gateway, "berth_gateway_holds", 0).await
}

#[tokio::test]
async fn a_shared_volume_group_and_a_mismatched_name_are_reported() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (topolvm, openebs) = (TopoLvm::start(&cluster).await?, OpenEbs::start(&cluster).await?);
    topolvm.add_node("a", &[group("ssd", 10)]).await?;
    openebs.add_node("a", &[group("vg-fast", 20)]).await?;
    let groups = json!([{"name": "vg", "uuid": "u", "size": "9Gi", "free": "9Gi"}]);
    let metadata = json!({"name": "a.example.com", "namespace": "openebs"});
    let version = "local.openebs.io/v1alpha1";
    cluster
        .create(json!({"apiVersion": version, "kind": "LVMNode", "metadata": metadata, "volumeGroups": groups}))
        .await?;
    cluster.create(fixtures::class("topolvm", Driver::TopoLvm, json!({}))).await?;
    let collector = cluster.service(Program::Collector)?.args(["--topolvm-volume-groups=ssd=vg-fast"]).start().await?;
    reaches(&collector, "berth_collector_unmatched_nodes", 1).await?;
    reaches(&collector, "berth_collector_overlaps", 0).await?;

    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"vgpattern": "^vg"}))).await?;
    cluster.create(fixtures::node("a.example.com")).await?;
    reaches(&collector, "berth_collector_overlaps", 1).await?;
    reaches(&collector, "berth_collector_unmatched_nodes", 0).await?;
    eventually("an Event on the node", async || {
        let events = cluster.list::<Event>().await?;
        let on_a = events.iter().filter(|event| event.involved_object.name.as_deref() == Some("a"));
        let notes: String = on_a.filter_map(|event| event.message.clone()).collect();
        ensure!(notes.contains(r#""vg-fast" is used by local.csi.openebs.io and topolvm.io"#), "they are {notes:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_driver_that_stops_reporting_is_stale_and_an_idle_one_is_not() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let (topolvm, openebs) = (TopoLvm::start(&cluster).await?, OpenEbs::start(&cluster).await?);
    topolvm.add_node("a", &[group("ssd", 10)]).await?;
    openebs.add_node("b", &[group("vg", 10)]).await?;
    let lvm = fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg"}));
    cluster.create_all([lvm, fixtures::class("topolvm", Driver::TopoLvm, json!({}))]).await?;
    let collector = cluster.service(Program::Collector)?.args(["--report-patience=1s"]).start().await?;
    let shows = async |metric: &str, labels: &[(&str, &str)], is_raised: bool| {
        eventually(&format!("{metric} of {labels:?} to be raised: {is_raised}"), async || {
            let value = collector.metric(metric, labels).await?;
            ensure!((value > 0.0) == is_raised, "it is {value}");
            Ok(())
        })
        .await
    };
    let is_late = async |source, is| shows("berth_collector_source_stale_seconds", &[("source", source)], is).await;
    let is_closed =
        async |driver, is| shows("berth_collector_pools", &[("driver", driver), ("health", "stale")], is).await;

    // Both make a volume, and only TopoLVM's figures show it.
    reaches(&collector, "berth_collector_nodes", 2).await?;
    openebs.delay_reports(Duration::from_secs(3600)).await;
    cluster
        .create_all([fixtures::claim_on("a", "one", "topolvm", "1Gi"), fixtures::claim_on("b", "two", "lvm", "1Gi")])
        .await?;
    cluster.bound("one").await?;
    is_late("openebs", true).await?;
    is_late("topolvm", false).await?;

    // OpenEBS returns, without the group that has the volume.
    let metadata = json!({"name": "b", "namespace": "openebs"});
    let version = "local.openebs.io/v1alpha1";
    cluster.apply(json!({"apiVersion": version, "kind": "LVMNode", "metadata": metadata, "volumeGroups": []})).await?;
    is_late("openebs", false).await?;
    reaches(&collector, "berth_collector_pools_not_found", 1).await?;

    let registered = |drivers: Value| json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "a"}, "spec": {"drivers": drivers}});
    let with_topolvm = registered(json!([{"name": TopoLvm::NAME, "nodeID": "a"}]));
    cluster.apply(with_topolvm.clone()).await?;
    cluster.apply(registered(json!([]))).await?;
    is_closed(TopoLvm::NAME, true).await?;
    cluster.apply(with_topolvm).await?;
    is_closed(TopoLvm::NAME, false).await?;
    cluster
        .patch_status::<Node>("a", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}))
        .await?;
    is_closed(TopoLvm::NAME, true).await
}
