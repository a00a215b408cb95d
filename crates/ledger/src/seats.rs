//! Takes in pending pods, and gives them the seats that keep their claims together.

use std::time::{Duration, Instant};

use berth_model::{Claim, NodeName, Pod, PodUid};
use foldhash::HashSet;

use crate::state::{Ledger, PendingPod, Seat, SeatKind};

/// How long a pod keeps its seat beside its data while the scheduler's own filters refuse it.
pub const SEAT_LIFE: Duration = Duration::from_secs(30);
/// How long any other seat lasts with no offer to its pod. It is how long the scheduler waits for volumes.
pub const LONGEST_SEAT_LIFE: Duration = Duration::from_secs(600);

impl Ledger {
    /// The watch shows a pod that has no node.
    pub fn put_pod(&mut self, pod: Pod) {
        if pod.claims.is_empty() {
            return;
        }
        let uid = pod.uid.clone();
        let pending = self.meet(&pod, None);
        let failed = pod.last_failure.is_some() && pod.last_failure != pending.pod.last_failure;
        if pod.nominated_node != pending.pod.nominated_node {
            (pending.seated_since, pending.has_lost_seat) = (None, false);
        }
        (pending.pod, pending.unconfirmed_since) = (pod, None);
        if let Some(offer) = self.offers.open.get_mut(&uid).filter(|_| failed) {
            offer.expire_soon();
        }
        self.reseat(&uid);
    }

    /// The pod has been bound or deleted.
    pub fn remove_pod(&mut self, uid: &PodUid) {
        self.refused.remove(uid);
        self.rewakes.remove(uid);
        if let Some(offer) = self.offers.open.get_mut(uid) {
            offer.expire_soon();
        }
        let Some(PendingPod { pod, seat, .. }) = self.pods.remove(uid) else { return };
        if let Some(seat) = seat {
            self.nodes.edit(&seat.node).seated.remove(uid);
        }
        for claim in &pod.claims {
            let users = self.users.entry(claim.at.clone()).or_default();
            users.retain(|user| user != uid);
            if users.is_empty() {
                self.users.remove(&claim.at);
            }
        }
    }

    /// The record of a pod, made now if it is new. A pod's list of volumes never changes.
    pub(crate) fn meet(&mut self, pod: &Pod, unconfirmed_since: Option<Instant>) -> &mut PendingPod {
        self.lowest_priority = self.lowest_priority.min(pod.priority);
        self.pods.entry(pod.uid.clone()).or_insert_with(|| {
            for claim in &pod.claims {
                self.users.entry(claim.at.clone()).or_default().push(pod.uid.clone());
            }
            PendingPod {
                pod: pod.clone(),
                unconfirmed_since,
                seat: None,
                seated_since: None,
                has_lost_seat: false,
                reservation: None,
                lapses: Default::default(),
                proved_on: None,
                handed_back_by: HashSet::default(),
                abandoned_an_offer: false,
                saw_binding: false,
                met_doubt: false,
            }
        })
    }

    pub(crate) fn reseat(&mut self, uid: &PodUid) {
        let Some(seat) = self.pods.get(uid).map(|pending| self.seat_of(pending)) else { return };
        let Some(pending) = self.pods.get_mut(uid) else { return };
        if let Some(before) = std::mem::replace(&mut pending.seat, seat.clone()) {
            self.nodes.edit(&before.node).seated.remove(uid);
        }
        if let Some(seat) = seat {
            self.nodes.edit(&seat.node).seated.insert(uid.clone());
        }
    }

    /// The scheduler has tried the pod, and its volumes fit or soon may.
    pub(crate) fn renew_seat(&mut self, uid: &PodUid) {
        let Some(pending) = self.pods.get_mut(uid) else { return };
        pending.seated_since = None;
        if std::mem::take(&mut pending.has_lost_seat) {
            self.reseat(uid);
        }
    }

    /// Takes their seats from pods that something other than room keeps from them.
    pub(crate) fn review_seats(&mut self, now: Instant) {
        let mut lapsed = Vec::new();
        for (uid, pending) in &mut self.pods {
            let is_barred = pending.pod.failed_with(Pod::NO_NODE) && !pending.pod.failed_with(Pod::BERTH);
            let life = match pending.seat.as_ref().map(|seat| seat.kind) {
                None | Some(SeatKind::Reserved) => {
                    pending.seated_since = None;
                    continue;
                }
                Some(SeatKind::BesideData) if is_barred && self.refused.get(uid).is_none_or(|it| it.is_woken) => {
                    SEAT_LIFE
                }
                Some(_) => LONGEST_SEAT_LIFE,
            };
            if now >= *pending.seated_since.get_or_insert(now) + life {
                pending.has_lost_seat = true;
                lapsed.push(uid.clone());
            }
        }
        lapsed.iter().for_each(|uid| self.reseat(uid));
    }

    fn seat_of(&self, pending: &PendingPod) -> Option<Seat> {
        let is_open = |at| self.claims.get(at).is_some_and(Claim::is_open);
        let is_stopped =
            |at| self.unwritable.get(at).is_some_and(|it| it.failure.stops_scheduler && it.failure.is_refusal);
        let open = || pending.pod.claims.iter().map(|claim| &claim.at).filter(|at| is_open(at));
        if open().next().is_none() || open().any(is_stopped) {
            return None;
        }
        let seat = |node: Option<&NodeName>, kind| node.map(|node| Seat { node: node.clone(), kind });
        let chosen = seat(pending.proved_on.as_ref(), SeatKind::Guaranteed).or_else(|| self.confinement(pending));
        let nominated = seat(pending.pod.nominated_node.as_ref(), SeatKind::Nominated);
        let reserved = seat(pending.reservation.as_ref().map(|it| &it.node), SeatKind::Reserved);
        chosen.into_iter().chain(nominated).filter(|_| !pending.has_lost_seat).chain(reserved).max_by_key(|it| it.kind)
    }

    /// The one node that the pod's claims leave it.
    pub(crate) fn confinement(&self, pending: &PendingPod) -> Option<Seat> {
        let claims = pending.pod.claims.iter().filter_map(|claim| Some((&claim.at, self.claims.get(&claim.at)?)));
        let confines = |claim: &Claim| {
            self.class_of(claim).is_some_and(|class| class.driver.is_node_local() || claim.volume.is_none())
        };
        let seats =
            claims.filter(|(_, claim)| confines(claim) && !claim.deleting && !claim.lost).filter_map(|(at, claim)| {
                // A claim that several pods share was given its node for only one of them.
                let is_own = self.users.get(at).is_some_and(|users| users.iter().all(|user| *user == pending.pod.uid));
                let kind = if claim.volume.is_none() && is_own { SeatKind::Guaranteed } else { SeatKind::BesideData };
                Some(Seat { node: self.node_of(claim)?.clone(), kind })
            });
        seats.max_by_key(|seat| seat.kind)
    }
}
