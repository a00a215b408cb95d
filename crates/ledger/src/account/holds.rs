//! The claims that are promised a node and are not counted as used yet.

use std::cmp::Reverse;

use berth_model::{Claim, NodeRanking, Pod, PvName, VolumeName};
use berth_placement::{Bins, Item, fits};

use crate::state::{
    Account, Hold, Ledger, Need, SeatKind, Slot,
    account::{Yielding, listed},
};

impl Ledger {
    /// The claims that name the node and have no PV, and those that did until they were deleted just now.
    pub(crate) fn selected_on(&self, slot: Slot) -> impl Iterator<Item = Need> {
        let claims = self.nodes.drawing_on(slot).flat_map(|node| &node.claims);
        // One that is bound to a PV that was not made for it gets no other. A restore may name a PV that never comes.
        let is_coming = move |claim: &Claim, pv: &PvName| {
            !self.volumes.contains_key(pv) && (!claim.pinned || pv.as_str().ends_with(claim.uid.as_str()))
        };
        let is_waiting =
            move |claim: &&Claim| !claim.lost && claim.volume.as_ref().is_none_or(|pv| is_coming(claim, pv));
        let needs = claims.filter_map(move |at| self.need(at, self.claims.get(at).filter(is_waiting)?));
        needs.chain(self.nodes.drawing_on(slot).flat_map(|node| &node.lingering).map(|hold| hold.need.clone()))
    }

    pub(super) fn holds_on(&self, slot: Slot, ranking: &NodeRanking, account: &Account) -> Vec<Hold> {
        let listed = listed(ranking);
        let selected = self.selected_on(slot).filter(|Need { uid, .. }| {
            !self.provisioned.contains_key(uid) && !listed.contains_key(VolumeName::for_claim(uid).as_str())
        });
        let seated = self
            .seats_on(slot)
            .filter(|(kind, _)| *kind == SeatKind::Guaranteed)
            .flat_map(|(_, pod)| self.open_needs(pod));
        let seated = seated.map(|need| Hold { need, selected: false });
        let selected = selected.chain(self.guessed_on(slot));
        let mut holds: Vec<Hold> = selected.map(|need| Hold { need, selected: true }).chain(seated).collect();
        holds.retain(|hold| hold.need.can_be_made && !account.pools(&hold.need.class.uid).is_empty());
        holds.sort_by(|one, other| one.need.uid.cmp(&other.need.uid));
        holds.dedup_by(|one, other| one.need.uid == other.need.uid);
        holds
    }

    /// The pods that are seated on the node, the highest priority first.
    fn seats_on(&self, slot: Slot) -> impl Iterator<Item = (SeatKind, &Pod)> {
        let pods = self.nodes.drawing_on(slot).flat_map(|node| &node.seated).filter_map(|pod| self.pods.get(pod));
        let mut seats = Vec::from_iter(pods.filter_map(|pending| Some((pending.seat.as_ref()?.kind, &pending.pod))));
        seats.sort_by_key(|(_, pod)| (Reverse(pod.priority), &pod.at));
        seats.into_iter()
    }

    pub(super) fn count_holds(&mut self, slot: Slot, ranking: &NodeRanking, holds: Vec<Hold>, account: &mut Account) {
        self.nodes[slot].plans.retain(|claim, _| holds.iter().any(|hold| hold.need.uid == *claim));
        for Hold { need, .. } in &holds {
            if need.may_be_remote() && !account.could_take(need) {
                continue;
            }
            account.held_bytes += account.bins.least_size(&account.item(need));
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
        for (kind, pod) in self.seats_on(slot).filter(|(kind, _)| *kind != SeatKind::Guaranteed) {
            let needs = self.open_needs(pod);
            let is_made_here = |need: &Need| !need.may_be_remote() && !account.pools(&need.class.uid).is_empty();
            let needs: Vec<&Need> =
                needs.iter().filter(|need| !account.holds(&need.uid) && is_made_here(need)).collect();
            let items: Vec<Item> = needs.iter().map(|need| account.item(need)).collect();
            let does_fit = fits(&Bins::of(ranking.pools.iter().map(|ranked| &ranked.pool)), &items, &seated).is_ok();
            // Beside its data a pod has a seat anyway once it fits, and that holds against its equals too.
            let is_seat = || does_fit && self.pods.get(&pod.uid).is_some_and(|it| self.confinement(it).is_some());
            let is_reserved = kind == SeatKind::Reserved && !is_seat();
            if is_reserved || does_fit {
                seated.extend(items.iter().filter(|_| !is_reserved));
                let yielding = |need: &&Need| Yielding { claim: need.uid.clone(), priority: pod.priority, is_reserved };
                account.yielding.extend(needs.iter().map(yielding));
                account.held_bytes += items.iter().map(|item| account.bins.least_size(item)).sum();
                account.unplanned.extend(needs.iter().map(|need| need.uid.clone()).zip(items));
            }
        }
    }
}
