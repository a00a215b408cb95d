//! Keeps freed room for a waiting pod of higher priority, which smaller pods would otherwise take bit by bit.
//!
//! What stays true: a pod has at most one reservation, and so has a node. One begins only where a volume has just gone,
//! and where the pod would fit once the others that can go have gone too. It lapses if they stop going.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use berth_model::{ObjectRef, Pod, PodUid, PvName};
use berth_placement::fits;

use crate::state::{Ledger, Need, PendingPod, Slot, pods::Reservation};

/// How long a pod's first reservation waits for the next volume to go. Each lapse doubles it, for slower turnover.
pub const RESERVATION_PATIENCE: Duration = Duration::from_secs(60);
const MOST_DOUBLINGS: u32 = 5;
/// A volume goes in steps: its claim, its PV, and the report. Any of them may be the one that makes room.
const JUST_FREED: Duration = Duration::from_secs(5);

fn patience(pending: &PendingPod) -> Duration {
    RESERVATION_PATIENCE * (1 << pending.lapses.count.min(MOST_DOUBLINGS))
}

/// Whether the scheduler's last word, if it has had one, blames storage, and it is not making way for the pod elsewhere.
fn may_lack_room(pod: &Pod) -> bool {
    let is_blamed = pod.last_failure.is_none() || pod.failed_with(Pod::BERTH) || pod.failed_with(Pod::NO_CAPACITY);
    is_blamed && pod.nominated_node.is_none()
}

impl Ledger {
    /// If room has just been freed on the node, keeps it for the first waiting pod that can succeed there.
    pub(super) fn reserve(&mut self, slot: Slot, now: Instant) {
        let node = &self.nodes[slot];
        if node.freed_at.is_none_or(|freed| now > freed + JUST_FREED) {
            return;
        }
        let mut seated = node.seated.iter().filter_map(|uid| self.pods.get(uid));
        let holder = seated.find(|it| it.reservation.as_ref().is_some_and(|reservation| reservation.node == node.name));
        let to_beat = holder.map_or(self.lowest_priority, |holder| holder.pod.priority);
        let is_waiting =
            |it: &&PendingPod| it.pod.priority > to_beat && it.reservation.is_none() && self.awaits(it, slot);
        let mut waiting = Vec::from_iter(self.pods.values().filter(is_waiting));
        waiting.sort_by_key(|it| (Reverse(it.pod.priority), &it.pod.at));
        let Some((first, awaited)) = waiting.into_iter().find_map(|it| Some((it, self.volumes_to_await(it, slot)?)))
        else {
            return;
        };
        let reservation = Reservation { node: node.name.clone(), awaited, until: now + patience(first) };
        let (first, displaced) = (first.pod.uid.clone(), holder.map(|holder| holder.pod.uid.clone()));
        displaced.into_iter().for_each(|uid| self.set_reservation(&uid, None));
        self.set_reservation(&first, Some(reservation));
    }

    /// Whether only room keeps the pod from the node, as far as is known.
    fn awaits(&self, pending @ PendingPod { pod, .. }: &PendingPod, slot: Slot) -> bool {
        let node = &self.nodes[slot];
        let was_refused =
            self.refused.get(&pod.uid).is_some_and(|it| it.nodes.as_ref().is_none_or(|all| all.contains(slot.0)));
        // The scheduler's own check of capacity keeps nodes from the gateway, and does not say which.
        let is_admitted =
            || node.labels.as_ref().is_some_and(|labels| pod.node_rule.admits(node.name.as_str(), labels));
        may_lack_room(pod)
            && (was_refused || (pod.failed_with(Pod::NO_CAPACITY) && is_admitted()))
            && !pending.lapses.unused.contains(&node.name)
            && !self.offers.open.contains_key(&pod.uid)
            && self.confinement(pending).is_none_or(|seat| seat.node == node.name)
    }

    /// The volumes on the node that can go, if the pod would fit without them.
    fn volumes_to_await(&self, pending: &PendingPod, slot: Slot) -> Option<Vec<PvName>> {
        let demand =
            self.demand(&pending.pod).ok().filter(|it| it.ties.broken_by(Some(slot), &self.nodes).is_none())?;
        let is_own = |at: &ObjectRef| pending.pod.claims.iter().any(|claim| claim.at == *at);
        let mut awaited = Vec::new();
        for (maker, needs) in self.needs_by_maker(&demand.open, slot)? {
            let (account, ranking) = (&self.nodes[maker].account, self.nodes[maker].ranking.as_ref()?);
            let mut bins = account.bins.clone();
            for (name, volume) in self.pvs_on(maker).map(|(name, pv)| (name, &pv.volume)) {
                let stays = volume.retained
                    || volume.claim.as_ref().is_none_or(|link| is_own(&link.at))
                    || pending.lapses.lasting.contains(name);
                if let Some(pool) = self.pools_of(volume, ranking).iter().next().filter(|_| !stays) {
                    bins.give_back(pool, self.cost_of(volume, volume.bytes, &ranking.pools[pool].pool));
                    awaited.push(name.clone());
                }
            }
            fits(&bins, &Vec::from_iter(needs.iter().map(|need| account.item(need))), &[]).ok()?;
        }
        Some(awaited)
    }

    /// The needs that the node, and each of its segments, would have to take. `None` if room is not what they lack.
    fn needs_by_maker<'a>(&self, needs: &'a [Need], slot: Slot) -> Option<Vec<(Slot, Vec<&'a Need>)>> {
        let of = |maker| {
            let local = needs.iter().filter(|need| !need.may_be_remote());
            (maker, Vec::from_iter(local.filter(|need| self.nodes.segment_for(slot, &need.class.uid) == maker)))
        };
        let makers = [slot].into_iter().chain(self.nodes.segments_of(slot));
        let makers = Vec::from_iter(makers.map(of).filter(|(_, needs)| !needs.is_empty()));
        (!makers.is_empty() && needs.iter().all(|need| need.can_be_made)).then_some(makers)
    }

    pub(crate) fn review_reservations(&mut self, now: Instant) {
        let holders = self.pods.values().filter(|pending| pending.reservation.is_some());
        for (uid, has_room) in Vec::from_iter(holders.map(|it| (it.pod.uid.clone(), self.has_reserved_room(it)))) {
            let Some(pending) = self.pods.get_mut(&uid) else { continue };
            let more_time = now + patience(pending);
            let Some(Reservation { node, awaited, until }) = &mut pending.reservation else { continue };
            if awaited.extract_if(.., |name| !self.volumes.contains_key(name)).count() > 0 {
                *until = more_time;
            }
            match has_room.filter(|_| may_lack_room(&pending.pod)) {
                Some(_) if now < *until => continue,
                Some(true) => _ = pending.lapses.unused.insert(node.clone()),
                Some(false) => {
                    pending.lapses.count += 1;
                    pending.lapses.lasting.extend(awaited.drain(..));
                }
                None => {}
            }
            self.set_reservation(&uid, None);
        }
        let shown = |pending: &PendingPod| {
            let node = pending.reservation.as_ref().map(|it| it.node.clone());
            let mut claims = pending.pod.claims.iter().filter_map(|it| self.claims.get_key_value(&it.at));
            let (at, claim) = claims.find(|(_, claim)| claim.is_open())?;
            // A write would break the scheduler's own. Pods that share a claim would undo each other's.
            let is_free = !self.offers.open.contains_key(&pending.pod.uid) && self.users.get(at)?.len() == 1;
            (claim.reserved_node != node && is_free).then(|| (at.clone(), node))
        };
        self.unwritten_reservations = self.pods.values().filter_map(shown).collect();
    }

    /// Whether the room that the pod waits for is there. `None` if it needs none any more.
    fn has_reserved_room(&self, pending: &PendingPod) -> Option<bool> {
        let slot = self.nodes.find(pending.reservation.as_ref()?.node.as_str())?;
        let fit = |(maker, needs): (Slot, Vec<&Need>)| {
            let account = &self.nodes[maker].account;
            account.fits(&Vec::from_iter(needs.iter().map(|need| account.item(need))), &[]).is_ok()
        };
        Some(self.needs_by_maker(&self.open_needs(&pending.pod), slot)?.into_iter().all(fit))
    }

    /// For a ledger that copies the cluster: takes the gateway's reservations from the claims that show them.
    pub fn assume_reservations(&mut self, now: Instant) {
        let shown = |pending: &PendingPod| {
            let mut open = pending.pod.claims.iter().filter_map(|it| self.claims.get(&it.at)).filter(|it| it.is_open());
            Some((pending.pod.uid.clone(), open.next()?.reserved_node.clone()?))
        };
        for (uid, node) in Vec::from_iter(self.pods.values().filter_map(shown)) {
            self.set_reservation(
                &uid,
                Some(Reservation { node, awaited: Vec::new(), until: now + RESERVATION_PATIENCE }),
            );
        }
    }

    fn set_reservation(&mut self, uid: &PodUid, reservation: Option<Reservation>) {
        self.pods.entry(uid.clone()).and_modify(|pending| pending.reservation = reservation);
        self.reseat(uid);
    }
}
