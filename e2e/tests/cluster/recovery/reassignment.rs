use std::fs;

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, OpenEbs, Program, Scheduler, TopoLvm, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver, drivers, keys};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{is_told, start_brokers};

fn pod(name: &str, claims: &[&str], reassign: bool) -> Value {
    let mut pod = fixtures::pod(name, claims);
    pod["metadata"]["annotations"] = json!({keys::REASSIGN: reassign.to_string()});
    pod
}

async fn set_ready(cluster: &Cluster, pod: &str) -> Result<()> {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    cluster.patch_status::<Pod>(pod, json!({"status": status})).await.map(drop)
}

/// A PV of OpenEBS whose claim has been deleted.
fn abandoned_volume(name: &str, node: &str, policy: &str) -> Value {
    let (driver, rule) =
        (Driver::OpenEbsLvm.name(), json!({"key": drivers::openebs::TOPOLOGY, "operator": "In", "values": [node]}));
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "annotations": {"pv.kubernetes.io/provisioned-by": driver},
            "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"],
        },
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "persistentVolumeReclaimPolicy": policy,
            "claimRef": {"namespace": "default", "name": name, "uid": "deleted"},
            "csi": {"driver": driver, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
        },
    })
}

#[tokio::test]
async fn pods_that_allow_it_leave_a_deleted_node_one_member_at_a_time_and_no_data_is_erased() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    cluster.postgres.start().await?;
    let (openebs, topolvm) = (OpenEbs::start(&cluster).await?, TopoLvm::start(&cluster).await?);
    let add_node = async |name| {
        let node = cluster.add_directory_node(name, &[("disk", "100Mi")]).await?;
        openebs.add_node(name, &[VolumeGroup::new("vg", Bytes::gib(10))]).await?;
        topolvm.add_node(name, &[VolumeGroup::new("ssd", Bytes::gib(10))]).await?;
        anyhow::Ok(node)
    };
    let old = add_node("old").await?;
    cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
    cluster.create(fixtures::class("openebs", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    cluster.create(fixtures::class("topolvm", Driver::TopoLvm, json!({"topolvm.io/device-class": "ssd"}))).await?;
    let [.., gateway] =
        cluster.start_services([Program::Provisioner, Program::Collector, Program::Ranker, Program::Gateway]).await?;
    cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
    let brokers = start_brokers(&cluster, "--reassign-after 5s --node-gone-after 5s").await?;

    let mut set = fixtures::stateful_set("db", 2, "local", &["10Mi"]);
    set["spec"]["template"]["metadata"]["annotations"] = json!({keys::REASSIGN: "true"});
    let mixed = ["local", "openebs", "topolvm"];
    // cloudnative-pg#7566
    let (mut operated, mut filled) = (pod("pg", &["pg"], true), fixtures::claim("pg", "local", "10Mi"));
    let owner = json!({"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "name": "pg", "uid": "pg", "controller": true});
    operated["metadata"]["ownerReferences"] = json!([owner]);
    filled["metadata"]["annotations"] = json!({"cnpg.io/pvcStatus": "ready"});
    cluster.create(filled).await?;
    let bare_pods = [pod("mixed", &mixed, true), pod("loyal", &["loyal"], false), operated];
    cluster.create_all(mixed.map(|class| fixtures::claim(class, class, "10Mi"))).await?;
    cluster.create_all([set, fixtures::claim("loyal", "local", "10Mi")].into_iter().chain(bare_pods.clone())).await?;
    let claims = ["v0-db-0", "v0-db-1", "local", "openebs", "topolvm", "loyal"];
    let volumes = async || futures::future::try_join_all(claims.map(|claim| cluster.bound(claim))).await;
    let before = volumes().await?;
    let data = old.volume_path("disk", &before[0]).join("data");
    fs::write(&data, "precious")?;
    let pods = ["db-0", "db-1", "mixed", "loyal", "pg"];
    let all_run_on_old = async || {
        for pod in pods {
            ensure!(cluster.scheduled(pod).await? == "old");
        }
        Ok(())
    };
    all_run_on_old().await?;
    let new = add_node("new").await?;
    let labels = cluster.get::<Node>("old").await?.metadata.labels;
    let bring_back = async || {
        let mut node = fixtures::node("old");
        node["metadata"]["labels"] = json!(labels);
        cluster.create(node).await
    };
    let lose_node = async || {
        cluster.delete::<Node>("old").await?;
        for pod in pods {
            cluster.delete::<Pod>(pod).await?;
        }
        cluster.create_all(bare_pods.clone()).await
    };

    // The node returns in time.
    lose_node().await?;
    is_told(&cluster, "db-0", "Unless it returns within 5s").await?;
    bring_back().await?;
    all_run_on_old().await?;
    ensure!(volumes().await? == before);

    // It does not.
    lose_node().await?;
    cluster.create_all([abandoned_volume("dead", "old", "Delete"), abandoned_volume("kept", "old", "Retain")]).await?;
    cluster.create(abandoned_volume("alive", "new", "Delete")).await?;
    is_told(&cluster, "loyal", "annotate the pod with berth.storage/reassign-missing-node=true").await?;
    ensure!(cluster.scheduled("mixed").await? == "new" && cluster.scheduled("db-0").await? == "new");
    is_told(&cluster, "db-1", "one at a time, and db-0 is not Ready yet").await?;
    ensure!(cluster.bound("v0-db-1").await? == before[1]);
    tokio::try_join!(brokers[0].restart(), brokers[1].restart())?;
    set_ready(&cluster, "db-0").await?;
    ensure!(cluster.scheduled("db-1").await? == "new");
    let after = volumes().await?;
    ensure!((0..5).all(|claim| after[claim] != before[claim]) && after[5] == before[5], "{before:?} became {after:?}");
    ensure!(!new.volume_path("disk", &after[0]).join("data").exists());
    cluster.gone::<Pod>("pg").await?;
    ensure!(cluster.api::<PersistentVolumeClaim>().get_opt("pg").await?.is_none(), "the operator's claim was copied");
    cluster.gone::<PersistentVolume>("dead").await?;
    for spared in ["kept", "alive"] {
        ensure!(cluster.get::<PersistentVolume>(spared).await?.metadata.deletion_timestamp.is_none());
    }

    // It returns too late.
    bring_back().await?;
    ensure!(cluster.scheduled("loyal").await? == "old");
    for volume in &before[..5] {
        let volume = cluster.get::<PersistentVolume>(volume).await?;
        ensure!(volume.labels().contains_key(keys::ORPHANED) && volume.metadata.deletion_timestamp.is_none());
        ensure!(volume.spec.and_then(|spec| spec.persistent_volume_reclaim_policy).as_deref() == Some("Retain"));
    }
    ensure!(fs::read_to_string(&data)? == "precious");

    const ROWS: &str = "SELECT concat_ws(' ', node, kind) FROM attachment_events
                        WHERE (pod, claim_name) = ('db-0', 'v0-db-0') AND kind <> 'detach-requested' ORDER BY 1";
    let expected = [
        "new attach-requested",
        "new attached",
        "old attach-requested",
        "old attach-requested",
        "old detached",
        "old detached",
        "old reassigned",
    ];
    eventually("the history of the first member", async || {
        let mut rows: Vec<String> = sqlx::query_scalar(ROWS).fetch_all(&mut cluster.postgres.connect().await?).await?;
        rows.sort();
        ensure!(rows == expected, "it is {rows:?}");
        Ok(())
    })
    .await
}
