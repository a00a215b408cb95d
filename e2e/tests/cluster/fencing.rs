//! Two brokers on a real API server and a real Ceph. The test plays the attach-detach controller and the node agents.

use anyhow::{Context, Result, ensure};
use berth_crds::{Access, AccessRefusal, Boot, FenceState, Mapping, NetworkVolume};
use berth_e2e::{Ceph, Cluster, Process, Program, Service, eventually, fixtures, scenario, scenarios};
use berth_model::{ClientAddress, Driver};
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume},
        storage::v1::VolumeAttachment,
    },
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::{Value, json};

struct Site {
    cluster: Cluster,
    ceph: Ceph,
    brokers: [Service; 2],
}

impl Site {
    async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        let (ceph, ..) =
            tokio::try_join!(Ceph::start(cluster.sandbox.clone()), cluster.nats.start(), cluster.postgres.start())?;
        cluster.create_all(["a", "b", "c"].map(fixtures::node)).await?;
        // With no election, so that they race.
        let broker = async || {
            ceph.connect(Program::Broker, cluster.service(Program::Broker)?.args(["--leader-elect=false"]))?
                .start()
                .await
        };
        let brokers = tokio::try_join!(broker(), broker())?.into();
        Ok(Self { cluster, ceph, brokers })
    }

    async fn provide(&self, volume: &str, mode: &str) -> Result<()> {
        let object = |version, kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": volume}, "spec": spec});
        let csi = json!({"driver": Driver::Rbd.name(), "volumeHandle": volume});
        let persistent = json!({"capacity": {"storage": "4Mi"}, "accessModes": [mode], "csi": csi});
        let network = json!({"pool": Ceph::POOL, "bytes": 4 << 20, "intent": "Keep"});
        self.cluster.create(object("v1", "PersistentVolume", persistent)).await?;
        self.cluster.create(object("berth.storage/v1", "NetworkVolume", network)).await?;
        self.cluster.patch_status::<NetworkVolume>(volume, json!({"status": {"phase": "Ready"}})).await.map(drop)
    }

    /// Starts a real client that writes until Ceph stops it, and finds its address.
    async fn start_writer(&self, volume: &str) -> Result<(Process, ClientAddress)> {
        let image = format!("{}/{volume}", Ceph::POOL);
        self.ceph.rbd(&["create", "--size=4M", &image]).await?;
        let writer = self.ceph.spawn_rbd(&["bench", "--io-type=write", "--io-threads=1", "--io-total=1T", &image])?;
        let watcher = async || {
            let status: Value = serde_json::from_str(&self.ceph.rbd(&["status", "--format=json", &image]).await?)?;
            Ok(status["watchers"][0]["address"].as_str().context("it has none")?.parse()?)
        };
        Ok((writer, eventually("the image's watcher", watcher).await?))
    }

    async fn request(&self, volume: &str, node: &str) -> Result<()> {
        self.cluster.create(attachment(Driver::Rbd.name(), volume, node)).await.map(drop)
    }

    async fn withdraw(&self, volume: &str, node: &str) -> Result<()> {
        self.cluster.delete::<VolumeAttachment>(&format!("{volume}-{node}")).await
    }

    async fn detach(&self, volume: &str, node: &str) -> Result<()> {
        self.withdraw(volume, node).await?;
        self.cluster.gone::<VolumeAttachment>(&format!("{volume}-{node}")).await
    }

    /// Waits until the attachment's status, as JSON, contains the text.
    async fn shows(&self, volume: &str, node: &str, text: &str) -> Result<()> {
        eventually(&format!("{volume} on {node} to show {text}"), async || {
            let status = json!(self.cluster.get::<VolumeAttachment>(&format!("{volume}-{node}")).await?.status);
            ensure!(status.to_string().contains(text), "it shows {status}");
            Ok(())
        })
        .await
    }

    async fn attached(&self, volume: &str, node: &str) -> Result<()> {
        self.shows(volume, node, r#""attached":true"#).await
    }

    async fn as_agent(&self, volume: &str, edit: impl Fn(&mut Access) -> Result<()>) -> Result<()> {
        eventually("the agent's write", async || {
            let mut object: NetworkVolume = self.cluster.get(volume).await?;
            object.edit_access(&edit)?;
            self.cluster.api().replace_status(volume, &Default::default(), &object).await?;
            Ok(())
        })
        .await
    }

    async fn map(&self, volume: &str, node: &str, client: ClientAddress) -> Result<()> {
        self.attached(volume, node).await?;
        self.as_agent(volume, |access| {
            let attachment = access.may_map(&node.into())?.attachment.clone();
            let mapping = Mapping { client, device: "/dev/rbd0".into(), boot: boot(node) };
            Ok(access.record_mapping(&node.into(), &attachment, mapping)?)
        })
        .await
    }

    async fn unmap(&self, volume: &str, node: &str) -> Result<()> {
        self.ceph_commands_end().await?;
        let report = |access: &mut Access| access.report_clients(&node.into(), &boot(node), &[]);
        self.as_agent(volume, |access| report(access).then_some(()).context("no news")).await
    }

    /// Both brokers fence, and the slower one's command would put back an entry that was removed meanwhile.
    async fn ceph_commands_end(&self) -> Result<()> {
        let parents = self.brokers.each_ref().map(|broker| format!("PPid:\t{}", broker.id()));
        eventually("the brokers' Ceph commands to end", async || {
            for process in std::fs::read_dir("/proc")? {
                let status = std::fs::read_to_string(process?.path().join("status")).unwrap_or_default();
                ensure!(!status.lines().any(|line| parents.iter().any(|parent| line == parent)), "one runs");
            }
            Ok(())
        })
        .await
    }

    async fn access(&self, volume: &str) -> Result<Access> {
        Ok(self.cluster.get::<NetworkVolume>(volume).await?.access().clone())
    }

    /// Node, mode, device, state, fenced nodes and error, from the table that kubectl prints.
    async fn columns(&self, volume: &str) -> Result<String> {
        let mut request =
            kube::core::Request::new("/apis/berth.storage/v1/networkvolumes").get(volume, &Default::default())?;
        request.headers_mut().insert("accept", "application/json;as=Table;v=v1;g=meta.k8s.io".parse()?);
        let table: Value = self.cluster.client().request(request).await?;
        Ok(Vec::from_iter((5..11).filter_map(|column| table["rows"][0]["cells"][column].as_str())).join("|"))
    }

    async fn assert_blocklist(&self, expected: &[ClientAddress]) -> Result<()> {
        let mut listed = self.ceph.blocklist().await?;
        listed.sort();
        assert_eq!(listed, Vec::from_iter(expected.iter().map(ToString::to_string)));
        Ok(())
    }

    async fn is_fenced_for_years(&self, client: ClientAddress) -> Result<()> {
        let map: Value = serde_json::from_str(&self.ceph.ceph(&["osd", "dump", "--format=json"]).await?)?;
        let until: Timestamp = map["blocklist"][client.to_string()].as_str().context("it is not listed")?.parse()?;
        ensure!(until.duration_since(Timestamp::now()).as_hours() > 5 * 365 * 24, "the fence ends at {until}");
        Ok(())
    }

    /// Waits until these are the volume's fences and unfences in history.
    async fn history_is(&self, volume: &str, expected: &[&str]) -> Result<()> {
        const ROWS: &str = "
            SELECT concat_ws(' ', kind, node) FROM attachment_events WHERE volume = $1 AND kind LIKE '%fenced' ORDER BY 1";
        eventually(&format!("the history of {volume}"), async || {
            let mut database = self.cluster.postgres.connect().await?;
            let rows: Vec<String> = sqlx::query_scalar(ROWS).bind(volume).fetch_all(&mut database).await?;
            ensure!(rows == expected, "it is {rows:?}");
            Ok(())
        })
        .await
    }

    async fn restart_brokers(&self) -> Result<()> {
        tokio::try_join!(self.brokers[0].restart(), self.brokers[1].restart()).map(drop)
    }
}

fn attachment(driver: &str, volume: &str, node: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": format!("{volume}-{node}")},
        "spec": {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}},
    })
}

fn boot(machine: &str) -> Boot {
    Boot { machine: machine.into(), id: format!("{machine}-1") }
}

fn client(nonce: u32) -> Result<ClientAddress> {
    Ok(format!("127.0.0.1:0/{nonce}").parse()?)
}

#[tokio::test]
async fn a_volume_moves_only_once_its_old_client_is_unmapped_or_fenced() -> Result<()> {
    scenarios(async |run| {
        let site = Site::start().await?;
        scenario!(
            run,
            racing_requests_give_one_writer_or_many_readers(&site),
            "a_silent_ceph_blocks_the_move_and_is_named",
            "a_fence_is_renewed_and_outlasts_its_machine"
        );
        scenario!(run, a_forced_detach_stops_the_writer_until_its_node_is_clean(&site));
        scenario!(run, a_late_broker_fences_the_recorded_client_and_not_the_watcher(&site));
        scenario!(
            run,
            a_silent_ceph_blocks_the_move_and_is_named(&site),
            "a_fence_is_renewed_and_outlasts_its_machine"
        );
        scenario!(run, a_fence_is_renewed_and_outlasts_its_machine(&site));
        Ok(())
    })
    .await
}

async fn racing_requests_give_one_writer_or_many_readers(site: &Site) -> Result<()> {
    site.provide("raced", "ReadWriteOnce").await?;
    let foreign = site.cluster.create(attachment("disk.example.com", "raced", "c")).await?;
    tokio::try_join!(site.request("raced", "a"), site.request("raced", "b"))?;
    let granted = async || site.access("raced").await?.grants.pop().context("there is none");
    let winner = eventually("a grant", granted).await?.node;
    let (winner, loser) = (winner.as_str(), if winner.as_str() == "a" { "b" } else { "a" });
    site.shows("raced", loser, &format!("attached to node {winner}")).await?;
    site.map("raced", winner, client(1)?).await?;
    assert_eq!(site.columns("raced").await?, format!("{winner}|ReadWrite|/dev/rbd0|Mapped||"));
    site.cluster.patch::<PersistentVolume>("raced", json!({"metadata": {"finalizers": null}})).await?;
    site.cluster.patch::<NetworkVolume>("raced", json!({"metadata": {"labels": {"changed": "yes"}}})).await?;
    eventually("the attached PV to be protected again", async || {
        let finalizers = site.cluster.get::<PersistentVolume>("raced").await?.finalizers().to_vec();
        ensure!(finalizers.iter().any(|it| it.contains("attacher")), "it has {finalizers:?}");
        Ok(())
    })
    .await?;

    site.unmap("raced", winner).await?;
    site.detach("raced", winner).await?;
    site.attached("raced", loser).await?;
    site.detach("raced", loser).await?;
    assert!(
        !site.cluster.get::<PersistentVolume>("raced").await?.finalizers().iter().any(|it| it.contains("attacher"))
    );
    assert_eq!(site.cluster.get::<VolumeAttachment>("raced-c").await?.resource_version(), foreign.resource_version());

    site.provide("shared", "ReadWriteOnce").await?;
    site.cluster.patch::<PersistentVolume>("shared", json!({"spec": {"accessModes": ["ReadOnlyMany"]}})).await?;
    tokio::try_join!(site.request("shared", "a"), site.request("shared", "b"), site.request("unknown", "a"))?;
    tokio::try_join!(site.attached("shared", "a"), site.attached("shared", "b"))?;
    assert!(site.columns("shared").await?.contains("|ReadOnly|-,-|Attached|"));
    site.shows("unknown", "a", "no NetworkVolume").await?;
    site.assert_blocklist(&[]).await
}

/// kubernetes/kubernetes#120328: the attachment is deleted while the volume is mounted and written to.
async fn a_forced_detach_stops_the_writer_until_its_node_is_clean(site: &Site) -> Result<()> {
    site.provide("forced", "ReadWriteOnce").await?;
    site.request("forced", "a").await?;
    let (writer, old) = site.start_writer("forced").await?;
    site.map("forced", "a", old).await?;
    site.request("forced", "b").await?;
    site.shows("forced", "b", "attached to node a").await?;
    assert!(writer.exit_status().is_none());
    site.withdraw("forced", "a").await?;
    site.attached("forced", "b").await?;
    assert_eq!(site.access("forced").await?.fences[0].state, FenceState::Blocklisted);
    site.is_fenced_for_years(old).await?;
    assert!(!writer.exited().await?.success(), "{}", writer.log());

    // The volume is free again, but not for the fenced node.
    site.detach("forced", "b").await?;
    site.request("forced", "a").await?;
    site.shows("forced", "a", "node a is fenced").await?;
    assert_eq!(site.access("forced").await?.may_map(&"a".into()), Err(AccessRefusal::Fenced("a".into())));
    assert_eq!(site.columns("forced").await?, "|||Detached|a|");
    site.unmap("forced", "a").await?;
    site.attached("forced", "a").await?;
    eventually("the fence to go", async || site.access("forced").await?.fences.is_empty().then_some(()).context("no"))
        .await?;
    site.history_is("forced", &["fenced a", "unfenced a"]).await?;
    site.assert_blocklist(&[]).await
}

/// rook/rook#14832: node A is given up while no broker runs, and by then the image's watcher is another client.
async fn a_late_broker_fences_the_recorded_client_and_not_the_watcher(site: &Site) -> Result<()> {
    site.provide("late", "ReadWriteOnce").await?;
    site.request("late", "a").await?;
    site.map("late", "a", client(2)?).await?;
    site.brokers.iter().for_each(|broker| broker.kill());
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
    site.cluster.patch::<Node>("a", json!({"spec": {"taints": [taint]}})).await?;
    site.withdraw("late", "a").await?;
    site.request("late", "b").await?;
    let (watcher, _) = site.start_writer("late").await?;
    // Another client has broken the old one's lock meanwhile, which blocklists it for an hour.
    site.ceph.ceph(&["osd", "blocklist", "add", &client(2)?.to_string()]).await?;
    site.restart_brokers().await?;
    site.attached("late", "b").await?;
    site.is_fenced_for_years(client(2)?).await?;
    site.assert_blocklist(&[client(2)?]).await?;
    assert!(watcher.exit_status().is_none(), "{}", watcher.log());
    watcher.kill();

    // The fence outlives the volume, until its node is clean.
    site.cluster.delete::<NetworkVolume>("late").await?;
    site.detach("late", "b").await?;
    assert_eq!(site.access("late").await?.fences.len(), 1);
    site.unmap("late", "a").await?;
    site.cluster.gone::<NetworkVolume>("late").await?;
    site.history_is("late", &["fenced a", "unfenced a"]).await?;
    site.assert_blocklist(&[]).await
}

/// piraeusdatastore/piraeus-operator#536: the move ends in bounded time, or says what blocks it.
async fn a_silent_ceph_blocks_the_move_and_is_named(site: &Site) -> Result<()> {
    site.provide("silent", "ReadWriteOnce").await?;
    site.request("silent", "a").await?;
    site.map("silent", "a", client(3)?).await?;
    // It takes connections, and never says a word.
    let mute = std::net::TcpListener::bind("127.0.0.1:0")?;
    let monitors = site.ceph.config(Program::Broker).join("monitors");
    let real = std::fs::read(&monitors)?;
    std::fs::write(&monitors, mute.local_addr()?.to_string())?;
    site.withdraw("silent", "a").await?;
    site.request("silent", "b").await?;
    site.request("shared", "c").await?;
    site.attached("shared", "c").await?;
    site.shows("silent", "a", "Ceph does not answer").await?;
    site.shows("silent", "b", "Ceph does not answer").await?;
    let columns = site.columns("silent").await?;
    assert!(columns.starts_with("|||Fencing|a|fencing a: Ceph does not answer"), "{columns}");

    std::fs::write(&monitors, real)?;
    site.restart_brokers().await?;
    site.attached("silent", "b").await?;
    assert_eq!(site.columns("silent").await?, "b|ReadWrite|-|Attached|a|");
    site.history_is("silent", &["fenced a"]).await
}

/// The client is one that no broker has heard of: a killed broker's `ceph` command lives on, and would renew its fence.
async fn a_fence_is_renewed_and_outlasts_its_machine(site: &Site) -> Result<()> {
    let old = client(4)?;
    site.map("silent", "b", old).await?;
    site.brokers.iter().for_each(|broker| broker.kill());
    site.as_agent("silent", |access| {
        access.report_clients(&"b".into(), &boot("replacement"), &[]);
        access.confirm_blocklisted(old);
        Ok(())
    })
    .await?;
    // Its entry is missing, as if it had lapsed or been removed.
    site.assert_blocklist(&[client(3)?]).await?;
    site.restart_brokers().await?;
    eventually("the fence's renewal", async || site.is_fenced_for_years(old).await).await?;
    // Breaking the old client's lock blocklists it again, for an hour. Ceph keeps the entry that it has.
    site.ceph_commands_end().await?;
    site.ceph.ceph(&["osd", "blocklist", "add", &old.to_string()]).await?;
    site.is_fenced_for_years(old).await?;

    // With the volume gone, one node deleted and the other replaced, only Ceph's entries stay.
    site.detach("silent", "b").await?;
    site.cluster.delete::<Node>("a").await?;
    site.cluster.delete::<NetworkVolume>("silent").await?;
    site.cluster.gone::<NetworkVolume>("silent").await?;
    site.assert_blocklist(&[client(3)?, old]).await
}
