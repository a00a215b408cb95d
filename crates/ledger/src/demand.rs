//! What a pod's claims ask of a node.

use berth_model::{Claim, ClassEntry, NodeName, Pod};
use berth_placement::MAX_CLAIMS_PER_POD;

use crate::{
    state::{Ledger, Need, Slot, Unwritable},
    ties::Ties,
    verdict::{Unanswerable, Unknown},
};

#[derive(Default)]
pub struct Demand {
    /// Claims that have no node.
    pub open: Vec<Need>,
    /// Claims that have a node and no volume.
    pub selected: Vec<(Need, NodeName)>,
    pub ties: Ties,
    pub priority: i32,
}

impl Ledger {
    /// Whether the pod is known to need a new managed volume.
    pub fn needs_room(&self, pod: &Pod) -> bool {
        self.demand(pod).is_ok_and(|demand| demand.needs().next().is_some())
    }

    pub(crate) fn demand(&self, pod: &Pod) -> Result<Demand, Unanswerable> {
        let mut demand = Demand { priority: pod.priority, ..Demand::default() };
        if !pod.claims.is_empty() && !self.synced {
            return Err(Unanswerable::NotYet(Unknown::Caches));
        }
        for wanted in &pod.claims {
            // The scheduler has seen a usable claim, or it would not ask. Anything else means that our cache lags.
            let usable =
                |claim: &&Claim| !claim.deleting && (!wanted.ephemeral || claim.owner.as_ref() == Some(&pod.uid));
            let claim = self.claims.get(&wanted.at).filter(usable);
            let claim = claim.ok_or_else(|| Unanswerable::NotYet(Unknown::Claim(wanted.at.clone())))?;
            self.tie_to_data(&mut demand.ties, pod, claim);
            self.tie_to_new_binding(&mut demand.ties, pod, claim);
            let Some(name) = claim.class.as_ref().filter(|_| claim.volume.is_none()) else { continue };
            match self.classes.get(name) {
                None => return Err(Unanswerable::NotYet(Unknown::Class(name.clone()))),
                Some(ClassEntry::Invalid(cause)) => return Err(Unanswerable::BadClass(name.clone(), cause.clone())),
                Some(ClassEntry::Known(_) | ClassEntry::Foreign) => {}
            }
            let Some(need) = self.need(&wanted.at, claim).filter(|need| self.manages(need)) else { continue };
            self.tie_to_source(&mut demand.ties, &need, claim);
            let unwritable = self.unwritable.get(&wanted.at).filter(|it| it.failure.stops_scheduler && claim.is_open());
            if let Some(Unwritable { failure, .. }) = unwritable {
                return Err(Unanswerable::Unwritable(wanted.at.clone(), failure.cause.clone()));
            }
            match &claim.selected_node {
                _ if demand.needs().any(|known| known.uid == need.uid) => {}
                Some(node) => demand.selected.push((need, node.clone())),
                None => match self.node_with_room_for(&need) {
                    Some(node) => demand.ties.confine_to(node),
                    None => demand.open.push(need),
                },
            }
            if demand.needs().count() > MAX_CLAIMS_PER_POD {
                return Err(Unanswerable::TooManyClaims);
            }
        }
        Ok(demand)
    }

    /// A replicated claim that must be local waits for the first rankings, which say whether its driver is watched at
    /// all. One whose class matches no pool anywhere is left to the driver, which may set pools up on first use.
    pub(crate) fn manages(&self, need: &Need) -> bool {
        let may_be_watched = !self.rankings_complete && !need.may_be_remote();
        let is_served = || self.summaries.of(&need.class.uid).iter().any(|summary| !summary.pools.is_empty());
        need.class.managed
            && (!need.class.driver.is_replicated() || (self.knows_satellites() && is_served()) || may_be_watched)
    }

    /// The node where the need's bytes are counted already: as a volume on its disk, or as a stand-in's.
    fn node_with_room_for(&self, need: &Need) -> Option<Slot> {
        let of_stand_in = || self.nodes.find(self.node_of(self.stand_in_of(need)?)?.as_str());
        self.nodes.node_with_volume_for(&need.uid).or_else(of_stand_in)
    }

    /// The pod's managed claims that have neither node nor volume, as far as they are known.
    pub(crate) fn open_needs(&self, pod: &Pod) -> Vec<Need> {
        let open = |at| self.claims.get(at).filter(|claim| claim.is_open()).and_then(|claim| self.need(at, claim));
        let mut needs: Vec<Need> = pod.claims.iter().filter_map(|claim| open(&claim.at)).collect();
        needs.retain(|need| self.manages(need) && self.node_with_room_for(need).is_none());
        needs.sort_by(|one, other| one.at.cmp(&other.at));
        needs.dedup_by(|one, other| one.at == other.at);
        needs
    }
}

impl Demand {
    /// Whether any node will do.
    pub fn is_empty(&self) -> bool {
        self.needs().next().is_none() && self.ties.is_empty()
    }

    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.open.iter().chain(self.selected.iter().map(|(need, _)| need))
    }
}
