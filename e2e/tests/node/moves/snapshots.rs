use k8s_openapi::api::core::v1::PersistentVolume;

use super::*;

/// The kinds that can be held still under a writer. A raw image and a directory cannot.
const HELD: [(&str, &str, bool); 5] = [OWN[0], OWN[1], OWN[2], IMPORTED[0], IMPORTED[1]];

fn on(node: &str, mut claim: Value) -> Value {
    claim["metadata"]["annotations"] = json!({berth_model::keys::SELECTED_NODE: node});
    claim
}

fn clone_of(source: &str, mut claim: Value) -> Value {
    claim["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": source});
    claim
}

impl Scene {
    pub(super) async fn snapshots_restore_on_both_nodes(&self, began: Instant) -> Result<()> {
        let (Self { cluster, snapshots, .. }, [a, b]) = (self, &self.nodes);
        let xfs = fixtures::class("xfs", Driver::Local, json!({"poolKind": "thin", berth_model::keys::FS_TYPE: "xfs"}));
        let sources = [("xfs", "xfs", "300Mi"), ("files", "directory", "8Mi")];
        cluster.create(xfs).await?;
        cluster.create_all(sources.map(|(name, class, size)| on("a", fixtures::claim(name, class, size)))).await?;
        let mut idle = VmNode::pod("idle", &sources.map(|it| it.0));
        idle["spec"]["nodeName"] = json!("a");
        cluster.create(idle).await?;

        let before = self.writes().await?;
        let take = async |(claim, ..): (&str, &str, bool)| {
            snapshots.take(claim, claim).await?;
            snapshots.ready(claim).await?;
            // One more may be on the volume, and not yet in the list.
            anyhow::Ok(fs::read_to_string(&self.synced)?.lines().count() + 1)
        };
        let lasts = try_join_all(HELD.map(take)).await?;
        while self.writes().await? <= lasts.iter().max().copied().unwrap_or_default() {}
        println!("ok after {:.0?}: the snapshots are taken, and the pod writes on", began.elapsed());
        self.nothing_slows_the_sources().await?;

        a.exec("idle", "echo own >/xfs/data; echo plain >/files/data; sync /xfs/data").await?;
        // XFS is restored into a class that would make ext4, and a directory into one of devices.
        let clones = [
            on("a", clone_of("xfs", fixtures::claim("a-other", "thin", "320Mi"))),
            on("b", clone_of("files", fixtures::claim("b-other", "thick", "16Mi"))),
        ];
        cluster.create_all(clones).await?;
        let records = async |node: &VmNode| {
            let names = HELD.map(|(claim, ..)| format!("{}-{claim}", node.name));
            let copies =
                Vec::from_iter(names.iter().zip(HELD).map(|(name, (_, class, is_raw))| (name.as_str(), class, is_raw)));
            for (copy, (snapshot, ..)) in copies.iter().zip(HELD) {
                let mut claim = Snapshots::restore(on(&node.name, claim(*copy)), snapshot);
                claim["spec"]["resources"]["requests"]["storage"] = json!("16Mi");
                cluster.create(claim).await?;
            }
            let other = format!("{}-other", node.name);
            let all = [&copies[..], &[(&other, "", false)]].concat();
            eventually("the copies to be made", async || try_join_all(all.iter().map(|it| cluster.bound(it.0))).await)
                .await?;
            let mut pod = pod_with(&node.name, &all);
            pod["spec"]["nodeName"] = json!(node.name);
            cluster.create(pod).await?;
            let read = |copy: &(&str, &str, bool)| {
                let size = if copy.2 { "blockdev --getsize64" } else { "stat -f -c '%b * %S'" };
                format!(
                    "echo $(($({size} {0}))) $(dd if={0} bs=16 skip=1 count=4096 status=none | tr -d '\\0')\n",
                    file(copy)
                )
            };
            let script =
                String::from_iter(copies.iter().map(read)) + &format!("cat /{other}/data; stat -f -c '%T %b' /{other}");
            node.exec(&node.name, &script).await
        };
        let (here, there) = tokio::try_join!(records(a), records(b))?;
        for found in [&here, &there] {
            for ((line, last), (kind, ..)) in found.lines().zip(&lasts).zip(HELD) {
                let numbers = line.split(' ').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
                let (size, records) = (numbers[0], &numbers[1..]);
                let is_whole =
                    records.iter().copied().eq(1..=records.len()) && (before..=*last).contains(&records.len());
                ensure!(is_whole && size > 10 << 20, "{kind} should have from {before} to {last} records: {line}");
            }
        }
        let records = |found: &str| Vec::from_iter(found.lines().take(HELD.len()).map(|it| it.split(' ').count()));
        ensure!(records(&here) == records(&there), "the two restores differ:\n{here}\n{there}");
        let blocks = here.rsplit_once("\nown\nxfs ").and_then(|(_, blocks)| blocks.parse::<u64>().ok());
        // Its log takes 64Mi.
        ensure!(blocks.is_some_and(|it| it * 4096 > 250 << 20) && there.contains("\nplain\next2"), "{here}\n{there}");
        Ok(())
    }

    async fn nothing_slows_the_sources(&self) -> Result<()> {
        let log = self.agents[0].log();
        let failure = log.lines().find(|it| it.contains("cannot follow") || it.contains("cannot take a snapshot"));
        ensure!(failure.is_none() && log.contains("ended a freeze"), "the agent said {failure:?}, or froze nothing");
        let left = "mkdir -p /run/t; mountpoint -q /run/t || mount -t tracefs none /run/t
            lvs --noheadings -o lv_name vg | grep base- || true; find /run/t/instances /var/lib/kubelet/plugins/*/holds -mindepth 1 -maxdepth 1";
        let left = self.nodes[0].run(left).await?;
        ensure!(left.is_empty(), "{left} is left");
        Ok(())
    }

    /// The agent is killed first, and the test leaves what one would that died in a freeze or in an `lvcreate`.
    pub(super) async fn a_crash_leaves_nothing_frozen(&self) -> Result<()> {
        let (cluster, node) = (&self.cluster, &self.nodes[0]);
        let handle = async |claim| {
            let pv = cluster.get::<PersistentVolume>(&cluster.bound(claim).await?).await?;
            anyhow::Ok(berth_k8s::pv::csi(&pv).context("no CSI volume")?.volume_handle.clone())
        };
        let (image, thick) = (handle("image").await?, handle("thick").await?.replace('-', "--"));
        node.stop("node-agent").await?;
        node.run(&format!(
            "device=$(losetup -n -O NAME -j /srv/image/images/{image}.berth)
             touch /var/lib/kubelet/plugins/local.berth.storage/holds/$(</sys/block/${{device#/dev/}}/dev)
             fsfreeze --freeze $(findmnt -n -f -o TARGET $device); dmsetup suspend vg-{thick}"
        ))
        .await?;
        node.cut_off(cluster.api_port()).await?;
        node.start_agent(&pools()).await?;
        // The first may have been past those two volumes.
        self.writes().await?;
        self.writes().await.map(drop)
    }
}
