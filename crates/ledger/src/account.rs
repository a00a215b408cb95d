//! Works out a node's account afresh after each change: first what is `used`, then the `holds` and their `plans`.
//! `stand_ins` takes holds away, and `replicas` and `reservations` add some.

mod holds;
mod plans;
mod replicas;
mod reservations;
mod stand_ins;
mod used;

use std::time::Instant;

use fixedbitset::FixedBitSet;

pub use self::{reservations::RESERVATION_PATIENCE, stand_ins::STAND_IN_WAIT};
use crate::state::{Account, Ledger, Node, Slot};

impl Ledger {
    /// Brings every account up to date. Call it before reading one.
    pub(crate) fn refresh(&mut self, now: Instant) {
        if !self.synced {
            return;
        }
        self.nodes.dirty.union_with(&std::mem::take(&mut self.postponed));
        self.drop_settled_guesses(now);
        let changed = self.recount(now);
        while self.guess_replicas() {
            self.recount(now);
        }
        changed.ones().for_each(|slot| self.reserve(Slot(slot), now));
        self.recount(now);
    }

    /// Works out the accounts that are out of date, and returns their slots.
    fn recount(&mut self, now: Instant) -> FixedBitSet {
        let dirty = std::mem::take(&mut self.nodes.dirty);
        let slots = self.nodes.with_segments(dirty);
        for slot in slots.ones().map(Slot) {
            let node = &mut self.nodes[slot];
            node.lingering.retain(|hold| hold.until > now);
            node.departed.retain(|volume| volume.until > self.stale_since.unwrap_or(now));
            let (account, review_at) = self.account_of(slot, now);
            let before = std::mem::replace(&mut self.nodes[slot].account, account);
            self.nodes[slot].review_at = review_at;
            self.summaries.update(slot, &before, &self.nodes[slot].account);
            self.changed.grow_and_insert(slot.0);
            self.changed.union_with(&self.nodes[slot].members);
        }
        slots
    }

    fn account_of(&mut self, slot: Slot, now: Instant) -> (Account, Option<Instant>) {
        let Node { lingering, departed, .. } = &self.nodes[slot];
        let review_at = lingering.iter().map(|hold| hold.until).chain(departed.iter().map(|volume| volume.until)).min();
        let Some(ranking) = self.nodes[slot].ranking.take() else {
            if self.rankings_complete {
                self.keep_outside(slot, Default::default());
            }
            return (Account::default(), review_at);
        };
        let mut account = Account::of(&ranking);
        let mut holds = self.holds_on(slot, &ranking, &account);
        let lapses_at = self.drop_stood_in(slot, &mut holds, now);
        let old_at = self.count_volumes(slot, &ranking, &holds, &mut account, now);
        self.count_holds(slot, &ranking, holds, &mut account);
        self.nodes[slot].ranking = Some(ranking);
        (account, review_at.into_iter().chain(old_at).chain(lapses_at).min())
    }
}
