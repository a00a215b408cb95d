//! What confines a pod besides room: where its data is, and which nodes can reach it.

use berth_model::{
    Claim, ClassEntry, DataSource, Driver, Location, NodeName, Pod, PoolKey, Pv, RemoteAccess, Replicated, VolumeKey,
    VolumeRanking, drivers::Reach,
};
use berth_placement::Reason;

use crate::state::{Ledger, Need, Nodes, Slot};

#[derive(Default)]
pub struct Ties {
    needs_satellite: bool,
    places: Vec<Place>,
}

struct Place {
    nodes: Vec<Slot>,
    access: RemoteAccess,
    reason: Reason,
}

/// Where a claim's copy is made from.
enum Source {
    Unknown,
    Anywhere,
    On(Vec<Slot>),
}

impl Ties {
    pub fn is_empty(&self) -> bool {
        !self.needs_satellite && self.places.is_empty()
    }

    /// Only that node will do, because a volume of the pod's is on its disk.
    pub fn confine_to(&mut self, node: Slot) {
        self.places.push(Place { nodes: vec![node], access: RemoteAccess::Never, reason: Reason::FarFromData });
    }

    #[inline]
    pub fn broken_by(&self, slot: Option<Slot>, nodes: &Nodes) -> Option<Reason> {
        if self.needs_satellite
            && !slot.and_then(|slot| nodes[slot].satellite()).is_some_and(|satellite| satellite.online)
        {
            return Some(Reason::Offline);
        }
        let labels = |slot: Slot| nodes[slot].labels.as_ref();
        let reaches = |place: &Place, from: Slot| {
            let is_near = |other: &Slot| {
                labels(from).zip(labels(*other)).is_some_and(|(from, to)| place.access.reaches(from, to))
            };
            place.nodes.contains(&from) || place.nodes.iter().any(is_near)
        };
        self.places.iter().find(|place| !slot.is_some_and(|slot| reaches(place, slot))).map(|place| place.reason)
    }
}

impl Ledger {
    /// With no word of a replicated driver, its pods go where they would go without Berth.
    pub(crate) fn knows_satellites(&self) -> bool {
        self.rankings_complete && self.nodes.satellites > 0
    }

    pub(crate) fn tie_to_data(&self, ties: &mut Ties, pod: &Pod, claim: &Claim) {
        let Some(Replicated { key, access }) = self.replicated(claim).filter(|_| self.knows_satellites()) else {
            return;
        };
        ties.needs_satellite = true;
        if !pod.local_only && *access == RemoteAccess::Anywhere {
            return;
        }
        let nodes = match self.locality.get(key).filter(|ranking| !ranking.replicas.is_empty()) {
            Some(ranking) => {
                let usable = ranking.replicas.iter().filter(|replica| replica.current || !pod.local_only);
                self.slots(usable.map(|replica| &replica.node))
            }
            None if self.ranking_is_due(claim) => Vec::new(),
            None => return,
        };
        let access = if pod.local_only { RemoteAccess::Never } else { access.clone() };
        ties.places.push(Place { nodes, access, reason: Reason::FarFromData });
    }

    /// The scheduler checks no node affinity if a claim is bound in the midst of a cycle, as one that finds its volume
    /// again may be. It would then bind the pod to a node where it can never start.
    pub(crate) fn tie_to_new_binding(&self, ties: &mut Ties, pod: &Pod, claim: &Claim) {
        if claim.volume.is_none() || !self.pods.get(&pod.uid).is_some_and(|pending| pending.saw_binding) {
            return;
        }
        let node = match self.location_of(claim) {
            Some(Location { node, pool: PoolKey::Id(_) }) => self.nodes.find(node.as_str()),
            Some(_) => None,
            None => self.nodes.node_with_volume_for(&claim.uid),
        };
        node.into_iter().for_each(|node| ties.confine_to(node));
    }

    /// A pod is bound for good, so it is worth waiting for replicas that are about to be reported.
    fn ranking_is_due(&self, claim: &Claim) -> bool {
        let known = claim.volume.as_ref().and_then(|name| self.volumes.get(name));
        let is_new = known.is_some_and(|known| self.reviewed_at.is_none_or(|now| known.old_at > now));
        self.stale_since.is_none() && (is_new || !self.locality_complete)
    }

    /// Whether its driver is known to have put the volume on other nodes than the one that its claim was given.
    pub(crate) fn is_elsewhere(&self, volume: &Pv) -> bool {
        let ranking = volume.replicated.as_ref().and_then(|replicated| self.locality.get(&replicated.key));
        ranking.zip(volume.location.as_ref()).is_some_and(|(ranking, location)| {
            !ranking.replicas.is_empty() && ranking.replicas.iter().all(|replica| replica.node != location.node)
        })
    }

    /// A source that is not known yet allows no node, since a wrong guess would leave the claim there for good.
    pub(crate) fn tie_to_source(&self, ties: &mut Ties, need: &Need, claim: &Claim) {
        ties.needs_satellite |= need.class.driver.is_replicated() && self.knows_satellites();
        let is_local = match need.class.driver.rules().reach {
            Reach::Node { .. } => true,
            Reach::Replicas(_) | Reach::Network => false,
            Reach::Unknown => !self.nodes.is_shared(&need.class.uid),
        };
        let Some(source) = self.source_of(claim).filter(|_| is_local && need.can_be_made) else { return };
        // Berth's own driver copies to any node.
        let nodes = match source {
            Source::Anywhere => return,
            Source::On(_) if need.class.driver.rules().is_own => return,
            Source::On(nodes) => nodes,
            Source::Unknown => Vec::new(),
        };
        ties.places.push(Place { nodes, access: RemoteAccess::Never, reason: Reason::FarFromSource });
    }

    /// `None` unless the claim is to be a copy.
    fn source_of(&self, claim: &Claim) -> Option<Source> {
        Some(match claim.source.as_deref()? {
            DataSource::Populator => return None,
            DataSource::Claim(at) => match self.claims.get(at).map(|source| (source, self.node_of(source))) {
                Some((_, Some(node))) => Source::On(self.slots([node])),
                Some((source, None)) if source.volume.is_some() => Source::Anywhere,
                _ => Source::Unknown,
            },
            DataSource::Snapshot(at) => match self.locality.get(&VolumeKey::for_snapshot(at)) {
                Some(ranking) if ranking.replicas.is_empty() => Source::Anywhere,
                Some(ranking) => Source::On(self.slots(ranking.replicas.iter().map(|replica| &replica.node))),
                None => Source::Unknown,
            },
        })
    }

    /// The node from which the pod's largest copy of Berth's own is made, where that needs no network and may be instant.
    pub(crate) fn beside_source(&self, pod: &Pod, needs: &[Need]) -> Option<Slot> {
        let copies = pod.claims.iter().filter_map(|claim| self.claims.get(&claim.at)).filter_map(|claim| {
            let Source::On(nodes) = self.source_of(claim)? else { return None };
            let need = needs.iter().find(|need| need.uid == claim.uid && need.class.driver == Driver::Local)?;
            Some((need.bytes, *nodes.first()?))
        });
        copies.max_by_key(|(bytes, _)| *bytes).map(|(_, node)| node)
    }

    /// The rankings of the pod's replicated volumes.
    pub(crate) fn data_of(&self, pod: &Pod) -> Vec<&VolumeRanking> {
        let claims = pod.claims.iter().filter(|_| !pod.ignores_locality).filter_map(|claim| self.claims.get(&claim.at));
        claims.filter_map(|claim| self.locality.get(&self.replicated(claim)?.key)).collect()
    }

    pub(crate) fn replicated(&self, claim: &Claim) -> Option<&Replicated> {
        let volume = &self.volumes.get(claim.volume.as_ref()?)?.volume;
        let class = volume.class.as_ref().and_then(|class| self.classes.get(class));
        volume.replicated.as_deref().filter(|_| !matches!(class, Some(ClassEntry::Known(class)) if !class.managed))
    }

    pub(crate) fn node_of<'a>(&'a self, claim: &'a Claim) -> Option<&'a NodeName> {
        self.location_of(claim).map(|location| &location.node).or(claim.selected_node.as_ref())
    }

    fn slots<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeName>) -> Vec<Slot> {
        nodes.into_iter().filter_map(|node| self.nodes.find(node.as_str())).collect()
    }
}
