//! A pod that keeps writing moves between two guests, with a volume of each kind and two that were imported.
//! Then snapshots are taken under it, and restored on both.
//!
//! No TopoLVM or OpenEBS runs. Their logical volumes and PVs are named as those drivers name them.

mod snapshots;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, MovePhase, VolumeMove};
use berth_e2e::{
    Cluster, Port, Program, Scheduler, Snapshots, fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, Driver};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::stage::{container, print_warnings};

/// Each a claim, its class, and whether it is a raw device.
const OWN: [(&str, &str, bool); 5] = [
    ("thick", "thick", false),
    ("thin-raw", "thin", true),
    ("image", "image", false),
    ("image-raw", "image", true),
    ("directory", "directory", false),
];
const IMPORTED: [(&str, &str, bool); 2] = [("topolvm", "thick", true), ("openebs", "thin", false)];
const BEFORE: &str = "before  import \n";

/// Record N is at byte 16 * N of each volume. Its number joins the list once all of them have synced it.
const WRITER: &str = r#"trap 'sleep 3; exit 0' TERM; n=$(($(wc -l </synced/list) + 1))
while sleep 0.5; do
    for file in $FILES; do
        printf '%015d\n' $n | dd of=$file bs=16 seek=$n conv=notrunc,fsync status=none || exit
    done
    echo $n >>/synced/list; n=$((n + 1))
done"#;

struct Scene {
    cluster: Cluster,
    nodes: [VmNode; 2],
    agents: [berth_e2e::Process; 2],
    snapshots: Snapshots,
    /// Both guests see it.
    synced: PathBuf,
}

#[tokio::test]
async fn a_pod_that_writes_is_moved_and_its_snapshots_are_restored() -> Result<()> {
    let _turn = berth_e2e::take_turn().await;
    let (began, ports) = (Instant::now(), [Port::reserve()?, Port::reserve()?]);
    let scene = Scene::start(ports.each_ref().map(Port::number)).await?;
    println!("two nodes are ready after {:.0?}", began.elapsed());
    let outcome = async {
        tokio::try_join!(scene.make_own(), scene.import())?;
        println!("ok after {:.0?}: TopoLVM's and OpenEBS's volumes are imported", began.elapsed());
        scene.start_writer().await?;
        if berth_e2e::is_chosen("moves") {
            scene.a_late_cancellation_returns_to_the_source().await?;
            println!("ok after {:.0?}: a cancelled move has lost nothing", began.elapsed());
            for node in scene.nodes.iter().rev() {
                scene.carry_out(&node.name, "thick", json!({"node": node.name})).await?;
                scene.has_every_record(node).await?;
                println!("ok after {:.0?}: every synced record is on {}", began.elapsed(), node.name);
            }
            scene.nothing_is_left_behind().await?;
        }
        if berth_e2e::is_chosen("snapshots") {
            scene.snapshots_restore_on_both_nodes(began).await?;
            println!("ok after {:.0?}: each restore has the records of one instant", began.elapsed());
            scene.a_crash_leaves_nothing_frozen().await?;
            println!("ok after {:.0?}: a new agent thaws what was left frozen", began.elapsed());
        }
        anyhow::Ok(())
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        print_warnings(&scene.cluster).await?;
    }
    outcome
}

fn file((claim, _, is_raw): &(&str, &str, bool)) -> String {
    if *is_raw { format!("/dev/{claim}") } else { format!("/{claim}/records") }
}

fn claim((name, class, is_raw): (&str, &str, bool)) -> Value {
    if is_raw { fixtures::raw_claim(name, class, "8Mi") } else { fixtures::claim(name, class, "8Mi") }
}

fn pod_with(name: &str, volumes: &[(&str, &str, bool)]) -> Value {
    let mut pod = VmNode::pod(name, &Vec::from_iter(volumes.iter().map(|it| it.0)));
    let (mut mounts, mut devices) = (Vec::new(), Vec::new());
    for (index, volume) in volumes.iter().enumerate() {
        match volume {
            (_, _, true) => devices.push(json!({"name": format!("v{index}"), "devicePath": file(volume)})),
            (claim, ..) => mounts.push(json!({"name": format!("v{index}"), "mountPath": format!("/{claim}")})),
        }
    }
    let main = container(&mut pod);
    (main["volumeMounts"], main["volumeDevices"]) = (json!(mounts), json!(devices));
    pod
}

fn pools() -> Value {
    json!({"pools": [
        {"volumeGroup": "vg"},
        {"thinPool": "vg/pool", "overcommit": 20},
        {"name": "image", "directory": "/srv/image"},
        {"name": "directory", "directory": "/srv/directory", "layout": "directory"},
    ]})
}

impl Scene {
    async fn start([one, other]: [u16; 2]) -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager_with(&["replicaset"])?;
        let snapshots = Snapshots::start(&cluster).await?;
        let boot = async |name, own, peer| {
            let node = cluster.boot_vm_node(name, &[peer]).await?;
            node.serve(own).await?;
            let disk = node.attach_disk("disk", Bytes::mib(640)).await?;
            let script = format!("mkdir -p /srv/{{image,directory}}; vgcreate vg {disk}; lvcreate -T -L 256m vg/pool");
            tokio::try_join!(node.start_kubelet(), node.run(&script))?;
            let agent = node.start_agent_with(&pools(), &format!("--copy-host 10.0.2.100 --copy-port {own}")).await?;
            anyhow::Ok((node, agent))
        };
        let ((a, of_a), (b, of_b)) = tokio::try_join!(boot("a", one, other), boot("b", other, one))?;
        // An emulated processor takes minutes for what is done in seconds elsewhere.
        let flags = ["--plan-wait=100ms", "--move-downtime-patience=10m"];
        cluster.service(Program::Provisioner)?.args(flags).start().await?;
        cluster.start_scheduler(Scheduler::stock()).await?;
        let classes = [("thick", "vg"), ("thin", "vg/pool"), ("image", "image"), ("directory", "directory")];
        let kind = |name| if ["thick", "thin"].contains(&name) { name } else { "directory" };
        let class = |(name, pool)| fixtures::class(name, Driver::Local, json!({"pools": pool, "poolKind": kind(name)}));
        cluster.create_all(classes.map(class)).await?;
        for node in ["a", "b"] {
            eventually("the pools to be reported", async || {
                ensure!(cluster.get::<berth_crds::NodeStorage>(node).await?.pools()?.len() == classes.len());
                Ok(())
            })
            .await?;
        }
        fs::set_permissions(cluster.sandbox.directory("synced")?, Permissions::from_mode(0o755))?;
        let synced = cluster.sandbox.write("synced/list", "")?;
        fs::set_permissions(&synced, Permissions::from_mode(0o666))?;
        Ok(Self { cluster, nodes: [a, b], agents: [of_a, of_b], snapshots, synced })
    }

    async fn make_own(&self) -> Result<()> {
        let on_a = |mut claim: Value| {
            claim["metadata"]["annotations"] = json!({berth_model::keys::SELECTED_NODE: "a"});
            claim
        };
        self.cluster.create_all(OWN.map(claim).map(on_a)).await?;
        eventually("the volumes to be made", async || try_join_all(OWN.map(|it| self.cluster.bound(it.0))).await)
            .await?;
        Ok(())
    }

    async fn import(&self) -> Result<()> {
        const TOPOLVM_LV: &str = "5f0c8a52-7d1e-4a36-9c41-0b6f3e2d9a17";
        let (cluster, [topolvm, openebs]) = (&self.cluster, [Driver::TopoLvm, Driver::OpenEbsLvm].map(Driver::name));
        let keys = ["topology.topolvm.io/node", "openebs.io/nodename"];
        cluster.patch::<Node>("a", json!({"metadata": {"labels": {keys[0]: "a", keys[1]: "a"}}})).await?;
        let source = |_: &str| json!({"csi": {"driver": topolvm, "volumeHandle": TOPOLVM_LV}});
        cluster.provision_as(topolvm, (keys[0], "a"), claim(("topolvm", "topolvm", true)), source).await?;
        let attributes = json!({"openebs.io/volgroup": "vg"});
        let source = |pv: &str| json!({"csi": {"driver": openebs, "volumeHandle": pv, "fsType": "ext4", "volumeAttributes": attributes}});
        let lv = cluster.provision_as(openebs, (keys[1], "a"), claim(("openebs", "openebs", false)), source).await?;
        self.nodes[0]
            .run(&format!(
                "mkdir /tmp/files; printf '{BEFORE}' >/tmp/files/records
                 lvcreate -L 8m -n {TOPOLVM_LV} vg; dd if=/tmp/files/records of=/dev/vg/{TOPOLVM_LV} conv=fsync
                 lvcreate -T -V 8m -n {lv} vg/pool; mkfs.ext4 -d /tmp/files /dev/vg/{lv}"
            ))
            .await?;
        try_join_all(
            IMPORTED.map(|(claim, class, _)| self.carry_out(claim, claim, json!({"import": true, "class": class}))),
        )
        .await?;
        let names = self.nodes[0].run("lvs --noheadings --options lv_name vg").await?;
        let is_erasable = |name: &str| [TOPOLVM_LV, &lv].contains(&name);
        ensure!(!names.split_whitespace().any(is_erasable), "the old drivers could still erase one of {names}");
        Ok(())
    }

    async fn start_writer(&self) -> Result<()> {
        let all = [&OWN[..], &IMPORTED].concat();
        let mut pod = pod_with("db", &all);
        let synced = json!({"name": "synced", "hostPath": {"path": self.synced.parent()}});
        pod["spec"]["volumes"].as_array_mut().context("the pod has no volumes")?.push(synced);
        let main = container(&mut pod);
        main["volumeMounts"]
            .as_array_mut()
            .context("no mounts")?
            .push(json!({"name": "synced", "mountPath": "/synced"}));
        main["env"] = json!([{"name": "FILES", "value": Vec::from_iter(all.iter().map(file)).join(" ")}]);
        main["command"] = json!(["sh", "-c", WRITER]);
        // Its successor is on the source before the pod has ended, so the kubelet never unstages the volumes.
        let labels = json!({"app": "db"});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}});
        self.cluster
            .create(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": pod["metadata"], "spec": spec}))
            .await?;
        self.writes().await.map(drop)
    }

    /// Waits for one more record, and returns how many are synced.
    async fn writes(&self) -> Result<usize> {
        let count = || anyhow::Ok(fs::read_to_string(&self.synced)?.lines().count());
        let before = count()?;
        eventually("the pod to write", async || Some(count()?).filter(|now| *now > before).context("it does not")).await
    }

    async fn begin(&self, name: &str, claim: &str, mut spec: Value) -> Result<()> {
        spec["claim"] = json!({"namespace": "default", "name": claim});
        let object =
            json!({"apiVersion": "berth.storage/v1", "kind": "VolumeMove", "metadata": {"name": name}, "spec": spec});
        self.cluster.create(object).await.map(drop)
    }

    async fn pod(&self) -> Result<Pod> {
        let mut pods = self.cluster.list::<Pod>().await?.into_iter();
        pods.find(|pod| berth_k8s::pod::phase(pod) == Some("Running")).context("no pod runs")
    }

    /// The target's agent hangs in the final pass, when the source has been unstaged under the pod's successor.
    async fn a_late_cancellation_returns_to_the_source(&self) -> Result<()> {
        let (cluster, [a, b]) = (&self.cluster, &self.nodes);
        let pod = eventually("the pod to run", async || self.pod().await).await?.name_any();
        cluster.patch::<Pod>(&pod, json!({"metadata": {"finalizers": ["example.com/slow"]}})).await?;
        self.begin("cancelled", "thick", json!({"node": "b"})).await?;
        eventually("the pod to be evicted", async || {
            cluster.get::<Pod>(&pod).await?.metadata.deletion_timestamp.context("it is not")
        })
        .await?;
        b.run("kill -STOP $(</run/node-agent.job)").await?;
        cluster.patch::<Pod>(&pod, json!({"metadata": {"finalizers": null}})).await?;
        let marks = "find /var/lib/kubelet/plugins -name .berth-unstaged | wc -l";
        eventually("the agent to unstage the volumes", async || {
            let count = a.run(marks).await?;
            ensure!(count.parse::<usize>()? == OWN.len() + IMPORTED.len(), "it has {count}");
            Ok(())
        })
        .await?;
        cluster.delete::<VolumeMove>("cancelled").await?;
        b.run("kill -CONT $(</run/node-agent.job)").await?;
        self.has_every_record(a).await
    }

    async fn carry_out(&self, name: &str, claim: &str, spec: Value) -> Result<()> {
        self.begin(name, claim, spec).await?;
        let mut status = berth_crds::VolumeMoveStatus::default();
        while !status.phase.is_over() {
            status = eventually(&format!("move {name} to go on"), async || {
                let now = self.cluster.get::<VolumeMove>(name).await?.status.unwrap_or_default();
                ensure!(now.phase != status.phase, "it is {now:?}");
                Ok(now)
            })
            .await?;
            println!("  {name}: {:?}: {}", status.phase, status.message);
        }
        ensure!(status.phase == MovePhase::Succeeded, "the move is {status:?}");
        Ok(())
    }

    async fn has_every_record(&self, node: &VmNode) -> Result<()> {
        let count = self.writes().await?;
        let pod = eventually("the pod to run", async || self.pod().await).await?;
        ensure!(berth_k8s::pod::node(&pod) == Some(&node.name), "the pod is not on {}", node.name);
        let records = String::from_iter((1..=count).map(|number| format!("{number:015}\n")));
        let read = |(volume, skipped): (&(&str, &str, bool), usize)| {
            format!("dd if={} bs=16 skip={skipped} count={} status=none\n", file(volume), count + 1 - skipped)
        };
        let volumes = OWN.iter().map(|it| (it, 1)).chain(IMPORTED.iter().map(|it| (it, 0)));
        let found = node.exec(&pod.name_any(), &String::from_iter(volumes.map(read))).await?;
        let wanted = records.repeat(OWN.len()) + &format!("{BEFORE}{records}").repeat(IMPORTED.len());
        ensure!(found == wanted.trim_end(), "of {count} records on each volume, there are:\n{found}");
        Ok(())
    }

    async fn nothing_is_left_behind(&self) -> Result<()> {
        eventually("the copies and snapshots to be gone", async || {
            ensure!(self.cluster.list::<LocalVolume>().await?.len() == OWN.len() + IMPORTED.len(), "a copy is left");
            let list = "lvs --noheadings --options lv_name vg; find /srv/*/{volumes,records} -mindepth 1 -maxdepth 1";
            let (here, there) = tokio::try_join!(self.nodes[0].run(list), self.nodes[1].run(list))?;
            ensure!(there == "pool" && !here.contains(".base-"), "the nodes have {here} and {there}");
            Ok(())
        })
        .await?;
        // A thin volume would still move whole, only slowly.
        let logs = String::from_iter(self.agents.iter().map(berth_e2e::Process::log));
        let failure = logs.lines().find(|line| line.contains("cannot tell what has changed"));
        ensure!(failure.is_none(), "an agent said {failure:?}");
        Ok(())
    }
}
