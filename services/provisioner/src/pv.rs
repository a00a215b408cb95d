//! The PersistentVolume through which a volume is handed to its user.

use berth_crds::{ClaimReference, Intent, LocalVolume, MovedVolume, topology_value};
use berth_k8s::pv::{self, PROVISIONED_BY, PROVISIONER_FINALIZER};
use berth_model::{Available, Bytes, ClassName, Driver, NodeName, PoolId, PoolKey, PvName, VolumeName, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    claim::Claim,
    class::{OwnClass, Terms},
};

/// On a LocalVolume or a NetworkVolume from when it is set to Keep until its PV has been seen. With claim and PV both absent, it tells
/// a volume that nobody is known to have had, which is undone, from a retained one whose PV was deleted, which is not.
pub const PUBLISHING: &str = "berth.storage/publishing";
/// Labels by which a later claim's selector can ask for a retained volume.
const VOLUME_LABEL: &str = "berth.storage/volume";
const CLAIM_NAMESPACE_LABEL: &str = "berth.storage/claim-namespace";
const CLAIM_NAME_LABEL: &str = "berth.storage/claim-name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pv {
    pub name: PvName,
    /// The copy of the volume that pods get.
    pub handle: VolumeName,
    pub uid: String,
    pub resource_version: String,
    /// Its capacity. Absent from a PV that an admin wrote, which is never reclaimed.
    pub provisioned: Option<Bytes>,
    /// Only of a local volume that Berth provisioned.
    pub place: Option<Place>,
    pub claim: Option<ClaimReference>,
    pub class: Option<ClassName>,
    /// Given if a claim could bind it.
    pub available: Option<Box<Available>>,
    pub block: bool,
    pub released: bool,
    pub erase_on_release: bool,
    pub deleting: bool,
    pub finalizers: Vec<String>,
}

/// Where a volume is. That is enough to write its LocalVolume again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub node: NodeName,
    pub pool: PoolId,
    pub bytes: Bytes,
}

impl Place {
    pub fn is_place_of(&self, volume: &LocalVolume) -> bool {
        self.node == volume.spec.node && self.pool == volume.spec.pool_id
    }
}

/// What a PV's reclaim policy calls for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reclaim {
    SetFinalizer(bool),
    /// Mark the PV as deleted, which stops it from being bound again while its data is erased.
    Retire,
    Erase,
    /// Its claim was bound to another PV instead, so only a blank volume is erased.
    Undo,
}

impl Pv {
    /// `None` for a PV of another driver.
    pub fn read(volume: &PersistentVolume, driver: Driver) -> Option<Self> {
        let csi = pv::csi(volume).filter(|csi| csi.driver == driver.name())?;
        let (name, handle) = (PvName::from(volume.name_any()), VolumeName::from(csi.volume_handle.as_str()));
        let provisioned = pv::capacity(volume).filter(|_| pv::is_provisioned(volume) && handle.pv() == name);
        let place = || match pv::pool(volume)? {
            PoolKey::Id(pool) => Some(Place { node: pv::node(volume)?.name, pool, bytes: provisioned? }),
            PoolKey::Group(..) | PoolKey::Class => None,
        };
        Some(Self {
            name,
            handle,
            uid: volume.uid().unwrap_or_default(),
            resource_version: volume.resource_version().unwrap_or_default(),
            provisioned,
            place: place(),
            claim: pv::claim(volume).map(ClaimReference::from),
            class: pv::class(volume).map(ClassName::from),
            available: pv::available(volume).map(Box::new),
            block: volume.spec.as_ref().and_then(|spec| spec.volume_mode.as_deref()) == Some("Block"),
            released: pv::phase(volume) == "Released",
            erase_on_release: pv::is_erased_on_release(volume),
            deleting: volume.metadata.deletion_timestamp.is_some(),
            finalizers: volume.finalizers().to_vec(),
        })
    }

    /// The volume that it is looked at with. A PV that an admin wrote for another's data has none, and stands alone.
    pub fn volume(&self) -> VolumeName {
        if self.handle.pv() == self.name { self.handle.clone() } else { self.name.as_str().into() }
    }

    /// Enough of the object for an Event or a conditional write.
    pub fn object(&self) -> PersistentVolume {
        let mut object: PersistentVolume = berth_k8s::stub("", self.name.as_str(), Some(&self.uid));
        object.metadata.resource_version = Some(self.resource_version.clone());
        object.metadata.finalizers = Some(self.finalizers.clone());
        object
    }

    /// `claim` is the PV's, if it still exists. With `aliased`, a PV of another name refers to the same data.
    pub fn reclaim(&self, claim: Option<&Claim>, aliased: bool) -> Option<Reclaim> {
        let let_go = self.has_finalizer().then_some(Reclaim::SetFinalizer(false));
        // An admin's copy of a PV may carry the finalizer without the rest.
        if self.provisioned.is_none() {
            return let_go.filter(|_| self.deleting);
        }
        if !self.erase_on_release || (self.deleting && self.claim.is_none()) {
            return let_go;
        }
        if !self.has_finalizer() && !self.deleting {
            return Some(Reclaim::SetFinalizer(true));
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

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == PROVISIONER_FINALIZER)
    }
}

/// Whether the volume was made for a claim, and nobody is known to have had it yet. If it was made for no claim,
/// whoever asked for it decides what becomes of it.
pub fn is_unpublished(intent: Intent, claim: &Option<ClaimReference>, meta: &ObjectMeta) -> bool {
    let is_publishing = intent == Intent::Keep && berth_k8s::annotation(meta, PUBLISHING).is_some();
    claim.is_some() && (intent == Intent::Create || is_publishing)
}

pub fn local_manifest(volume: &LocalVolume, claim: &Claim, terms: &Terms) -> serde_json::Result<PersistentVolume> {
    let (name, node) = (volume.volume_name(), volume.spec.node.as_str());
    let mut manifest = outline(Driver::Local, &name, volume.size(), claim, terms);
    tie(&mut manifest, node, &volume.spec.pool_id);
    serde_json::from_value(manifest)
}

/// What it takes to create the PV again.
pub fn manifest_of(old: &PersistentVolume) -> Value {
    let ObjectMeta { name, labels, annotations, finalizers, owner_references, .. } = old.metadata.clone();
    let metadata = ObjectMeta { name, labels, annotations, finalizers, owner_references, ..ObjectMeta::default() };
    json!(PersistentVolume { metadata, spec: old.spec.clone(), status: None })
}

/// The PV that takes this one's place once its volume has moved. All else stays, whoever set it.
pub fn replacement(old: &PersistentVolume, moved: &MovedVolume) -> Value {
    let mut manifest = manifest_of(old);
    manifest["spec"]["csi"]["volumeHandle"] = json!(moved.to);
    tie(&mut manifest, moved.node.as_str(), &moved.pool_id);
    manifest
}

/// The same for another driver's PV, once Berth has its volume.
pub fn imported(old: &PersistentVolume, moved: &MovedVolume, class: &str) -> Value {
    let (mut manifest, driver) = (manifest_of(old), Driver::Local.name());
    let fs_type = manifest["spec"]["csi"]["fsType"].take();
    manifest["spec"]["csi"] = json!({"driver": driver, "volumeHandle": moved.to, "fsType": fs_type});
    (manifest["spec"]["hostPath"], manifest["spec"]["local"]) = (Value::Null, Value::Null);
    manifest["spec"]["storageClassName"] = json!(class);
    manifest["metadata"]["annotations"][PROVISIONED_BY] = json!(driver);
    manifest["metadata"]["annotations"].as_object_mut().map(|all| all.remove(keys::BETA_CLASS));
    manifest["metadata"]["labels"][VOLUME_LABEL] = json!(topology_value(moved.persistent_volume.as_str()));
    // The other driver will not be there to remove its own.
    manifest["metadata"]["finalizers"] = json!([PROVISIONER_FINALIZER]);
    tie(&mut manifest, moved.node.as_str(), &moved.pool_id);
    manifest
}

fn tie(manifest: &mut Value, node: &str, pool: &PoolId) {
    manifest["metadata"]["labels"][keys::NODE_TOPOLOGY] = json!(topology_value(node));
    // The node's full name, which the affinity shortens if it is long.
    manifest["spec"]["csi"]["volumeAttributes"] = json!({keys::POOL_ID: pool, keys::NODE_TOPOLOGY: node});
    manifest["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
        {"key": keys::NODE_TOPOLOGY, "operator": "In", "values": [topology_value(node)]},
    ]}]}});
}

pub fn rbd_manifest(
    name: &VolumeName,
    bytes: Bytes,
    claim: &Claim,
    class: &OwnClass,
) -> serde_json::Result<PersistentVolume> {
    let mut manifest = outline(Driver::Rbd, name, bytes, claim, &class.terms);
    manifest["spec"]["nodeAffinity"] = json!(class.allowed_nodes.as_ref().map(|nodes| json!({"required": nodes})));
    serde_json::from_value(manifest)
}

/// What both drivers' PVs have. The finalizer is there under Retain too, until the volume records that its PV was made.
fn outline(driver: Driver, name: &VolumeName, bytes: Bytes, claim: &Claim, terms: &Terms) -> Value {
    json!({
        "metadata": {
            "name": name.pv(),
            "annotations": {PROVISIONED_BY: driver.name()},
            "labels": {
                VOLUME_LABEL: name.pv(),
                CLAIM_NAMESPACE_LABEL: claim.at.namespace,
                CLAIM_NAME_LABEL: topology_value(&claim.at.name),
            },
            "finalizers": [PROVISIONER_FINALIZER],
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
                // A copy has its source's filesystem, whatever its own class would make.
                "fsType": terms.fs_type.as_ref().filter(|_| !claim.block && claim.source.is_none()),
            },
        },
    })
}
