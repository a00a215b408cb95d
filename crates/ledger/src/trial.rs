//! Placing pods on paper, in a ledger that is a copy of the cluster and answers no scheduler.

use std::time::Instant;

use berth_model::{Claim, NodeName, ObjectRef, Pod, PoolName, PvName};

use crate::{
    answer::{Answer, Survey},
    state::{Ledger, Need, Slot},
    verdict::Unanswerable,
};

/// What becomes of a claim once its pod is given a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Landing {
    /// It binds a PV that was free.
    Existing(PvName),
    /// A volume is made, in this pool unless the driver has a choice.
    New(Option<PoolName>),
    /// Its driver may make the volume elsewhere, so no node is refused for it.
    MaybeRemote,
}

impl Ledger {
    /// As [`Ledger::filter`], but it offers nothing and never waits.
    pub fn verdicts(&mut self, pod: &Pod, nodes: &[impl AsRef<str>], now: Instant) -> Result<Answer, Unanswerable> {
        Ok(self.survey(pod, nodes, now)?.map_or(Answer::Indifferent, Survey::into_answer))
    }

    /// Gives the pod's open claims the node, as the scheduler would, and says what becomes of those that Berth manages.
    pub fn suppose_placed(&mut self, pod: &Pod, node: &NodeName, now: Instant) -> Vec<(ObjectRef, Landing)> {
        let Some(slot) = self.nodes.find(node.as_str()) else { return Vec::new() };
        let needs = self.open_needs(pod);
        let existing: Vec<Option<PvName>> =
            self.existing_for(&needs, &self.nodes[slot], |_| true).into_iter().map(|name| name.cloned()).collect();
        self.put_pod(pod.clone());
        for at in pod.claims.iter().map(|claim| &claim.at) {
            let Some(claim) = self.claims.get(at).filter(|claim| claim.is_open()).cloned() else { continue };
            let volume = needs.iter().position(|need| need.at == *at).and_then(|need| existing[need].clone());
            let selected_node = volume.is_none().then(|| node.clone());
            self.set_claim(at.clone(), Some(Claim { selected_node, volume, ..claim }), now);
        }
        self.refresh(now);
        self.remove_pod(&pod.uid);
        let landings = needs.into_iter().zip(existing).map(|(need, existing)| {
            let landing = match existing {
                Some(volume) => Landing::Existing(volume),
                None if need.may_be_remote() => Landing::MaybeRemote,
                None => Landing::New(self.pool_taken(slot, &need)),
            };
            (need.at, landing)
        });
        landings.collect()
    }

    fn pool_taken(&self, node: Slot, need: &Need) -> Option<PoolName> {
        let segment = self.nodes.segment_for(node, &need.class.uid);
        let (ranking, pools) = (self.nodes[segment].ranking.as_ref()?, self.nodes[segment].account.item(need).pools);
        let only = pools.iter().next().filter(|_| pools.len() == 1);
        Some(ranking.pools[self.planned_pool(segment, ranking, &need.uid).or(only)?].pool.name.clone())
    }
}
