//! What confines a pod besides room: where its data is, and which nodes can reach it.

use berth_model::{Driver, NodeName, ObjectRef, RemoteAccess, VolumeKey, VolumeRanking};
use berth_placement::Reason;

use crate::{
    Claim, ClassEntry, Ledger, Need, Pod, Replicated, Source,
    nodes::{Nodes, Slot},
};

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

impl Ties {
    pub fn is_empty(&self) -> bool {
        !self.needs_satellite && self.places.is_empty()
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
    /// With no view of LINSTOR, its pods go where they would go without Berth.
    pub(crate) fn knows_linstor(&self) -> bool {
        self.rankings_complete && self.nodes.satellites > 0
    }

    pub(crate) fn tie_to_data(&self, ties: &mut Ties, pod: &Pod, claim: &Claim) {
        let Some(Replicated { key, access }) = self.replicated(claim).filter(|_| self.knows_linstor()) else { return };
        ties.needs_satellite = true;
        let Some(ranking) = self.locality.get(key).filter(|ranking| !ranking.replicas.is_empty()) else { return };
        if pod.local_only || *access != RemoteAccess::Anywhere {
            let usable = ranking.replicas.iter().filter(|replica| replica.current || !pod.local_only);
            let access = if pod.local_only { RemoteAccess::Never } else { access.clone() };
            ties.places.push(Place {
                nodes: self.slots(usable.map(|replica| &replica.node)),
                access,
                reason: Reason::FarFromData,
            });
        }
    }

    /// A source that is not known yet allows no node, since a wrong guess would leave the claim there for good.
    pub(crate) fn tie_to_source(&self, ties: &mut Ties, need: &Need, claim: &Claim) {
        ties.needs_satellite |= need.class.driver == Driver::Linstor && self.knows_linstor();
        let is_local = match need.class.driver {
            Driver::Other => !self.nodes.is_shared(&need.class.uid),
            driver => driver.is_node_local(),
        };
        let nodes = match claim.source.as_deref().filter(|_| is_local && need.can_be_made) {
            None => return,
            Some(Source::Claim(source)) => self.slots(self.node_of_claim(source)),
            Some(Source::Snapshot(snapshot)) => match self.locality.get(&VolumeKey::for_snapshot(snapshot)) {
                Some(ranking) if ranking.replicas.is_empty() => return,
                ranking => {
                    self.slots(ranking.iter().flat_map(|ranking| &ranking.replicas).map(|replica| &replica.node))
                }
            },
        };
        ties.places.push(Place { nodes, access: RemoteAccess::Never, reason: Reason::FarFromSource });
    }

    /// The rankings of the pod's replicated volumes.
    pub(crate) fn data_of(&self, pod: &Pod) -> Vec<&VolumeRanking> {
        let claims = pod.claims.iter().filter(|_| !pod.ignores_locality).filter_map(|claim| self.claims.get(&claim.at));
        claims.filter_map(|claim| self.locality.get(&self.replicated(claim)?.key)).collect()
    }

    fn replicated(&self, claim: &Claim) -> Option<&Replicated> {
        let volume = &self.volumes.get(claim.volume.as_ref()?)?.volume;
        let class = volume.class.as_ref().and_then(|class| self.classes.get(class));
        volume.replicated.as_deref().filter(|_| !matches!(class, Some(ClassEntry::Known(class)) if !class.managed))
    }

    fn node_of_claim(&self, at: &ObjectRef) -> Option<&NodeName> {
        let claim = self.claims.get(at)?;
        self.home_of(claim).map(|home| &home.node).or(claim.selected_node.as_ref())
    }

    fn slots<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeName>) -> Vec<Slot> {
        nodes.into_iter().filter_map(|node| self.nodes.find(node.as_str())).collect()
    }
}
