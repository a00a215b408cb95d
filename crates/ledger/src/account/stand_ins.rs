//! A claim and the one that stands in for it hold room once.
//!
//! Populators and restores wait until a claim has its node. They then pin a second claim there, fill its volume, and
//! hand the PV over. The first claim keeps the room until the second one takes it.

use std::time::{Duration, Instant};

use berth_model::{Claim, NodeName};

use crate::state::{Hold, Ledger, Slot, nodes::Awaiting};

/// How long a claim keeps room for a stand-in that does not come. It is how long the scheduler waits for volumes.
pub const STAND_IN_WAIT: Duration = Duration::from_secs(600);

impl Ledger {
    /// Takes out the holds of claims that have a stand-in, or have waited too long for one. Returns when the next will have.
    pub(super) fn drop_stood_in(&mut self, slot: Slot, holds: &mut Vec<Hold>, now: Instant) -> Option<Instant> {
        let awaits = |hold: &Hold| hold.selected && hold.need.awaits_stand_in;
        let mut before = std::mem::take(&mut self.nodes[slot].awaiting);
        let new = || Awaiting { since: now, earlier: Vec::new() };
        let kept = |hold: &Hold| (hold.need.uid.clone(), before.remove(&hold.need.uid).unwrap_or_else(new));
        self.nodes[slot].awaiting = holds.iter().filter(|hold| awaits(hold)).map(kept).collect();
        let awaiting = &self.nodes[slot].awaiting;
        if awaiting.is_empty() {
            return None;
        }
        let mut unnamed = self.possible_stand_ins(slot);
        holds.retain(|hold @ Hold { need, .. }| {
            if !awaits(hold) {
                return true;
            }
            if self.stand_in_of(need).is_some() {
                return false;
            }
            let Awaiting { since, earlier } = &awaiting[&need.uid];
            let is_alike = |it: &&Claim| {
                !earlier.contains(&it.uid) && it.class.as_ref() == Some(&need.class.name) && it.request == need.request
            };
            let alike = unnamed.iter().position(is_alike).map(|position| unnamed.swap_remove(position));
            alike.is_none() && now < *since + STAND_IN_WAIT
        });
        awaiting.values().map(|it| it.since + STAND_IN_WAIT).filter(|lapse| *lapse > now).min()
    }

    /// The claim is being given the node, so its stand-in is yet to come.
    pub(crate) fn await_stand_in(&mut self, claim: &Claim, node: &NodeName, now: Instant) {
        let there = self.nodes.find(node.as_str()).map(|slot| self.possible_stand_ins(slot)).unwrap_or_default();
        let earlier = there.into_iter().map(|other| other.uid.clone()).collect();
        self.nodes.edit(node).awaiting.insert(claim.uid.clone(), Awaiting { since: now, earlier });
    }

    /// A restore does not say which claim it stands in for. It gives its own the same node, class and size.
    fn possible_stand_ins(&self, slot: Slot) -> Vec<&Claim> {
        let waiting = self.nodes.drawing_on(slot).flat_map(|node| &node.claims).filter_map(|at| self.claims.get(at));
        let bound = self.pvs_on(slot).filter_map(|(_, pv)| self.linked_claim(pv.volume.claim.as_ref()?));
        waiting.chain(bound).filter(|it| it.pinned && it.stands_for.is_none() && !it.awaits_stand_in()).collect()
    }
}
