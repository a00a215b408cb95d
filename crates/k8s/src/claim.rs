//! PersistentVolumeClaims.

use std::sync::Arc;

use berth_model::{AccessModes, Bytes, Claim, DataSource, LabelSelector, ObjectRef, Plan, SizeError, keys};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, TypedObjectReference};
use tracing::warn;

use crate::{Names, address, annotation, given, is_written_by, size_or_most, storage};

const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";
/// Before the other claim's UID: that of the populators' library and KubeVirt's imports, and that of KubeVirt's clones.
const STAND_IN_PREFIXES: [&str; 2] = ["prime-", "tmp-pvc-"];

/// `None` asks for the default class, and an empty name for none.
pub fn class(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, keys::BETA_CLASS).or(claim.spec.as_ref()?.storage_class_name.as_deref())
}

/// The PV that it is bound to, or is about to be.
pub fn pv(claim: &PersistentVolumeClaim) -> Option<&str> {
    given(&claim.spec.as_ref()?.volume_name)
}

pub fn selected_node(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, keys::SELECTED_NODE).map(str::trim).filter(|node| !node.is_empty())
}

pub fn request(claim: &PersistentVolumeClaim) -> Option<Result<Bytes, SizeError>> {
    storage(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref())
}

/// Why its driver or its kubelet could not grow its volume.
pub fn resize_error(claim: &PersistentVolumeClaim) -> Option<&str> {
    let mut conditions = claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let error = conditions
        .find(|it| it.status == "True" && ["ControllerResizeError", "NodeResizeError"].contains(&&*it.type_))?;
    Some(error.message.as_deref().unwrap_or(&error.type_))
}

/// `None` for a bound claim, whose plan has been carried out.
pub fn plan(claim: &PersistentVolumeClaim) -> Option<Plan> {
    let plan = annotation(&claim.metadata, keys::PLAN).filter(|_| pv(claim).is_none())?.parse();
    plan.inspect_err(|error| warn!(claim = %address(&claim.metadata), %error, "set aside an unreadable plan")).ok()
}

/// The API server copies `dataSource` to `dataSourceRef`, but a manifest may have only the first.
pub fn data_source(claim: &PersistentVolumeClaim) -> Option<TypedObjectReference> {
    let spec = claim.spec.as_ref()?;
    let local = spec.data_source.clone();
    let local =
        local.map(|it| TypedObjectReference { api_group: it.api_group, kind: it.kind, name: it.name, namespace: None });
    spec.data_source_ref.clone().or(local)
}

/// Whether its data source is of a kind that a populator serves, and no driver.
pub fn has_populator(claim: &PersistentVolumeClaim) -> bool {
    data_source(claim).and_then(|source| source.api_group).is_some_and(|it| !["", SNAPSHOT_GROUP].contains(&&*it))
}

/// `None` also for one in another namespace, or of a kind that nothing serves.
pub fn source(claim: &PersistentVolumeClaim) -> Option<DataSource> {
    let (source, own) = (data_source(claim)?, claim.metadata.namespace.as_deref().unwrap_or_default());
    let at = ObjectRef::new(own, &source.name);
    match source.kind.as_str() {
        _ if has_populator(claim) => Some(DataSource::Populator),
        _ if given(&source.namespace).is_some_and(|namespace| namespace != own) => None,
        "PersistentVolumeClaim" => Some(DataSource::Claim(at)),
        "VolumeSnapshot" => Some(DataSource::Snapshot(at)),
        _ => None,
    }
}

pub fn selector(claim: &PersistentVolumeClaim) -> Option<LabelSelector> {
    crate::selector(claim.spec.as_ref()?.selector.as_ref()?).ok()
}

pub fn attributes_class(claim: &PersistentVolumeClaim) -> Option<&str> {
    given(&claim.spec.as_ref()?.volume_attributes_class_name)
}

/// Whether the controller manager has found no PV for it, and marked it for a provisioner.
pub fn is_delegated(claim: &PersistentVolumeClaim) -> bool {
    annotation(&claim.metadata, "volume.kubernetes.io/storage-provisioner").is_some()
}

/// Whether it has a node that no scheduler gave it.
pub fn is_pinned(claim: &PersistentVolumeClaim) -> bool {
    selected_node(claim).is_some() && !is_written_by(&claim.metadata, "scheduler")
}

/// The claim whose volume is made through this one. Populators name it, or make it the owner.
pub fn stands_for(claim: &PersistentVolumeClaim) -> Option<&str> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.kind == "PersistentVolumeClaim").map(|owner| owner.uid.as_str());
    owner.or_else(|| STAND_IN_PREFIXES.iter().find_map(|prefix| claim.metadata.name.as_ref()?.strip_prefix(prefix)))
}

pub fn read(claim: &PersistentVolumeClaim, names: &mut Names) -> Claim {
    let (meta, at, none) = (&claim.metadata, address(&claim.metadata), Default::default());
    let spec = claim.spec.as_ref().unwrap_or(&none);
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    Claim {
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        resource_version: meta.resource_version.as_deref().unwrap_or_default().into(),
        class: class(claim).filter(|name| !name.is_empty()).map(|name| names.class(name)),
        request: size_or_most(request(claim), &at),
        modes: AccessModes::new(spec.access_modes.as_deref().unwrap_or_default(), spec.volume_mode.as_deref()),
        selector: selector(claim).map(Box::new),
        source: source(claim).map(Box::new),
        has_attributes_class: attributes_class(claim).is_some(),
        delegated: is_delegated(claim),
        pinned: is_pinned(claim),
        stands_for: stands_for(claim).map(Into::into),
        reserved_node: annotation(meta, keys::RESERVED_NODE).map(|name| names.node(name)),
        selected_node: selected_node(claim).map(|name| names.node(name)),
        plan: plan(claim).map(Arc::new),
        volume: pv(claim).map(Into::into),
        lost: claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Lost"),
        deleting: meta.deletion_timestamp.is_some(),
        owner: owner.map(|owner| owner.uid.as_str().into()),
    }
}
