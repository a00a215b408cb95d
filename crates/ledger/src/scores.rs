//! Scores: the place of a pod's data first, then its classes' policy.

use std::time::Instant;

use berth_model::{Bytes, Domain, Pod, Policy};
use berth_placement::{TOP_SCORE, capacity_points, capacity_scores, locality_scores};

use crate::state::{Ledger, Need, Slot};

/// What locality keeps of the range when the pod needs new volumes too.
const LOCALITY_SHARE: u8 = 7;

impl Ledger {
    /// A score for each node, or `None` if the pod has neither replicated volumes nor a need for new ones.
    pub fn prioritize(&mut self, pod: &Pod, nodes: &[impl AsRef<str>], now: Instant) -> Option<Vec<u8>> {
        self.refresh(now);
        let needs = self.open_needs(pod);
        if needs.is_empty() && self.data_of(pod).is_empty() {
            return None;
        }
        let slots = self.nodes.find_all(nodes);
        let by_room = policy_of(&needs).map(|policy| self.room_scores(pod, &needs, policy, &slots));
        let (data, nowhere) = (self.data_of(pod), Domain::default());
        if data.is_empty() {
            return by_room;
        }
        let domains = slots.iter().map(|slot| slot.map_or(&nowhere, |slot| &self.nodes[slot].domain));
        let by_data = locality_scores(&data, &nodes.iter().map(AsRef::as_ref).zip(domains).collect::<Vec<_>>());
        let Some(by_room) = by_room else { return Some(by_data) };
        Some(by_data.into_iter().zip(by_room).map(|(data, room)| data * LOCALITY_SHARE / TOP_SCORE + room).collect())
    }

    fn room_scores(&mut self, pod: &Pod, needs: &[Need], policy: Policy, slots: &[Option<Slot>]) -> Vec<u8> {
        let rooms = self.rooms(pod, needs, slots);
        if let Some(offer) = self.offers.open.get_mut(&pod.uid) {
            offer.favourite = best(rooms.iter().copied().zip(slots.iter().copied()), policy).flatten();
        }
        if !needs.iter().any(Need::may_be_remote) {
            return capacity_scores(&rooms, policy, pod.preferences).collect();
        }
        // Filter has passed nodes that have no room. They get nothing, and the policy orders the rest.
        let total: Bytes = needs.iter().map(|need| need.bytes).sum();
        let takes_all = |slot: Slot| {
            needs.iter().all(|need| self.nodes[self.nodes.segment_for(slot, &need.class.uid)].account.could_take(need))
        };
        let roomy: Vec<usize> =
            (0..slots.len()).filter(|node| rooms[*node] >= total && slots[*node].is_some_and(takes_all)).collect();
        let rooms: Vec<Bytes> = roomy.iter().map(|node| rooms[*node]).collect();
        let mut scores = vec![0; slots.len()];
        for (node, score) in roomy.into_iter().zip(capacity_scores(&rooms, policy, pod.preferences)) {
            scores[node] = score.max(capacity_points(pod.preferences).min(1));
        }
        scores
    }

    /// The room that each node has for these classes. An offer counts against the node that it is likely to take.
    pub(crate) fn rooms(&self, pod: &Pod, needs: &[Need], slots: &[Option<Slot>]) -> Vec<Bytes> {
        let mut rooms = vec![Bytes::ZERO; self.nodes.span()];
        let mut classes: Vec<_> = needs.iter().map(|need| &need.class.uid).collect();
        classes.sort_unstable();
        classes.dedup();
        for class in classes {
            let summaries = self.summaries.of(class);
            rooms.iter_mut().zip(summaries).for_each(|(room, summary)| *room += summary.left);
            for (segment, summary) in
                self.nodes.segments.iter().filter_map(|segment| Some((segment, summaries.get(segment.0)?)))
            {
                self.nodes[*segment].members.ones().for_each(|member| rooms[member] += summary.left);
            }
        }
        for offer in self.offers.besides(&pod.uid) {
            if let Some(slot) = offer.favourite {
                rooms[slot.0] -= offer.bytes();
            }
        }
        slots.iter().map(|slot| slot.map_or(Bytes::ZERO, |slot| rooms[slot.0])).collect()
    }
}

/// Where a pod's classes differ, its largest claim decides.
pub fn policy_of(needs: &[Need]) -> Option<Policy> {
    needs.iter().max_by_key(|need| need.bytes).map(|need| need.class.policy)
}

pub fn best<T>(nodes: impl Iterator<Item = (Bytes, T)>, policy: Policy) -> Option<T> {
    let found = match policy {
        Policy::Spread => nodes.max_by_key(|(room, _)| *room),
        Policy::Binpack => nodes.min_by_key(|(room, _)| *room),
    };
    found.map(|(_, node)| node)
}
