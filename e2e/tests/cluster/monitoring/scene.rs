//! A small fleet with one of everything that a panel or an alert should show. The files in `expected` follow from it.
//!
//! OpenEBS and LINSTOR are stand-ins, and the test writes what node agents, kubelets and another driver's attacher would.
//! Ceph has no manager, so it can fence but is a stale source.

use anyhow::{Context, Result, ensure};
use berth_crds::{Boot, Mapping, NetworkVolume, NodeStorage, VolumeMove, agent_lease_labels, agent_lease_name};
use berth_e2e::{
    Ceph, Cluster, Linstor, NAMESPACE, OpenEbs, Program, Prometheus, Scheduler, Service, VolumeGroup, eventually,
    fixtures,
};
use berth_model::{Bytes, Driver};
use futures::future::try_join_all;
use k8s_openapi::{
    api::{
        core::v1::{Node, Pod},
        storage::v1::VolumeAttachment,
    },
    jiff::{SignedDuration, Timestamp},
};
use serde_json::{Value, json};

use super::{alerts, forecast};

pub struct Scene {
    pub prometheus: Prometheus,
    pub cluster: Cluster,
    services: Vec<Service>,
    _running: (OpenEbs, Ceph, Linstor),
}

impl Scene {
    pub async fn play() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let (ceph, openebs, ..) = tokio::try_join!(
            Ceph::start(cluster.sandbox.clone()),
            add_pools(&cluster),
            cluster.nats.start(),
            cluster.postgres.start(),
        )?;
        let linstor = Linstor::start().await?;
        let services = spawn_services(&cluster, &ceph, &linstor)?;
        let (targets, rules) = (Vec::from_iter(&services), alerts::rules_file());
        let (prometheus, ..) = tokio::try_join!(
            Prometheus::start(&cluster.sandbox, &targets, &rules),
            try_join_all(services.iter().map(Service::ready)),
            cluster.start_scheduler(Scheduler::berth(&services[0].extender_url())),
        )?;
        tokio::try_join!(burst(&cluster, &prometheus, &services[0]), fence(&cluster), fail_to_attach(&cluster))?;
        fail_to_move(&cluster).await?;
        forecast::add_past(&cluster.postgres).await?;
        Ok(Self { prometheus, cluster, services, _running: (openebs, ceph, linstor) })
    }

    pub fn collectors(&self) -> &[Service] {
        &self.services[3..5]
    }
}

/// The leading gateway is first. Those that panels ask run twice, to find out a query that adds replicas up.
fn spawn_services(cluster: &Cluster, ceph: &Ceph, linstor: &Linstor) -> Result<Vec<Service>> {
    let with_ceph = |program| ceph.connect(program, cluster.service(program)?);
    let collector = || {
        let sources = ["--openebs-thin-overcommit=2.5", "--ceph-refresh=1h", "--linstor-controllers", &linstor.url()];
        with_ceph(Program::Collector)?.args(sources).args(["--forecast-period=1s"]).spawn()
    };
    Ok(vec![
        cluster.service(Program::Gateway)?.spawn()?,
        cluster.service(Program::Gateway)?.args(["--scheduler-lease=kube-system/never-held"]).spawn()?,
        cluster.service(Program::Ranker)?.spawn()?,
        collector()?,
        collector()?,
        with_ceph(Program::Broker)?.spawn()?,
        with_ceph(Program::Broker)?.spawn()?,
    ])
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

async fn add_pools(cluster: &Cluster) -> Result<OpenEbs> {
    let openebs = OpenEbs::start(cluster).await?;
    for node in ["n0", "n1", "n2"] {
        openebs.add_node(node, &[VolumeGroup::new("vg", Bytes::gib(32))]).await?;
    }
    cluster.create_all(["own", "silent", "thin"].map(fixtures::node)).await?;
    cluster.patch::<Node>("n0", json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "east"}}})).await?;
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
    let thin_pool = json!({"name": "fast_thinpool", "size": "100Gi", "free": "4Gi"});
    cluster
        .create(json!({
            "apiVersion": "local.openebs.io/v1alpha1",
            "kind": "LVMNode",
            "metadata": {"name": "thin", "namespace": "openebs"},
            "volumeGroups": [{"name": "fast", "uuid": "fast", "size": "100Gi", "free": 0, "thinPools": [thin_pool]}],
        }))
        .await?;

    let pool = |name: &str, kind: &str, health: &str, size: u64, free: u64| {
        json!({
            "name": name, "id": (size > 0).then_some(name), "kind": kind, "location": name, "health": health,
            "sizeBytes": size << 30, "freeBytes": free << 30, "granularityBytes": 1, "sizeEnforced": true,
            "physicalBytes": (kind == "thin").then_some(size << 29),
            "writtenBytes": (kind == "thin").then_some(size << 29), "warning": (kind == "thin").then_some("it is full"),
        })
    };
    let own = vec![
        pool("a", "thick", "healthy", 10, 6),
        pool("b", "thick", "healthy", 10, 3),
        pool("data/thin", "thin", "healthy", 200, 150),
        pool("broken", "thick", "missing-disk", 10, 0),
        pool("locked", "thick", "read-only", 10, 10),
        pool("never-made", "thick", "unavailable", 0, 0),
    ];
    let silent = vec![pool("it's", "directory", "healthy", 10, 10)];
    for (node, policy, pools) in [("own", json!({"b": {"reserve": "1Gi"}}), own), ("silent", json!({}), silent)] {
        cluster.create(object("berth.storage/v1", "NodeStorage", node, json!({"pools": policy}))).await?;
        cluster.patch_status::<NodeStorage>(node, json!({"status": {"pools": pools}})).await?;
    }
    let mut lease = object("coordination.k8s.io/v1", "Lease", "", json!({"leaseDurationSeconds": 3600}));
    lease["metadata"] =
        json!({"name": agent_lease_name("own"), "namespace": NAMESPACE, "labels": agent_lease_labels("own")});
    cluster.create(lease).await?;
    Ok(openebs)
}

async fn burst(cluster: &Cluster, prometheus: &Prometheus, gateway: &Service) -> Result<()> {
    let seen = async |query: &str| {
        eventually(query, async || prometheus.query(query).await?.pop().map(drop).context("it does not hold")).await
    };
    seen("count(berth_gateway_ranked_nodes == 6) == 2").await?;
    cluster.create(fixtures::stateful_set("db", 2, "lvm", &["28Gi"])).await?;
    try_join_all(["db-0", "db-1"].map(|pod| cluster.scheduled(pod))).await?;
    // A rate leaves out what a series had counted when it was first scraped.
    seen(r#"berth_gateway_request_seconds_count{verb="filter", outcome="offered"}"#).await?;
    cluster.create_all(fixtures::pod_with_claims("queue", "lvm", &["28Gi"])).await?;
    cluster.scheduled("queue").await?;

    let reached = async |pod, condition, time: Timestamp| {
        let conditions = json!([{"type": condition, "status": "True", "lastTransitionTime": time}]);
        cluster.patch_status::<Pod>(pod, json!({"status": {"conditions": conditions}})).await
    };
    reached("db-0", "PodReadyToStartContainers", Timestamp::now()).await?;
    reached("db-1", "PodReadyToStartContainers", Timestamp::now()).await?;
    reached("queue", "PodScheduled", Timestamp::now() - SignedDuration::from_mins(20)).await?;

    // With the holds gone, every refusal has the same figures.
    seen(r#"berth_collector_filled_pools{kind="thick", percent="85"} == 3"#).await?;
    for gauge in ["berth_gateway_offers", "berth_gateway_holds"] {
        eventually(gauge, async || (gateway.metric(gauge, &[]).await? == 0.0).then_some(()).context("some are left"))
            .await?;
    }
    cluster.create_all(fixtures::pod_with_claims("late", "lvm", &["20Gi"])).await?;
    cluster.unschedulable("late").await?;
    // No provisioner runs, so this one stays held.
    cluster.create(fixtures::claim_on("own", "held", "local", "2Gi")).await.map(drop)
}

/// Asks for a volume, whose claim is in the namespace `shop` and has its name, to be attached to the node `own`.
async fn request_attachment(cluster: &Cluster, driver: &str, volume: &str) -> Result<()> {
    let persistent = json!({
        "capacity": {"storage": "4Mi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "shop", "name": volume},
        "csi": {"driver": driver, "volumeHandle": volume},
    });
    cluster.create(object("v1", "PersistentVolume", volume, persistent)).await?;
    let attachment = json!({"attacher": driver, "nodeName": "own", "source": {"persistentVolumeName": volume}});
    cluster.create(object("storage.k8s.io/v1", "VolumeAttachment", volume, attachment)).await.map(drop)
}

async fn fail_to_attach(cluster: &Cluster) -> Result<()> {
    request_attachment(cluster, "disk.example.com", "logs").await?;
    let status = json!({"attached": false, "attachError": {"message": "it's busy", "time": Timestamp::now()}});
    cluster.patch_status::<VolumeAttachment>("logs", json!({"status": status})).await.map(drop)
}

/// The attachment is withdrawn while the volume is mapped, so the broker blocklists its client.
async fn fence(cluster: &Cluster) -> Result<()> {
    let image = json!({"pool": Ceph::POOL, "bytes": 4 << 20, "intent": "Keep"});
    cluster.create(object("berth.storage/v1", "NetworkVolume", "orders", image)).await?;
    cluster.patch_status::<NetworkVolume>("orders", json!({"status": {"phase": "Ready"}})).await?;
    request_attachment(cluster, Driver::Rbd.name(), "orders").await?;
    eventually("the volume to be mapped", async || {
        ensure!(cluster.get::<VolumeAttachment>("orders").await?.status.is_some_and(|status| status.attached));
        let (mut volume, node) = (cluster.get::<NetworkVolume>("orders").await?, "own".into());
        let boot = Boot { machine: "own".into(), id: "1".into() };
        let mapping = Mapping { client: "127.0.0.1:0/7".parse()?, device: "/dev/rbd0".into(), boot };
        let grant = volume.access().may_map(&node)?.attachment.clone();
        volume.edit_access(|access| access.record_mapping(&node, &grant, mapping.clone()))?;
        Ok(cluster.api().replace_status("orders", &Default::default(), &volume).await.map(drop)?)
    })
    .await?;
    cluster.delete::<VolumeAttachment>("orders").await
}

async fn fail_to_move(cluster: &Cluster) -> Result<()> {
    cluster.create(object("berth.storage/v1", "VolumeMove", "away", json!({"volume": "cache"}))).await?;
    let volume = json!({
        "persistentVolume": "cache", "from": "cache", "to": "cache.copy1", "node": "thin", "poolId": "1", "pool": "vg", "bytes": 1,
        "claim": {"namespace": "shop", "name": "cache", "uid": "1"},
    });
    let now = format!("{:.6}", Timestamp::now());
    let status = json!({
        "phase": "Failed", "message": "it was cancelled", "source": "own", "volumes": [volume], "startedAt": now, "endedAt": now,
    });
    cluster.patch_status::<VolumeMove>("away", json!({"status": status})).await.map(drop)
}
