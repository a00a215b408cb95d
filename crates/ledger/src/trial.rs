//! Placing pods on paper, in a ledger that is a copy of the cluster and answers no scheduler.

use std::time::Instant;

use berth_model::{
    Bytes, Claim, NodeName, ObjectRef, Pod, Pool, PoolName, PvName,
    cost::{NoGrowth, growth_fits},
};

use crate::{
    answer::{Answer, Survey},
    queries::PoolUse,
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

/// What a larger request asks of one pool that has the volume.
#[derive(Clone, Debug)]
pub struct Growth {
    pub node: NodeName,
    pub pool: Pool,
    pub extra: Bytes,
    /// What the pool would have left for others.
    pub outcome: Result<Bytes, NoGrowth>,
}

impl Ledger {
    /// One for each replica of the claim's volume. It is empty if the volume's pool, or that pool's room, is not known.
    pub fn growth_to(&mut self, at: &ObjectRef, request: Bytes, now: Instant) -> Vec<Growth> {
        let Some(claim) = self.claims.get(at).cloned() else { return Vec::new() };
        let Some((name, volume)) = claim.volume.as_ref().and_then(|name| self.volumes.get_key_value(name)) else {
            return Vec::new();
        };
        let (name, volume) = (name.clone(), volume.volume.clone());
        // The room that is held for this very growth is not in its way.
        self.set_claim(at.clone(), Some(Claim { request: volume.bytes, ..claim.clone() }), now);
        self.refresh(now);
        let has_it = |(slot, _): &(Slot, _)| {
            self.nodes.drawing_on(*slot).any(|node| node.volumes.contains(&name))
                || volume.replicated.as_ref().is_some_and(|it| self.nodes[*slot].replicas.contains(&it.key))
        };
        let growths = self.nodes.iter().filter(has_it).filter_map(|(slot, node)| {
            let ranking = node.ranking.as_ref()?;
            let pools = self.pools_of(&volume, ranking);
            let position = pools.iter().next().filter(|_| pools.len() == 1)?;
            let PoolUse { node, pool, free, .. } = self.pools_on(slot, ranking).swap_remove(position);
            let (free, extra) =
                (free?, self.cost_of(&volume, request, &pool) - self.cost_of(&volume, volume.bytes, &pool));
            Some(Growth {
                outcome: growth_fits(extra, &pool, free).map(|()| free - pool.reserve - extra),
                node,
                pool,
                extra,
            })
        });
        let growths = growths.collect();
        self.set_claim(at.clone(), Some(claim), now);
        growths
    }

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
