//! Erases volumes that were given up while the agent was away.

use berth_crds::{Intent, LocalVolume, NodeStorageSpec, Phase};
use berth_model::VolumeName;

use super::{Allocator, Outcome, Volumes};

impl Allocator {
    pub(super) fn settle_tombstone(
        &mut self,
        tombstone: &LocalVolume,
        of: &VolumeName,
        volumes: &Volumes,
        policy: &NodeStorageSpec,
    ) -> Option<Outcome> {
        let successor = volumes.get(of).filter(|it| it.spec.pool_id == tombstone.spec.pool_id);
        if successor.is_some_and(|it| may_be_published(it)) {
            return Some(Outcome::new(Phase::Erased, "Superseded", format!("the data now belongs to {of}, and stays")));
        }
        if tombstone.is_deleting() {
            return Some(Outcome::new(Phase::Erased, "Withdrawn", "the tombstone was deleted, so it erases nothing"));
        }
        let mut given_up = tombstone.clone();
        given_up.metadata.name = Some(of.to_string());
        self.settle(&given_up, policy)
    }

    /// A new volume waits until the cluster knows that its name's tombstone is spent, or that might erase it.
    pub(super) fn awaits_tombstone(&self, volume: &LocalVolume) -> bool {
        let is_live = |other: &LocalVolume| {
            other.tombstone_of().is_some_and(|of| of == volume.volume_name())
                && other.phase() != Phase::Erased
                && self.pool(&other.spec.pool_id).is_some()
        };
        let is_new = volume.spec.intent == Intent::Create && volume.phase() == Phase::Pending;
        is_new && self.known.values().any(|other| is_live(other))
    }
}

fn may_be_published(volume: &LocalVolume) -> bool {
    match volume.spec.intent {
        Intent::Create => matches!(volume.phase(), Phase::Ready | Phase::Lost),
        Intent::Keep => true,
        Intent::Erase => false,
    }
}
