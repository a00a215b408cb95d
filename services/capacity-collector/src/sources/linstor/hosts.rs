//! Which Kubernetes node each satellite runs on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use berth_model::NodeName;

use super::api;
use crate::cluster::ClusterNode;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// What a Kubernetes node can be recognised by.
#[derive(PartialEq)]
pub struct Host {
    marks: BTreeSet<(Sign, String)>,
    pub hostname_label: Option<String>,
}

pub type Hosts = BTreeMap<NodeName, Host>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Sign {
    Name,
    Hostname,
    Address,
    /// A name or hostname up to one of its dots.
    ShortName,
}

impl Host {
    pub fn of(node: &ClusterNode) -> Self {
        let mut marks = BTreeSet::new();
        let hostnames = node.hostnames.iter().map(|name| (Sign::Hostname, name.as_str()));
        for (sign, name) in hostnames.chain([(Sign::Name, node.name.as_str())]) {
            marks.insert((sign, canonical(name)));
            marks.extend(name.match_indices('.').map(|(dot, _)| (Sign::ShortName, canonical(&name[..dot]))));
        }
        marks.extend(node.internal_ips.iter().map(|address| (Sign::Address, canonical(address))));
        Self { marks, hostname_label: node.labels.get(HOSTNAME_LABEL).cloned() }
    }
}

fn canonical(text: &str) -> String {
    text.parse::<IpAddr>().map_or_else(|_| text.to_ascii_lowercase(), |address| address.to_string())
}

/// The node of each satellite, by the satellite's name in lower case.
///
/// The surest signs go first, and one that fits several nodes proves nothing. A node takes one satellite; an online
/// one comes first, since a replaced machine leaves its satellite behind at the same address.
pub fn pair<'a>(satellites: &[&api::Node], hosts: &'a Hosts) -> HashMap<String, &'a NodeName> {
    let mut bearers: HashMap<&(Sign, String), Vec<&NodeName>> = HashMap::new();
    for (node, host) in hosts {
        host.marks.iter().for_each(|mark| bearers.entry(mark).or_default().push(node));
    }
    let mut waiting = satellites.to_vec();
    waiting.sort_by_key(|satellite| (!satellite.is_online(), &satellite.name));
    let (mut pairs, mut taken) = (HashMap::new(), HashSet::new());
    for sign in [Sign::Name, Sign::Hostname, Sign::Address, Sign::ShortName] {
        waiting.retain(|satellite| {
            let texts = match sign {
                Sign::Address => satellite.net_interfaces.iter().map(|interface| &interface.address).collect(),
                _ => vec![&satellite.name],
            };
            let nodes = texts.into_iter().filter_map(|text| bearers.get(&(sign, canonical(text)))).flatten();
            let mut free: BTreeSet<&NodeName> = nodes.copied().filter(|node| !taken.contains(node)).collect();
            let Some(node) = free.pop_first().filter(|_| free.is_empty()) else { return true };
            taken.insert(node);
            pairs.insert(satellite.name.to_ascii_lowercase(), node);
            false
        });
    }
    pairs
}
