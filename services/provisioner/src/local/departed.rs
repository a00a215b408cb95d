//! Clears up after nodes that no longer answer.

use berth_crds::{Intent, LocalVolume, NodeStorage, agent_lease_name};
use berth_model::NodeName;
use berth_runtime::{if_unchanged, set_finalizer};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Error, ResourceExt, Result};
use tracing::{info, warn};

use crate::{actions::Actions, nodes::Presence};

impl Actions {
    pub async fn forget_node(&self, node: &NodeName, namespace: &str) -> Result<bool> {
        if self.node_exists(node).await? {
            return Ok(false);
        }
        let storages = self.api::<NodeStorage>();
        if let Some(storage) = storages.get_opt(node.as_str()).await? {
            storages.delete(node.as_str(), &if_unchanged(storage.uid(), storage.resource_version())).await?;
        }
        let leases = Api::<Lease>::namespaced(self.client.clone(), namespace);
        if let Some(lease) = leases.get_opt(&agent_lease_name(node.as_str())).await? {
            leases.delete(&lease.name_any(), &if_unchanged(lease.uid(), lease.resource_version())).await?;
        }
        info!(%node, "forgot a node that has stayed gone");
        Ok(true)
    }

    pub(super) async fn node_exists(&self, node: &NodeName) -> Result<bool> {
        Ok(self.api::<Node>().get_metadata_opt(node.as_str()).await?.is_some())
    }

    /// The intent goes first. It cannot be taken back, so no tombstone is left for a volume that may yet get a PV.
    pub(super) async fn abandon(&self, volume: &LocalVolume, presence: Presence) -> Result<()> {
        let mark = (!volume.may_erase_data()).then_some(LocalVolume::ONLY_IF_BLANK);
        let volume = &self.set_intent(volume, Intent::Erase, mark).await?;
        // To delete the object of a node that is gone, or its CRD, is to give up on the erasure.
        let is_withdrawn = presence == Presence::Gone && volume.is_deleting();
        if volume.tombstone_of().is_none() && !is_withdrawn {
            match self.api().create(&Default::default(), &volume.tombstone()).await {
                Err(Error::Api(status)) if status.code == 409 => {}
                created => drop(created?),
            }
        }
        set_finalizer(&self.api(), volume, LocalVolume::FINALIZER, false).await?;
        let (node, pool) = (&volume.spec.node, &volume.spec.pool_id);
        warn!(volume = volume.name_any(), %node, %pool, "gave up a volume that its agent has not erased");
        if volume.is_deleting() { Ok(()) } else { self.remove(volume).await }
    }
}
