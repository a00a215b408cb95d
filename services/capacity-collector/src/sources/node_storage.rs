//! Berth's own pools, and the admin's policy for every driver's.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_crds::{AGENT_LEASE_SELECTOR, NodeStorage, agent_lease_name};
use berth_model::{Health, NodeName, PoolKind};
use berth_runtime::{Change, Service, api_server_time, watch, watch_optional};
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, ResourceExt, runtime::watcher};

use super::{Finding, Observation, Source, ThinUse, leases::Leases};
use crate::cluster::Cluster;

const LAPSE_CHECK: Duration = Duration::from_millis(500);

pub struct NodeStorages;

impl Source for NodeStorages {
    fn observe(&self, service: &Service, _: &mut Cluster) -> BoxStream<'static, Observation> {
        let storages =
            watch_optional(Api::all(service.kube()), Default::default()).map(|change| Input::Storage(Box::new(change)));
        let agents = watcher::Config::default().labels(AGENT_LEASE_SELECTOR);
        let leases = watch(Api::namespaced(service.kube(), service.namespace()), agents);
        let leases = leases.map(|change| Input::Lease(Box::new(change), api_server_time()));
        let ticks = stream::repeat(()).then(|()| tokio::time::sleep(LAPSE_CHECK)).map(|()| Input::Tick);
        let mut state = State::default();
        let inputs = stream::select_all([storages.boxed(), leases.boxed(), ticks.boxed()]);
        inputs.flat_map(move |input| stream::iter(state.step(input, Instant::now()))).boxed()
    }
}

enum Input {
    Storage(Box<Change<NodeStorage>>),
    /// With the API server's time.
    Lease(Box<Change<Lease>>, Option<Timestamp>),
    Tick,
}

#[derive(Default)]
struct State {
    /// By the name of the node's Lease.
    nodes: HashMap<String, Node>,
    leases: Leases,
    storages_synced: bool,
    leases_synced: bool,
}

struct Node {
    name: NodeName,
    finding: Finding,
    /// Whether the agent was alive when the node was last announced.
    announced_live: Option<bool>,
}

impl State {
    fn step(&mut self, input: Input, now: Instant) -> Vec<Observation> {
        let lease = match input {
            Input::Tick => return self.announce_all(now),
            Input::Storage(change) => match *change {
                Change::Applied(storage) => {
                    let name = storage.name_any();
                    let lease = agent_lease_name(&name);
                    let node = Node { name: name.into(), finding: read(storage), announced_live: None };
                    self.nodes.insert(lease.clone(), node);
                    lease
                }
                Change::Deleted(storage) => {
                    self.nodes.remove(&agent_lease_name(&storage.name));
                    return vec![Observation::Node((*storage.name).into(), Finding::default())];
                }
                Change::Synced => {
                    self.storages_synced = true;
                    return self.sync(now);
                }
            },
            Input::Lease(change, server_time) => match *change {
                Change::Applied(lease) => {
                    let name = lease.name_any();
                    self.leases.observe(lease, now, server_time);
                    name
                }
                Change::Deleted(lease) => {
                    self.leases.forget(&lease.name);
                    lease.name.to_string()
                }
                Change::Synced => {
                    self.leases_synced = true;
                    return self.sync(now);
                }
            },
        };
        let live = self.leases.is_live(&lease, now);
        self.nodes.get_mut(&lease).and_then(|node| node.announce(live)).into_iter().collect()
    }

    fn sync(&mut self, now: Instant) -> Vec<Observation> {
        let mut observations = self.announce_all(now);
        observations.extend((self.storages_synced && self.leases_synced).then_some(Observation::Synced));
        observations
    }

    fn announce_all(&mut self, now: Instant) -> Vec<Observation> {
        self.nodes.iter_mut().filter_map(|(lease, node)| node.announce(self.leases.is_live(lease, now))).collect()
    }
}

impl Node {
    fn announce(&mut self, live: bool) -> Option<Observation> {
        if self.announced_live.replace(live) == Some(live) {
            return None;
        }
        let mut finding = self.finding.clone();
        if !live {
            finding.pools.iter_mut().for_each(|pool| pool.health = Health::Stale);
        }
        Some(Observation::Node(self.name.clone(), finding))
    }
}

fn read(storage: NodeStorage) -> Finding {
    let mut finding = Finding { policy: Some(storage.spec), ..Finding::default() };
    for status in storage.status.iter().flat_map(|status| &status.pools) {
        match status.to_pool() {
            Ok(None) => finding.pools_not_found += 1,
            Ok(Some(pool)) => {
                if pool.kind != PoolKind::Directory {
                    let group = status.location.split('/').next().unwrap_or_default();
                    finding.volume_groups.insert(pool.id.clone(), group.into());
                }
                if pool.kind == PoolKind::Thin {
                    finding.thin_use.push(ThinUse {
                        driver: pool.driver,
                        written: status.written_bytes.unwrap_or_default(),
                        physical: status.physical_bytes.unwrap_or_default(),
                        has_warning: status.warning.is_some(),
                    });
                }
                finding.pools.push(pool);
            }
            Err(error) => finding.faults.push(error.to_string()),
        }
    }
    finding
}

#[cfg(test)]
mod tests {
    use berth_model::ObjectRef;
    use serde_json::{from_value, json};

    use super::*;

    fn storage(kinds: &[&str]) -> Input {
        let pool = |kind| {
            json!({"name": kind, "id": kind, "kind": kind, "location": "/d", "health": "healthy", "sizeBytes": 9,
                "freeBytes": 9, "granularityBytes": 1, "sizeEnforced": false})
        };
        let pools: Vec<_> = kinds.iter().map(pool).collect();
        let object = json!({"metadata": {"name": "a"}, "spec": {}, "status": {"pools": pools}});
        Input::Storage(Box::new(Change::Applied(from_value(object).unwrap())))
    }

    fn renewal(year: u32) -> Input {
        let spec = json!({"leaseDurationSeconds": 10, "renewTime": format!("{year}-01-01T00:00:00.000000Z")});
        let lease = from_value(json!({"metadata": {"name": agent_lease_name("a")}, "spec": spec})).unwrap();
        Input::Lease(Box::new(Change::Applied(lease)), None)
    }

    fn health(observations: Vec<Observation>) -> Option<Health> {
        observations.into_iter().find_map(|observation| match observation {
            Observation::Node(_, finding) => Some(finding.pools[0].health),
            _ => None,
        })
    }

    #[test]
    fn a_lease_lapses_by_the_collectors_clock_alone() {
        let (mut state, start) = (State::default(), Instant::now());
        let mut at = |seconds, input| health(state.step(input, start + Duration::from_secs(seconds)));
        assert_eq!(at(0, storage(&["directory"])), Some(Health::Stale), "there is no Lease yet");
        assert_eq!(at(0, renewal(2999)), Some(Health::Healthy));
        assert_eq!(at(9, renewal(2999)), None, "listing it again is no renewal");
        assert_eq!(at(11, Input::Tick), Some(Health::Stale));
        assert_eq!(at(12, Input::Tick), None);
        assert_eq!(at(13, renewal(1999)), Some(Health::Healthy));
        assert_eq!(at(22, Input::Tick), None);
        let deleted = Change::Deleted(ObjectRef::new("berth-system", &agent_lease_name("a")));
        assert_eq!(at(22, Input::Lease(Box::new(deleted), None)), Some(Health::Stale));
    }

    #[test]
    fn a_lease_that_lapsed_before_the_collector_started_is_not_taken_for_a_live_one() {
        let health_at = |second| {
            let (mut state, now) = (State::default(), Instant::now());
            let metadata = json!({"name": agent_lease_name("a"), "managedFields": [{"time": "1970-01-01T00:00:00Z"}]});
            let lease = Change::Applied(from_value(json!({"metadata": metadata, "spec": {}})).unwrap());
            state.step(Input::Lease(Box::new(lease), Timestamp::from_second(second).ok()), now);
            health(state.step(storage(&["directory"]), now))
        };
        assert_eq!([health_at(9), health_at(60)], [Some(Health::Healthy), Some(Health::Stale)]);
    }

    #[test]
    fn the_source_syncs_only_with_its_leases() {
        let (mut state, now) = (State::default(), Instant::now());
        assert_eq!(state.step(Input::Storage(Box::new(Change::Synced)), now), []);
        assert_eq!(state.step(Input::Lease(Box::new(Change::Synced), None), now), [Observation::Synced]);
    }

    #[test]
    fn a_pool_of_an_unknown_kind_spoils_no_other() {
        let observations = State::default().step(storage(&["tape", "directory"]), Instant::now());
        let [Observation::Node(_, finding)] = &observations[..] else { panic!("{observations:?}") };
        assert_eq!(finding.pools.len(), 1);
        assert_eq!(finding.faults, [r#"pool "tape" is of the unknown kind "tape""#]);
    }
}
