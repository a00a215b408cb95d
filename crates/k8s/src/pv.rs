//! PersistentVolumes.

use berth_model::{
    AccessModes, Available, Bytes, ClaimLink, Driver, Location, NodeName, NodeSelector, ObjectRef, PoolKey, Pv,
    Replicated,
    drivers::{Attributes, Reach},
    keys,
};
use k8s_openapi::{
    api::core::v1::{CSIPersistentVolumeSource, PersistentVolume},
    jiff::Timestamp,
};

use crate::{Names, address, age, annotation, given, selector, size_or_most, storage};

/// Names the driver that made the volume. A PV that an admin wrote lacks it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Keeps a PV until its data is erased. Kubernetes knows this name from the CSI sidecars.
pub const PROVISIONER_FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

static NO_ATTRIBUTES: Attributes = Attributes::new();

/// The one node that a PV admits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvNode {
    pub name: NodeName,
    /// The label by which the PV finds the node, and its value.
    pub label: Option<(&'static str, String)>,
}

pub fn csi(pv: &PersistentVolume) -> Option<&CSIPersistentVolumeSource> {
    pv.spec.as_ref()?.csi.as_ref()
}

pub fn driver(pv: &PersistentVolume) -> Driver {
    csi(pv).map_or(Driver::Other, |csi| Driver::of(&csi.driver))
}

pub fn class(pv: &PersistentVolume) -> Option<&str> {
    let name = annotation(&pv.metadata, keys::BETA_CLASS).or(given(&pv.spec.as_ref()?.storage_class_name));
    name.filter(|name| !name.is_empty())
}

pub fn capacity(pv: &PersistentVolume) -> Option<Bytes> {
    storage(pv.spec.as_ref()?.capacity.as_ref())?.ok()
}

pub fn phase(pv: &PersistentVolume) -> &str {
    pv.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub fn is_provisioned(pv: &PersistentVolume) -> bool {
    csi(pv).is_some_and(|csi| annotation(&pv.metadata, PROVISIONED_BY) == Some(&csi.driver))
}

pub fn is_erased_on_release(pv: &PersistentVolume) -> bool {
    pv.spec.as_ref().is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
}

/// The claim that it is bound to, was released by, or is kept for.
pub fn claim_address(pv: &PersistentVolume) -> Option<ObjectRef> {
    let claim = pv.spec.as_ref()?.claim_ref.as_ref()?;
    Some(ObjectRef::new(claim.namespace.as_deref()?, claim.name.as_deref()?))
}

/// The claim that it is bound to or was released by.
pub fn claim(pv: &PersistentVolume) -> Option<ClaimLink> {
    Some(ClaimLink { at: claim_address(pv)?, uid: pv.spec.as_ref()?.claim_ref.as_ref()?.uid.as_deref()?.into() })
}

pub fn bound_claim(pv: &PersistentVolume) -> Option<ClaimLink> {
    claim(pv).filter(|_| phase(pv) == "Bound")
}

/// Only a manifest can have one that is unreadable: the API server would refuse it.
pub fn affinity(pv: &PersistentVolume) -> serde_json::Result<Option<NodeSelector>> {
    pv.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref()).map(selector).transpose()
}

/// The label values that its node affinity allows, whatever their keys.
pub fn affinity_values(pv: &PersistentVolume) -> impl Iterator<Item = &str> {
    let required = pv.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    let demands =
        required.into_iter().flat_map(|it| &it.node_selector_terms).flat_map(|term| &term.match_expressions).flatten();
    demands.filter(|demand| demand.operator == "In").flat_map(|demand| &demand.values).flatten().map(String::as_str)
}

/// `None` unless its driver is node-local.
pub fn node(pv: &PersistentVolume) -> Option<PvNode> {
    let (driver, affinity) = (Some(driver(pv)).filter(|driver| driver.is_node_local())?, affinity(pv).ok()?);
    let label = driver.node_labels().find_map(|key| Some((key, affinity.as_ref()?.required_value(key)?.to_owned())));
    // A label shortens a long name, so Berth's own PVs carry the full one too.
    let name = attributes(pv).get(keys::NODE_TOPOLOGY).or(label.as_ref().map(|(_, value)| value))?.as_str().into();
    Some(PvNode { name, label })
}

/// `None` unless its driver is node-local.
pub fn pool(pv: &PersistentVolume) -> Option<PoolKey> {
    if let Reach::Node { pool, .. } = driver(pv).rules().reach { pool(attributes(pv)) } else { None }
}

pub fn replicated(pv: &PersistentVolume) -> Option<Replicated> {
    let Reach::Replicas(read) = driver(pv).rules().reach else { return None };
    Some(read(&csi(pv)?.volume_handle, attributes(pv)))
}

/// What a claim must suit to bind it. `None` if none could.
pub fn available(pv: &PersistentVolume) -> Option<Available> {
    let spec = pv.spec.as_ref().filter(|spec| spec.claim_ref.is_none())?;
    (phase(pv) == "Available" && pv.metadata.deletion_timestamp.is_none()).then(|| Available {
        labels: pv.metadata.labels.clone().unwrap_or_default(),
        modes: AccessModes::new(spec.access_modes.as_deref().unwrap_or_default(), spec.volume_mode.as_deref()),
        affinity: affinity(pv).ok().flatten(),
    })
}

fn attributes(pv: &PersistentVolume) -> &Attributes {
    csi(pv).and_then(|csi| csi.volume_attributes.as_ref()).unwrap_or(&NO_ATTRIBUTES)
}

/// `now` is by the API server's clock.
pub fn read(pv: &PersistentVolume, names: &mut Names, now: Option<Timestamp>) -> Pv {
    let (meta, at, none) = (&pv.metadata, address(&pv.metadata), Default::default());
    let spec = pv.spec.as_ref().unwrap_or(&none);
    let handle = csi(pv).map(|csi| csi.volume_handle.as_str()).filter(|handle| *handle != &*at.name);
    Pv {
        handle: handle.filter(|_| driver(pv).follows_plans()).map(Into::into),
        bytes: size_or_most(storage(spec.capacity.as_ref()), &at),
        class: class(pv).map(|name| names.class(name)),
        claim: claim(pv).map(|link| ClaimLink { at: names.address(&link.at.namespace, &link.at.name), ..link }),
        released: matches!(phase(pv), "Released" | "Failed") && is_erased_on_release(pv),
        retained: !is_erased_on_release(pv),
        age: age(meta, now),
        location: node(pv)
            .zip(pool(pv))
            .map(|(node, pool)| Location { node: names.node(node.name.as_str()), pool: names.pool(pool) }),
        replicated: replicated(pv).map(Box::new),
        available: available(pv).map(Box::new),
    }
}
