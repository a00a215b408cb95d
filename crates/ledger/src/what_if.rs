//! Questions that explain an answer: who is in the way, and what would change it. None changes a later answer.

use std::{collections::HashSet, time::Instant};

use berth_model::{Bytes, NodeName, ObjectRef, Pod, Pool};

use crate::{
    queries::{HoldKind, Holder},
    question::Question,
    state::{Ledger, Need, Slot},
    verdict::{NodeVerdict, Unanswerable},
};

/// Finding rivals is slow, so an explanation names them on no more nodes than this.
pub const NODES_WITH_RIVALS: usize = 16;

/// How things might be instead.
#[derive(Clone, Debug, Default)]
pub struct Supposition {
    /// Claims that ask for another size.
    pub requests: Vec<(ObjectRef, Bytes)>,
    /// Claims that are gone.
    pub withdrawn: Vec<ObjectRef>,
    /// Each replaces the pool of the same id, on the node or among those that it shares.
    pub pools: Vec<Pool>,
}

impl Ledger {
    /// The pod's managed claims that have no volume, in the order that refusals refer to them.
    pub fn needs_of(&self, pod: &Pod) -> Result<Vec<Need>, Unanswerable> {
        Ok(self.demand(pod)?.needs().cloned().collect())
    }

    /// The holds that compete with these needs on each node, largest first, as of the last answer.
    /// Those for capacity that nodes share are sought once, and given with the first.
    pub fn rivals_on<'a>(&self, nodes: impl IntoIterator<Item = &'a str>, needs: &[Need]) -> Vec<Vec<Holder>> {
        let mut sought = HashSet::new();
        let on_node = |node| {
            let Some(node) = self.nodes.find(node) else { return Vec::new() };
            let segments = needs.iter().map(|need| (self.nodes.segment_for(node, &need.class.uid), need));
            let segments = segments.filter(|(segment, need)| sought.insert((*segment, &need.uid)));
            let mut rivals: Vec<Holder> = segments.flat_map(|(segment, need)| self.rivals_of(segment, need)).collect();
            rivals.retain(|rival| needs.iter().all(|need| need.at != rival.claim));
            rivals.sort_by(|one, other| (other.bytes, &one.claim).cmp(&(one.bytes, &other.claim)));
            rivals.dedup_by(|one, other| one.claim == other.claim);
            rivals
        };
        nodes.into_iter().map(on_node).collect()
    }

    fn rivals_of(&self, slot: Slot, need: &Need) -> Vec<Holder> {
        let segment = &self.nodes[slot];
        let Some(ranking) = &segment.ranking else { return Vec::new() };
        let wanted = segment.account.item(need).pools;
        // A segment may have the holds of a whole burst, so they are not searched one by one.
        let held: HashSet<_> =
            segment.account.unplanned.iter().map(|(uid, _)| uid).chain(&segment.account.planned).collect();
        let competes = |(other, _): &(Need, HoldKind)| {
            let planned = segment.plans.get(&other.uid).and_then(|plan| plan.volume_for(&other.uid));
            match planned.filter(|_| segment.account.planned.contains(&other.uid)) {
                Some(volume) => wanted.iter().any(|pool| ranking.pools[pool].pool.id == volume.pool),
                None => held.contains(&other.uid) && segment.account.item(other).pools.meets(wanted),
            }
        };
        self.promised_on(slot)
            .filter(competes)
            .map(|(it, kind)| self.holder(&it.at, it.bytes, kind, segment.account.item(&it).pools))
            .collect()
    }

    /// The pools that could take the volume for a pod on the node, and the node or segment that reports them.
    pub fn pools_for(&self, node: &str, need: &Need) -> Vec<(NodeName, Pool)> {
        let Some(slot) = self.nodes.find(node) else { return Vec::new() };
        let segment = &self.nodes[self.nodes.segment_for(slot, &need.class.uid)];
        let Some(ranking) = &segment.ranking else { return Vec::new() };
        segment
            .account
            .item(need)
            .pools
            .iter()
            .map(|pool| (segment.name.clone(), ranking.pools[pool].pool.clone()))
            .collect()
    }

    /// What filter would say of the node if the supposition were true. It makes no offer.
    pub fn verdict_if(
        &mut self,
        pod: &Pod,
        node: &str,
        supposition: &Supposition,
        now: Instant,
    ) -> Result<NodeVerdict, Unanswerable> {
        self.refresh(now);
        let Some(slot) = self.nodes.find(node) else { return self.verdict_on(pod, None) };
        let keep = |slot: Slot| {
            let node = &self.nodes[slot];
            (slot, node.ranking.clone(), node.outside.clone(), node.plans.clone())
        };
        let nodes: Vec<_> = [slot].into_iter().chain(self.nodes.segments_of(slot)).map(keep).collect();
        let changed = supposition.requests.iter().map(|(at, _)| at).chain(&supposition.withdrawn);
        let claims: Vec<_> = changed.filter_map(|at| Some((at.clone(), self.claims.get(at)?.clone()))).collect();
        let estimates_to_save = self.outside_changes.len();

        for (at, request) in &supposition.requests {
            self.claims.entry(at.clone()).and_modify(|claim| claim.request = *request);
        }
        supposition.withdrawn.iter().for_each(|at| _ = self.claims.remove(at));
        for (slot, ..) in &nodes {
            for ranked in self.nodes[*slot].ranking.iter_mut().flat_map(|ranking| &mut ranking.pools) {
                if let Some(pool) = supposition.pools.iter().find(|pool| pool.id == ranked.pool.id) {
                    ranked.pool = pool.clone();
                }
            }
            self.nodes.touch(*slot);
        }
        self.refresh(now);
        let verdict = self.verdict_on(pod, Some(slot));

        self.claims.extend(claims);
        for (slot, ranking, outside, plans) in nodes {
            let node = &mut self.nodes[slot];
            (node.ranking, node.outside, node.plans) = (ranking, outside, plans);
            self.nodes.touch(slot);
        }
        self.outside_changes.truncate(estimates_to_save);
        self.refresh(now);
        verdict
    }

    fn verdict_on(&self, pod: &Pod, slot: Option<Slot>) -> Result<NodeVerdict, Unanswerable> {
        let demand = self.demand(pod)?;
        if demand.is_empty() {
            return Ok(NodeVerdict::Fits);
        }
        Ok(Question::new(self, &demand, self.offers.besides(&pod.uid).collect()).ask(slot, &mut Vec::new()))
    }
}
