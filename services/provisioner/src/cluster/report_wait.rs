//! The wait for every agent's word, each time the provisioner has listed the cluster.
//!
//! etcd may have been restored just before. A claim that was pending then may have a volume that no report shows yet.
//! An agent renews its Lease only while its report is current, so a renewal that is seen afterwards vouches for it.

use std::{collections::HashSet, time::Instant};

use berth_model::{NodeName, VolumeName};

#[derive(Default)]
pub struct ReportWait {
    claims: HashSet<VolumeName>,
    unheard: HashSet<NodeName>,
    began: Option<Instant>,
}

impl ReportWait {
    pub fn new(claims: HashSet<VolumeName>, unheard: HashSet<NodeName>, now: Instant) -> Self {
        Self { claims, unheard, began: Some(now) }
    }

    pub fn delays(&self, claim: &VolumeName) -> bool {
        self.claims.contains(claim)
    }

    pub fn began(&self) -> Option<Instant> {
        self.began
    }

    /// Returns the claims that may go on.
    pub fn hear(&mut self, node: &NodeName) -> HashSet<VolumeName> {
        if self.unheard.remove(node) { self.release() } else { HashSet::new() }
    }

    /// Returns the claims that may go on.
    pub fn wait_only_for(&mut self, is_awaited: impl Fn(&NodeName) -> bool) -> HashSet<VolumeName> {
        self.unheard.retain(is_awaited);
        self.release()
    }

    fn release(&mut self) -> HashSet<VolumeName> {
        if self.unheard.is_empty() { std::mem::take(self).claims } else { HashSet::new() }
    }
}
