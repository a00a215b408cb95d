//! Chooses the pools of held claims, for the driver that follows plans.

use std::sync::Arc;

use berth_model::{ClaimUid, NodeRanking, Plan, PlannedVolume};
use berth_placement::{Item, pack};

use crate::state::{Account, Hold, Ledger, Need, Slot, offers::items_offered};

fn is_planned_here(need: &Need) -> bool {
    need.class.managed && need.class.driver.follows_plans()
}

impl Ledger {
    pub(super) fn make_plans(&mut self, slot: Slot, ranking: &NodeRanking, holds: &[Hold], account: &mut Account) {
        for Hold { need, .. } in holds.iter().filter(|hold| hold.selected && is_planned_here(&hold.need)) {
            let Some(claim) = self.claims.get(&need.at).filter(|claim| claim.uid == need.uid) else { continue };
            let annotated = claim.plan.clone();
            if !self.nodes[slot].plans.contains_key(&need.uid) {
                let group = self.unplanned_with(need, slot, holds);
                let Some(plan) = self.plan(slot, ranking, account, &group).map(Arc::new) else { continue };
                for member in group {
                    account.follow_plan(ranking, &plan, member);
                    self.nodes[slot].plans.insert(member.uid.clone(), plan.clone());
                }
            }
            if self.nodes[slot].plans.get(&need.uid) != annotated.as_ref() {
                self.unwritten_plans.entry(need.at.clone()).or_default();
            }
        }
    }

    /// The claim, and those of its pod that are held on the node and have no plan.
    fn unplanned_with<'a>(&self, need: &Need, slot: Slot, holds: &'a [Hold]) -> Vec<&'a Need> {
        let is_sibling =
            |other: &Need| self.pods_using(&need.at).flat_map(|pod| &pod.claims).any(|claim| claim.at == other.at);
        let is_unplanned = |other: &&Need| is_planned_here(other) && !self.nodes[slot].plans.contains_key(&other.uid);
        let unplanned = holds.iter().map(|hold| &hold.need).filter(is_unplanned);
        unplanned.filter(|other| other.uid == need.uid || is_sibling(other)).collect()
    }

    /// The pools must leave room for every other hold and offer, as these were proved together.
    fn plan(&mut self, slot: Slot, ranking: &NodeRanking, account: &Account, group: &[&Need]) -> Option<Plan> {
        let items: Vec<Item> = group.iter().map(|need| account.item(need)).collect();
        let is_other = |claim: &ClaimUid| group.iter().all(|need| need.uid != *claim);
        // The pod may have been let in over seats that give way to it. They are left room only if there is some.
        let attempt = |priority| {
            let counts = |claim: &ClaimUid| is_other(claim) && !account.yields(claim, priority);
            let held = account.unplanned.iter().filter(|(claim, _)| counts(claim)).map(|(_, item)| *item);
            let offered = items_offered(account, slot, priority, self.offers.open.values(), is_other);
            pack(&account.bins, &items, &Vec::from_iter(held.chain(offered.iter().copied()))).map_err(|_| offered)
        };
        let pools = match attempt(i32::MIN).or_else(|_| attempt(i32::MAX)) {
            Ok(pools) => pools,
            // After a restart it is not known which of the offers are real. That shows within moments.
            Err(offered) if !offered.is_empty() => {
                let rivals = self.offers.open.values_mut().filter(|offer| offer.nodes.contains(slot.0));
                rivals.for_each(|offer| offer.contend(offer.made));
                self.postponed.grow_and_insert(slot.0);
                return None;
            }
            // Claims that bypassed the scheduler have overbooked the node. The first to be planned are served.
            Err(_) => pack(&account.bins, &items, &[]).ok()?,
        };
        let volumes = group.iter().zip(pools).map(|(need, position)| {
            let pool = &ranking.pools[position].pool;
            let claim = need.at.name.to_string();
            PlannedVolume {
                claim,
                uid: need.uid.clone(),
                pool: pool.id.clone(),
                bytes: need.class.cost(need.request, pool),
            }
        });
        Some(Plan { node: ranking.node.clone(), volumes: volumes.collect() })
    }
}
