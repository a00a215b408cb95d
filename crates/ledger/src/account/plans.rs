//! Chooses the pools of held claims, for the driver that follows plans.

use std::sync::Arc;

use berth_model::{ClaimUid, NodeRanking, Plan, PlannedVolume};
use berth_placement::{Item, pack};

use super::{View, holds::Hold};
use crate::{Ledger, Need, nodes::Slot};

fn is_planned_here(need: &Need) -> bool {
    need.class.managed && need.class.driver.follows_plans()
}

impl Ledger {
    pub(super) fn make_plans(&mut self, slot: Slot, ranking: &NodeRanking, holds: &[Hold], view: &mut View) {
        for Hold { need, .. } in holds.iter().filter(|hold| hold.selected && is_planned_here(&hold.need)) {
            let Some(claim) = self.claims.get(&need.at).filter(|claim| claim.uid == need.uid) else { continue };
            let annotated = claim.plan.clone();
            if !self.nodes[slot].plans.contains_key(&need.uid) {
                let group = self.unplanned_with(need, slot, holds);
                let Some(plan) = self.plan(slot, ranking, view, &group).map(Arc::new) else { continue };
                for member in group {
                    view.pin(ranking, &plan, member);
                    self.nodes[slot].plans.insert(member.uid.clone(), plan.clone());
                }
            }
            if self.nodes[slot].plans.get(&need.uid) != annotated.as_ref() {
                self.books.unwritten_plans.entry(need.at.clone()).or_default();
            }
        }
    }

    /// The claim, and those of its pod that are held on the node and have no plan.
    fn unplanned_with<'a>(&self, need: &Need, slot: Slot, holds: &'a [Hold]) -> Vec<&'a Need> {
        let pods = || self.users.get(&need.at).into_iter().flatten().filter_map(|pod| self.pods.get(pod));
        let is_sibling =
            |other: &Need| pods().flat_map(|pending| &pending.pod.claims).any(|claim| claim.at == other.at);
        let is_unplanned = |other: &&Need| is_planned_here(other) && !self.nodes[slot].plans.contains_key(&other.uid);
        let unplanned = holds.iter().map(|hold| &hold.need).filter(is_unplanned);
        unplanned.filter(|other| other.uid == need.uid || is_sibling(other)).collect()
    }

    /// The pools must leave room for every other hold and open offer, as these were proved together.
    fn plan(&mut self, slot: Slot, ranking: &NodeRanking, view: &View, group: &[&Need]) -> Option<Plan> {
        let items: Vec<Item> = group.iter().map(|need| view.item(need)).collect();
        let is_other = |claim: &ClaimUid| group.iter().all(|need| need.uid != *claim);
        let held: Vec<Item> =
            view.floating.iter().filter(|(claim, _)| is_other(claim)).map(|(_, item)| *item).collect();
        let offered = view.offered(slot, self.offers.open.values(), is_other);
        let pools = match pack(&view.bins, &items, &[held.as_slice(), &offered].concat()) {
            Ok(pools) => pools,
            // After a restart it is not known which of the offers are real. That shows within moments.
            Err(_) if !offered.is_empty() => {
                let rivals = self.offers.open.values_mut().filter(|offer| offer.nodes.contains(slot.0));
                rivals.for_each(|offer| offer.contend(offer.made));
                self.books.postponed.grow_and_insert(slot.0);
                return None;
            }
            // Claims that bypassed the scheduler have overbooked the node. The first to be planned are served.
            Err(_) => pack(&view.bins, &items, &[]).ok()?,
        };
        let volumes = group.iter().zip(pools).map(|(need, position)| {
            let pool = &ranking.pools[position].pool;
            let claim = need.at.name.to_string();
            PlannedVolume { claim, uid: need.uid.clone(), pool: pool.id.clone(), bytes: pool.cost(need.bytes) }
        });
        Some(Plan { node: ranking.node.clone(), volumes: volumes.collect() })
    }
}

impl View {
    /// Moves a floating hold into the pool that a plan gives it. Anyone can write a plan, so its sizes are not used.
    pub(super) fn pin(&mut self, ranking: &NodeRanking, plan: &Plan, need: &Need) {
        let planned =
            plan.volume_for(&need.uid).filter(|_| need.class.driver.follows_plans()).map(|volume| &volume.pool);
        let mut serving = self.item(need).pools.iter();
        let Some(position) = serving.find(|position| Some(&ranking.pools[*position].pool.id) == planned) else {
            return;
        };
        self.floating.retain(|(claim, _)| *claim != need.uid);
        self.pinned.push(need.uid.clone());
        self.change_bins(|bins| bins.take(position, need.bytes));
    }
}
