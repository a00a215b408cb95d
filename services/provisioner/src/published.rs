//! The PersistentVolume through which a LocalVolume is handed to its user.

use berth_crds::{ClaimReference, LocalVolume, topology_value};
use berth_model::{Bytes, Driver, NodeName, PoolId, VolumeName, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use crate::{claim::Claim, class::Terms};

/// Keeps a PV until its data is erased. Kubernetes knows this name from the CSI sidecars.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
/// Labels by which a later claim's selector can ask for a retained volume.
const VOLUME_LABEL: &str = "berth.storage/volume";
const CLAIM_NAMESPACE_LABEL: &str = "berth.storage/claim-namespace";
const CLAIM_NAME_LABEL: &str = "berth.storage/claim-name";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub name: VolumeName,
    pub handle: VolumeName,
    pub uid: String,
    pub resource_version: String,
    /// Absent from a PV that an admin wrote, which is never reclaimed.
    pub origin: Option<Origin>,
    pub claim: Option<ClaimReference>,
    pub released: bool,
    pub erase_on_release: bool,
    pub deleting: bool,
    pub finalizers: Vec<String>,
}

/// Enough to write the LocalVolume again if it has been deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub node: NodeName,
    pub pool: PoolId,
    pub bytes: Bytes,
}

impl Published {
    /// `None` for a PV of another driver.
    pub fn read(volume: &PersistentVolume) -> Option<Self> {
        let spec = volume.spec.as_ref()?;
        let csi = spec.csi.as_ref().filter(|csi| csi.driver == Driver::Local.name())?;
        let origin = || {
            volume.annotations().get(PROVISIONED_BY).filter(|by| **by == csi.driver)?;
            Some(Origin {
                node: csi.volume_attributes.as_ref()?.get(keys::NODE_TOPOLOGY)?.as_str().into(),
                pool: csi.volume_attributes.as_ref()?.get(keys::POOL_ID)?.as_str().into(),
                bytes: Bytes::from_quantity(&spec.capacity.as_ref()?.get("storage")?.0).ok()?,
            })
        };
        let claim = spec.claim_ref.clone().and_then(|claim| {
            Some(ClaimReference { namespace: claim.namespace?, name: claim.name?, uid: claim.uid?.into() })
        });
        Some(Self {
            name: volume.name_any().into(),
            handle: csi.volume_handle.as_str().into(),
            uid: volume.uid().unwrap_or_default(),
            resource_version: volume.resource_version().unwrap_or_default(),
            origin: origin().filter(|_| csi.volume_handle == volume.name_any()),
            claim,
            released: volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released")),
            erase_on_release: spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            deleting: volume.metadata.deletion_timestamp.is_some(),
            finalizers: volume.finalizers().to_vec(),
        })
    }

    pub fn is_held(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }
}

/// The finalizer is there under Retain too, until the LocalVolume records that this PV was made.
pub fn manifest(volume: &LocalVolume, claim: &Claim, terms: &Terms) -> serde_json::Result<PersistentVolume> {
    let (name, node) = (volume.volume_name(), volume.spec.node.as_str());
    let bytes = volume.status.as_ref().and_then(|status| status.bytes).unwrap_or(volume.spec.bytes);
    serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "annotations": {PROVISIONED_BY: Driver::Local.name()},
            "labels": {
                VOLUME_LABEL: name,
                CLAIM_NAMESPACE_LABEL: claim.at.namespace,
                CLAIM_NAME_LABEL: topology_value(&claim.at.name),
                keys::NODE_TOPOLOGY: topology_value(node),
            },
            "finalizers": [FINALIZER],
        },
        "spec": {
            "capacity": {"storage": bytes.to_quantity()},
            "accessModes": claim.access_modes,
            "volumeMode": if claim.block { "Block" } else { "Filesystem" },
            "storageClassName": claim.class,
            "persistentVolumeReclaimPolicy": terms.reclaim_policy,
            "mountOptions": terms.mount_options,
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.at.namespace,
                "name": claim.at.name,
                "uid": claim.uid,
            },
            "csi": {
                "driver": Driver::Local.name(),
                "volumeHandle": name,
                "fsType": terms.fs_type.as_ref().filter(|_| !claim.block),
                // The node's full name, which the affinity shortens if it is long.
                "volumeAttributes": {keys::POOL_ID: volume.spec.pool_id, keys::NODE_TOPOLOGY: node},
            },
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [
                {"key": keys::NODE_TOPOLOGY, "operator": "In", "values": [topology_value(node)]},
            ]}]}},
        },
    }))
}
