use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Process, Sandbox, control_plane::kubernetes_command};

/// How kube-scheduler is configured.
pub struct Scheduler {
    /// A KubeSchedulerConfiguration, which a test may adjust.
    pub config: Value,
    /// A host name of its own, with which it signs its Lease. It takes a user namespace.
    pub host: Option<String>,
}

impl Scheduler {
    pub fn stock() -> Self {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "clientConnection": {"qps": 500, "burst": 1000},
        });
        Self { config, host: None }
    }

    /// With the gateway at this URL as its extender.
    pub fn berth(gateway_url: &str) -> Self {
        let mut scheduler = Self::stock();
        scheduler.config["percentageOfNodesToScore"] = json!(100);
        scheduler.config["extenders"] = json!([{
            "urlPrefix": gateway_url,
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "preemptVerb": "preempt",
            "weight": 5,
            "nodeCacheCapable": true,
        }]);
        scheduler
    }

    pub(crate) async fn start(mut self, sandbox: &Sandbox, kubeconfig: &Path) -> Result<Process> {
        self.config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
        let config = sandbox.write(&format!("scheduler-{}.json", Uuid::new_v4()), self.config.to_string())?;
        let mut command = kubernetes_command("kube-scheduler")?;
        if let Some(host) = &self.host {
            command = on_host(host, &command);
        }
        // With no port to ask on, this line of its log is the one sign that it has read the cluster.
        command.args(["--secure-port=0", "--vmodule=server=3", "--config"]).arg(config);
        let process = sandbox.spawn_with_log("kube-scheduler", command)?;
        let synced = async || {
            ensure!(process.log().contains("Handlers synced"), "it is still reading the cluster");
            Ok(())
        };
        process.ready_when(synced).await?;
        Ok(process)
    }
}

fn on_host(host: &str, program: &Command) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, host]);
    command.arg(program.get_program()).envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}
