//! A guest with what a cluster's installer would give it: a pod network, kube-proxy and CoreDNS.

use std::{fs, ops::Deref};

use anyhow::Result;
use berth_e2e::{
    Cluster, Tools,
    vm::{IMAGE, VmNode},
};
use berth_model::Bytes;
use serde_json::{Value, json};

use crate::{images, tunnel::Tunnel};

/// QEMU's addresses for the guest, and for the ports of the host that it may reach.
const GUEST: &str = "10.0.2.15";
const HOST: &str = "10.0.2.100";
const PODS: &str = "10.244.0.0/24";

/// QEMU translates a program anew for each address that it runs at, and forgets its page tables at each switch of task.
const FOR_EMULATION: &str = "
    echo 0 >/proc/sys/kernel/randomize_va_space
    mount -t debugfs debug /sys/kernel/debug
    cd /sys/kernel/debug/sched
    echo NO_WAKEUP_PREEMPTION >features
    echo 10000000 >min_granularity_ns
    echo 60000000 >latency_ns";

/// Stands for systemd's `system.slice`. Outside a group, each thread of the node's daemons would outweigh all pods.
const SYSTEM_SLICE: &str = "
    cd /sys/fs/cgroup
    echo +cpu >cgroup.subtree_control
    mkdir system
    echo 30 >system/cpu.weight
    echo 1 >system/cgroup.procs";

pub struct Node {
    guest: VmNode,
    tunnel: Tunnel,
    kubeconfig: String,
    /// The names under which the workload asks for busybox.
    busyboxes: Vec<String>,
}

impl Node {
    /// It has the images of these objects, and runs nothing yet.
    pub async fn boot(cluster: &Cluster, tunnel: Tunnel, chart: &[Value], workload: &[Value]) -> Result<Self> {
        let store = cluster.sandbox.directory("store")?;
        let disk = images::make_store(&images::named_by(chart), &store)?;
        let guest = cluster.boot_vm_node_with("vm", &[], Bytes::gib(4)).await?;
        fs::rename(disk, guest.home().join("images.disk"))?;
        guest.attach_disk("images", images::STORE_SIZE).await?;
        tunnel.lead_to(&guest).await?;
        fs::copy(Tools::CoreDns.program("coredns")?, guest.home().join("coredns"))?;
        guest.run(&format!("cp /kubernetes/kube-proxy {}/coredns /usr/local/bin/", guest.home().display())).await?;
        guest.run(&format!("echo {GUEST} {} >>/etc/hosts", guest.name)).await?;

        // The API server would publish its loopback address, which means nothing to a pod.
        let api_server = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": "default",
                "name": "kubernetes",
                "labels": {"kubernetes.io/service-name": "kubernetes"},
            },
            "addressType": "IPv4",
            "endpoints": [{"addresses": [HOST]}],
            "ports": [{"name": "https", "port": cluster.api_port()}],
        });
        cluster.create(api_server).await?;
        let busyboxes = images::named_by(workload).iter().map(|image| images::in_full(image)).collect();
        Ok(Self { guest, tunnel, kubeconfig: cluster.kubeconfig().display().to_string(), busyboxes })
    }

    /// Does what systemd would at each boot.
    pub async fn start(&self) -> Result<()> {
        let Self { guest, tunnel, kubeconfig, busyboxes } = self;
        guest.run(FOR_EMULATION).await?;
        guest.run(SYSTEM_SLICE).await?;
        guest.run("mount --mkdir -o noatime LABEL=images /var/lib/containerd; modprobe -a br_netfilter veth").await?;
        tunnel.start_proxy(guest)?;
        let zone = format!(".:53 {{\nerrors\nkubernetes cluster.local {{\nkubeconfig {kubeconfig} e2e\n}}\n}}\n");
        guest.start("coredns", &format!("coredns -conf {}", guest.write("Corefile", zone)?))?;
        let flags = format!("--kubeconfig {kubeconfig} --cluster-cidr {PODS} --conntrack-max-per-core 0");
        guest.start("kube-proxy", &format!("env GOGC=400 kube-proxy {flags}"))?;

        let network = json!({
            "type": "bridge",
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": PODS, "dataDir": "/run/pod-addresses"},
        });
        let settings = json!({
            "clusterDNS": [GUEST],
            "clusterDomain": "cluster.local",
            "authentication": {"x509": {"clientCAFile": tunnel.client_certificate}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            // With this and the flag, the kubelet seldom measures its containers, which is slow under emulation.
            "evictionHard": {},
        });
        guest.start_kubelet_with(network, settings, "--housekeeping-interval 5m").await?;
        guest.run(&format!("ctr -n k8s.io images tag --force {IMAGE} {}", busyboxes.join(" "))).await.map(drop)
    }
}

impl Deref for Node {
    type Target = VmNode;

    fn deref(&self) -> &VmNode {
        &self.guest
    }
}
