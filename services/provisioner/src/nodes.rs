//! Which nodes exist, and whose agents live. A node's clock may be wrong, so only this process's clock counts.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_model::{Labels, NodeName, SetOrRemove};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::ResourceExt;

use crate::timeouts::Timeouts;

/// The duration of an agent's Lease.
const LATE_AFTER: Duration = Duration::from_secs(40);
/// An agent renews its Lease every 10 s.
const ONE_RENEWAL: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Present,
    /// The agent's Lease has lapsed, so its report may be old.
    Late,
    /// The agent has not been heard for so long that nobody should wait for it.
    Silent,
    /// There is no such Node. It may yet register again.
    Missing,
    /// Neither the Node nor its agent has been seen for a long time.
    Gone,
}

impl Presence {
    /// Why no claim should wait for a volume there.
    pub fn trouble(self) -> Option<&'static str> {
        match self {
            Self::Present | Self::Late => None,
            Self::Silent => Some("has an agent that no longer answers"),
            Self::Missing | Self::Gone => Some("no longer exists"),
        }
    }
}

#[derive(PartialEq)]
pub struct Registered {
    pub labels: Labels,
    /// Ready, and neither cordoned nor being deleted.
    pub schedulable: bool,
}

impl Registered {
    pub fn read(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        Self {
            labels: node.labels().clone(),
            schedulable: ready && !cordoned && node.metadata.deletion_timestamp.is_none(),
        }
    }
}

struct Sightings {
    agent: Instant,
    node: Instant,
    presence: Presence,
}

#[derive(Default)]
pub struct Nodes {
    registered: HashMap<NodeName, Registered>,
    /// By the Lease's name: its holder and last renewal.
    leases: HashMap<String, (NodeName, Option<MicroTime>)>,
    sightings: HashMap<NodeName, Sightings>,
}

impl Nodes {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: &NodeName, node: Option<Registered>) -> bool {
        let changed = self.registered.get(name) != node.as_ref();
        self.registered.set(name.clone(), node);
        changed
    }

    /// Returns the node, if its Lease is new or renewed.
    pub fn set_lease(&mut self, name: &str, lease: Option<Lease>, now: Instant) -> Option<NodeName> {
        let old = self.leases.remove(name);
        let spec = lease?.spec?;
        let renewal = (NodeName::from(spec.holder_identity.unwrap_or_default()), spec.renew_time);
        let renewed = (old.as_ref() != Some(&renewal)).then(|| renewal.0.clone());
        if let Some(sightings) = renewed.as_ref().and_then(|node| self.sightings.get_mut(node)) {
            sightings.agent = now;
        }
        self.leases.insert(name.into(), renewal);
        renewed
    }

    /// Judges the nodes that have a Lease or are `in_use`, and returns those whose presence has changed.
    pub fn review(&mut self, mut in_use: HashSet<NodeName>, timeouts: Timeouts, now: Instant) -> Vec<NodeName> {
        in_use.extend(self.lease_holders().cloned());
        self.sightings.retain(|name, _| in_use.contains(name));
        let has_changed = |name: &NodeName| {
            let first = Sightings { agent: now, node: now, presence: Presence::Present };
            let seen = self.sightings.entry(name.clone()).or_insert(first);
            let exists = self.registered.contains_key(name);
            if exists {
                seen.node = now;
            }
            let presence = match now.duration_since(seen.agent) {
                silence if !exists && silence.min(now - seen.node) >= timeouts.node_gone_after => Presence::Gone,
                _ if !exists => Presence::Missing,
                silence if silence >= timeouts.agent_wait => Presence::Silent,
                silence if silence >= LATE_AFTER => Presence::Late,
                _ => Presence::Present,
            };
            std::mem::replace(&mut seen.presence, presence) != presence
        };
        in_use.into_iter().filter(has_changed).collect()
    }

    pub fn presence(&self, name: &NodeName) -> Presence {
        let reviewed = self.sightings.get(name).map(|seen| seen.presence).unwrap_or_default();
        match (self.registered.contains_key(name), reviewed) {
            (true, Presence::Missing | Presence::Gone) => Presence::Late,
            (true, _) | (false, Presence::Gone) => reviewed,
            (false, _) => Presence::Missing,
        }
    }

    pub fn get(&self, name: &NodeName) -> Option<&Registered> {
        self.registered.get(name)
    }

    /// Whether a volume that could go anywhere should go here.
    pub fn takes_volumes(&self, name: &NodeName) -> bool {
        self.presence(name) == Presence::Present && self.get(name).is_some_and(|node| node.schedulable)
    }

    /// How long to wait for its agent's next renewal. A node that is cordoned or not ready may well be switched off.
    pub fn worth_waiting(&self, name: &NodeName) -> Duration {
        match self.get(name).filter(|_| self.presence(name).trouble().is_none()) {
            Some(Registered { schedulable: true, .. }) => Duration::MAX,
            Some(_) => ONE_RENEWAL,
            None => Duration::ZERO,
        }
    }

    pub fn lease_holders(&self) -> impl Iterator<Item = &NodeName> {
        self.leases.values().map(|(node, _)| node)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{TIMEOUTS, parse};

    #[test]
    fn a_node_is_gone_only_when_both_it_and_its_agent_have_stayed_away() {
        let (mut nodes, name, start) = (Nodes::default(), NodeName::from("a"), Instant::now());
        let after = |nodes: &mut Nodes, hours: u64| {
            nodes.review([name.clone()].into(), TIMEOUTS, start + Duration::from_secs(hours * 3600));
            nodes.presence(&name)
        };
        nodes.set(&name, Some(Registered { labels: Labels::new(), schedulable: false }));
        assert_eq!([after(&mut nodes, 0), after(&mut nodes, 100)], [Presence::Present, Presence::Silent]);
        nodes.set(&name, None);
        assert_eq!(after(&mut nodes, 100), Presence::Missing);
        let lease = parse(json!({"spec": {"holderIdentity": "a"}}));
        nodes.set_lease("node-agent.a", Some(lease), start + Duration::from_secs(200 * 3600));
        assert_eq!([after(&mut nodes, 200), after(&mut nodes, 201)], [Presence::Missing, Presence::Gone]);
    }
}
