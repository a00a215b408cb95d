//! Room for a volume's further replicas. Their driver chooses their nodes, and by default takes the roomiest.

use std::{cmp::Reverse, time::Instant};

use berth_model::{Bytes, ClassUid, ObjectRef};

use crate::state::{Guess, Ledger, Need, Slot};

impl Ledger {
    /// Replicas in shared pools are all the same bytes.
    pub(crate) fn has_further_replicas(&self, need: &Need) -> bool {
        need.class.footprint.replicas > 1 && !self.nodes.is_shared(&need.class.uid)
    }

    /// The first of `needs` whose replicas do not each find a node, once those of `others` have taken theirs.
    pub(crate) fn short_of_replicas(&self, needs: &[Need], others: &[&Need]) -> Option<usize> {
        needs.iter().position(|need| {
            if !self.has_further_replicas(need) {
                return false;
            }
            let class = &need.class.uid;
            let rivals = needs.iter().chain(others.iter().copied()).filter(|it| it.class.uid == *class);
            let mut sizes = Vec::from_iter(rivals.map(|it| it.bytes));
            sizes.sort_unstable_by_key(|size| Reverse(*size));
            let mut rooms = Vec::from_iter(self.rooms_for_replicas(class).map(|(room, _)| room));
            !sizes.into_iter().all(|size| {
                rooms.sort_unstable_by_key(|room| Reverse(*room));
                let Some(taken) = rooms.get_mut(..need.class.footprint.replicas) else { return false };
                taken.iter_mut().all(|room| std::mem::replace(room, *room - size) >= size)
            })
        })
    }

    fn rooms_for_replicas(&self, class: &ClassUid) -> impl Iterator<Item = (Bytes, Slot)> {
        let online = self.nodes.iter().filter(|(_, node)| node.satellite().is_some_and(|it| it.online));
        online.map(move |(slot, node)| (node.account.largest_left(node.account.pools(class)), slot))
    }

    /// The claim has been given a node. The nodes of its further replicas are guessed at the next refresh.
    pub(crate) fn expect_replicas(&mut self, at: &ObjectRef, guess: Guess) {
        let earlier = self.guesses.insert(at.clone(), guess);
        earlier.into_iter().flat_map(|guess| guess.further).flatten().for_each(|node| _ = self.nodes.edit(&node));
    }

    /// Guesses for one claim, since each guess changes the accounts. Returns false if none was waiting.
    pub(super) fn guess_replicas(&mut self) -> bool {
        let next = self.guesses.iter().find(|(_, guess)| guess.further.is_none()).filter(|_| self.rankings_complete);
        let Some((at, Guess { need, first, .. })) = next else { return false };
        let is_possible = |(room, slot): &(Bytes, Slot)| *room >= need.bytes && self.nodes[*slot].name != *first;
        let mut rooms = Vec::from_iter(self.rooms_for_replicas(&need.class.uid).filter(is_possible));
        rooms.sort_by_key(|(room, _)| Reverse(*room));
        let is_first_full = self.nodes.find(first.as_str()).is_none_or(|it| !self.nodes[it].account.holds(&need.uid));
        let is_unmade = !self.provisioned.contains_key(&need.uid);
        rooms.truncate(need.class.footprint.replicas - usize::from(!(is_first_full && is_unmade)));
        let (at, further) = (at.clone(), Vec::from_iter(rooms.iter().map(|(_, slot)| self.nodes[*slot].name.clone())));
        rooms.into_iter().for_each(|(_, slot)| self.nodes.touch(slot));
        self.guesses.entry(at).and_modify(|guess| guess.further = Some(further));
        true
    }

    pub(crate) fn guessed_on(&self, slot: Slot) -> impl Iterator<Item = Need> {
        let is_here = move |guess: &&Guess| guess.further.iter().flatten().any(|node| *node == self.nodes[slot].name);
        let is_unreported = move |guess: &&Guess| {
            let pv = self.provisioned.get(&guess.need.uid).and_then(|name| self.volumes.get(name));
            pv.and_then(|pv| pv.volume.replicated.as_ref())
                .is_none_or(|it| !self.nodes[slot].replicas.contains(&it.key))
        };
        self.guesses.values().filter(is_here).filter(is_unreported).map(|guess| guess.need.clone())
    }

    /// A guess ends when its claim leaves the node, or when its replicas are known or should have been.
    pub(super) fn drop_settled_guesses(&mut self, now: Instant) {
        let is_settled = |(at, Guess { need, first, .. }): &(&ObjectRef, &Guess)| {
            let claim =
                self.claims.get(*at).filter(|it| it.uid == need.uid && it.selected_node.as_ref() == Some(first));
            let pv = self.provisioned.get(&need.uid).and_then(|name| self.volumes.get(name));
            let ranking = pv.and_then(|pv| self.locality.get(&pv.volume.replicated.as_ref()?.key));
            claim.is_none_or(|claim| claim.lost)
                || pv.is_some_and(|pv| pv.old_at <= self.stale_since.unwrap_or(now))
                || ranking.is_some_and(|ranking| ranking.replicas.len() >= need.class.footprint.replicas)
        };
        for at in Vec::from_iter(self.guesses.iter().filter(is_settled).map(|(at, _)| at.clone())) {
            let further = self.guesses.remove(&at).and_then(|guess| guess.further);
            further.into_iter().flatten().for_each(|node| _ = self.nodes.edit(&node));
        }
    }
}
