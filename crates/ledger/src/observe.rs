//! Takes in changes, and marks the nodes whose view they outdate.

use std::time::Instant;

use berth_model::{Bytes, ClassName, Labels, NodeName, NodeRanking, ObjectRef, PodUid, PoolId, VolumeName};
use foldhash::HashSet;

use crate::{
    Claim, ClassEntry, LINGER, Ledger, Pod, REPORT_AGE, Volume,
    nodes::{Departed, Lingering},
};

pub struct KnownVolume {
    pub volume: Volume,
    /// From when every report must include it.
    pub settles_at: Instant,
}

pub struct PendingPod {
    pub pod: Pod,
    /// When the scheduler last asked about it, while the watch has not shown it.
    pub unconfirmed_since: Option<Instant>,
    pub seat: Option<Seat>,
    /// The node that the scheduler chose from the pod's offer.
    pub proved_on: Option<NodeName>,
    /// The nodes that have handed one of its claims back.
    pub handed_back_by: HashSet<NodeName>,
}

/// Holds a pod's other claims on the node that one of them has.
#[derive(Clone, PartialEq, Eq)]
pub struct Seat {
    pub node: NodeName,
    /// It counts whatever the figures say now. Otherwise it counts only while it fits.
    pub firm: bool,
}

impl Ledger {
    /// Claims, PVs, classes, nodes and pods have all been listed.
    pub fn caches_synced(&mut self) {
        self.synced = true;
    }

    /// Every current ranking has been put.
    pub fn rankings_complete(&mut self) {
        (self.rankings_complete, self.stale_since) = (true, None);
        self.nodes.touch_all();
    }

    /// No ranking can arrive until the next [`Ledger::rankings_complete`].
    pub fn rankings_cut_off(&mut self, now: Instant) {
        self.stale_since.get_or_insert(now);
    }

    pub fn stale_since(&self) -> Option<Instant> {
        self.stale_since
    }

    pub fn put_ranking(&mut self, ranking: NodeRanking, now: Instant) {
        let node = self.nodes.edit(&ranking.node);
        if node.ranking.as_ref().is_none_or(|known| known.version < ranking.version) {
            node.reported_at = Some(now);
        }
        if node.ranking.as_ref().is_none_or(|known| known.version <= ranking.version) {
            self.nodes.ranked += usize::from(node.ranking.replace(ranking).is_none());
        }
    }

    pub fn remove_ranking(&mut self, node: &NodeName) {
        self.nodes.ranked -= usize::from(self.nodes.edit(node).ranking.take().is_some());
    }

    /// Takes back an estimate that [`Ledger::chores`] gave out. Call it before the node's first ranking.
    pub fn restore_outside(&mut self, node: &NodeName, pool: PoolId, bytes: Bytes) {
        self.nodes.edit(node).outside.entry(pool).or_default().bytes.get_or_insert(bytes.get().into());
    }

    /// `None` if the Node is deleted.
    pub fn set_node(&mut self, name: &NodeName, labels: Option<Labels>) {
        if self.nodes.find(name.as_str()).is_none_or(|slot| self.nodes[slot].labels != labels) {
            self.nodes.edit(name).labels = labels;
        }
    }

    pub fn set_class(&mut self, name: ClassName, class: Option<ClassEntry>) {
        match class {
            Some(class) => self.classes.insert(name, class),
            None => self.classes.remove(&name),
        };
        self.books.keep_classes(&self.classes);
        self.nodes.touch_all();
        self.refused.values_mut().for_each(|refused| refused.changed = true);
        for pod in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.reseat(&pod);
        }
    }

    pub fn set_claim(&mut self, at: ObjectRef, claim: Option<Claim>, now: Instant) {
        let mut before = self.claims.remove(&at);
        let replaced = before.take_if(|before| claim.as_ref().is_none_or(|claim| claim.uid != before.uid));
        if let Some(gone) = &replaced {
            self.claim_gone(&at, gone, now);
        }
        if let Some(claim) = claim {
            // A fence or a wake changes nothing that counts, and must not cause another.
            let same =
                |before: &Claim| Claim { resource_version: claim.resource_version.clone(), ..before.clone() } == claim;
            let unchanged = before.as_ref().is_some_and(same);
            if !unchanged {
                self.claim_changed(&at, before.as_ref(), &claim, now);
            }
            self.claims.insert(at.clone(), claim);
            if unchanged {
                return;
            }
        }
        for pod in self.users.get(&at).cloned().unwrap_or_default() {
            self.reseat(&pod);
            self.refused.entry(pod).and_modify(|refused| refused.changed = true);
        }
    }

    fn claim_gone(&mut self, at: &ObjectRef, claim: &Claim, now: Instant) {
        self.offers.decide(&claim.uid, None, now);
        self.touch_home_of(claim);
        let need = self.need(at, claim).filter(|_| claim.volume.is_none());
        let Some(node) = claim.selected_node.as_ref().map(|node| self.nodes.edit(node)) else { return };
        node.claims.remove(at);
        node.lingering.extend(need.map(|need| Lingering { need, until: now + LINGER }));
    }

    fn claim_changed(&mut self, at: &ObjectRef, before: Option<&Claim>, claim: &Claim, now: Instant) {
        let was_on = before.and_then(|before| before.selected_node.as_ref());
        let moved = was_on != claim.selected_node.as_ref();
        if let Some(name) = was_on.filter(|_| moved) {
            let node = self.nodes.edit(name);
            node.claims.remove(at);
            node.plans.remove(&claim.uid);
            for pod in self.users.get(at).into_iter().flatten() {
                self.pods.entry(pod.clone()).and_modify(|pending| {
                    pending.proved_on = None;
                    pending.handed_back_by.insert(name.clone());
                });
            }
        }
        if let Some(name) = &claim.selected_node {
            let node = self.nodes.edit(name);
            node.claims.insert(at.clone());
            let is_news = claim.volume.is_none() && (moved || before.is_none_or(|before| before.plan != claim.plan));
            if let Some(plan) = claim.plan.as_ref().filter(|plan| is_news && plan.node == *name) {
                for volume in &plan.volumes {
                    node.plans.entry(volume.uid.clone()).or_insert_with(|| plan.clone());
                }
                node.plans.insert(claim.uid.clone(), plan.clone());
            }
            let chooser = moved.then(|| self.offers.decide(&claim.uid, self.nodes.find(name.as_str()), now)).flatten();
            if let Some(pending) = chooser.and_then(|pod| self.pods.get_mut(&pod)) {
                pending.proved_on = Some(name.clone());
            }
        }
        if let Some(volume) = &claim.volume {
            self.offers.decide(&claim.uid, None, now);
            self.available.remove(volume);
            self.touch_home_of(claim);
        }
    }

    fn touch_home_of(&mut self, claim: &Claim) {
        if let Some(home) = claim.volume.as_ref().and_then(|name| self.volumes.get(name)?.volume.home.as_ref()) {
            self.nodes.edit(&home.node);
        }
    }

    pub fn set_volume(&mut self, name: VolumeName, volume: Option<Volume>, now: Instant) {
        let before = self.volumes.remove(&name);
        self.available.remove(&name);
        if let Some(KnownVolume { volume: old, .. }) = &before {
            self.link(&name, old, false);
            if let (None, Some(home)) = (&volume, &old.home) {
                let ranking = self.nodes.find(home.node.as_str()).and_then(|slot| self.nodes[slot].ranking.as_ref());
                let pool = ranking.and_then(|ranking| Some(&ranking.pools[self.pool_of(old, ranking)?].pool));
                let until = now + REPORT_AGE;
                let departed =
                    pool.map(|pool| Departed { pool: pool.id.clone(), bytes: pool.allocation(old.bytes), until });
                self.nodes.edit(&home.node).departed.extend(departed);
            }
        }
        let Some(mut volume) = volume else { return };
        self.link(&name, &volume, true);
        if let (Some(terms), Some(class)) = (volume.available.take(), volume.class.clone()) {
            for refused in self.refused.values_mut() {
                refused.changed = true;
            }
            let node = volume.home.as_ref().map(|home| home.node.clone());
            self.available.insert(name.clone(), class, node, volume.bytes, *terms);
        }
        let settles_at = match before {
            Some(before) if before.volume.bytes == volume.bytes => before.settles_at,
            Some(_) => now + REPORT_AGE,
            None => now + REPORT_AGE.saturating_sub(volume.age),
        };
        self.volumes.insert(name, KnownVolume { volume, settles_at });
    }

    fn link(&mut self, name: &VolumeName, volume: &Volume, exists: bool) {
        if let Some(home) = &volume.home {
            let volumes = &mut self.nodes.edit(&home.node).volumes;
            _ = if exists { volumes.insert(name.clone()) } else { volumes.remove(name) };
        }
        let Some(link) = &volume.claim else { return };
        _ = if exists { self.provisioned.insert(link.uid.clone()) } else { self.provisioned.remove(&link.uid) };
        if let Some(node) = self.claims.get(&link.at).and_then(|claim| claim.selected_node.as_ref()) {
            self.nodes.edit(node);
        }
    }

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
        let anchors = claims().filter(|(_, claim)| self.class_of(claim).is_some() && !claim.deleting && !claim.lost);
        let seats = anchors.filter_map(|(at, claim)| {
            let home = claim.volume.as_ref().and_then(|name| self.volumes.get(name)?.volume.home.as_ref());
            let node = home.map(|home| &home.node).or(claim.selected_node.as_ref())?;
            // A claim that several pods share was given its node for only one of them.
            let is_own = self.users.get(at).is_some_and(|users| users.iter().all(|user| *user == pending.pod.uid));
            Some(Seat { node: node.clone(), firm: claim.volume.is_none() && is_own })
        });
        let proved = pending.proved_on.clone().map(|node| Seat { node, firm: true });
        let nominated = || pending.pod.nominated_node.clone().map(|node| Seat { node, firm: false });
        proved.or_else(|| seats.max_by_key(|seat| seat.firm)).or_else(nominated)
    }
}
