//! Why the pods of a class cannot use the room in a pool.

use std::collections::HashMap;

use berth_ledger::PoolUse;
use berth_model::{ClassName, Health, NodeSelector};
use k8s_openapi::api::core::v1::Toleration;

use crate::{state::State, trial::Trial};

const NO_TOLERATIONS: &[&[Toleration]] = &[&[]];

pub struct Reach<'a> {
    trial: &'a Trial,
    /// Each distinct list of tolerations among the pods that have a claim of the class.
    tolerations: HashMap<&'a ClassName, Vec<&'a [Toleration]>>,
    topologies: HashMap<&'a str, NodeSelector>,
}

impl<'a> Reach<'a> {
    pub fn new(state: &'a State, trial: &'a Trial) -> Self {
        let mut tolerations = HashMap::<_, Vec<_>>::new();
        for pod in state.pods.iter().filter(|pod| !berth_k8s::pod::has_ended(pod)) {
            let own = pod.spec.as_ref().and_then(|spec| spec.tolerations.as_deref()).unwrap_or_default();
            for used in berth_k8s::pod::claims(pod) {
                let Some(class) = trial.capture.ledger.claim(&used.at).and_then(|it| it.class.as_ref()) else {
                    continue;
                };
                let known = tolerations.entry(class).or_default();
                known.extend((!known.contains(&own)).then_some(own));
            }
        }
        let classes = trial.capture.classes.iter();
        let topologies =
            classes.filter_map(|(name, class)| Some((name.as_str(), berth_k8s::class::allowed_nodes(class)?)));
        Self { trial, tolerations, topologies: topologies.collect() }
    }

    /// A tainted node counts as usable only if the class has pods, and every one of them tolerates it.
    pub fn bar(&self, of: &PoolUse, class: &ClassName) -> Option<&'static str> {
        let host = self.trial.position_of(of.node.as_str()).map(|position| &self.trial.cluster.hosts()[position]);
        let pods = self.tolerations.get(class).map_or(NO_TOLERATIONS, Vec::as_slice);
        Some(match host {
            // Pools that several nodes share are reported under a name with a slash.
            None if !of.node.as_str().contains('/') => "node-deleted",
            Some(host) if !host.is_ready() => "node-not-ready",
            Some(host) if host.is_cordoned() => "node-cordoned",
            _ if !matches!(of.pool.health, Health::Healthy | Health::Unmeasured) => "pool-unhealthy",
            _ if of.pool.cordoned => "pool-cordoned",
            Some(host) if self.topologies.get(class.as_str()).is_some_and(|it| !it.matches(&host.labels)) => {
                "outside-topology"
            }
            Some(host) if pods.iter().any(|tolerations| host.repels(tolerations)) => "node-tainted",
            _ => return None,
        })
    }
}
