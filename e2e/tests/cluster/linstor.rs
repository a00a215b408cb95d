//! A stand-in LINSTOR controller, behind the scheduler configuration of linstor-scheduler-extender's chart.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster,
    Disk::{Syncing, TieBreaker, UpToDate},
    Linstor, Port, Program, Scheduler, Service, eventually, fixtures, within,
};
use berth_model::{Driver, drivers, keys};
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::{Value, json};

/// How soon a change in LINSTOR is promised to count.
const PROMISED: Duration = Duration::from_secs(15);
/// Nodes with their satellites, which match by name, in another case, by short name and by address.
const NODES: [(&str, &str); 4] = [("a", "a"), ("b", "B"), ("c.example.org", "c"), ("d", "storage-4")];

struct Stage {
    cluster: Cluster,
    linstor: Linstor,
    collector: Service,
    gateway: Service,
    _dead_controller: Port,
}

impl Stage {
    async fn new(pool_gib: [u64; 4], collector_args: &[&str]) -> Result<Self> {
        let (cluster, linstor, dead) = (Cluster::start().await?, Linstor::start().await?, Port::reserve()?);
        cluster.start_controller_manager()?;
        for ((node, satellite), gib) in NODES.into_iter().zip(pool_gib) {
            cluster.create(fixtures::node(node)).await?;
            linstor.change(|state| state.set_satellite(satellite, gib, true));
        }
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.4"}]);
        cluster.patch_status::<Node>("d", json!({"status": {"addresses": addresses}})).await?;
        let local = json!({"resourceGroup": "fast", "allowRemoteVolumeAccess": "false"});
        cluster.create(fixtures::class("local", Driver::Linstor, local)).await?;
        cluster.create(fixtures::class("remote", Driver::Linstor, json!({"storagePool": "ssd"}))).await?;

        cluster.start_services([Program::Ranker]).await?;
        let controllers = format!("{},{}", dead.address(), linstor.url());
        let collector = cluster.service(Program::Collector)?.env("LS_CONTROLLERS", controllers).args(collector_args);
        let roles = ["system:kube-scheduler", "system:volume-scheduler"];
        let account = cluster.service_account("scheduler", &roles).await?;
        let gateway = cluster.service(Program::Gateway)?.env("KUBECONFIG", account).args(["--verbose=true"]);
        let (collector, gateway) = tokio::try_join!(collector.start(), gateway.start())?;
        let mut scheduler = Scheduler::stock();
        scheduler.config["extenders"] = json!([{
            "urlPrefix": gateway.extender_url(),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "weight": 5,
            "enableHTTPS": false,
            "httpTimeout": "10s",
            "nodeCacheCapable": false,
        }]);
        cluster.start_scheduler(scheduler).await?;
        reaches(&gateway, "berth_gateway_ranked_nodes", 4.0).await?;
        Ok(Self { cluster, linstor, collector, gateway, _dead_controller: dead })
    }

    /// Gives a claim its PV, as the CSI driver does with topology off. The resource is not named after the PV.
    async fn provision(&self, claim: &str, is_remote: bool) -> Result<()> {
        let found: PersistentVolumeClaim = self.cluster.get(claim).await?;
        let (uid, spec) = (found.uid().context("no UID")?, found.spec.context("no spec")?);
        let attributes = json!({drivers::linstor::REMOTE_ACCESS: is_remote.to_string()});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": format!("pvc-{uid}")},
            "spec": {
                "storageClassName": spec.storage_class_name,
                "claimRef": {"name": claim, "namespace": "default", "uid": uid},
                "accessModes": spec.access_modes,
                "capacity": spec.resources.context("no size")?.requests,
                "csi": {"driver": Driver::Linstor.name(), "volumeHandle": claim, "volumeAttributes": attributes},
            },
        });
        self.cluster.create(volume).await?;
        self.cluster.bound(claim).await.map(drop)
    }

    /// Plays the CSI driver for a pod's one claim, and returns the pod's node.
    async fn bind_late(&self, pod: &str, gib: u64, is_remote: bool) -> Result<String> {
        let claim = format!("{pod}-0");
        let selected = eventually("the claim to be given a node", async || {
            let claim: PersistentVolumeClaim = self.cluster.get(&claim).await?;
            claim.annotations().get(keys::SELECTED_NODE).cloned().context("it has none")
        })
        .await?;
        let (_, satellite) = NODES.into_iter().find(|(node, _)| *node == selected).context("no such node")?;
        self.linstor.change(|state| state.place(&claim, gib, &[(satellite, UpToDate)]));
        self.provision(&claim, is_remote).await?;
        self.cluster.scheduled(pod).await
    }

    /// Waits until these are the nodes that the gateway scores highest for the claim `data`.
    async fn favours(&self, wanted: &[&str]) -> Result<()> {
        let mut pod = fixtures::pod("probe", &["data"]);
        pod["metadata"]["uid"] = json!("probe");
        let question = json!({"Pod": pod, "Nodes": {"items": self.cluster.list::<Node>().await?}});
        within(PROMISED, &format!("{wanted:?} to score highest"), async || {
            let request = self.gateway.http().post(self.gateway.extender_url() + "/prioritize").json(&question);
            let scores: Vec<Value> = request.send().await?.error_for_status()?.json().await?;
            let best = scores.iter().filter(|node| node["Score"].as_u64() >= Some(9)).map(|node| &node["Host"]);
            ensure!(Vec::from_iter(best).into_iter().eq(wanted), "the scores are {scores:?}");
            Ok(())
        })
        .await
    }

    /// Creates a pod on the claim `data` that, but for Berth, would go to `liked`. With `insists` it goes nowhere else.
    async fn create_pod(&self, name: &str, liked: &str, insists: bool, annotation: Option<&str>) -> Result<()> {
        let mut pod = fixtures::pod(name, &["data"]);
        let term =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [liked]}]});
        pod["spec"]["affinity"]["nodeAffinity"] = if insists {
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}})
        } else {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]})
        };
        pod["metadata"]["annotations"] = annotation.into_iter().map(|key| (key, "true")).collect();
        self.cluster.create(pod).await.map(drop)
    }

    async fn lands(&self, name: &str, liked: &str, annotation: Option<&str>) -> Result<String> {
        self.create_pod(name, liked, false, annotation).await?;
        self.cluster.scheduled(name).await
    }
}

async fn reaches(service: &Service, metric: &str, wanted: f64) -> Result<()> {
    eventually(&format!("{metric} to be {wanted}"), async || {
        let value = service.metric(metric, &[]).await?;
        ensure!(value == wanted, "it is {value}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pods_follow_their_replicas_also_while_the_controller_hangs() -> Result<()> {
    let stage = Stage::new([32; 4], &["--linstor-refresh=200ms"]).await?;
    let Stage { cluster, linstor, collector, .. } = &stage;
    linstor.change(|state| state.place("data", 1, &[("a", TieBreaker), ("B", UpToDate), ("c", Syncing)]));
    cluster.create(fixtures::claim("data", "remote", "1Gi")).await?;
    stage.provision("data", true).await?;
    stage.favours(&["b"]).await?;
    assert_eq!(stage.lands("first", "a", None).await?, "b");
    assert_eq!(stage.lands("indifferent", "a", Some(keys::IGNORE_LOCALITY)).await?, "a");
    stage.create_pod("local-only", "d", true, Some(keys::LOCAL_ONLY)).await?;
    stage.cluster.unschedulable_for("local-only", "no usable replica").await?;

    linstor.change(|state| state.place("data", 1, &[("c", UpToDate), ("storage-4", UpToDate)]));
    stage.favours(&["c.example.org", "d"]).await?;
    assert_ne!(stage.lands("moved", "b", None).await?, "b");
    assert_eq!(cluster.scheduled("local-only").await?, "d");

    linstor.change(|state| {
        state.set_satellite("storage-4", 32, false);
        state.set_satellite("stranger", 32, true);
    });
    stage.favours(&["c.example.org"]).await?;
    assert_eq!(stage.lands("survivor", "d", None).await?, "c.example.org");
    reaches(collector, "berth_collector_linstor_unmatched_satellites", 1.0).await?;

    linstor.change(|state| state.hung = true);
    reaches(collector, "berth_collector_linstor_stale", 1.0).await?;
    assert_eq!(stage.lands("during", "a", None).await?, "c.example.org");
    collector.restart().await?;
    assert_eq!(stage.lands("restarted", "a", None).await?, "c.example.org");
    stage.create_pod("offline", "d", true, None).await?;
    stage.cluster.unschedulable_for("offline", "no LINSTOR satellite that is online").await?;

    linstor.change(|state| {
        state.hung = false;
        state.set_satellite("storage-4", 32, true);
    });
    assert_eq!(cluster.scheduled("offline").await?, "d");
    reaches(collector, "berth_collector_linstor_stale", 0.0).await
}

#[tokio::test]
async fn late_binding_pods_need_room_only_where_their_volume_must_be_local() -> Result<()> {
    let stage = Stage::new([8, 8, 50, 8], &[]).await?;
    let Stage { cluster, linstor, .. } = &stage;
    for (pod, class) in [("near", "remote"), ("local", "local")] {
        cluster.create_all(fixtures::pod_with_claims(pod, class, &["20Gi"])).await?;
        assert_eq!(stage.bind_late(pod, 20, class == "remote").await?, "c.example.org");
    }
    cluster.create_all(fixtures::pod_with_claims("waiting", "local", &["20Gi"])).await?;
    stage.cluster.unschedulable_for("waiting", "4 berth: not enough room").await?;

    linstor.change(|state| state.set_satellite("B", 25, true));
    assert_eq!(
        within(PROMISED, "the new room to be used", async || stage.bind_late("waiting", 20, false).await).await?,
        "b"
    );

    cluster.create_all(fixtures::pod_with_claims("far", "remote", &["40Gi"])).await?;
    stage.bind_late("far", 40, true).await.map(drop)
}
