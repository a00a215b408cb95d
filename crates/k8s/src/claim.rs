//! PersistentVolumeClaims.

use std::sync::Arc;

use berth_model::{AccessModes, Bytes, Claim, DataSource, ObjectRef, Plan, SizeError, keys};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, TypedObjectReference};
use tracing::warn;

use crate::{Names, address, annotation, given, selector, size_or_most, storage};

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

pub fn read(claim: &PersistentVolumeClaim, names: &mut Names) -> Claim {
    let (meta, at, none) = (&claim.metadata, address(&claim.metadata), Default::default());
    let spec = claim.spec.as_ref().unwrap_or(&none);
    // Any other kind is for a populator, which makes the volume where it likes.
    let source = data_source(claim).filter(|source| source.namespace.is_none()).and_then(|source| {
        let address = ObjectRef::new(&at.namespace, &source.name);
        match source.kind.as_str() {
            "PersistentVolumeClaim" => Some(DataSource::Claim(address)),
            "VolumeSnapshot" => Some(DataSource::Snapshot(address)),
            _ => None,
        }
    });
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    Claim {
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        resource_version: meta.resource_version.as_deref().unwrap_or_default().into(),
        class: class(claim).filter(|name| !name.is_empty()).map(|name| names.class(name)),
        request: size_or_most(request(claim), &at),
        modes: AccessModes::new(spec.access_modes.as_deref().unwrap_or_default(), spec.volume_mode.as_deref()),
        selector: spec.selector.as_ref().and_then(|labels| selector(labels).ok()),
        source: source.map(Box::new),
        selected_node: selected_node(claim).map(|name| names.node(name)),
        plan: plan(claim).map(Arc::new),
        volume: pv(claim).map(Into::into),
        lost: claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Lost"),
        deleting: meta.deletion_timestamp.is_some(),
        owner: owner.map(|owner| owner.uid.as_str().into()),
    }
}
