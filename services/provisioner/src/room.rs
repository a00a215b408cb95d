//! Fits requests into what a node has left.

use std::collections::{BTreeMap, HashSet};

use berth_crds::{Intent, Phase};
use berth_model::{Bytes, Class, NodeName, Pool, PoolId, VolumeName};
use berth_placement::plan_volumes;

use crate::cluster::Cluster;

pub struct Room(Vec<Pool>);

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("its agent has reported no pools")]
    NoPools,
    #[error("it no longer has the planned pool {0}")]
    PoolGone(PoolId),
    #[error("{0}")]
    Refused(berth_placement::Refusal),
}

impl Room {
    /// The node's report, less the LocalVolumes that it does not list yet.
    pub fn on(cluster: &Cluster, node: &NodeName) -> Self {
        let pools = cluster.pools(node);
        let listed: HashSet<_> = pools.iter().flat_map(|pool| &pool.volumes).map(|volume| &volume.name).collect();
        let mut room = Self(pools.to_vec());
        for (name, spec) in cluster.intents_on(node) {
            let refused = cluster.volume(name).is_some_and(|volume| volume.phase() == Phase::Refused);
            if !listed.contains(name) && spec.intent != Intent::Erase && !refused {
                room.take(&spec.pool_id, spec.bytes);
            }
        }
        room
    }

    /// Also sets aside what the gateway has promised to claims that have no LocalVolume yet.
    pub fn less_plans(mut self, cluster: &Cluster, node: &NodeName) -> Self {
        let plans = cluster.waiting_on(node).filter_map(|claim| claim.plan.as_ref());
        let planned: BTreeMap<_, _> =
            plans.flat_map(|plan| &plan.volumes).map(|volume| (VolumeName::for_claim(&volume.uid), volume)).collect();
        for (name, volume) in planned {
            let claim = cluster.claim(&name).filter(|claim| claim.needs_volume() && !cluster.is_begun(&name));
            let claim = claim.filter(|claim| claim.node.as_ref().is_none_or(|given| given == node));
            // By the claim's request, so that no plan can set aside more than its claims will take.
            if let Some(request) = claim.and_then(|claim| claim.request.as_ref().ok())
                && let Some(pool) = self.pool(&volume.pool)
            {
                self.take(&volume.pool, pool.allocation(*request));
            }
        }
        self
    }

    pub fn pack(&self, requests: &[(&Class, Bytes)]) -> Result<Vec<(PoolId, Bytes)>, NoRoom> {
        if self.0.is_empty() {
            return Err(NoRoom::NoPools);
        }
        plan_volumes(&self.0, requests).map_err(NoRoom::Refused)
    }

    /// Takes room in the pool that a plan names. Anyone who may edit a claim may write a plan, so the class,
    /// the size and the pool's state are all checked again.
    pub fn follow(&mut self, pool: &PoolId, class: &Class, request: Bytes) -> Result<(PoolId, Bytes), NoRoom> {
        let planned = self.pool(pool).ok_or_else(|| NoRoom::PoolGone(pool.clone()))?;
        plan_volumes(std::slice::from_ref(planned), &[(class, request)]).map_err(NoRoom::Refused)?;
        let bytes = planned.allocation(request);
        self.take(pool, bytes);
        Ok((pool.clone(), bytes))
    }

    pub fn pool(&self, id: &PoolId) -> Option<&Pool> {
        self.0.iter().find(|pool| pool.id == *id)
    }

    fn take(&mut self, id: &PoolId, bytes: Bytes) {
        let Some(pool) = self.0.iter_mut().find(|pool| pool.id == *id) else { return };
        pool.free -= bytes;
        let Some(space) = pool.shared.as_ref().map(|shared| shared.id.clone()) else { return };
        for shared in self.0.iter_mut().filter_map(|pool| pool.shared.as_mut()).filter(|shared| shared.id == space) {
            shared.free -= bytes;
        }
    }
}
