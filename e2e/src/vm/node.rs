use std::{fs, ops::Deref};

use anyhow::{Context, Result, ensure};
use berth_model::Bytes;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Guest, shell::TIMEOUT};
use crate::{Ceph, Cluster, Kind, Objects, Process, Program, fixtures, within};

/// The one image that a [`VmNode`] has: busybox. By default it waits until it is told to end.
pub const IMAGE: &str = "localhost/busybox:test";

const NON_ROOT: u32 = 1000;

/// A guest with containerd and a real kubelet. It dereferences to its [`Guest`].
pub struct VmNode {
    pub name: String,
    guest: Guest,
    objects: Objects,
    kubeconfig: String,
}

impl Cluster {
    /// Boots a guest that reaches the API server and these other ports. It has no kubelet yet.
    pub async fn boot_vm_node(&self, name: &str, ports: &[u16]) -> Result<VmNode> {
        self.boot_vm_node_with(name, ports, Bytes::gib(2)).await
    }

    /// As [`Self::boot_vm_node`], with this much memory.
    pub async fn boot_vm_node_with(&self, name: &str, ports: &[u16], memory: Bytes) -> Result<VmNode> {
        let guest = Guest::boot(self.sandbox.clone(), name, &[ports, &[self.api_port()]].concat(), memory).await?;
        let kubeconfig = self.kubeconfig().display().to_string();
        Ok(VmNode { name: name.into(), guest, objects: Objects::clone(self), kubeconfig })
    }
}

impl VmNode {
    /// Starts containerd and the kubelet, and waits until the node is ready.
    pub async fn start_kubelet(&self) -> Result<()> {
        // A node is not ready without a network, though pods on the host's network never use it.
        let network = json!({"type": "loopback"});
        // A mounted volume is grown when its pod is next synced.
        let settings = json!({"enableServer": false, "syncFrequency": "10s"});
        self.start_kubelet_with(network, settings, "").await
    }

    /// As [`Self::start_kubelet`], with this CNI plugin, and these further settings and flags for the kubelet.
    pub async fn start_kubelet_with(&self, network: Value, mut settings: Value, flags: &str) -> Result<()> {
        let runtime = format!(
            r#"
            version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            device_ownership_from_security_context = true
            cni.bin_dir = "/usr/lib/cni"
            "#
        );
        let runtime = self.write("containerd.toml", runtime)?;
        let network =
            self.write("pods.conflist", json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [network]}))?;
        for (name, value) in [
            ("apiVersion", json!("kubelet.config.k8s.io/v1beta1")),
            ("kind", json!("KubeletConfiguration")),
            ("cgroupDriver", json!("cgroupfs")),
            ("containerRuntimeEndpoint", json!("unix:///run/containerd/containerd.sock")),
            ("makeIPTablesUtilChains", json!(false)),
            ("localStorageCapacityIsolation", json!(false)),
            ("runtimeRequestTimeout", json!("5m")),
        ] {
            settings[name] = value;
        }
        let settings = self.write("kubelet.json", settings)?;
        self.run(&format!("install -D {network} /etc/cni/net.d/pods.conflist")).await?;
        self.start("containerd", &format!("containerd --log-level warn --config {runtime}"))?;
        self.run("cp /kubernetes/kubelet /usr/local/bin/").await?;
        // Its socket exists, and refuses callers, a moment before it listens.
        within(TIMEOUT, "containerd to answer", async || self.run("ctr --connect-timeout 2m version").await).await?;
        self.run("ctr -n k8s.io images import /busybox.tar").await?;
        let kubeconfig = &self.kubeconfig;
        self.start("kubelet", &format!("env GOGC=400 kubelet --kubeconfig {kubeconfig} --config {settings} {flags}"))?;
        within(TIMEOUT, &format!("node {} to be ready", self.name), async || {
            let conditions = self.objects.get::<Node>(&self.name).await?.status.and_then(|status| status.conditions);
            let ready = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
            ensure!(ready.as_ref().is_some_and(|ready| ready.status == "True"), "it is {ready:?}");
            Ok(())
        })
        .await
    }

    /// Starts the node agent with this configuration, as the job `node-agent`. The process returned follows its log.
    pub async fn start_agent(&self, config: &Value) -> Result<Process> {
        self.start_agent_with(config, "").await
    }

    /// As [`Self::start_agent`], with the RBD driver on and these further flags.
    pub async fn start_rbd_agent(&self, ceph: &Ceph, config: &Value, flags: &str) -> Result<Process> {
        let flags = format!("--ceph-config {} {flags}", ceph.config(Program::Agent).display());
        self.start_agent_with(config, &flags).await
    }

    /// As [`Self::start_agent`], with these further flags.
    pub async fn start_agent_with(&self, config: &Value, flags: &str) -> Result<Process> {
        let agent = self.agent_command(&self.name, config).await?;
        self.start(Program::Agent.name(), &format!("{agent} --kubelet-dir /var/lib/kubelet {flags}"))
    }

    /// What runs an agent in the guest, as that of this node. It serves no kubelet.
    pub async fn agent_command(&self, node: &str, config: &Value) -> Result<String> {
        let config = self.write(&format!("agent-{node}.json"), config)?;
        let (agent, kubeconfig) = (Program::Agent.name(), &self.kubeconfig);
        self.run(&format!("cp --update /berth/{agent} /usr/local/bin/")).await?;
        Ok(format!("env KUBECONFIG={kubeconfig} {agent} --node-name {node} --config {config}"))
    }

    /// A pod that can run on such a node, and not as root. Each claim is mounted at `/CLAIM`.
    pub fn pod(name: &str, claims: &[&str]) -> Value {
        let mut pod = fixtures::pod(name, claims);
        let mount = |(index, claim)| json!({"name": format!("v{index}"), "mountPath": format!("/{claim}")});
        let mounts: Value = claims.iter().enumerate().map(mount).collect();
        let spec = &mut pod["spec"];
        spec["hostNetwork"] = json!(true);
        spec["enableServiceLinks"] = json!(false);
        spec["terminationGracePeriodSeconds"] = json!(5);
        spec["securityContext"] = json!({"runAsUser": NON_ROOT, "runAsGroup": NON_ROOT, "fsGroup": NON_ROOT});
        spec["containers"] =
            json!([{"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "volumeMounts": mounts}]);
        pod
    }

    /// As [`Self::pod`], with each claim as the raw device `/dev/CLAIM`.
    pub fn raw_pod(name: &str, claims: &[&str]) -> Value {
        let mut pod = Self::pod(name, claims);
        let device = |(index, claim)| json!({"name": format!("v{index}"), "devicePath": format!("/dev/{claim}")});
        pod["spec"]["containers"][0]["volumeMounts"] = json!([]);
        pod["spec"]["containers"][0]["volumeDevices"] = claims.iter().enumerate().map(device).collect();
        pod
    }

    /// Waits until the pod's first container runs, and returns the container's id.
    pub async fn running(&self, pod: &str) -> Result<String> {
        within(TIMEOUT, &format!("pod {pod} to run"), async || {
            let status = self.objects.get::<Pod>(pod).await?.status.unwrap_or_default();
            let container = status.container_statuses.iter().flatten().next().filter(|container| container.ready);
            let id = container.and_then(|container| container.container_id.as_ref()?.strip_prefix("containerd://"));
            id.map(String::from).with_context(|| format!("its conditions are {:?}", status.conditions))
        })
        .await
    }

    /// Waits until the pod runs, then runs a script in it as the pod's user.
    pub async fn exec(&self, pod: &str, script: &str) -> Result<String> {
        let container = self.running(pod).await?;
        let runc = "runc --root /run/containerd/runc/k8s.io";
        self.run(&format!("{runc} exec {container} sh -ec \"$(cat <<'END'\n{script}\nEND\n)\"")).await
    }

    /// What the pod's containers have written.
    pub async fn pod_log(&self, pod: &str) -> Result<String> {
        let uid = self.objects.get::<Pod>(pod).await?.uid().context("the pod has no UID")?;
        self.run(&format!("cut -d ' ' -f 4- /var/log/pods/*_{uid}/*/*.log")).await
    }

    /// Deletes the pod with its grace period, and waits until the kubelet has let go of it.
    pub async fn delete_pod(&self, pod: &str) -> Result<()> {
        self.objects.api::<Pod>().delete(pod, &Default::default()).await?;
        self.gone::<Pod>(pod).await
    }

    /// As [`Objects::gone`], for an object that waits on the guest.
    pub async fn gone<K: Kind>(&self, name: &str) -> Result<()> {
        within(TIMEOUT, "the guest", async || self.objects.gone::<K>(name).await).await
    }

    /// Writes a file that both the host and the guest see, and returns its path.
    pub fn write(&self, name: &str, content: impl ToString) -> Result<String> {
        let path = self.home().join(name);
        fs::write(&path, content.to_string())?;
        Ok(path.display().to_string())
    }
}

impl Deref for VmNode {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}
