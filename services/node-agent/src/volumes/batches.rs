//! Keeps a batch whole when its disks fail to make one of its volumes.

use std::collections::BTreeMap;

use berth_crds::{Intent, LocalVolume, Phase};
use berth_model::VolumeName;

use super::{Allocator, Outcome, Volumes};

impl Allocator {
    /// A volume that is reported ready ties its pod to the node. So it waits for the others, and is refused with them.
    pub(super) fn hold_back_batches(&mut self, volumes: &Volumes, outcomes: &mut BTreeMap<VolumeName, Outcome>) {
        let is_new = |volume: &LocalVolume| volume.spec.intent == Intent::Create && volume.phase() == Phase::Pending;
        for (name, volume) in volumes.iter().filter(|(_, volume)| is_new(volume)) {
            let is_made = outcomes.get(name).is_some_and(|outcome| outcome.phase == Phase::Ready);
            let mut batch = volume.spec.together.iter().filter_map(|member| outcomes.get(member));
            let Some(failure) = batch.find(|it| is_made && it.reason == LocalVolume::MAKE_FAILED).cloned() else {
                continue;
            };
            if failure.phase != Phase::Refused {
                let message = "the volume is made, but another of its pod's is not";
                outcomes.insert(name.clone(), Outcome::unchanged(volume, "WaitingForBatch", message));
            } else if self.erase(&volume.spec.pool_id, name, true).is_ok_and(|is_erased| is_erased) {
                self.refusals.insert(volume.metadata.uid.clone(), failure.clone());
                outcomes.insert(name.clone(), failure);
            }
        }
    }
}
