use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_ledger::{AccessModes, Available, Claim, ClaimLink, ClassEntry, Home, PoolKey, Replicated, Source, Volume};
use berth_model::{Bytes, Driver, NodeSelector, ObjectRef, RemoteAccess, VolumeKey, keys};
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        core::v1::{CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use serde::{Serialize, de::DeserializeOwned};
use tracing::warn;

use super::Names;

pub fn class(class: &StorageClass) -> ClassEntry {
    match berth_runtime::parse_class(class) {
        Ok(Some(class)) => ClassEntry::Known(Arc::new(class)),
        Ok(None) => ClassEntry::Foreign,
        Err(error) => ClassEntry::Invalid(error.to_string().into()),
    }
}

pub fn claim(at: &ObjectRef, object: PersistentVolumeClaim, names: &mut Names) -> Claim {
    let (meta, spec) = (object.metadata, object.spec.unwrap_or_default());
    let mut annotations = meta.annotations.unwrap_or_default();
    let volume = given(spec.volume_name).map(Into::into);
    // A bound claim's plan has been carried out, and would be most of what is kept of it.
    let plan = annotations.remove(keys::PLAN).filter(|_| volume.is_none()).and_then(|text| {
        text.parse().inspect_err(|error| warn!(claim = %at, %error, "set aside an unreadable plan")).ok()
    });
    let mut owners = meta.owner_references.into_iter().flatten();
    // The API server mirrors `dataSource` here. Any other kind is for a populator, which makes the volume where it likes.
    let source = spec.data_source_ref.filter(|source| source.namespace.is_none()).and_then(|source| {
        let address = ObjectRef::new(&at.namespace, &source.name);
        match source.kind.as_str() {
            "PersistentVolumeClaim" => Some(Source::Claim(address)),
            "VolumeSnapshot" => Some(Source::Snapshot(address)),
            _ => None,
        }
    });
    Claim {
        uid: meta.uid.unwrap_or_default().into(),
        resource_version: meta.resource_version.unwrap_or_default().into(),
        class: given(annotations.remove(keys::BETA_CLASS).or(spec.storage_class_name)).map(|name| names.class(&name)),
        request: storage(spec.resources.and_then(|resources| resources.requests), at),
        modes: AccessModes::new(&spec.access_modes.unwrap_or_default(), spec.volume_mode.as_deref()),
        selector: spec.selector.as_ref().and_then(reshape).map(Box::new),
        source: source.map(Box::new),
        selected_node: given(annotations.remove(keys::SELECTED_NODE)).map(|name| names.node(&name)),
        plan: plan.map(Arc::new),
        volume,
        lost: object.status.and_then(|status| status.phase).as_deref() == Some("Lost"),
        deleting: meta.deletion_timestamp.is_some(),
        owner: owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.into()),
    }
}

pub fn volume(at: &ObjectRef, object: PersistentVolume, names: &mut Names, now: Timestamp) -> Volume {
    let (meta, spec) = (object.metadata, object.spec.unwrap_or_default());
    let phase = object.status.and_then(|status| status.phase).unwrap_or_default();
    let affinity: Option<NodeSelector> =
        spec.node_affinity.and_then(|affinity| affinity.required).as_ref().and_then(reshape);
    let replicated = spec.csi.as_ref().and_then(replicated).map(Box::new);
    let home = spec.csi.and_then(|csi| home(csi, affinity.as_ref(), names));
    let is_available = phase == "Available" && spec.claim_ref.is_none() && meta.deletion_timestamp.is_none();
    let modes = AccessModes::new(&spec.access_modes.unwrap_or_default(), spec.volume_mode.as_deref());
    let age = meta.creation_timestamp.and_then(|created| Duration::try_from(now.duration_since(created.0)).ok());
    Volume {
        bytes: storage(spec.capacity, at),
        class: given(meta.annotations.unwrap_or_default().remove(keys::BETA_CLASS).or(spec.storage_class_name))
            .map(|name| names.class(&name)),
        claim: spec.claim_ref.and_then(|claim| {
            Some(ClaimLink { at: names.address(&claim.namespace?, &claim.name?), uid: claim.uid?.into() })
        }),
        released: matches!(phase.as_str(), "Released" | "Failed")
            && spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
        age: age.unwrap_or_default(),
        home,
        replicated,
        available: is_available
            .then(|| Box::new(Available { labels: meta.labels.unwrap_or_default(), modes, affinity })),
    }
}

fn home(csi: CSIPersistentVolumeSource, affinity: Option<&NodeSelector>, names: &mut Names) -> Option<Home> {
    let driver = Driver::named(&csi.driver)?;
    let mut attributes = csi.volume_attributes.unwrap_or_default();
    let required = |label| Some(affinity?.required_value(label)?.to_owned());
    let (node, pool) = match driver {
        // The label's value is shortened for a long node name; the attribute's is not.
        Driver::Local => (
            attributes.remove(keys::NODE_TOPOLOGY).or_else(|| required(keys::NODE_TOPOLOGY))?,
            PoolKey::Id(names.pool(attributes.get(keys::POOL_ID)?)),
        ),
        Driver::OpenEbsLvm => (
            required(keys::OPENEBS_TOPOLOGY).or_else(|| required("kubernetes.io/hostname"))?,
            PoolKey::Group(attributes.remove(keys::OPENEBS_GROUP)?.into()),
        ),
        Driver::TopoLvm => (keys::TOPOLVM_TOPOLOGY.into_iter().find_map(required)?, PoolKey::Class),
        Driver::Rbd | Driver::Linstor | Driver::Other => return None,
    };
    Some(Home { node: names.node(&node), pool })
}

/// A volume from before LINSTOR recorded its policy is left to its node affinity.
fn replicated(csi: &CSIPersistentVolumeSource) -> Option<Replicated> {
    (csi.driver == Driver::Linstor.name()).then(|| {
        let policy = csi.volume_attributes.as_ref().and_then(|attributes| attributes.get(keys::LINSTOR_REMOTE_ACCESS));
        let access = policy.and_then(|text| text.parse().ok()).unwrap_or(RemoteAccess::Anywhere);
        Replicated { key: VolumeKey::for_linstor(&csi.volume_handle), access }
    })
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// A size that cannot be read fits nowhere.
fn storage(resources: Option<BTreeMap<String, Quantity>>, object: &ObjectRef) -> Bytes {
    let Some(Quantity(text)) = resources.unwrap_or_default().remove("storage") else { return Bytes::ZERO };
    Bytes::from_quantity(&text).inspect_err(|error| warn!(%object, %error, "unreadable size")).unwrap_or(Bytes::MAX)
}

/// The model's selectors have the JSON shape of Kubernetes' own.
fn reshape<T: DeserializeOwned>(selector: &impl Serialize) -> Option<T> {
    serde_json::from_value(serde_json::to_value(selector).ok()?).ok()
}
