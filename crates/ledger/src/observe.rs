//! Takes in changes, and marks the nodes whose account they outdate.

use std::time::{Duration, Instant};

use berth_model::{
    Bytes, Claim, ClassEntry, ClassName, Labels, Location, NodeName, NodeRanking, ObjectRef, PoolId, PoolKey, Pv,
    PvName, Replicated, SetOrRemove, VolumeKey, VolumeRanking,
};

use crate::state::{
    Guess, KnownPv, Ledger,
    nodes::{Departed, Lingering},
    pods::rewakes_from,
};

/// How long a deleted claim keeps its hold, in case its volume is being made.
pub const LINGER: Duration = Duration::from_secs(5);
/// The oldest that another driver's report is taken to be.
pub const REPORT_AGE: Duration = Duration::from_secs(90);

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
        let known = node.ranking.as_ref().map(|known| known.version);
        if known < Some(ranking.version) {
            node.reported_at = Some(now);
        }
        if known <= Some(ranking.version) {
            self.nodes.set_ranking(&ranking.node.clone(), Some(ranking));
        }
    }

    pub fn remove_ranking(&mut self, node: &NodeName) {
        self.nodes.set_ranking(node, None);
    }

    /// Every current ranking of a volume has been set.
    pub fn locality_complete(&mut self) {
        self.locality_complete = true;
    }

    pub fn set_locality(&mut self, volume: VolumeKey, ranking: Option<VolumeRanking>) {
        let nodes = |ranking: Option<&VolumeRanking>| {
            Vec::from_iter(ranking.into_iter().flat_map(|it| &it.replicas).map(|replica| replica.node.clone()))
        };
        let (before, after) = (nodes(self.locality.get(&volume)), nodes(ranking.as_ref()));
        if before != after {
            before.iter().for_each(|node| _ = self.nodes.edit(node).replicas.remove(&volume));
            after.iter().for_each(|node| _ = self.nodes.edit(node).replicas.insert(volume.clone()));
            let pv = self.replicated.get(&volume).and_then(|name| self.volumes.get(name));
            pv.and_then(|pv| pv.volume.location.as_ref()).into_iter().for_each(|it| _ = self.nodes.edit(&it.node));
        }
        self.locality.set(volume, ranking);
        self.refused.values_mut().for_each(|refused| refused.changed |= refused.is_tied);
    }

    /// Takes back an estimate that [`Ledger::pending_writes`] gave out. Call it before the node's first ranking.
    pub fn restore_outside(&mut self, node: &NodeName, pool: PoolId, bytes: Bytes) {
        self.nodes.edit(node).outside.entry(pool).or_default().bytes.get_or_insert(bytes.get().into());
    }

    /// `None` if the Node is deleted.
    pub fn set_node(&mut self, name: &NodeName, labels: Option<Labels>) {
        if self.nodes.find(name.as_str()).is_none_or(|slot| self.nodes[slot].labels != labels) {
            self.nodes.set_labels(name, labels);
        }
    }

    pub fn set_class(&mut self, name: ClassName, class: Option<ClassEntry>) {
        self.classes.set(name, class);
        self.summaries.keep_classes(&self.classes);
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
        if let Some(mut claim) = claim {
            // A scheduler may write under any name, but it never makes the claim.
            claim.pinned &= before.as_ref().is_none_or(|before| before.pinned);
            // A revocation or a wake changes nothing that counts, and must not cause another.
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
        self.offers.decide(&claim.uid, None, &self.nodes, now);
        self.unwritable.remove(at);
        self.note_stand_in(at, claim, false);
        if let Some(node) = self.location_of(claim).map(|location| location.node.clone()) {
            self.nodes.edit(&node).freed_at = Some(now);
        }
        let need = self.need(at, claim).filter(|_| claim.volume.is_none());
        let Some(node) = claim.selected_node.as_ref().map(|node| self.nodes.edit(node)) else { return };
        node.claims.remove(at);
        node.lingering.extend(need.map(|need| Lingering { need, until: now + LINGER }));
    }

    fn claim_changed(&mut self, at: &ObjectRef, before: Option<&Claim>, claim: &Claim, now: Instant) {
        if before.is_none_or(|before| before.stands_for != claim.stands_for) {
            self.note_stand_in(at, claim, true);
        }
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
                // The scheduler may retry before its cache shows the claim without its node, and then not again.
                self.rewakes.insert(pod.clone(), rewakes_from(now));
            }
        }
        if let Some(name) = &claim.selected_node {
            let node = self.nodes.edit(name);
            match self.provisioned.get(&claim.uid).and_then(|volume| Some((volume, self.volumes.get_mut(volume)?))) {
                None => _ = node.claims.insert(at.clone()),
                Some((_, known)) if known.volume.location.is_some() => {}
                Some((volume, known)) => {
                    known.volume.location = Some(Location { node: name.clone(), pool: PoolKey::Class });
                    node.volumes.insert(volume.clone());
                }
            }
            let is_news = claim.volume.is_none() && (moved || before.is_none_or(|before| before.plan != claim.plan));
            if let Some(plan) = claim
                .plan
                .as_ref()
                .filter(|plan| is_news && plan.node == *name && plan.volume_for(&claim.uid).is_some())
            {
                for volume in &plan.volumes {
                    node.plans.entry(volume.uid.clone()).or_insert_with(|| plan.clone());
                }
                node.plans.insert(claim.uid.clone(), plan.clone());
            }
            let chooser = moved
                .then(|| self.offers.decide(&claim.uid, self.nodes.find(name.as_str()), &self.nodes, now))
                .flatten();
            if let Some(pending) = chooser.and_then(|pod| self.pods.get_mut(&pod)) {
                pending.proved_on = Some(name.clone());
            }
            if moved && before.is_some() && claim.awaits_stand_in() {
                self.await_stand_in(claim, name, now);
            }
            let need = (moved && claim.volume.is_none()).then(|| self.need(at, claim)).flatten();
            if let Some(need) = need.filter(|need| self.has_further_replicas(need) && !need.awaits_stand_in) {
                self.expect_replicas(at, Guess { need, first: name.clone(), further: None });
            }
        }
        if let Some(volume) = &claim.volume {
            self.offers.decide(&claim.uid, None, &self.nodes, now);
            self.available.remove(volume);
            self.touch_location_of(claim);
            let is_news = before.is_some_and(|before| before.volume.is_none());
            for pod in self.users.get(at).into_iter().flatten().filter(|_| is_news) {
                self.pods.entry(pod.clone()).and_modify(|pending| pending.saw_binding = true);
            }
        }
    }

    fn note_stand_in(&mut self, at: &ObjectRef, claim: &Claim, exists: bool) {
        let Some(other) = &claim.stands_for else { return };
        if exists || self.stand_ins.get(other) == Some(at) {
            self.stand_ins.set(other.clone(), exists.then(|| at.clone()));
        }
        let waiting = self.nodes.iter().filter(|(_, node)| node.awaiting.contains_key(other));
        Vec::from_iter(waiting.map(|(slot, _)| slot)).into_iter().for_each(|slot| self.nodes.touch(slot));
    }

    fn touch_location_of(&mut self, claim: &Claim) {
        if let Some(node) = self.location_of(claim).map(|location| location.node.clone()) {
            self.nodes.edit(&node);
        }
    }

    pub fn set_pv(&mut self, name: PvName, volume: Option<Pv>, now: Instant) {
        let before = self.volumes.remove(&name);
        self.available.remove(&name);
        if let Some(KnownPv { volume: old, .. }) = &before {
            self.link(&name, old, false);
            if volume.is_none() {
                self.note_departure(old, now);
            }
        }
        let Some(mut volume) = volume else { return };
        let stated_node = volume.location.as_ref().map(|location| location.node.clone());
        if volume.location.is_none() {
            let selected = volume.claim.as_ref().and_then(|link| self.linked_claim(link)?.selected_node.clone());
            let earlier = || before.as_ref()?.volume.location.clone();
            volume.location = selected.map(|node| Location { node, pool: PoolKey::Class }).or_else(earlier);
        }
        self.link(&name, &volume, true);
        if let (Some(terms), Some(class)) = (volume.available.take(), volume.class.clone()) {
            for refused in self.refused.values_mut() {
                refused.changed = true;
            }
            self.available.insert(name.clone(), class, stated_node, volume.bytes, *terms);
        }
        let old_at = match before {
            Some(before) if before.volume.bytes == volume.bytes => before.old_at,
            Some(_) => now + REPORT_AGE,
            // One that the watch shows arriving is new, whatever any clock says.
            None if self.synced => now + REPORT_AGE,
            None => now + REPORT_AGE.saturating_sub(volume.age),
        };
        self.volumes.insert(name, KnownPv { volume, old_at });
    }

    fn note_departure(&mut self, volume: &Pv, now: Instant) {
        let Some(node) = volume.location.as_ref().and_then(|location| self.nodes.find(location.node.as_str())) else {
            return;
        };
        self.nodes[node].freed_at = Some(now);
        for segment in [node].into_iter().chain(self.nodes.segments_of(node)).collect::<Vec<_>>() {
            let Some(ranking) = &self.nodes[segment].ranking else { continue };
            let pools = self.pools_of(volume, ranking).iter().map(|position| &ranking.pools[position].pool);
            let until = now + REPORT_AGE;
            let departed: Vec<_> = pools
                .map(|pool| Departed { pool: pool.id.clone(), bytes: self.cost_of(volume, volume.bytes, pool), until })
                .collect();
            self.nodes[segment].departed.extend(departed);
        }
    }

    fn link(&mut self, name: &PvName, volume: &Pv, exists: bool) {
        if let Some(location) = &volume.location {
            let volumes = &mut self.nodes.edit(&location.node).volumes;
            _ = if exists { volumes.insert(name.clone()) } else { volumes.remove(name) };
        }
        if let Some(Replicated { key, .. }) = volume.replicated.as_deref() {
            self.replicated.set(key.clone(), exists.then(|| name.clone()));
            for replica in self.locality.get(key).into_iter().flat_map(|ranking| &ranking.replicas) {
                self.nodes.edit(&replica.node);
            }
        }
        let Some(link) = &volume.claim else { return };
        _ = if exists {
            self.provisioned.insert(link.uid.clone(), name.clone())
        } else {
            self.provisioned.remove(&link.uid)
        };
        if let Some(node) = self.linked_claim(link).and_then(|claim| claim.selected_node.clone()) {
            let claims = &mut self.nodes.edit(&node).claims;
            _ = if exists { claims.remove(&link.at) } else { claims.insert(link.at.clone()) };
        }
    }
}
