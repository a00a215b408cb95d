//! The PersistentVolume through which a volume is handed to its user.

use berth_crds::{ClaimReference, LocalVolume, topology_value};
use berth_model::{Bytes, Driver, NodeName, PoolId, VolumeName, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};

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
    /// Its capacity. Absent from a PV that an admin wrote, which is never reclaimed.
    pub provisioned: Option<Bytes>,
    /// Only of a local volume that Berth provisioned.
    pub origin: Option<Origin>,
    pub claim: Option<ClaimReference>,
    pub released: bool,
    pub erase_on_release: bool,
    pub deleting: bool,
    pub finalizers: Vec<String>,
}

/// Where a volume is. That is enough to write its LocalVolume again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub node: NodeName,
    pub pool: PoolId,
    pub bytes: Bytes,
}

impl Origin {
    pub fn is_place_of(&self, volume: &LocalVolume) -> bool {
        self.node == volume.spec.node && self.pool == volume.spec.pool_id
    }
}

/// What a PV's reclaim policy calls for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reclaim {
    /// Add or drop the finalizer.
    Hold(bool),
    /// Mark the PV as deleted, which stops it from being bound again while its data is erased.
    Retire,
    Erase,
    /// Its claim was bound to another PV instead, so only a blank volume is erased.
    Undo,
}

impl Published {
    /// `None` for a PV of another driver.
    pub fn read(volume: &PersistentVolume, driver: Driver) -> Option<Self> {
        let spec = volume.spec.as_ref()?;
        let csi = spec.csi.as_ref().filter(|csi| csi.driver == driver.name())?;
        let is_own =
            volume.annotations().get(PROVISIONED_BY) == Some(&csi.driver) && csi.volume_handle == volume.name_any();
        let capacity = spec.capacity.as_ref().and_then(|capacity| capacity.get("storage")).filter(|_| is_own);
        let provisioned = capacity.and_then(|capacity| Bytes::from_quantity(&capacity.0).ok());
        let origin = || {
            Some(Origin {
                node: csi.volume_attributes.as_ref()?.get(keys::NODE_TOPOLOGY)?.as_str().into(),
                pool: csi.volume_attributes.as_ref()?.get(keys::POOL_ID)?.as_str().into(),
                bytes: provisioned?,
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
            provisioned,
            origin: origin(),
            claim,
            released: volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released")),
            erase_on_release: spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            deleting: volume.metadata.deletion_timestamp.is_some(),
            finalizers: volume.finalizers().to_vec(),
        })
    }

    /// `claim` is the PV's, if it still exists. With `aliased`, a PV of another name refers to the same data.
    pub fn reclaim(&self, claim: Option<&Claim>, aliased: bool) -> Option<Reclaim> {
        let let_go = self.is_held().then_some(Reclaim::Hold(false));
        // An admin's copy of a PV may carry the finalizer without the rest.
        if self.provisioned.is_none() {
            return let_go.filter(|_| self.deleting);
        }
        if !self.erase_on_release || (self.deleting && self.claim.is_none()) {
            return let_go;
        }
        if !self.is_held() && !self.deleting {
            return Some(Reclaim::Hold(true));
        }
        let claimed = |claim: &Claim| claim.bound_to.as_ref().is_none_or(|name| *name == self.name);
        if !self.released || self.claim.is_none() || claim.is_some_and(claimed) {
            return None;
        }
        if aliased {
            return let_go.filter(|_| self.deleting);
        }
        Some(match claim {
            _ if !self.deleting => Reclaim::Retire,
            Some(_) => Reclaim::Undo,
            None => Reclaim::Erase,
        })
    }

    /// A watch that has shown this version of a PV has shown every older PV that refers to the same data.
    pub fn is_newer_than(live: Option<&Self>, watched: Option<&Self>) -> bool {
        live.is_some_and(|live| watched.is_none_or(|watched| watched.resource_version != live.resource_version))
    }

    pub fn is_held(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }
}

pub fn manifest(volume: &LocalVolume, claim: &Claim, terms: &Terms) -> serde_json::Result<PersistentVolume> {
    let (name, node) = (volume.volume_name(), volume.spec.node.as_str());
    let bytes = volume.status.as_ref().and_then(|status| status.bytes).unwrap_or(volume.spec.bytes);
    let mut manifest = outline(Driver::Local, &name, bytes, claim, terms);
    manifest["metadata"]["labels"][keys::NODE_TOPOLOGY] = json!(topology_value(node));
    // The node's full name, which the affinity shortens if it is long.
    manifest["spec"]["csi"]["volumeAttributes"] =
        json!({keys::POOL_ID: volume.spec.pool_id, keys::NODE_TOPOLOGY: node});
    manifest["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
        {"key": keys::NODE_TOPOLOGY, "operator": "In", "values": [topology_value(node)]},
    ]}]}});
    serde_json::from_value(manifest)
}

/// What both drivers' PVs have. The finalizer is there under Retain too, until the volume records that its PV was made.
pub fn outline(driver: Driver, name: &VolumeName, bytes: Bytes, claim: &Claim, terms: &Terms) -> Value {
    json!({
        "metadata": {
            "name": name,
            "annotations": {PROVISIONED_BY: driver.name()},
            "labels": {
                VOLUME_LABEL: name,
                CLAIM_NAMESPACE_LABEL: claim.at.namespace,
                CLAIM_NAME_LABEL: topology_value(&claim.at.name),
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
                "driver": driver.name(),
                "volumeHandle": name,
                "fsType": terms.fs_type.as_ref().filter(|_| !claim.block),
            },
        },
    })
}
