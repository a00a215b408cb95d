//! What the agents' reports say is on the disks, whatever etcd remembers.

use berth_crds::{LocalVolume, Phase};
use berth_model::{NodeName, VolumeName};

use super::Cluster;
use crate::{nodes::Presence, pv::Place};

impl Cluster {
    /// The places that hold a volume of this name, but for those where it has been given up.
    pub fn places_of(&self, name: &VolumeName) -> Vec<Place> {
        let on = |node: &NodeName| {
            let pools = self.pools(node).iter();
            let listings =
                pools.filter_map(|pool| Some((pool, pool.volumes.iter().find(|it| it.name == *name && !it.unmade)?)));
            Vec::from_iter(listings.map(|(pool, it)| Place {
                node: node.clone(),
                pool: pool.id.clone(),
                bytes: it.bytes,
            }))
        };
        let is_given_up = |copy: &Place| self.live_tombstones(name).any(|tombstone| copy.is_place_of(tombstone));
        self.listed_by.get(name).flat_map(on).filter(|copy| !is_given_up(copy)).collect()
    }

    /// Whether an agent may be about to say that the claim has data, so that no empty volume may be given to it yet.
    pub fn awaits_reports(&self, name: &VolumeName) -> bool {
        let is_about_to_be_judged = |tombstone: &LocalVolume| {
            let node = &tombstone.spec.node;
            tombstone.status.is_none()
                && self.nodes.presence(node) == Presence::Present
                && self.listed_by.get(name).any(|holder| holder == node)
        };
        self.report_wait.delays(name) || self.live_tombstones(name).any(is_about_to_be_judged)
    }

    fn live_tombstones(&self, of: &VolumeName) -> impl Iterator<Item = &LocalVolume> {
        let tombstones = self.erasures.tombstones_of(of).filter_map(|name| self.volumes.get(name));
        tombstones.filter(|tombstone| tombstone.phase() != Phase::Erased)
    }
}
