//! An RBD volume moves from a node that goes on writing to a second one.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_crds::{Mapping, NetworkVolume, NodeStorage};
use berth_e2e::{
    Ceph, Cluster, Program, Snapshots, fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, ClientAddress, Driver, Health};
use k8s_openapi::api::{
    core::v1::{Event, Node, PersistentVolumeClaim, Pod},
    storage::v1::{CSINode, VolumeAttachment},
};
use serde_json::{Value, json};

use crate::stage::{container, print_warnings};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Prints each record's number once it is synced, and each error.
const WRITER: &str = r"trap 'exit 0' TERM; n=0
while sleep 1; do
    printf '%015d\n' $n | dd of=/data/records bs=16 seek=$n conv=notrunc,fsync status=none && echo $n && n=$((n + 1))
done";

struct Scene {
    cluster: Cluster,
    ceph: Ceph,
    snapshots: Snapshots,
    old: VmNode,
    new: VmNode,
}

#[tokio::test]
async fn an_rbd_volume_moves_from_a_node_that_is_cut_off() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let began = Instant::now();
    let scene = Scene::start().await?;
    println!("two nodes and Ceph are ready after {:.0?}", began.elapsed());
    let outcome = async {
        let by_hand = scene.map_the_neighbour_by_hand().await?;
        let on_the_new_node = async {
            scene.an_unrecorded_writer_keeps_the_pod_out(&by_hand).await?;
            scene.a_reader_cannot_write().await
        };
        tokio::try_join!(scene.start_writers(), on_the_new_node)?;
        scene.a_claim_that_also_lists_readers_has_one_writer().await?;
        println!("ok after {:.0?}: two writers and a reader run", began.elapsed());
        scene.a_snapshot_restores_on_both_nodes().await?;
        println!("ok after {:.0?}: each restore has the records of one instant", began.elapsed());
        let fenced = scene.move_the_volume().await?;
        println!("ok after {:.0?}: only the old writer is shut out, and nothing synced is lost", began.elapsed());
        // Until it learns that its pod has gone, the old kubelet tries to grow the volume too. It gets to go first.
        scene.new.run("kill -STOP $(</run/kubelet.job)").await?;
        scene.grow_the_image().await?;
        scene.make_a_group_inside_the_neighbour().await?;
        scene.old_node_returns(fenced).await?;
        scene.only_the_nodes_own_group_is_a_pool().await?;
        scene.new.run("kill -CONT $(</run/kubelet.job)").await?;
        scene.grows().await?;
        scene.deleted_space_comes_back().await?;
        scene.detaches_cleanly().await?;
        println!(
            "ok after {:.0?}: the old node is unfenced; the volume grows, is trimmed and detaches",
            began.elapsed()
        );
        anyhow::Ok(())
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        print_warnings(&scene.cluster).await?;
    }
    outcome
}

impl Scene {
    async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        // Eviction looks pods up in an index that the node lifecycle controller makes.
        cluster.start_controller_manager_with(&["nodelifecycle", "taint-eviction-controller", "podgc"])?;
        let (ceph, snapshots) = (Ceph::start(cluster.sandbox.clone()).await?, Snapshots::start(&cluster).await?);
        for program in [Program::Provisioner, Program::Broker] {
            ceph.connect(program, cluster.service(program)?)?.spawn()?;
        }
        cluster.nats.start().await?;
        let mut driver = fixtures::csi_driver(Driver::Rbd, false);
        driver["spec"]["attachRequired"] = json!(true);
        cluster.apply(driver).await?;
        let mut class = fixtures::class("rbd", Driver::Rbd, json!({"pool": Ceph::POOL}));
        class["volumeBindingMode"] = json!("Immediate");
        class["allowVolumeExpansion"] = json!(true);
        class["mountOptions"] = json!(["noatime"]);
        let claims = [
            fixtures::claim("data", "rbd", "64Mi"),
            // The kubelet sends only the first.
            raw_claim("neighbour", &["ReadOnlyMany", "ReadWriteOnce"]),
            raw_claim("reader", &["ReadOnlyMany"]),
        ];
        cluster.create(class).await?;
        cluster.create_all(claims).await?;
        let boot = async |name, flags| {
            let node = cluster.boot_vm_node(name, &ceph.ports()).await?;
            node.start_kubelet().await?;
            node.start_rbd_agent(&ceph, &json!({"pools": []}), flags).await?;
            // A pod that came sooner would wait out the kubelet's backoff.
            eventually("the driver to be registered", async || {
                let drivers = cluster.get::<CSINode>(name).await?.spec.drivers;
                ensure!(drivers.iter().any(|driver| driver.name == Driver::Rbd.name()), "there are {drivers:?}");
                Ok(())
            })
            .await?;
            anyhow::Ok(node)
        };
        // The old node formats, and its discards are counted.
        let (old, new) = tokio::try_join!(boot("old", "--trim-interval 1h"), boot("new", "--trim-interval 5s"))?;
        Ok(Self { cluster, ceph, snapshots, old, new })
    }

    /// Returns the device, which is idle and so holds no lock. The image is then set to be mapped with encryption.
    async fn map_the_neighbour_by_hand(&self) -> Result<String> {
        let (image, files) = (self.image("neighbour").await?, self.ceph.config(Program::Agent));
        let login = "--conf=/dev/null --mon-host=$(<monitors) --id=$(<user) --keyfile=key";
        let map = format!("(cd {}; rbd {login} device map -o noudev,ms_mode=crc {image})", files.display());
        let device = self.new.run(&map).await?;
        self.ceph.rbd(&["config", "image", "set", &image, "rbd_default_map_options", "ms_mode=secure"]).await?;
        Ok(device)
    }

    async fn an_unrecorded_writer_keeps_the_pod_out(&self, device: &str) -> Result<()> {
        eventually("the old node to be refused the image", async || {
            let error = self.volume("neighbour").await?.status.unwrap_or_default().summary.error;
            ensure!(error.contains("still has the image"), "the error is {error:?}");
            Ok(())
        })
        .await?;
        let id = device.trim_start_matches("/dev/rbd");
        self.new.run(&format!("echo {id} > /sys/bus/rbd/remove_single_major")).await.map(drop)
    }

    async fn start_writers(&self) -> Result<()> {
        let mut writer = pod_on(&self.old, "writer", "data");
        container(&mut writer)["command"] = json!(["sh", "-c", WRITER]);
        let mut neighbour = raw_pod_on(&self.old, "neighbour");
        neighbour["spec"]["tolerations"] = tolerate_all();
        self.cluster.create_all([writer, neighbour]).await?;
        self.old.exec("neighbour", "echo before | dd of=/disk conv=fsync").await?;
        let mount = self.old.exec("writer", "grep ' /data ' /proc/mounts").await?;
        ensure!(mount.starts_with("/dev/rbd") && mount.contains("noatime"), "the mount is {mount}");
        let device = self.device_of("data").await?;
        let discards = self.old.run(&format!("awk '{{ print $12 }}' /sys/block/{device}/stat")).await?;
        ensure!(discards == "0", "formatting the image took {discards} discards");
        self.is_mapped_with(&self.old, "data", "ms_mode=prefer-crc").await?;
        self.is_mapped_with(&self.old, "neighbour", "ms_mode=secure").await
    }

    /// Kubernetes attaches such a claim to any number of nodes.
    async fn a_claim_that_also_lists_readers_has_one_writer(&self) -> Result<()> {
        let mut rival = raw_pod_on(&self.new, "neighbour");
        rival["metadata"]["name"] = json!("rival");
        self.cluster.create(rival).await?;
        eventually("the second node to be refused", async || {
            let attachments = json!(self.cluster.list::<VolumeAttachment>().await?).to_string();
            ensure!(attachments.contains("the volume is attached to node old"), "they are {attachments}");
            Ok(())
        })
        .await?;
        self.cluster.delete::<Pod>("rival").await
    }

    async fn a_reader_cannot_write(&self) -> Result<()> {
        self.cluster.create(raw_pod_on(&self.new, "reader")).await?;
        self.new.exec("reader", "dd if=/disk of=/dev/null count=1; ! echo x | dd of=/disk conv=fsync").await?;
        let flags = self.new.run("cat /sys/block/rbd*/ro").await?;
        ensure!(flags == "1", "the kernel's read-only flags are {flags:?}");
        Ok(())
    }

    async fn a_snapshot_restores_on_both_nodes(&self) -> Result<()> {
        let Self { cluster, snapshots, .. } = self;
        let synced = async |more_than| {
            let count = async || Some(self.writer_log().await?.0).filter(|it| *it > more_than).context("it has not");
            eventually("the writer to sync", count).await
        };
        let before = synced(0).await?;
        snapshots.take("data", "data").await?;
        snapshots.ready("data").await?;
        // One more may be on the volume, and not yet in the log.
        let last = self.writer_log().await?.0 + 1;
        synced(last).await?;
        let restore = async |node: &VmNode| {
            let name = &format!("on-{}", node.name);
            let claim = Snapshots::restore(fixtures::claim(name, "rbd", "96Mi"), "data");
            cluster.create_all([claim, pod_on(node, name, name)]).await?;
            let found =
                node.exec(name, &format!("echo $(($(stat -f -c '%b * %S' /{name}))) $(cat /{name}/records)")).await?;
            let numbers = found.split(' ').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
            let (size, records) = (numbers[0], &numbers[1..]);
            let is_whole = records.iter().copied().eq(0..records.len()) && (before..=last).contains(&records.len());
            ensure!(is_whole && size > 64 << 20, "there should be from {before} to {last} records: {found}");
            let volume = cluster.bound(name).await?;
            node.delete_pod(name).await?;
            cluster.delete::<PersistentVolumeClaim>(name).await?;
            node.gone::<NetworkVolume>(&volume).await
        };
        tokio::try_join!(restore(&self.old), restore(&self.new))?;
        snapshots.delete("data").await
    }

    /// Returns the old writer's client.
    async fn move_the_volume(&self) -> Result<ClientAddress> {
        let Self { cluster, ceph, old, new, .. } = self;
        let client = self.client_of("data").await?;
        ceph.ceph(&["config", "set", "global", "rbd_default_map_options", "ms_mode=crc"]).await?;
        old.cut_off(cluster.api_port()).await?;
        let before = self.writer_log().await?.0;
        eventually("the writer to go on while it is cut off", async || {
            ensure!(self.writer_log().await?.0 >= before + 2, "it has synced no more");
            Ok(())
        })
        .await?;

        // The node lifecycle controller would say the same after 50 s.
        let unreachable = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        cluster.patch_status::<Node>(&old.name, unreachable).await?;
        let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"});
        cluster.patch::<Node>(&old.name, json!({"spec": {"taints": [taint]}})).await?;
        let tainted = Instant::now();
        cluster.gone::<Pod>("writer").await?;
        println!("{:.1?} after the taint, Kubernetes has removed the pod", tainted.elapsed());
        let mut successor = pod_on(new, "successor", "data");
        successor["spec"]["tolerations"] = tolerate_all();
        cluster.create(successor).await?;
        eventually("the volume to be granted to the new node", async || {
            Ok(self.volume("data").await?.access().may_map(&new.name.as_str().into()).map(drop)?)
        })
        .await?;
        println!("{:.1?} after the taint, the volume is attached to the new node", tainted.elapsed());
        ensure!(ceph.blocklist().await?.contains(&client.to_string()), "it was granted without a fence");
        new.running("successor").await?;
        println!("{:.1?} after the taint, the pod runs there", tainted.elapsed());
        self.is_mapped_with(new, "data", "ms_mode=crc").await?;

        let synced = eventually("the old writer to be refused", async || {
            let (synced, errors) = self.writer_log().await?;
            ensure!(errors.contains("Input/output error"), "its errors are {errors:?}");
            Ok(synced)
        })
        .await?;
        let records = new.exec("successor", "cat /data/records; echo new | dd of=/data/mark conv=fsync").await?;
        let intact = records.lines().zip(0..).take_while(|(line, number)| line.parse() == Ok(*number)).count();
        ensure!(intact >= synced, "{synced} records were synced, but the volume has:\n{records}");
        println!("{synced} records were synced, and {intact} read back");
        ensure!(self.writer_log().await?.0 == synced, "the old writer has synced a record since the move");

        let write_and_read =
            "echo after | dd of=/disk seek=1 conv=fsync; dd if=/disk count=2 iflag=direct | tr -d '\\0'";
        let kept = old.exec("neighbour", write_and_read).await?;
        ensure!(kept == "before\nafter", "the neighbour reads {kept:?}");
        Ok(client)
    }

    /// As its tenant could, under the name of the node's own group.
    async fn make_a_group_inside_the_neighbour(&self) -> Result<()> {
        let own = self.old.attach_disk("own", Bytes::gib(1)).await?;
        for device in [format!("/dev/{}", self.device_of("neighbour").await?), own] {
            self.old.run(&format!("vgcreate --devices {device} data {device}")).await?;
        }
        Ok(())
    }

    async fn only_the_nodes_own_group_is_a_pool(&self) -> Result<()> {
        let pools = eventually("the node's pool", async || {
            let pools = self.cluster.get::<NodeStorage>(&self.old.name).await?.status.unwrap_or_default().pools;
            Some(pools).filter(|pools| !pools.is_empty()).context("it has none")
        })
        .await?;
        let is_own =
            matches!(&pools[..], [pool] if pool.health() == Health::Healthy && pool.size_bytes > Bytes::mib(900));
        ensure!(is_own, "the pools are {pools:?}");
        Ok(())
    }

    /// Its agent starts afresh, so it knows only what the kernel and the API say.
    async fn old_node_returns(&self, fenced: ClientAddress) -> Result<()> {
        let Self { cluster, ceph, old, .. } = self;
        let neighbour = self.client_of("neighbour").await?;
        old.stop(Program::Agent.name()).await?;
        ensure!(ceph.blocklist().await?.contains(&fenced.to_string()), "the fence went before the node was clean");
        old.reconnect(cluster.api_port()).await?;
        old.start_rbd_agent(ceph, &json!({"pools": [{"volumeGroupPattern": "data.*"}]}), "").await?;
        eventually("the fence to be lifted", async || {
            let fences = self.volume("data").await?.access().fences.clone();
            ensure!(fences.is_empty(), "there is still {fences:?}");
            Ok(())
        })
        .await?;
        ensure!(!ceph.blocklist().await?.contains(&fenced.to_string()), "Ceph still has the fence");
        let clients = old.run("cat /sys/bus/rbd/devices/*/client_addr").await?;
        ensure!(clients == neighbour.to_string(), "the old node's clients are {clients:?}");
        Ok(())
    }

    async fn grow_the_image(&self) -> Result<()> {
        let larger = json!({"spec": {"resources": {"requests": {"storage": "256Mi"}}}});
        self.cluster.patch::<PersistentVolumeClaim>("data", larger).await?;
        eventually("the image to grow", async || {
            let status = self.cluster.get::<PersistentVolumeClaim>("data").await?.status;
            let stage = status.and_then(|status| status.allocated_resource_statuses?.remove("storage"));
            ensure!(stage.as_deref() == Some("NodeResizePending"), "the claim is at {stage:?}");
            Ok(())
        })
        .await
    }

    async fn grows(&self) -> Result<()> {
        let Self { cluster, new, .. } = self;
        let events = cluster.list::<Event>().await?;
        let final_answer = events.into_iter().filter_map(|event| event.message).find(|it| it.contains("OutOfRange"));
        ensure!(final_answer.is_none(), "the old node has called the growth off: {final_answer:?}");
        eventually("the kubelet to grow the filesystem", async || {
            let status = cluster.get::<PersistentVolumeClaim>("data").await?.status.unwrap_or_default();
            ensure!(status.capacity.as_ref().is_some_and(|it| it["storage"].0 == "256Mi"), "the claim has {status:?}");
            Ok(())
        })
        .await?;
        let mib: u32 = new.exec("successor", "df -Pm /data | awk 'END { print $2 }'").await?.parse()?;
        ensure!(mib > 200, "the filesystem has {mib} MiB");
        Ok(())
    }

    async fn deleted_space_comes_back(&self) -> Result<()> {
        let image = self.image("data").await?;
        let used = async || {
            let usage: Value =
                serde_json::from_str(&self.ceph.rbd(&["du", "--exact", "--format=json", &image]).await?)?;
            usage["images"][0]["used_size"].as_u64().map(Bytes::new).context("there is no figure")
        };
        self.new.exec("successor", "dd if=/dev/zero of=/data/scratch bs=1M count=20 conv=fsync").await?;
        let written = used().await?;
        self.new.exec("successor", "rm /data/scratch; sync").await?;
        eventually("the image to give the space back", async || {
            let left = used().await?;
            ensure!(left + Bytes::mib(12) <= written, "it used {written}, and now uses {left}");
            Ok(())
        })
        .await
    }

    async fn detaches_cleanly(&self) -> Result<()> {
        let new = &self.new;
        let client = self.client_of("data").await?;
        new.delete_pod("successor").await?;
        let access = eventually("the volume to be detached", async || {
            Some(self.volume("data").await?.access().clone()).filter(|it| it.grants.is_empty()).context("it is granted")
        })
        .await?;
        ensure!(access.fences.iter().all(|fence| fence.client != client), "a clean detach was fenced");
        let clients = new.run("cat /sys/bus/rbd/devices/*/client_addr").await?;
        ensure!(!clients.contains(&client.to_string()), "the volume is still mapped");
        Ok(())
    }

    /// How many records the old writer has synced, and its errors.
    async fn writer_log(&self) -> Result<(usize, String)> {
        let log = self.old.run("cut -d ' ' -f 4- /var/log/pods/default_writer_*/*/*.log").await?;
        let (synced, errors): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.parse::<usize>().is_ok());
        Ok((synced.len(), errors.join("\n")))
    }

    async fn volume(&self, claim: &str) -> Result<NetworkVolume> {
        self.cluster.get(&self.cluster.bound(claim).await?).await
    }

    async fn image(&self, claim: &str) -> Result<String> {
        Ok(format!("{}/{}", Ceph::POOL, self.cluster.bound(claim).await?))
    }

    /// Such as `rbd0`.
    async fn device_of(&self, claim: &str) -> Result<String> {
        Ok(self.mapping_of(claim).await?.device.trim_start_matches("/dev/").into())
    }

    async fn is_mapped_with(&self, node: &VmNode, claim: &str, option: &str) -> Result<()> {
        let options = node.run(&format!("cat /sys/block/{}/device/config_info", self.device_of(claim).await?)).await?;
        ensure!(options.split([' ', ',']).any(|given| given == option), "{claim} is mapped with {options}");
        Ok(())
    }

    async fn client_of(&self, claim: &str) -> Result<ClientAddress> {
        Ok(self.mapping_of(claim).await?.client)
    }

    async fn mapping_of(&self, claim: &str) -> Result<Mapping> {
        let volume = self.volume(claim).await?;
        volume.access().grants.iter().find_map(|grant| grant.mapping.clone()).context("none is recorded")
    }
}

fn raw_claim(name: &str, access_modes: &[&str]) -> Value {
    let mut claim = fixtures::claim(name, "rbd", "16Mi");
    claim["spec"]["volumeMode"] = json!("Block");
    claim["spec"]["accessModes"] = json!(access_modes);
    claim
}

/// By default a pod is evicted five minutes after its kubelet falls silent.
fn tolerate_all() -> Value {
    json!([{"operator": "Exists"}])
}

fn pod_on(node: &VmNode, name: &str, claim: &str) -> Value {
    let mut pod = VmNode::pod(name, &[claim]);
    pod["spec"]["nodeName"] = json!(node.name);
    pod
}

/// It has the claim of its name as `/disk`.
fn raw_pod_on(node: &VmNode, name: &str) -> Value {
    let mut pod = pod_on(node, name, name);
    container(&mut pod)["volumeMounts"] = json!([]);
    container(&mut pod)["volumeDevices"] = json!([{"name": "v0", "devicePath": "/disk"}]);
    pod
}
