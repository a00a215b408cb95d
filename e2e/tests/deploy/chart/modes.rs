//! Other modes under their rendered accounts, one after another on one cluster. Other drivers are stand-ins.

use std::fs;

use anyhow::{Result, ensure};
use berth_crds::NetworkVolume;
use berth_e2e::{Ceph, Cluster, Linstor, OpenEbs, Program, TopoLvm, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver};
use k8s_openapi::{
    api::{
        core::v1::{Event, PersistentVolume, PersistentVolumeClaim},
        storage::v1::VolumeAttachment,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    burst::burst,
    empty_cluster,
    kubelet::{Database, Kubelet},
    manifests::text,
    permissions, release,
};

#[tokio::test]
async fn observe_only_scheduler_only_and_rbd_do_their_jobs() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let cluster = empty_cluster().await?;
    let openebs = OpenEbs::start(&cluster).await?;
    for node in ["a", "b"] {
        openebs.add_node(node, &[VolumeGroup::new("vg0", Bytes::gib(50))]).await?;
    }
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg0"}))).await?;
    let database = observe_only(&cluster).await?;
    cluster.start_controller_manager()?;
    scheduler_only(&cluster, &database).await?;
    assert_eq!(openebs.refusals().await, 0);
    rbd(&cluster, &database).await
}

async fn observe_only(cluster: &Cluster) -> Result<Database> {
    // Two drivers on one volume group would otherwise be worth an Event.
    let topolvm = TopoLvm::start(cluster).await?;
    topolvm.add_node("a", &[VolumeGroup::new("ssd", Bytes::gib(50))]).await?;
    cluster.create(fixtures::class("topolvm", Driver::TopoLvm, json!({}))).await?;
    let values = json!({"collector": {"extraArgs": ["--topolvm-volume-groups=ssd=vg0"]}});
    let release = release().values_file("presets/observe-only.yaml").values(values);

    let mut kubelet = Kubelet::install(cluster, &release).await?;
    assert_eq!(kubelet.components(), ["attach-broker", "capacity-collector", "credentials", "nats", "postgres"]);
    let definitions = cluster.list::<CustomResourceDefinition>().await?;
    assert!(definitions.iter().all(|definition| !definition.name_any().ends_with("berth.storage")));
    for component in ["attach-broker", "capacity-collector"] {
        for grant in permissions::grants(cluster, &kubelet.objects, component).await? {
            let is_election = grant["resource"] == "leases" && grant["namespace"] == NAMESPACE;
            assert!(is_election || ["get", "list", "watch"].contains(&text(&grant["verb"])), "{component}: {grant}");
        }
    }
    let database = kubelet.initialize_database().await?;
    kubelet.run(&database, &[]).await?;

    cluster.create(attachment("seen", "disk.example.com", "pv")).await?;
    eventually("the overlap to be noticed", async || {
        let metrics = kubelet.metrics("capacity-collector").await?;
        ensure!(metrics.lines().any(|line| line.starts_with("berth_collector_overlaps") && line.ends_with(" 1")));
        Ok(())
    })
    .await?;
    database.records("SELECT count(*) FROM attachment_events WHERE attachment = 'seen'").await?;
    database.records("SELECT count(*) FROM capacity_samples WHERE node = 'b' AND pool_name = 'vg0'").await?;
    // The roles allow no write, so any attempt would show as a refusal.
    kubelet.check_logs()?;
    let events = Api::<Event>::all(cluster.client()).list(&Default::default()).await?;
    assert!(events.iter().all(|event| !text(&json!(event.reporting_component)).starts_with("berth")));

    kubelet.stop().await?;
    release.uninstall(cluster).await?;
    Ok(database)
}

async fn scheduler_only(cluster: &Cluster, database: &Database) -> Result<()> {
    let linstor = Linstor::start().await?;
    linstor.change(|state| state.set_satellite("b", 7, true));
    let values = json!({"linstor": {"endpoint": linstor.url()}});
    let release = release().values_file("presets/scheduler-only.yaml").values(values);
    let mut kubelet = Kubelet::install(cluster, &release).await?;
    assert!(!kubelet.components().iter().any(|component| ["node-agent", "provisioner"].contains(component)));
    kubelet.run(database, &[]).await?;
    assert_eq!(burst(cluster, "lvm", "10Gi", 6, 4).await?, ["a", "a", "b", "b"]);
    database.records("SELECT count(*) FROM capacity_samples WHERE driver LIKE '%linstor%' AND node = 'b'").await?;
    kubelet.check_logs()?;
    kubelet.stop().await?;
    release.uninstall(cluster).await.map(drop)
}

/// On real Ceph, with no agent, since mapping an image takes the kernel.
async fn rbd(cluster: &Cluster, database: &Database) -> Result<()> {
    let class = json!({"driver": "rbd", "volumeBindingMode": "Immediate", "parameters": {"pool": Ceph::POOL}});
    let values = json!({"ceph": {"enabled": true}, "scheduler": {"enabled": false}, "storageClasses": {"rbd": class}});
    let release = release().values(values);
    let (ceph, mut kubelet) =
        tokio::try_join!(Ceph::start(cluster.sandbox.clone()), Kubelet::install(cluster, &release))?;
    for program in [Program::Provisioner, Program::Broker, Program::Collector] {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret"});
        secret["metadata"] = json!({"name": format!("berth-ceph-{}", program.name()), "namespace": NAMESPACE});
        for key in ["monitors", "user", "key"] {
            secret["stringData"][key] = json!(fs::read_to_string(ceph.config(program).join(key))?);
        }
        cluster.create(secret).await?;
    }
    kubelet.run(database, &[]).await?;

    cluster.create(fixtures::claim("image", "rbd", "8Mi")).await?;
    let volume = cluster.bound("image").await?;
    assert_eq!(ceph.rbd(&["ls", Ceph::POOL]).await?, volume);
    cluster.create(attachment("mapped", Driver::Rbd.name(), &volume)).await?;
    database
        .records("SELECT count(*) FROM attachment_events WHERE attachment = 'mapped' AND kind = 'attached'")
        .await?;
    cluster.delete::<VolumeAttachment>("mapped").await?;
    cluster.gone::<VolumeAttachment>("mapped").await?;
    cluster.delete::<PersistentVolumeClaim>("image").await?;
    tokio::try_join!(cluster.gone::<PersistentVolume>(&volume), cluster.gone::<NetworkVolume>(&volume))?;
    kubelet.check_logs()
}

fn attachment(name: &str, driver: &str, volume: &str) -> Value {
    let spec = json!({"attacher": driver, "nodeName": "a", "source": {"persistentVolumeName": volume}});
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec})
}
