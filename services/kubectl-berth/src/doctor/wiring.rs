//! Finding out which scheduler has the gateway, and how it is configured.

use std::{fs, path::Path};

use anyhow::{Context as _, Result, ensure};
use berth_model::ObjectRef;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod};
use kube::{Api, ResourceExt};
use serde::Deserialize;

use crate::context::Context;

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
const DEFAULT_LEASE: (&str, &str) = ("kube-system", "kube-scheduler");
const CHART_CONFIG_MAP: &str = "berth-scheduler";
const GATEWAY: &str = "extender-gateway";

pub struct Wiring {
    /// The names that pods call it by, if they are known.
    pub schedulers: Option<Vec<String>>,
    /// `None` if it holds no election.
    pub lease: Option<ObjectRef>,
    pub config: Option<Config>,
    pub gateways: Vec<Gateway>,
}

/// A container that runs the gateway.
pub struct Gateway {
    pub pod: ObjectRef,
    pub is_ready: bool,
    pub lease: Option<ObjectRef>,
}

/// The parts of a KubeSchedulerConfiguration that matter here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    #[serde(skip)]
    pub source: String,
    kind: String,
    leader_election: Option<Election>,
    pub percentage_of_nodes_to_score: Option<u32>,
    pub profiles: Option<Vec<Profile>>,
    pub extenders: Option<Vec<Extender>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Election {
    leader_elect: Option<bool>,
    resource_namespace: Option<String>,
    resource_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Profile {
    scheduler_name: Option<String>,
    pub percentage_of_nodes_to_score: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Extender {
    pub url_prefix: String,
    pub filter_verb: Option<String>,
    pub prioritize_verb: Option<String>,
    pub preempt_verb: Option<String>,
    pub bind_verb: Option<String>,
    pub ignorable: Option<bool>,
    pub managed_resources: Option<Vec<serde::de::IgnoredAny>>,
}

/// Which part of Berth an object of the chart belongs to.
pub fn component(object: &impl ResourceExt) -> Option<&str> {
    let label = |key| object.labels().get(key).map(String::as_str);
    label("app.kubernetes.io/component").filter(|_| label("app.kubernetes.io/name") == Some("berth"))
}

pub fn from_file(file: &Path) -> Result<Config> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Config::parse(&text, file.display().to_string())
}

/// `None` if the cluster shows no trace of a scheduler with the gateway.
pub async fn find(context: &Context, file: Option<Config>, pods: &[Pod]) -> Result<Option<Wiring>> {
    let config = match file {
        Some(config) => Some(config),
        None => from_chart(context).await?,
    };
    let gateways = Vec::from_iter(pods.iter().filter_map(Gateway::of));
    Ok(match (config, gateways.first()) {
        (Some(config), _) => Some(Wiring {
            schedulers: Some(config.schedulers()),
            lease: config.lease(),
            config: Some(config),
            gateways,
        }),
        (None, Some(Gateway { lease, .. })) => {
            let is_default = *lease == Some(ObjectRef::new(DEFAULT_LEASE.0, DEFAULT_LEASE.1));
            let schedulers = is_default.then(|| vec![DEFAULT_SCHEDULER.into()]);
            Some(Wiring { schedulers, lease: lease.clone(), config: None, gateways })
        }
        (None, None) => None,
    })
}

async fn from_chart(context: &Context) -> Result<Option<Config>> {
    // With --server there may be no Lease to tell the namespace.
    let Ok(namespace) = context.services.namespace().await else { return Ok(None) };
    let source = format!("ConfigMap {namespace}/{CHART_CONFIG_MAP}");
    let map = Api::<ConfigMap>::namespaced(context.kube(), namespace).get_opt(CHART_CONFIG_MAP).await;
    let text = map.with_context(|| format!("cannot read {source}"))?.and_then(|map| map.data?.remove("config.yaml"));
    text.map(|text| Config::parse(&text, source)).transpose()
}

impl Config {
    pub fn parse(text: &str, source: String) -> Result<Self> {
        let config: Self = serde_saphyr::from_str(text).with_context(|| format!("cannot understand {source}"))?;
        ensure!(config.kind == "KubeSchedulerConfiguration", "{source} is not a KubeSchedulerConfiguration");
        Ok(Self { source, ..config })
    }

    fn schedulers(&self) -> Vec<String> {
        let name = |profile: &Profile| profile.scheduler_name.clone().unwrap_or_else(|| DEFAULT_SCHEDULER.into());
        let names = Vec::from_iter(self.profiles.iter().flatten().map(name));
        if names.is_empty() { vec![DEFAULT_SCHEDULER.into()] } else { names }
    }

    fn lease(&self) -> Option<ObjectRef> {
        let election = self.leader_election.clone().unwrap_or_default();
        let namespace = election.resource_namespace.as_deref().unwrap_or(DEFAULT_LEASE.0);
        let lease = ObjectRef::new(namespace, election.resource_name.as_deref().unwrap_or(DEFAULT_LEASE.1));
        election.leader_elect.unwrap_or(true).then_some(lease)
    }
}

impl Gateway {
    fn of(pod: &Pod) -> Option<Self> {
        let words =
            |container: &Container| Vec::from_iter(container.command.iter().chain(&container.args).flatten().cloned());
        // A shell may start it, and then has it as its first argument.
        let is_gateway = |container: &&Container| {
            [&container.command, &container.args]
                .iter()
                .any(|words| words.iter().flatten().take(1).any(|word| word.ends_with(GATEWAY)))
        };
        let spec = pod.spec.as_ref()?;
        let container = spec.containers.iter().chain(spec.init_containers.iter().flatten()).find(is_gateway)?;
        let line = words(container).join("=");
        let flag = line.split('=').skip_while(|word| *word != "--scheduler-lease").nth(1);
        let variable = container.env.iter().flatten().find(|variable| variable.name == "BERTH_SCHEDULER_LEASE");
        let lease = flag.or_else(|| variable?.value.as_deref()).and_then(|lease| lease.split_once('/'));
        let statuses = pod.status.iter().flat_map(|it| it.container_statuses.iter().chain(&it.init_container_statuses));
        Some(Self {
            pod: ObjectRef::new(&pod.namespace()?, &pod.name_any()),
            is_ready: statuses.flatten().any(|status| status.name == container.name && status.ready),
            lease: lease.map(|(namespace, name)| ObjectRef::new(namespace, name)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gateway_is_found_whether_or_not_a_shell_starts_it() {
        let lease = |command: &[&str], args: &[&str]| {
            let spec = json!({"containers": [{"name": "main", "command": command, "args": args}]});
            let pod = json!({"metadata": {"name": "a", "namespace": "b"}, "spec": spec});
            Gateway::of(&serde_json::from_value(pod).unwrap()).and_then(|gateway| gateway.lease)
        };
        let (flag, expected) = ("--scheduler-lease=c/d", Some(ObjectRef::new("c", "d")));
        assert_eq!(lease(&[GATEWAY], &[flag]), expected);
        assert_eq!(lease(&["sh", "-c", "exec $0 $@"], &[GATEWAY, flag]), expected);
        assert_eq!(lease(&["logs"], &[flag, GATEWAY]), None);
    }
}
