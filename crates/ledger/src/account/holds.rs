//! The claims that are promised a node and are not counted as used yet.

use berth_model::{NodeRanking, VolumeName};
use berth_placement::{Bins, Item, fits};

use crate::state::{Account, Hold, Ledger, Need, Slot, account::listed};

impl Ledger {
    /// The claims that name the node and have no PV, and those that did until they were deleted just now.
    pub(crate) fn selected_on(&self, slot: Slot) -> impl Iterator<Item = Need> {
        let claims = self.nodes.drawing_on(slot).flat_map(|node| &node.claims);
        let needs = claims.filter_map(|at| self.need(at, self.claims.get(at).filter(|claim| !claim.lost)?));
        needs.chain(self.nodes.drawing_on(slot).flat_map(|node| &node.lingering).map(|hold| hold.need.clone()))
    }

    pub(super) fn holds_on(&self, slot: Slot, ranking: &NodeRanking, account: &Account) -> Vec<Hold> {
        let listed = listed(ranking);
        let selected = self.selected_on(slot).filter(|Need { uid, .. }| {
            !self.provisioned.contains_key(uid) && !listed.contains_key(VolumeName::for_claim(uid).as_str())
        });
        let seated = self.seats_on(slot, true).flatten().map(|need| Hold { need, selected: false });
        let mut holds: Vec<Hold> = selected.map(|need| Hold { need, selected: true }).chain(seated).collect();
        holds.retain(|hold| hold.need.can_be_made && !account.pools(&hold.need.class.uid).is_empty());
        holds.sort_by(|one, other| one.need.uid.cmp(&other.need.uid));
        holds.dedup_by(|one, other| one.need.uid == other.need.uid);
        holds
    }

    /// The open claims of each pod that is seated on the node, with or without a guarantee.
    fn seats_on(&self, slot: Slot, guaranteed: bool) -> impl Iterator<Item = Vec<Need>> {
        let mut pods: Vec<_> =
            self.nodes.drawing_on(slot).flat_map(|node| &node.seated).filter_map(|pod| self.pods.get(pod)).collect();
        pods.retain(|pending| pending.seat.as_ref().is_some_and(|seat| seat.guaranteed == guaranteed));
        pods.sort_by_key(|pending| &pending.pod.at);
        pods.into_iter().map(|pending| self.open_needs(&pending.pod))
    }

    pub(super) fn count_holds(&mut self, slot: Slot, ranking: &NodeRanking, holds: Vec<Hold>, account: &mut Account) {
        self.nodes[slot].plans.retain(|claim, _| holds.iter().any(|hold| hold.need.uid == *claim));
        for Hold { need, .. } in &holds {
            if need.may_be_remote() && !account.could_take(need) {
                continue;
            }
            account.held_bytes += need.bytes;
            account.unplanned.push((need.uid.clone(), account.item(need)));
            if let Some(plan) = self.nodes[slot].plans.get(&need.uid) {
                account.follow_plan(ranking, plan, need);
            }
        }
        self.count_other_seats(slot, ranking, account);
        self.make_plans(slot, ranking, &holds, account);
    }

    /// A seat that cannot be used must not close the node to others. The account may be counting some bytes twice for
    /// now, so it is the bare report that decides.
    fn count_other_seats(&self, slot: Slot, ranking: &NodeRanking, account: &mut Account) {
        let mut seated = Vec::new();
        for needs in self.seats_on(slot, false) {
            let is_made_here = |need: &Need| !need.may_be_remote() && !account.pools(&need.class.uid).is_empty();
            let needs: Vec<&Need> =
                needs.iter().filter(|need| !account.holds(&need.uid) && is_made_here(need)).collect();
            let items: Vec<Item> = needs.iter().map(|need| account.item(need)).collect();
            if fits(&Bins::of(ranking.pools.iter().map(|ranked| &ranked.pool)), &items, &seated).is_ok() {
                seated.extend(&items);
                account.held_bytes += items.iter().map(|item| item.bytes).sum();
                account.unplanned.extend(needs.iter().map(|need| need.uid.clone()).zip(items));
            }
        }
    }
}
