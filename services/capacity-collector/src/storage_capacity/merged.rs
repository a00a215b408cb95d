//! One object for many nodes.
//!
//! kube-scheduler searches the objects once for each node, which takes most of a pod's time at a thousand. So there the
//! nodes share one, with the figures of the roomiest. It turns away no claim that fits, and the gateway checks the rest.
//!
//! An autoscaler, or a scheduler without the gateway, must still learn where a claim does not fit. So once a claim is
//! **stuck**, the nodes that are too small for it have their own objects again.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    time::{Duration, Instant},
};

use berth_crds::topology_value;
use berth_k8s::claim;
use berth_model::{Bytes, ClassName, NodeName, ObjectRef, keys};
use berth_runtime::api_server_time;
use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{object::Figures, templates::TEMPLATE};

/// Up to so many nodes, each has its own object.
pub const MOST_APART: usize = 100;
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// The nodes that share an object. The scheduler checks each name anew for each node, so the shorter list is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Members {
    Only(BTreeSet<NodeName>),
    AllBut(BTreeSet<NodeName>),
}

impl Members {
    pub fn includes(&self, node: &NodeName) -> bool {
        match self {
            Self::Only(nodes) => nodes.contains(node),
            Self::AllBut(nodes) => !nodes.contains(node),
        }
    }

    /// It matches no template, which would otherwise seem to have the room of the roomiest node.
    pub fn selector(&self) -> LabelSelector {
        let rule = |key: &str, operator: &str, nodes: Option<&BTreeSet<NodeName>>| LabelSelectorRequirement {
            key: key.into(),
            operator: operator.into(),
            values: nodes.map(|nodes| nodes.iter().map(|node| topology_value(node.as_str())).collect()),
        };
        let mut rules = vec![rule(TEMPLATE, "DoesNotExist", None)];
        match self {
            Self::AllBut(nodes) if nodes.is_empty() => {}
            Self::AllBut(nodes) => {
                rules.extend([
                    rule(keys::NODE_TOPOLOGY, "Exists", None),
                    rule(keys::NODE_TOPOLOGY, "NotIn", Some(nodes)),
                ]);
            }
            Self::Only(nodes) => rules.push(rule(keys::NODE_TOPOLOGY, "In", Some(nodes))),
        }
        LabelSelector { match_expressions: Some(rules), match_labels: None }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, nodes) = match self {
            Self::Only(nodes) => ('+', nodes),
            Self::AllBut(nodes) => ('-', nodes),
        };
        nodes.iter().try_for_each(|node| write!(out, "{sign}{node},"))
    }
}

/// The shared object of a class that has this `room` on some of `all` nodes, if it is to have one.
pub fn merge<'a>(
    room: &'a HashMap<NodeName, Figures>,
    all: impl Iterator<Item = &'a NodeName>,
    stuck: &BTreeSet<Bytes>,
) -> Option<(Members, Figures)> {
    if room.len() <= MOST_APART {
        return None;
    }
    let most = |figure: fn(&Figures) -> Option<Bytes>| room.values().filter_map(figure).max();
    let figures = Figures { total: most(|it| it.total), largest: most(|it| it.largest) };
    // The shared figures turn away a larger claim by themselves.
    let Some(needed) = stuck.range(..=figures.largest?).next_back() else {
        return Some((Members::AllBut(BTreeSet::new()), figures));
    };
    let has_room = |node: &NodeName| room.get(node).is_some_and(|it| it.largest >= Some(*needed));
    let with = BTreeSet::from_iter(room.keys().filter(|node| has_room(node)).cloned());
    let without = BTreeSet::from_iter(all.chain(room.keys()).filter(|node| !has_room(node)).cloned());
    Some((if with.len() < without.len() { Members::Only(with) } else { Members::AllBut(without) }, figures))
}

/// The claims that have no volume, and when each will be stuck.
#[derive(Default)]
pub struct Unbound(HashMap<ObjectRef, (ClassName, Bytes, Instant)>);

impl Unbound {
    pub fn set(&mut self, at: ObjectRef, claim: Option<&PersistentVolumeClaim>, now: Instant) {
        self.0.remove(&at);
        if let Some(claim) = claim.filter(|claim| claim::pv(claim).is_none())
            && let (Some(class), Some(Ok(bytes))) = (claim::class(claim), claim::request(claim))
        {
            let age = berth_k8s::age(&claim.metadata, api_server_time());
            self.0.insert(at, (class.into(), bytes, now + STUCK_AFTER.saturating_sub(age)));
        }
    }

    /// The sizes of those that are stuck, by class.
    pub fn stuck(&self, now: Instant) -> HashMap<ClassName, BTreeSet<Bytes>> {
        let mut sizes = HashMap::<_, BTreeSet<_>>::new();
        for (class, bytes, _) in self.0.values().filter(|(.., stuck_at)| now >= *stuck_at) {
            sizes.entry(class.clone()).or_default().insert(*bytes);
        }
        sizes
    }
}
