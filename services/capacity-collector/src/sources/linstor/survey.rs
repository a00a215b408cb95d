//! LINSTOR's view, told in terms of Kubernetes nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_model::{Health, LabelSelector, NodeName, Pool, Replica, Satellite, VolumeKey, drivers};

use super::{
    Classes,
    api::{Listing, Node},
    hosts::{HOSTNAME_LABEL, Hosts, pair},
    pools::{Pools, volume_group},
};
use crate::sources::{Finding, Observation};

#[derive(Default)]
pub struct Survey {
    pub findings: BTreeMap<NodeName, Finding>,
    pub volumes: BTreeMap<VolumeKey, Vec<Replica>>,
    /// The number of satellites that match no node.
    pub unmatched: usize,
}

/// Satellites with their nodes, by the satellite's name in lower case.
type Matched<'a> = HashMap<String, (&'a Node, &'a NodeName)>;

impl Survey {
    pub fn of(view: &Listing, hosts: &Hosts, classes: &Classes, stale: bool) -> Self {
        let satellites: Vec<_> = view.nodes.iter().filter(|node| node.is_satellite()).collect();
        let (pairs, mut matched, mut survey) = (pair(&satellites, hosts), Matched::new(), Self::default());
        for satellite in satellites {
            let name = satellite.name.to_ascii_lowercase();
            if let Some(node) = pairs.get(&name) {
                survey.on(node).facts.satellite = Some(Satellite { online: satellite.is_online(), stale });
                matched.insert(name, (satellite, node));
            } else {
                let fault = format!("satellite {:?} matches no node by name, hostname or address", satellite.name);
                survey.on(&outside(&name)).faults.push(fault);
                survey.unmatched += 1;
            }
        }
        survey.add_pools(view, &matched, hosts, classes);
        survey.add_volumes(view, &matched);
        survey
    }

    fn on(&mut self, node: &NodeName) -> &mut Finding {
        self.findings.entry(node.clone()).or_default()
    }

    fn add_pools(&mut self, view: &Listing, matched: &Matched, hosts: &Hosts, classes: &Classes) {
        let pools = Pools::new(view, classes);
        let mut spaces: BTreeMap<String, BTreeMap<&str, Pool>> = BTreeMap::new();
        for source in view.pools.iter().filter(|pool| !pool.is_diskless()) {
            let Some((satellite, node)) = matched.get(&source.node_name.to_ascii_lowercase()) else { continue };
            let finding = self.on(node);
            let pool =
                Pool { cordoned: view.is_closed(satellite, source), ..pools.convert(source, &mut finding.faults) };
            match (source.shared_space(), hosts.get(*node).and_then(|host| host.hostname_label.as_deref())) {
                (None, _) => {
                    finding.volume_groups.extend(volume_group(source).map(|group| (pool.id.clone(), group)));
                    finding.pools.push(pool);
                }
                (Some(_), Some(_)) if pool.cordoned || !satellite.is_online() => {}
                (Some(space), Some(label)) => drop(spaces.entry(space).or_default().insert(label, pool)),
                (Some(space), None) => {
                    finding.faults.push(format!("shared space {space:?} needs the node label {HOSTNAME_LABEL}"));
                }
            }
        }
        for (space, members) in spaces {
            let name = format!("shared/linstor/{space}");
            let finding = self.on(&name.as_str().into());
            finding.facts.shared_by = Some(LabelSelector::any_of(HOSTNAME_LABEL, members.keys().copied()));
            finding.pools.extend(shared_pool(&name, &members));
        }
    }

    fn add_volumes(&mut self, view: &Listing, matched: &Matched) {
        for resource in &view.resources {
            let replicas = self.volumes.entry(drivers::linstor::volume_key(&resource.name)).or_default();
            let satellite = resource.node_name.to_ascii_lowercase();
            replicas.extend(resource.is_replica().then(|| match matched.get(&satellite) {
                Some((satellite, node)) => {
                    Replica { node: (*node).clone(), current: satellite.is_online() && resource.is_up_to_date() }
                }
                // Without it, a volume that lies wholly outside the cluster would pass for one with no place yet.
                None => Replica { node: outside(&satellite), current: false },
            }));
            replicas.sort();
        }
    }
}

/// The members measure one disk at different moments. The lowest figure counts, under all of their names.
fn shared_pool(id: &str, members: &BTreeMap<&str, Pool>) -> Option<Pool> {
    let lowest = members.values().min_by_key(|pool| (pool.health != Health::Healthy, pool.free))?;
    let name = members.values().map(|pool| &pool.name).min()?;
    let names: BTreeSet<_> = members.values().flat_map(|pool| pool.aliases.iter().chain([&pool.name])).collect();
    let aliases = names.into_iter().filter(|alias| *alias != name).cloned().collect();
    Some(Pool { id: id.into(), name: name.clone(), aliases, ..lowest.clone() })
}

/// A name that no node can have.
fn outside(satellite: &str) -> NodeName {
    format!("linstor/satellite/{satellite}").into()
}

pub fn controller_fault(cause: Option<&str>) -> Observation {
    let faults = Vec::from_iter(cause.map(|cause| format!("LINSTOR's last view stays in use: {cause}")));
    Observation::Node("linstor/controller".into(), Finding { faults, ..Finding::default() })
}
