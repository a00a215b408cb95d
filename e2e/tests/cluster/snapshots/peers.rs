use berth_model::keys;

use super::*;

fn in_velero(mut object: Value) -> Value {
    object["metadata"]["namespace"] = "velero".into();
    object
}

impl Stage {
    /// Velero's `pkg/exposer/csi_snapshot.go` and `generic_restore.go`.
    pub(super) async fn velero_backs_up_and_restores_with_its_mover(&self) -> Result<()> {
        let Self { cluster, snapshots, .. } = self;
        let (claims, pods) = (
            Api::<PersistentVolumeClaim>::namespaced(cluster.client(), "velero"),
            Api::<Pod>::namespaced(cluster.client(), "velero"),
        );
        let pv_of = async |claim| {
            eventually("Velero's claim to be bound", async || {
                claims.get(claim).await?.spec.and_then(|it| it.volume_name).context("it is not")
            })
            .await
        };
        self.make("app", "8Mi", "backed up").await?;
        snapshots.take("velero-app", "app").await?;
        let handle = snapshots.handle("velero-app").await?;
        self.write("app", "later").await?;
        snapshots.bind("velero/upload", "velero-upload").await?;
        snapshots.provide("velero/upload", DRIVER, &handle, "Delete").await?;
        snapshots.forget("velero-app").await?;
        let upload = Snapshots::restore(fixtures::claim("upload", "local", "8Mi"), "upload");
        cluster.create_all([upload, fixtures::pod("upload", &["upload"])].map(in_velero)).await?;
        let backup = self.read_pv(&pv_of("upload").await?).await?;
        assert_eq!(backup, "a: backed up");
        pods.delete("upload", &kube::api::DeleteParams::default().grace_period(0)).await?;
        claims.delete("upload", &Default::default()).await?;
        // With the mover no snapshot is kept, so the backup's expiry asks nothing of the driver.
        snapshots.delete("velero/upload").await?;
        self.clear(&[]).await?;

        let (labels, mut app) =
            (json!({"velero.io/dynamic-pv-restore": "default.app.x1"}), fixtures::claim("app", "local", "8Mi"));
        app["spec"]["selector"] = json!({"matchLabels": labels});
        cluster.create_all([app, fixtures::pod("app", &["app"])]).await?;
        let selected = async || {
            cluster
                .get::<PersistentVolumeClaim>("app")
                .await?
                .annotations()
                .get(keys::SELECTED_NODE)
                .cloned()
                .context("it has none")
        };
        let node = eventually("the claim to get a node", selected).await?;
        cluster.create(in_velero(fixtures::claim_on(&node, "download", "local", "8Mi"))).await?;
        let pv = pv_of("download").await?;
        fs::write(self.place(&pv).await?.1, &backup[3..])?;
        let policy = |policy| json!({"spec": {"persistentVolumeReclaimPolicy": policy}});
        cluster.patch::<PersistentVolume>(&pv, policy("Retain")).await?;
        claims.delete("download", &Default::default()).await?;
        eventually("Velero's claim to go", async || claims.get("download").await.err().context("it is there")).await?;
        cluster.patch::<PersistentVolumeClaim>("app", json!({"spec": {"volumeName": pv}})).await?;
        let owner = json!({"namespace": "default", "name": "app", "uid": null, "resourceVersion": null});
        cluster
            .patch::<PersistentVolume>(&pv, json!({"metadata": {"labels": labels}, "spec": {"claimRef": owner}}))
            .await?;
        assert_eq!(self.read("app").await?, format!("{}: backed up", cluster.scheduled("app").await?));
        cluster.patch::<PersistentVolume>(&pv, policy("Delete")).await?;
        self.clear(&[]).await
    }

    /// Velero's `pkg/util/csi/volume_snapshot.go` and `internal/delete/actions/csi/volumesnapshotcontent_action.go`.
    pub(super) async fn velero_backs_up_restores_and_expires_without_it(&self) -> Result<()> {
        let Self { cluster, snapshots, provisioner, .. } = self;
        self.make("shop", "8Mi", "backed up").await?;
        snapshots.take("velero-shop", "shop").await?;
        let handle = snapshots.handle("velero-shop").await?;
        snapshots.forget("velero-shop").await?;
        self.clear(&[&handle]).await?;
        // As in a cluster that has lost its etcd, only the disk knows of it.
        cluster.delete::<LocalVolume>(&handle).await?;
        cluster.gone::<LocalVolume>(&handle).await?;

        snapshots.bind("restored", &snapshots.provide("restored", DRIVER, &handle, "Retain").await?).await?;
        snapshots.ready("restored").await?;
        assert!(self.restore("shop", "8Mi", "restored").await?.ends_with(": backed up"));
        snapshots.forget("restored").await?;
        self.clear(&[&handle]).await?;

        provisioner.kill();
        snapshots.delete_content(&snapshots.provide("expiry", DRIVER, &handle, "Delete").await?).await?;
        provisioner.restart().await?;
        self.clear(&[]).await
    }

    /// One snapshot for each claim. A Job is the first to use a replica's claims, and has the instance's affinity.
    pub(super) async fn a_cloudnative_pg_replica_starts_away_from_its_backup(&self) -> Result<()> {
        let Self { cluster, snapshots, .. } = self;
        let instance = |name: &str, claims: [&str; 2], role: &str| {
            let is_member = json!({"key": "cnpg.io/cluster", "operator": "In", "values": ["pg"]});
            let is_instance = json!({"key": "cnpg.io/podRole", "operator": "In", "values": ["instance"]});
            let apart =
                json!({"labelSelector": {"matchExpressions": [is_member, is_instance]}, "topologyKey": keys::HOSTNAME});
            let mut pod = fixtures::pod(name, &claims);
            pod["metadata"]["labels"] = json!({"cnpg.io/cluster": "pg", role: "instance"});
            pod["spec"]["affinity"] =
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
            pod
        };
        let (first, second) = (["pg-1", "pg-1-wal"], ["pg-2", "pg-2-wal"]);
        for claim in first {
            self.make(claim, "8Mi", claim).await?;
            snapshots.take(claim, claim).await?;
        }
        cluster.create(instance("pg-1", first, "cnpg.io/podRole")).await?;
        assert_eq!(cluster.scheduled("pg-1").await?, "a");
        for (claim, snapshot) in second.into_iter().zip(first) {
            assert!(snapshots.ready(snapshot).await?["status"]["creationTime"].as_i64() > Some(1 << 60), "nanoseconds");
            cluster.create(Snapshots::restore(fixtures::claim(claim, "local", "8Mi"), snapshot)).await?;
        }
        cluster.create(instance("pg-2-snapshot-recovery", second, "cnpg.io/jobRole")).await?;
        assert_eq!(cluster.scheduled("pg-2-snapshot-recovery").await?, "b");
        cluster.delete::<Pod>("pg-2-snapshot-recovery").await?;
        cluster.create(instance("pg-2", second, "cnpg.io/podRole")).await?;
        assert_eq!(cluster.scheduled("pg-2").await?, "b");
        assert_eq!([self.read("pg-2").await?, self.read("pg-2-wal").await?], ["b: pg-1", "b: pg-1-wal"]);
        futures::future::try_join_all(first.map(|snapshot| snapshots.delete(snapshot))).await?;
        self.clear(&[]).await
    }
}
