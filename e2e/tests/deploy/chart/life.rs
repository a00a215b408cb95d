//! A full release from install to reinstall, with every service under its rendered account.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, Phase, Seat};
use berth_e2e::{Cluster, eventually, fixtures, helm::Release};
use berth_model::{Driver, keys};
use futures::future::try_join_all;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::CSIStorageCapacity,
};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    burst::{burst, webhook_acts},
    credentials, empty_cluster,
    kubelet::{Kubelet, host_path},
    manifests::{name, text},
    release,
};

const NODES: [&str; 3] = ["a", "b", "c"];
const POOL: &str = "/var/lib/berth";
const CLASS: &str = "berth-local";

#[tokio::test]
async fn a_burst_is_placed_and_its_volumes_outlive_uninstall_prune_and_reinstall() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let cluster = empty_cluster().await?;
    cluster.create_all(NODES.map(fixtures::node)).await?;
    let pools = json!([{"name": "default", "directory": POOL, "layout": "directory", "budget": "50Mi", "keepFree": 0}]);
    let release =
        release().values(json!({"agent": {"pools": pools}, "broker": {"extraArgs": ["--reassign-after=1s"]}}));
    let mut kubelet = Kubelet::install(&cluster, &release).await?;
    cluster.start_controller_manager()?;
    let database = kubelet.initialize_database().await?;
    kubelet.run(&database, &NODES).await?;

    assert_eq!(burst(&cluster, CLASS, "10Mi", 9, 6).await?, ["a", "a", "b", "b", "c", "c"]);
    database.records("SELECT count(*) FROM decisions WHERE outcome = 'refused'").await?;
    database.records("SELECT count(*) FROM capacity_samples WHERE free_bytes = 10485760").await?;
    database.records("SELECT count(*) FROM attachment_events WHERE pod LIKE 'burst-%'").await?;
    assert!(!Api::<CSIStorageCapacity>::all(cluster.client()).list(&Default::default()).await?.items.is_empty());
    a_broken_class_is_warned_of(&cluster).await?;
    nodes_are_marked_and_a_seat_is_recorded(&cluster).await?;
    kubelet.check_logs()?;

    for volume in cluster.list::<LocalVolume>().await? {
        fs::write(data_file(&cluster, &volume), volume.name_any())?;
    }
    let before = Belongings::read(&cluster).await?;
    assert_eq!((before.volumes.len(), before.data.len()), (12, 12));

    kubelet.restore_webhook().await?;
    upgrade(&cluster, &release).await?;
    // The services still run, as they would until their pods end.
    release.uninstall(&cluster).await?;
    garbage_is_collected(&cluster).await?;
    kubelet.stop().await?;
    assert_eq!(Belongings::read(&cluster).await?, before, "after the uninstall");

    sync_and_prune(&cluster, &kubelet.objects).await?;
    assert_eq!(Belongings::read(&cluster).await?, before, "after the prune");

    let mut kubelet = Kubelet::install(&cluster, &release).await?;
    kubelet.run(&database, &NODES).await?;
    a_new_volume_is_made_enlarged_and_erased(&cluster).await?;
    database.records("SELECT count(*) FROM decisions WHERE pod_name = 'new'").await?;
    assert_eq!(Belongings::read(&cluster).await?, before, "after the reinstall");
    a_pod_leaves_a_deleted_node(&cluster).await?;
    kubelet.check_logs()
}

/// What must outlive a release.
#[derive(Debug, PartialEq)]
struct Belongings {
    volumes: Vec<Value>,
    local_volumes: Vec<Value>,
    data: Vec<String>,
    credentials: Value,
}

impl Belongings {
    async fn read(cluster: &Cluster) -> Result<Self> {
        let essence = |object: Value| {
            let metadata = &object["metadata"];
            json!([metadata["uid"], metadata["deletionTimestamp"], object["spec"], object["status"]["phase"]])
        };
        let (volumes, local) = eventually("every volume to be bound and ready", async || {
            let (volumes, local) = (cluster.list::<PersistentVolume>().await?, cluster.list::<LocalVolume>().await?);
            ensure!(volumes.iter().all(|volume| json!(volume.status)["phase"] == "Bound"), "they are {volumes:?}");
            ensure!(local.iter().all(|volume| volume.phase() == Phase::Ready), "they are {local:?}");
            Ok((volumes, local))
        })
        .await?;
        let secrets = try_join_all(["berth-nats", "berth-postgres"].map(|secret| credentials::read(cluster, secret)));
        Ok(Self {
            volumes: volumes.iter().map(|volume| essence(json!(volume))).collect(),
            local_volumes: local.iter().map(|volume| essence(json!(volume))).collect(),
            data: local
                .iter()
                .map(|volume| fs::read_to_string(data_file(cluster, volume)))
                .collect::<Result<_, _>>()?,
            credentials: json!(secrets.await?),
        })
    }
}

fn data_file(cluster: &Cluster, volume: &LocalVolume) -> PathBuf {
    host_path(cluster, text(&json!(volume.spec.node)), POOL).join("volumes").join(volume.name_any()).join("data")
}

async fn a_broken_class_is_warned_of(cluster: &Cluster) -> Result<()> {
    cluster.create(fixtures::class("broken", Driver::OpenEbsLvm, json!({"vgpattern": "("}))).await?;
    eventually("the ranker's Event about a broken class", async || {
        let events = cluster.list::<Event>().await?;
        ensure!(events.iter().any(|event| event.involved_object.name.as_deref() == Some("broken")), "there is none");
        Ok(())
    })
    .await
}

async fn nodes_are_marked_and_a_seat_is_recorded(cluster: &Cluster) -> Result<()> {
    let pods = cluster.list::<Pod>().await?;
    let pod = pods.iter().find(|pod| berth_k8s::pod::node(pod).is_some()).context("no pod is placed")?.name_any();
    cluster.api::<Pod>().delete(&pod, &DeleteParams::default().grace_period(300)).await?;
    let has_seats = async |count: usize| {
        eventually(&format!("{count} seats, and marks on every node"), async || {
            let (seats, nodes) = (cluster.list::<Seat>().await?, cluster.list::<Node>().await?);
            ensure!(seats.len() == count, "there are {seats:?}");
            ensure!(nodes.iter().all(|node| node.annotations().contains_key(keys::MARKS)), "a node has none");
            Ok(())
        })
        .await
    };
    has_seats(1).await?;
    cluster.delete::<Pod>(&pod).await?;
    has_seats(0).await
}

/// A new image must get past the Job, which cannot be changed, and leave the webhook its own field.
async fn upgrade(cluster: &Cluster, release: &Release) -> Result<()> {
    release.clone().values(json!({"image": {"tag": "next"}})).upgrade(cluster).await?;
    let webhook = json!(cluster.get::<MutatingWebhookConfiguration>("berth").await?);
    assert_ne!(text(&webhook["webhooks"][0]["clientConfig"]["caBundle"]), "");
    Ok(())
}

/// The release's pods go only through their owners, so their end shows that the garbage collector has been at work.
async fn garbage_is_collected(cluster: &Cluster) -> Result<()> {
    let pods = Api::<Pod>::namespaced(cluster.client(), NAMESPACE);
    eventually("the release's pods to be collected", async || {
        let left: Vec<_> = pods.list(&Default::default()).await?.iter().map(Pod::name_any).collect();
        ensure!(left.is_empty(), "there are {left:?}");
        Ok(())
    })
    .await
}

/// Applies the rendered objects, then deletes each that Argo CD or Flux would.
async fn sync_and_prune(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    try_join_all(objects.iter().map(|object| cluster.apply(object))).await?;
    let is_kept = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        let argo: Vec<_> = text(&annotations["argocd.argoproj.io/sync-options"]).split(',').collect();
        argo.contains(&"Prune=false")
            && argo.contains(&"Delete=false")
            && annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
    };
    let prune = async |object: &Value| {
        let (api, _) = cluster.locate(object)?;
        api.delete(name(object), &DeleteParams::foreground()).await?;
        eventually(&format!("{} {} to be pruned", object["kind"], name(object)), async || {
            ensure!(api.get_opt(name(object)).await?.is_none(), "it is still there");
            Ok(())
        })
        .await
    };
    try_join_all(objects.iter().filter(|object| !is_kept(object)).map(prune)).await?;
    garbage_is_collected(cluster).await
}

/// Each node has 10Mi left, if the new agents count the old volumes.
async fn a_new_volume_is_made_enlarged_and_erased(cluster: &Cluster) -> Result<()> {
    webhook_acts(cluster).await?;
    cluster.create_all(fixtures::pod_with_claims("large", CLASS, &["11Mi"])).await?;
    cluster.unschedulable("large").await?;
    for object in fixtures::pod_with_claims("new", CLASS, &["4Mi"]) {
        cluster.create(object).await?;
    }
    cluster.scheduled("new").await?;
    let volume = cluster.bound("new-0").await?;
    let directory = data_file(cluster, &cluster.get(&volume).await?).parent().context("no parent")?.to_owned();
    assert!(directory.is_dir());

    let larger = json!({"spec": {"resources": {"requests": {"storage": "8Mi"}}}});
    cluster.patch::<PersistentVolumeClaim>("new-0", larger).await?;
    eventually("the volume to grow", async || {
        let size = json!(cluster.get::<PersistentVolume>(&volume).await?)["spec"]["capacity"]["storage"].take();
        ensure!(size == "8Mi", "it has {size}");
        Ok(())
    })
    .await?;

    cluster.delete::<Pod>("new").await?;
    cluster.delete::<PersistentVolumeClaim>("new-0").await?;
    tokio::try_join!(cluster.gone::<PersistentVolume>(&volume), cluster.gone::<LocalVolume>(&volume))?;
    assert!(!directory.exists());
    Ok(())
}

/// Recovery takes most of the broker's permissions.
async fn a_pod_leaves_a_deleted_node(cluster: &Cluster) -> Result<()> {
    let mut set = fixtures::stateful_set("mover", 1, CLASS, &["4Mi"]);
    set["spec"]["template"]["metadata"]["annotations"] = json!({keys::REASSIGN: "true"});
    cluster.create(set).await?;
    let (node, volume) = (cluster.scheduled("mover-0").await?, cluster.bound("v0-mover-0").await?);
    cluster.delete::<Node>(&node).await?;
    cluster.delete::<Pod>("mover-0").await?;
    assert_ne!(cluster.scheduled("mover-0").await?, node);
    assert!(cluster.get::<PersistentVolume>(&volume).await?.labels().contains_key(keys::ORPHANED));
    Ok(())
}
