use anyhow::{Context, Result, ensure};
use berth_crds::{NodeStorage, PoolStatus};
use berth_e2e::{
    Cluster, Program, Scheduler, fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

/// Each has a class of its name.
pub const FILESYSTEMS: [&str; 6] = ["thick-ext4", "thick-xfs", "thin-ext4", "thin-xfs", "dir-ext4", "dir-xfs"];

/// What LVM keeps of a disk for itself, rounded up to an extent.
const LVM_HEADER: Bytes = Bytes::mib(4);

/// One node with its agent, and all of Berth's services behind the real scheduler.
pub struct Stage {
    pub cluster: Cluster,
    pub node: VmNode,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let node = cluster.boot_vm_node("vm", &[]).await?;
        let stage = Self { cluster, node };
        tokio::try_join!(stage.node.start_kubelet(), stage.prepare_disks(), stage.start_services())?;
        stage.start_agent().await?;
        eventually("the agent to report its pools", async || stage.pool("main").await).await?;
        Ok(stage)
    }

    async fn prepare_disks(&self) -> Result<()> {
        let mut script = String::new();
        for (disk, gib, prepare) in [
            ("main", 8, "vgcreate main $disk"),
            ("sparse", 4, "vgcreate sparse $disk; lvcreate --type thin-pool --size 2g --name pool sparse"),
            ("ten", 10, "vgcreate tight10 $disk"),
            ("six", 6, "vgcreate tight6 $disk"),
            ("doomed", 1, "vgcreate fragile $disk"),
            ("survivor", 1, "vgextend fragile $disk"),
            ("used", 1, "vgcreate used $disk"),
            ("xfs", 2, "mkfs.xfs $disk; mount --mkdir -o prjquota $disk /mnt/xfs"),
            ("ext4", 2, "mkfs.ext4 $disk; mount --mkdir $disk /mnt/ext4"),
        ] {
            let device = self.node.attach_disk(disk, Bytes::gib(gib) + LVM_HEADER).await?;
            script += &format!("disk={device}; {prepare}\n");
        }
        self.node.run(&script).await.map(drop)
    }

    async fn start_services(&self) -> Result<()> {
        let programs = [Program::Collector, Program::Ranker, Program::Provisioner, Program::Gateway];
        let [.., gateway] = self.cluster.start_services(programs).await?;
        self.cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
        let fs_type = "csi.storage.k8s.io/fstype";
        let classes = [
            ("thick-ext4", json!({"pools": "main"})),
            ("thick-xfs", json!({"pools": "main", fs_type: "xfs"})),
            ("thin-ext4", json!({"poolKind": "thin", fs_type: "ext4"})),
            ("thin-xfs", json!({"poolKind": "thin", fs_type: "xfs"})),
            ("dir-ext4", json!({"pools": "on-ext4"})),
            ("dir-xfs", json!({"pools": "on-xfs"})),
            ("tight", json!({"poolPattern": "tight.*"})),
            ("fragile", json!({"pools": "fragile"})),
            ("used", json!({"pools": "used"})),
        ];
        let class = |(name, parameters)| {
            let mut class = fixtures::class(name, Driver::Local, parameters);
            class["allowVolumeExpansion"] = json!(true);
            class
        };
        self.cluster.create_all(classes.map(class)).await
    }

    pub async fn start_agent(&self) -> Result<()> {
        let pools = json!([
            {"volumeGroup": "main"},
            {"volumeGroupPattern": "tight[0-9]+|fragile|used"},
            {"thinPool": "sparse/pool", "overcommit": 2},
            {"name": "on-xfs", "directory": "/mnt/xfs"},
            {"name": "on-ext4", "directory": "/mnt/ext4"},
        ]);
        self.node.start_agent(&json!({"pools": pools})).await.map(drop)
    }

    /// Creates a claim, and a pod of the same name that mounts it.
    pub async fn start_pod(&self, name: &str, class: &str, size: &str) -> Result<()> {
        self.cluster.create_all([fixtures::claim(name, class, size), VmNode::pod(name, &[name])]).await
    }

    pub async fn pool(&self, name: &str) -> Result<PoolStatus> {
        let pools = self.cluster.get::<NodeStorage>(&self.node.name).await?.status.unwrap_or_default().pools;
        pools.into_iter().find(|pool| pool.name.as_str() == name).with_context(|| format!("there is no pool {name}"))
    }

    /// Some columns of LVM's report on one logical volume.
    pub async fn logical_volume(&self, name: &str, columns: &str) -> Result<String> {
        let format = "--noheadings --units m --separator ,";
        self.node.run(&format!("lvs {format} --options {columns} --select lv_name={name}")).await
    }

    /// Waits for an event with this reason on the object, and returns its message.
    pub async fn event(&self, object: &str, reason: &str) -> Result<String> {
        eventually(&format!("the event {reason} on {object}"), async || {
            let is_wanted = |event: &Event| {
                event.involved_object.name.as_deref() == Some(object) && event.reason.as_deref() == Some(reason)
            };
            self.cluster.list().await?.into_iter().find(is_wanted).and_then(|event| event.message).context("none came")
        })
        .await
    }

    /// Fails unless the script fails in the pod with this message.
    pub async fn refused(&self, pod: &str, script: &str, message: &str) -> Result<()> {
        let said = self.node.exec(pod, &format!("if {script} 2>&1; then exit 1; fi")).await?;
        ensure!(said.contains(message), "`{script}` said {said:?}");
        Ok(())
    }
}

pub async fn print_warnings(cluster: &Cluster) -> Result<()> {
    for event in cluster.list::<Event>().await? {
        if event.type_.as_deref() == Some("Warning") {
            println!("{}: {}", event.involved_object.name.unwrap_or_default(), event.message.unwrap_or_default());
        }
    }
    Ok(())
}

pub fn container(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}
