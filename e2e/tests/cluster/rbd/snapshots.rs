use berth_e2e::Snapshots;

use super::*;

impl Stage {
    pub(super) async fn snapshots_outlive_their_image(&self, snapshots: &Snapshots) -> Result<()> {
        let cluster = &self.cluster;
        let mut class = fixtures::class("copied", Driver::Rbd, json!({"pool": "berth"}));
        class["volumeBindingMode"] = "Immediate".into();
        cluster.create_all([class, fixtures::claim("source", "copied", "8Mi")]).await?;
        let source = cluster.bound("source").await?;
        self.write(&source, b'a').await?;
        snapshots.take("nightly", "source").await?;
        let handle = snapshots.handle("nightly").await?;
        self.write(&source, b'b').await?;

        let mut clone = fixtures::claim("clone", "copied", "8Mi");
        clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": "source"});
        cluster.create_all([clone, Snapshots::restore(fixtures::claim("short", "copied", "4Mi"), "nightly")]).await?;
        let clone = cluster.bound("clone").await?;
        cluster.told("short", "asks for 4Mi, and its source has 8Mi").await?;
        for claim in ["short", "source"] {
            cluster.delete::<PersistentVolumeClaim>(claim).await?;
        }
        cluster.gone::<NetworkVolume>(&source).await?;
        assert_eq!(self.image_size(&source).await?, Bytes::ZERO, "what no snapshot holds is not erased");

        snapshots.forget("nightly").await?;
        snapshots.bind("again", &snapshots.provide("again", Driver::Rbd.name(), &handle, "Delete").await?).await?;
        cluster.create(Snapshots::restore(fixtures::claim("restored", "copied", "12Mi"), "again")).await?;
        let restored = cluster.bound("restored").await?;
        snapshots.delete("again").await?;
        self.erased(&source).await?;

        for (claim, image, first, mib) in [("clone", clone, b'b', 8), ("restored", restored, b'a', 12)] {
            let file = cluster.sandbox.path().join(claim);
            self.ceph.rbd(&["export", "--no-progress", &format!("berth/{image}"), &file.to_string_lossy()]).await?;
            let data = fs::read(file)?;
            assert_eq!((data[0], data.len()), (first, mib << 20), "{claim}");
            assert!(
                cluster.get::<NetworkVolume>(&image).await?.status.is_some_and(|it| it.used),
                "it could be formatted"
            );
            cluster.delete::<PersistentVolumeClaim>(claim).await?;
            self.erased(&image).await?;
        }
        Ok(())
    }

    async fn write(&self, image: &str, byte: u8) -> Result<()> {
        // One record of `rbd export-diff`'s format: a write of one byte at the start.
        let diff = [&b"rbd diff v1\nw"[..], &0_u64.to_le_bytes(), &1_u64.to_le_bytes(), &[byte, b'e']].concat();
        let file = self.cluster.sandbox.path().join("diff");
        fs::write(&file, diff)?;
        self.ceph
            .rbd(&["import-diff", "--no-progress", &file.to_string_lossy(), &format!("berth/{image}")])
            .await
            .map(drop)
    }
}
