//! What moves ask of the cluster's picture.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use berth_crds::{LocalVolume, NodeStorageSpec};
use berth_model::{ClassName, NodeName, ObjectRef, Pool, PvName, SetOrRemove, VolumeName};

use super::Cluster;
use crate::{claim::Claim, class::OwnClass, pv::Pv};

/// The longest that a claim waits for a target to make way for it.
const DISPLACING: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Moves {
    /// Of the nodes that are being evacuated, whole or in part.
    evacuated: HashMap<NodeName, NodeStorageSpec>,
    transferring: BTreeSet<VolumeName>,
    displaced: HashMap<VolumeName, (NodeName, Instant)>,
}

impl Moves {
    pub(super) fn set_policy(&mut self, node: &NodeName, policy: Option<&NodeStorageSpec>) {
        let policy = policy.filter(|policy| policy.evacuates_any());
        self.evacuated.set(node.clone(), policy.cloned());
    }

    pub(super) fn set_volume(&mut self, name: &VolumeName, volume: Option<&LocalVolume>) {
        match volume.is_some_and(LocalVolume::is_moving) {
            true => self.transferring.insert(name.clone()),
            false => self.transferring.remove(name),
        };
    }

    pub fn displace(&mut self, target: &LocalVolume, now: Instant) {
        self.displaced.retain(|_, (_, since)| now < *since + DISPLACING);
        self.displaced.entry(target.volume_name()).or_insert((target.spec.node.clone(), now));
    }
}

impl Cluster {
    pub fn pv(&self, name: &PvName) -> Option<&Pv> {
        self.pvs.get(name)
    }

    pub fn claim_at(&self, at: &ObjectRef) -> Option<&Claim> {
        self.claims.get(self.claims_by_address.get(at)?)
    }

    pub fn class(&self, name: &ClassName) -> Option<&OwnClass> {
        self.classes.get(name)
    }

    pub fn pool_of(&self, volume: &LocalVolume) -> Option<&Pool> {
        self.pools(&volume.spec.node).iter().find(|pool| pool.id == volume.spec.pool_id)
    }

    /// The volumes that have a part in a move.
    pub fn transferring(&self) -> impl Iterator<Item = &LocalVolume> {
        self.moves.transferring.iter().filter_map(|name| self.volumes.get(name))
    }

    /// Of targets that were never made, as when a move was cancelled at once. Nothing else looks at those.
    pub fn forget_old_admissions(&mut self, now: Instant) {
        let old = self.admitted.iter().filter(|(_, (spec, until))| spec.transfer.is_some() && *until <= now);
        Vec::from_iter(old.map(|(name, _)| name.clone())).iter().for_each(|name| self.forget_admission(name));
    }

    /// Whether a target that was displaced still takes room on the node.
    pub fn is_making_way(&self, node: &NodeName, now: Instant) -> bool {
        let mut recent = self.moves.displaced.iter().filter(|(_, (on, since))| on == node && now < *since + DISPLACING);
        recent.any(|(name, _)| self.volumes.contains_key(name) || self.listed_by.get(name).any(|on| on == node))
    }

    pub fn is_evacuated(&self, volume: &LocalVolume) -> bool {
        let Some(policy) = self.moves.evacuated.get(&volume.spec.node) else { return false };
        policy.evacuate || self.pool_of(volume).is_some_and(|pool| policy.evacuates(pool.name.as_str()))
    }

    /// The PVs whose volumes are in pools that are being evacuated.
    pub fn evacuees(&self) -> impl Iterator<Item = &Pv> {
        let names = self.moves.evacuated.keys().flat_map(|node| self.pvs_by_node.get(node));
        names
            .filter(|name| self.volume(name).is_some_and(|it| self.is_evacuated(it)))
            .filter_map(|name| self.pvs.of(name))
    }

    /// The PVs whose growth their nodes have refused, and whose classes let them move for that.
    pub fn outgrown(&self) -> impl Iterator<Item = &Pv> {
        let has_opted_in =
            |pv: &&Pv| pv.class.as_ref().and_then(|class| self.class(class)).is_some_and(|it| it.moves_to_grow);
        let is_short = |pv: &&Pv| {
            let claim = pv.claim.as_ref().and_then(|claim| self.claim(&VolumeName::for_claim(&claim.uid)));
            claim.is_some_and(|claim| claim.size.wanted > pv.provisioned)
        };
        self.short_of_room.iter().filter_map(|name| self.pvs.of(name)).filter(has_opted_in).filter(is_short)
    }
}
