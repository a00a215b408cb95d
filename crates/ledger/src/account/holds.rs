//! The claims that are promised a node and are not counted as used yet.

use berth_model::{ClaimUid, NodeRanking, VolumeName};
use berth_placement::{Bins, Item, fits};

use super::{View, used::listed};
use crate::{Ledger, Need, nodes::Slot};

pub struct Hold {
    pub need: Need,
    /// Its own claim names the node, so its volume may be being made. Otherwise it is held for its pod's sake.
    pub selected: bool,
}

impl Ledger {
    pub(super) fn holds_on(&self, slot: Slot, ranking: &NodeRanking, view: &View) -> Vec<Hold> {
        let (nodes, listed) = (|| self.nodes.drawing_on(slot), listed(ranking));
        let is_counted = |uid: &ClaimUid| {
            self.provisioned.contains_key(uid) || listed.contains_key(VolumeName::for_claim(uid).as_str())
        };
        let claims = nodes().flat_map(|node| &node.claims).filter_map(|at| Some((at, self.claims.get(at)?)));
        let selected = claims.filter(|(_, claim)| !claim.lost && !is_counted(&claim.uid));
        let lingering = nodes()
            .flat_map(|node| &node.lingering)
            .map(|hold| hold.need.clone())
            .filter(|need| !is_counted(&need.uid));
        let selected = selected.filter_map(|(at, claim)| self.need(at, claim)).chain(lingering);
        let seated = self.seats_on(slot, true).flatten().map(|need| Hold { need, selected: false });
        let mut holds: Vec<Hold> = selected.map(|need| Hold { need, selected: true }).chain(seated).collect();
        holds.retain(|hold| hold.need.can_be_made && !view.pools(&hold.need.class.uid).is_empty());
        holds.sort_by(|one, other| one.need.uid.cmp(&other.need.uid));
        holds.dedup_by(|one, other| one.need.uid == other.need.uid);
        holds
    }

    /// The open claims of each pod that is seated on the node, firmly or not.
    fn seats_on(&self, slot: Slot, firm: bool) -> impl Iterator<Item = Vec<Need>> {
        let mut pods: Vec<_> =
            self.nodes.drawing_on(slot).flat_map(|node| &node.seated).filter_map(|pod| self.pods.get(pod)).collect();
        pods.retain(|pending| pending.seat.as_ref().is_some_and(|seat| seat.firm == firm));
        pods.sort_by_key(|pending| &pending.pod.at);
        pods.into_iter().map(|pending| self.open_needs(&pending.pod))
    }

    pub(super) fn count_holds(&mut self, slot: Slot, ranking: &NodeRanking, holds: Vec<Hold>, view: &mut View) {
        self.nodes[slot].plans.retain(|claim, _| holds.iter().any(|hold| hold.need.uid == *claim));
        for Hold { need, .. } in &holds {
            if need.may_be_remote() && !view.could_take(need) {
                continue;
            }
            view.held_bytes += need.bytes;
            view.floating.push((need.uid.clone(), view.item(need)));
            if let Some(plan) = self.nodes[slot].plans.get(&need.uid) {
                view.pin(ranking, plan, need);
            }
        }
        self.count_loose_seats(slot, ranking, view);
        self.make_plans(slot, ranking, &holds, view);
    }

    /// A seat that cannot be used must not close the node to others. The view may be counting some bytes twice for
    /// now, so it is the bare report that decides.
    fn count_loose_seats(&self, slot: Slot, ranking: &NodeRanking, view: &mut View) {
        let mut seated = Vec::new();
        for needs in self.seats_on(slot, false) {
            let is_made_here = |need: &Need| !need.may_be_remote() && !view.pools(&need.class.uid).is_empty();
            let needs: Vec<&Need> = needs.iter().filter(|need| !view.holds(&need.uid) && is_made_here(need)).collect();
            let items: Vec<Item> = needs.iter().map(|need| view.item(need)).collect();
            if fits(&Bins::of(ranking.pools.iter().map(|ranked| &ranked.pool)), &items, &seated).is_ok() {
                seated.extend(&items);
                view.held_bytes += items.iter().map(|item| item.bytes).sum();
                view.floating.extend(needs.iter().map(|need| need.uid.clone()).zip(items));
            }
        }
    }
}
