//! The chart's node agent, as a pod from the built image under a real kubelet.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, NodeStorage};
use berth_e2e::{
    Cluster, Logs, NAMESPACE, Program, Sandbox, Scheduler, fixtures,
    helm::Release,
    image::{Target, docker},
    take_turn,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, keys};
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

/// Each is a claim, a class and a mount point.
const VOLUMES: [&str; 3] = ["thick", "thin", "directory"];

/// Moved off the guest's path, so that only the image's can serve.
const GUEST_TOOLS: &str = "lvm mke2fs mkfs.xfs blkid e2fsck pdata_tools xfs_quota";

#[tokio::test]
async fn the_charts_agent_mounts_volumes_for_another_pod() -> Result<()> {
    let _turn = take_turn().await;
    let image = Target::NodeAgent.build()?;
    let cluster = Cluster::start_with_pod_tokens(Arc::new(Sandbox::new(Logs::Tails)?)).await?;
    cluster.start_controller_manager_with(&["daemonset", "serviceaccount", "root-ca-cert-publisher"])?;
    let node = cluster.boot_vm_node("vm", &[]).await?;
    let stage = Stage { cluster, node, began: Instant::now() };
    let outcome = stage.play(&image).await;
    if outcome.is_err() {
        stage.print_evidence().await?;
    }
    outcome
}

struct Stage {
    cluster: Cluster,
    node: VmNode,
    began: Instant,
}

impl Stage {
    async fn play(&self, image: &str) -> Result<()> {
        let Self { cluster, node, .. } = self;
        self.prepare_node(image).await?;
        self.report("the node has the image");
        self.install(image).await?;
        let first_agent = self.ready_agent(None).await?;
        self.report("the agent is ready");
        self.check_identity(&first_agent).await?;

        let claims = VOLUMES.map(|name| fixtures::claim(name, name, "320Mi"));
        cluster.create_all(claims.into_iter().chain([VmNode::pod("writer", &VOLUMES)])).await?;
        node.exec("writer", &for_each_volume("echo before >/$volume/file")).await?;
        self.check_mounts("writer").await?;
        self.report("the volumes are mounted");

        self.agents().delete(&first_agent.name_any(), &Default::default()).await?;
        self.ready_agent(Some(&first_agent)).await?;
        node.exec("writer", &for_each_volume("echo after >>/$volume/file")).await?;
        self.report("the agent has been replaced");

        // The new agent unmounts what the old one mounted, and mounts it again.
        node.delete_pod("writer").await?;
        self.wait_for_unmounts().await?;
        cluster.create(VmNode::pod("reader", &VOLUMES)).await?;
        for volume in VOLUMES {
            assert_eq!(node.exec("reader", &format!("cat /{volume}/file")).await?, "before\nafter", "in {volume}");
        }
        self.report("another pod has read the data");

        self.erase("reader").await?;
        self.report("the volumes are erased");
        Ok(())
    }

    /// Leaves the guest as a host that runs udev and has just booted: no volume is active, and no thin target loaded.
    async fn prepare_node(&self, image: &str) -> Result<()> {
        let node = &self.node;
        let archive = node.home().join("agent.tar").display().to_string();
        docker(["save", "--output", &archive, image])?;
        let disk = node.attach_disk("data", Bytes::gib(2)).await?;
        let prepare = format!(
            "vgcreate data {disk}
            lvcreate --type thin-pool --size 512m --name pool data
            vgchange --activate n data
            modprobe --remove dm_thin_pool
            mkdir /set-aside
            for tool in {GUEST_TOOLS}; do mv /usr/sbin/$tool /set-aside/; done"
        );
        tokio::try_join!(node.start_kubelet(), node.run(&prepare))?;
        node.start("udevd", "/lib/systemd/systemd-udevd --resolve-names=never")?;
        node.run(&format!("ctr --namespace k8s.io images import {archive}")).await?;
        eventually("udevd to answer", async || node.run("udevadm control --ping").await).await.map(drop)
    }

    /// Only the agent runs as a pod. The guest has no network for the others, so they run beside the control plane.
    async fn install(&self, image: &str) -> Result<()> {
        let (repository, tag) = image.rsplit_once(':').context("the image has no tag")?;
        let values = json!({
            "nodeSelector": {"matches": "no-node"},
            "webhook": {"enabled": false},
            "agent": {
                "image": {"repository": repository, "tag": tag},
                "hostNetwork": true,
                "extraEnv": [
                    {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
                    {"name": "KUBERNETES_SERVICE_PORT", "value": self.cluster.api_port().to_string()},
                ],
                "pools": [
                    {"volumeGroup": "data"},
                    {"thinPool": "data/pool"},
                    {"name": "directory", "directory": "/var/lib/berth"},
                ],
            },
            "storageClasses": {
                "thick": {"parameters": {"pools": "data"}},
                "thin": {"parameters": {"pools": "data/pool", "csi.storage.k8s.io/fstype": "xfs"}},
                "directory": {"parameters": {"pools": "directory"}},
            },
        });
        Release::new("berth", NAMESPACE).values(values).install(&self.cluster).await?;
        let programs = [Program::Collector, Program::Ranker, Program::Provisioner, Program::Gateway];
        let [.., gateway] = self.cluster.start_services(programs).await?;
        self.cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await.map(drop)
    }

    fn agents(&self) -> Api<Pod> {
        Api::namespaced(self.cluster.client(), NAMESPACE)
    }

    /// Waits for a pod of the DaemonSet, other than `former`, to pass its readiness probe.
    async fn ready_agent(&self, former: Option<&Pod>) -> Result<Pod> {
        let selector = ListParams::default().labels("app.kubernetes.io/component=node-agent");
        eventually("the agent's pod to be ready", async || {
            let mut pods = self.agents().list(&selector).await?.into_iter();
            let pod = pods.find(|pod| pod.uid() != former.and_then(Pod::uid)).context("there is none")?;
            let containers = pod.status.clone().and_then(|status| status.container_statuses).unwrap_or_default();
            ensure!(containers.first().is_some_and(|agent| agent.ready), "its containers are {containers:?}");
            Ok(pod)
        })
        .await
    }

    /// With the token in its pod, the agent has written its own objects, and the policy refuses it another node's.
    async fn check_identity(&self, agent: &Pod) -> Result<()> {
        let pools = self.cluster.get::<NodeStorage>("vm").await?.status.unwrap_or_default().pools;
        assert_eq!(pools.len(), VOLUMES.len(), "{pools:?}");
        eventually("the agent to label its node", async || {
            self.cluster.get::<Node>("vm").await?.labels().get(keys::NODE_TOPOLOGY).map(drop).context("it has not")
        })
        .await?;

        let uid = agent.uid().context("the pod has no UID")?;
        let token = self.node.run(&format!("cat /var/lib/kubelet/pods/{uid}/volumes/*projected/*/token")).await?;
        let kubeconfig = kube::config::Kubeconfig::read_from(self.cluster.kubeconfig())?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.auth_info.token = Some(token.into());
        let as_agent = Api::<NodeStorage>::all(config.try_into()?);
        let anothers = NodeStorage::new("another", Default::default());
        let refusal = as_agent.create(&Default::default(), &anothers).await.err().context("the policy allowed it")?;
        assert!(refusal.to_string().contains("an agent may write only its own NodeStorage"), "{refusal}");
        Ok(())
    }

    async fn check_mounts(&self, pod: &str) -> Result<()> {
        let mounts = self.node.exec(pod, "cat /proc/self/mountinfo").await?;
        for (volume, source) in [
            ("thick", " - ext4 /dev/mapper/data-"),
            ("thin", " - xfs /dev/mapper/data-"),
            ("directory", " - ext4 /dev/loop"),
        ] {
            let is_wanted = |line: &str| line.contains(&format!(" /{volume} ")) && line.contains(source);
            ensure!(mounts.lines().any(is_wanted), "/{volume} is not from{source}:\n{mounts}");
        }
        ensure!(
            self.node.run("ls /run/udev/rules.d").await?.contains("berth.rules"),
            "the host's udev has no rules of Berth's"
        );
        let script = "test $(grep --files-with-matches DM_NAME=data-pvc /run/udev/data/b* | wc --lines) = 2";
        eventually("the guest's udev to know both logical volumes", async || self.node.run(script).await.map(drop))
            .await
    }

    async fn wait_for_unmounts(&self) -> Result<()> {
        let script = "! grep kubernetes.io/csi /proc/self/mountinfo";
        eventually("the volumes to be unmounted", async || self.node.run(script).await.map(drop)).await
    }

    async fn erase(&self, pod: &str) -> Result<()> {
        self.node.delete_pod(pod).await?;
        for claim in VOLUMES {
            self.cluster.delete::<PersistentVolumeClaim>(claim).await?;
        }
        eventually("the volumes to go", async || {
            let left = self.cluster.list::<LocalVolume>().await?;
            ensure!(left.is_empty(), "there are {left:?}");
            Ok(())
        })
        .await?;
        let left = self
            .node
            .run("/set-aside/lvm lvs --noheadings --options lv_name; ls /var/lib/berth/images; losetup")
            .await?;
        assert_eq!(left, "pool");
        Ok(())
    }

    fn report(&self, step: &str) {
        println!("after {:.0?}, {step}", self.began.elapsed());
    }

    async fn print_evidence(&self) -> Result<()> {
        for event in
            Api::<Event>::all(self.cluster.client()).list(&ListParams::default().fields("type=Warning")).await?
        {
            println!("{}: {}", event.involved_object.name.unwrap_or_default(), event.message.unwrap_or_default());
        }
        println!("{}", self.node.run("tail --lines=40 /var/log/pods/*/node-agent/*.log || true").await?);
        Ok(())
    }
}

fn for_each_volume(command: &str) -> String {
    format!("for volume in {}; do {command}; done", VOLUMES.join(" "))
}
