//! Scores: the place of a pod's data first, then its classes' policy.

use std::time::Instant;

use berth_model::{Bytes, Domain, Pod, Policy, Preferences};
use berth_placement::{Aim, Gauge, TOP_SCORE, capacity_points, locality_scores};

use crate::state::{Ledger, Need, Slot};

/// What locality keeps of the range when the pod needs new volumes too.
const LOCALITY_SHARE: u8 = 7;
/// Far above any that room gives. As a merit it still yields to the pod's own preferences, such as to be apart.
const MERIT_OF_SOURCE: f64 = 1e30;

impl Ledger {
    /// A score for each node, or `None` if the pod has neither replicated volumes nor a need for new ones.
    pub fn prioritize(&mut self, pod: &Pod, nodes: &[impl AsRef<str>], now: Instant) -> Option<Vec<u8>> {
        self.refresh(now);
        let needs = self.open_needs(pod);
        if needs.is_empty() && self.data_of(pod).is_empty() {
            return None;
        }
        let slots = self.nodes.find_all(nodes);
        let by_room = (!needs.is_empty()).then(|| self.room_scores(pod, &needs, &slots));
        let (data, nowhere) = (self.data_of(pod), Domain::default());
        if data.is_empty() {
            return by_room;
        }
        let domains = slots.iter().map(|slot| slot.map_or(&nowhere, |slot| &self.nodes[slot].domain));
        let by_data = locality_scores(&data, &nodes.iter().map(AsRef::as_ref).zip(domains).collect::<Vec<_>>());
        let Some(by_room) = by_room else { return Some(by_data) };
        Some(by_data.into_iter().zip(by_room).map(|(data, room)| data * LOCALITY_SHARE / TOP_SCORE + room).collect())
    }

    fn room_scores(&mut self, pod: &Pod, needs: &[Need], slots: &[Option<Slot>]) -> Vec<u8> {
        if !needs.iter().any(Need::may_be_remote) {
            return self.scores_of_roomy(pod, needs, slots);
        }
        // Filter has passed nodes that have no room. They get nothing, and the policy orders the rest.
        let (total, gauges) = (needs.iter().map(|need| need.bytes).sum::<Bytes>(), self.gauges(pod, needs));
        let takes_all = |slot: Slot| {
            let takes =
                |need: &Need| self.nodes[self.nodes.segment_for(slot, &need.class.uid)].account.could_take(need);
            gauges[slot.0].room >= total && needs.iter().all(takes)
        };
        let (positions, roomy): (Vec<usize>, Vec<_>) =
            slots.iter().copied().enumerate().filter(|(_, slot)| slot.is_some_and(takes_all)).unzip();
        let mut scores = vec![0; slots.len()];
        for (node, score) in positions.into_iter().zip(self.scores_of_roomy(pod, needs, &roomy)) {
            scores[node] = score.max(capacity_points(pod.preferences).min(1));
        }
        scores
    }

    fn scores_of_roomy(&mut self, pod: &Pod, needs: &[Need], slots: &[Option<Slot>]) -> Vec<u8> {
        let (aim, merits) = self.merits(pod, needs, slots);
        if let Some(offer) = self.offers.open.get_mut(&pod.uid) {
            offer.favourite = best(&merits).and_then(|node| slots[node]);
        }
        // By default, neither packing nor a common source must put a database's replicas on one node.
        let packs = policy_of(needs) == Policy::Balanced && matches!(aim, Aim::Tightest);
        let yields = pod.is_replica && (packs || self.beside_source(pod, needs).is_some());
        aim.scores(&merits, if yields { pod.preferences.max(Preferences::Light) } else { pod.preferences }).collect()
    }

    /// How well each of these nodes, which have room, suits the policy.
    pub(crate) fn merits(&self, pod: &Pod, needs: &[Need], slots: &[Option<Slot>]) -> (Aim, Vec<f64>) {
        let (bytes, gauges) = (needs.iter().map(|need| need.bytes).sum(), self.gauges(pod, needs));
        let asked = || slots.iter().map(|slot| slot.map_or_else(Gauge::default, |slot| gauges[slot.0]));
        // A node that has room and was not asked about is closed to the pod, and says nothing of how full its cluster is.
        let full = gauges.iter().copied().filter(|gauge| gauge.room < bytes);
        let aim = Aim::of(policy_of(needs), bytes, asked().filter(|gauge| gauge.room >= bytes).chain(full));
        let mut merits: Vec<_> = asked().map(|gauge| aim.merit(gauge)).collect();
        if let Some(node) =
            self.beside_source(pod, needs).and_then(|it| slots.iter().position(|slot| *slot == Some(it)))
        {
            merits[node] = MERIT_OF_SOURCE;
        }
        (aim, merits)
    }

    /// How full each slot is for these classes. An offer counts against the node that it is likely to take.
    fn gauges(&self, pod: &Pod, needs: &[Need]) -> Vec<Gauge> {
        let mut gauges = vec![Gauge::default(); self.nodes.span()];
        let add = |gauge: &mut Gauge, more: Gauge| {
            *gauge = Gauge { room: gauge.room + more.room, size: gauge.size + more.size }
        };
        let mut classes: Vec<_> = needs.iter().map(|need| &need.class.uid).collect();
        classes.sort_unstable();
        classes.dedup();
        for class in classes {
            let own = self.summaries.gauges(class);
            gauges.iter_mut().zip(own).for_each(|(gauge, own)| add(gauge, *own));
            for (segment, shared) in self.nodes.segments.iter().filter_map(|it| Some((it, own.get(it.0)?))) {
                self.nodes[*segment].members.ones().for_each(|member| add(&mut gauges[member], *shared));
            }
        }
        for offer in self.offers.besides(&pod.uid) {
            if let Some(slot) = offer.favourite {
                gauges[slot.0].room -= offer.bytes();
            }
        }
        gauges
    }
}

/// Where a pod's classes differ, its largest claim decides.
fn policy_of(needs: &[Need]) -> Policy {
    needs.iter().max_by_key(|need| need.bytes).map(|need| need.class.policy).unwrap_or_default()
}

/// The position of the highest merit.
pub fn best(merits: &[f64]) -> Option<usize> {
    let highest = merits.iter().copied().fold(f64::MIN, f64::max);
    merits.iter().rposition(|merit| *merit == highest)
}
