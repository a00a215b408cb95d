//! Which nodes exist, and whose agents live. A node's clock may be wrong, so what it writes as the time is never read.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_filters::Host;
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

#[derive(Default, PartialEq)]
pub struct Registered {
    /// Empty if the host has them: a second copy would be a tenth of a large cluster's memory.
    pub other_labels: Labels,
    /// Without residents. `None` if it cannot be read.
    pub host: Option<Host>,
    /// Ready, and neither cordoned nor being deleted.
    pub schedulable: bool,
}

impl Registered {
    pub fn labels(&self) -> &Labels {
        self.host.as_ref().map_or(&self.other_labels, |host| &host.labels)
    }

    pub fn read(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let host = Host::of(node).ok();
        Self {
            other_labels: if host.is_some() { Labels::new() } else { node.labels().clone() },
            host,
            schedulable: ready && !cordoned && node.metadata.deletion_timestamp.is_none(),
        }
    }
}

/// When a Lease that has not changed for so long counts as renewed. However old it is, its agent is only late: after a
/// restore of etcd every Lease is old.
pub fn renewed_at(unchanged_for: Duration, now: Instant) -> Instant {
    now.checked_sub(unchanged_for.min(LATE_AFTER)).unwrap_or(now)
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
    /// When each Lease that came since the last review was renewed.
    renewals: HashMap<NodeName, Instant>,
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
    pub fn set_lease(&mut self, name: &str, lease: Option<Lease>, renewed_at: Instant) -> Option<NodeName> {
        let old = self.leases.remove(name);
        let spec = lease?.spec?;
        let renewal = (NodeName::from(spec.holder_identity.unwrap_or_default()), spec.renew_time);
        let renewed = (old.as_ref() != Some(&renewal)).then(|| renewal.0.clone());
        if let Some(sightings) = renewed.as_ref().and_then(|node| self.sightings.get_mut(node)) {
            sightings.agent = sightings.agent.max(renewed_at);
        }
        self.renewals.extend(renewed.clone().map(|node| (node, renewed_at)));
        self.leases.insert(name.into(), renewal);
        renewed
    }

    /// Time in which nothing could be seen is not a node's absence, nor its agent's silence.
    pub fn overlook(&mut self, since: Instant, now: Instant) {
        for seen in self.sightings.values_mut().flat_map(|seen| [&mut seen.agent, &mut seen.node]) {
            *seen = (*seen + (now - since)).min(now);
        }
    }

    /// Judges the nodes that have a Lease or are `in_use`, and returns those whose presence has changed.
    pub fn review(&mut self, mut in_use: HashSet<NodeName>, timeouts: Timeouts, now: Instant) -> Vec<NodeName> {
        in_use.extend(self.lease_holders().cloned());
        self.sightings.retain(|name, _| in_use.contains(name));
        let renewals = std::mem::take(&mut self.renewals);
        let has_changed = |name: &NodeName| {
            let first =
                Sightings { agent: renewals.get(name).copied().unwrap_or(now), node: now, presence: Presence::Present };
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

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.registered.values().filter_map(|node| node.host.as_ref())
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
    fn an_agent_that_died_before_the_start_is_late_at_once_and_silent_only_in_time() {
        let (mut nodes, name, start) = (Nodes::default(), NodeName::from("a"), Instant::now());
        nodes.set(&name, Some(Registered { schedulable: true, ..Registered::default() }));
        let lease = parse(json!({"spec": {"holderIdentity": "a"}}));
        nodes.set_lease("node-agent.a", Some(lease), renewed_at(Duration::from_secs(3600), start));
        nodes.review(HashSet::new(), TIMEOUTS, start);
        assert_eq!((nodes.presence(&name), nodes.takes_volumes(&name)), (Presence::Late, false));
    }

    #[test]
    fn an_outage_of_the_api_server_is_not_an_agents_silence() {
        let (mut nodes, name, start) = (Nodes::default(), NodeName::from("a"), Instant::now());
        let [back, later] = [1, 2].map(|days| start + Duration::from_secs(days * 86_400));
        nodes.set(&name, Some(Registered::default()));
        nodes.review([name.clone()].into(), TIMEOUTS, start);
        nodes.overlook(start, back);
        assert_eq!(nodes.review([name.clone()].into(), TIMEOUTS, back), []);
        assert_eq!(nodes.review([name.clone()].into(), TIMEOUTS, later), [name]);
    }

    #[test]
    fn a_node_is_gone_only_when_both_it_and_its_agent_have_stayed_away() {
        let (mut nodes, name, start) = (Nodes::default(), NodeName::from("a"), Instant::now());
        let after = |nodes: &mut Nodes, hours: u64| {
            nodes.review([name.clone()].into(), TIMEOUTS, start + Duration::from_secs(hours * 3600));
            nodes.presence(&name)
        };
        nodes.set(&name, Some(Registered { schedulable: false, ..Registered::default() }));
        assert_eq!([after(&mut nodes, 0), after(&mut nodes, 100)], [Presence::Present, Presence::Silent]);
        nodes.set(&name, None);
        assert_eq!(after(&mut nodes, 100), Presence::Missing);
        let lease = parse(json!({"spec": {"holderIdentity": "a"}}));
        nodes.set_lease("node-agent.a", Some(lease), start + Duration::from_secs(200 * 3600));
        assert_eq!([after(&mut nodes, 200), after(&mut nodes, 201)], [Presence::Missing, Presence::Gone]);
    }
}
