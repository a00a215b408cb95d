//! The Helm chart: what it renders, what a real API server makes of that, and whether the result works.

mod admission;
mod burst;
mod container;
mod credentials;
mod history;
mod kubelet;
mod life;
mod manifests;
mod mistakes;
mod modes;
mod oldest;
mod permissions;
mod platforms;
mod policies;
mod rendering;
mod rewrite;
mod upgrades;

use std::sync::Arc;

use anyhow::Result;
use berth_e2e::{Cluster, Logs, Sandbox, helm::Release};
use serde_json::json;

/// Neither is a default, so that a name which the chart forgets to pass on shows.
const NAMESPACE: &str = "storage";
const SCHEDULER: &str = "placer";

fn release() -> Release {
    Release::new("trial", NAMESPACE).values(json!({"scheduler": {"name": SCHEDULER}}))
}

/// Each mode and preset, and the options that add objects.
fn variants() -> Vec<(&'static str, Release)> {
    let on = json!({"enabled": true});
    let keys = json!({"provisioner": "ceph-p", "agent": "ceph-a", "broker": "ceph-b", "collector": "ceph-c"});
    let linstor = json!({"endpoint": "https://linstor.example.com:3371", "clientSecret": "linstor-client"});
    let external = json!({
        "nats": {"url": "nats://nats.example.com:4222", "existingSecret": "own-nats", "tlsSecret": "nats-tls"},
        "postgres": {"url": "postgres://berth@db.example.com/berth", "existingSecret": "own-db", "tlsSecret": "db-tls"},
    });
    let persistent = json!({"persistence": {"enabled": true, "storageClass": "network"}});
    let monitoring = json!({"dashboards": on, "podMonitor": on, "prometheusRule": on});
    let digest = json!({"digest": format!("sha256:{}", "a".repeat(64))});
    let tailored = json!({
        "fixedUserIds": false, "preemptionPolicy": "PreemptLowerPriority", "zoneSpread": "DoNotSchedule",
        "commonLabels": {"example.com/team": "storage"}, "image": digest, "agent": {"image": digest},
    });
    vec![
        ("full", release()),
        ("ha", release().values_file("presets/ha.yaml")),
        ("rbd", release().values(json!({"ceph": {"enabled": true, "secrets": keys}}))),
        ("scheduler-only", release().values_file("presets/scheduler-only.yaml").values(json!({"linstor": linstor}))),
        ("observe-only", release().values_file("presets/observe-only.yaml")),
        ("tailored", release().values(tailored)),
        ("external", release().values(external)),
        ("persistent", release().values(json!({"nats": persistent, "postgres": persistent}))),
        ("monitored", release().values(json!({"monitoring": monitoring, "networkPolicy": on}))),
    ]
}

async fn empty_cluster() -> Result<Cluster> {
    Cluster::start_empty(Arc::new(Sandbox::new(Logs::Tails)?)).await
}
