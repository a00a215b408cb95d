//! Takes in pending pods, and gives them the seats that keep their claims together.

use std::time::Instant;

use berth_model::{Claim, Pod, PodUid};
use foldhash::HashSet;

use crate::state::{Ledger, PendingPod, Seat};

impl Ledger {
    /// The watch shows a pod that has no node.
    pub fn put_pod(&mut self, pod: Pod) {
        if pod.claims.is_empty() {
            return;
        }
        let uid = pod.uid.clone();
        let pending = self.meet(&pod, None);
        let failed = pod.last_failure.is_some() && pod.last_failure != pending.pod.last_failure;
        (pending.pod, pending.unconfirmed_since) = (pod, None);
        if let Some(offer) = self.offers.open.get_mut(&uid).filter(|_| failed) {
            offer.expire_soon();
        }
        self.reseat(&uid);
    }

    /// The pod has been bound or deleted.
    pub fn remove_pod(&mut self, uid: &PodUid) {
        self.refused.remove(uid);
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
        self.pods.entry(pod.uid.clone()).or_insert_with(|| {
            for claim in &pod.claims {
                self.users.entry(claim.at.clone()).or_default().push(pod.uid.clone());
            }
            PendingPod {
                pod: pod.clone(),
                unconfirmed_since,
                seat: None,
                proved_on: None,
                handed_back_by: HashSet::default(),
                abandoned_an_offer: false,
                saw_binding: false,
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

    fn seat_of(&self, pending: &PendingPod) -> Option<Seat> {
        let claims = || pending.pod.claims.iter().filter_map(|claim| Some((&claim.at, self.claims.get(&claim.at)?)));
        claims().find(|(_, claim)| claim.is_open())?;
        let confines = |claim: &Claim| {
            self.class_of(claim).is_some_and(|class| class.driver.is_node_local() || claim.volume.is_none())
        };
        let seats = claims().filter(|(_, claim)| confines(claim) && !claim.deleting && !claim.lost).filter_map(
            |(at, claim)| {
                let node = self.location_of(claim).map(|location| &location.node).or(claim.selected_node.as_ref())?;
                // A claim that several pods share was given its node for only one of them.
                let is_own = self.users.get(at).is_some_and(|users| users.iter().all(|user| *user == pending.pod.uid));
                Some(Seat { node: node.clone(), guaranteed: claim.volume.is_none() && is_own })
            },
        );
        let proved = pending.proved_on.clone().map(|node| Seat { node, guaranteed: true });
        let nominated = || pending.pod.nominated_node.clone().map(|node| Seat { node, guaranteed: false });
        proved.or_else(|| seats.max_by_key(|seat| seat.guaranteed)).or_else(nominated)
    }
}
