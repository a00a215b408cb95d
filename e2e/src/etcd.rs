//! One etcd member, with real snapshots and restores.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Port, Process, Sandbox, control_plane::kubernetes_command};

pub struct Etcd {
    process: Process,
    data: PathBuf,
    clients: Port,
    peers: Port,
}

impl Etcd {
    pub(crate) async fn start(sandbox: &Sandbox) -> Result<Self> {
        let (data, clients, peers) = (sandbox.path().join("etcd"), Port::reserve()?, Port::reserve()?);
        let url = clients.url("http");
        let mut command = kubernetes_command("etcd")?;
        command.args(member(&peers)).arg("--data-dir").arg(&data);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peers.url("http")]);
        // A lone member still waits out an election.
        command.args(["--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100"]);
        command.args(["--logger=zap", "--log-level=error"]);
        let etcd = Self { process: sandbox.spawn("etcd", command)?, data, clients, peers };
        etcd.ready().await?;
        Ok(etcd)
    }

    pub fn url(&self) -> String {
        self.clients.url("http")
    }

    pub async fn save(&self, snapshot: &Path) -> Result<()> {
        let mut command = kubernetes_command("etcdctl")?;
        command.args(["--endpoints", &self.url(), "snapshot", "save"]).arg(snapshot);
        run(command).await
    }

    /// Replaces the member with one made from the snapshot. Its revision goes back.
    pub async fn restore(&self, snapshot: &Path) -> Result<()> {
        self.process.kill();
        fs::remove_dir_all(&self.data)?;
        let mut command = kubernetes_command("etcdctl")?;
        command.args(["snapshot", "restore"]).arg(snapshot).args(member(&self.peers)).arg("--data-dir").arg(&self.data);
        run(command).await?;
        self.process.respawn()?;
        self.ready().await
    }

    /// Raises the revision, by writing to a key that Kubernetes does not read.
    pub async fn advance(&self, revisions: usize) -> Result<()> {
        let (http, url) = (reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?, self.url());
        for _ in 0..revisions {
            // "pad", in base64.
            http.post(format!("{url}/v3/kv/put")).json(&json!({"key": "cGFk"})).send().await?.error_for_status()?;
        }
        Ok(())
    }

    async fn ready(&self) -> Result<()> {
        self.process.ready_when(async || self.clients.accepts().await).await
    }
}

fn member(peers: &Port) -> [String; 2] {
    let url = peers.url("http");
    [format!("--initial-advertise-peer-urls={url}"), format!("--initial-cluster=default={url}")]
}

async fn run(mut command: Command) -> Result<()> {
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    ensure!(output.status.success(), "etcdctl failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
