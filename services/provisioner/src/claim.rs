//! Claims and the pods that use them, reduced to what provisioning reads.

use std::sync::Arc;

use berth_crds::ClaimReference;
use berth_filters::Wants;
use berth_k8s::claim;
use berth_model::{
    Bytes, ClaimLink, ClaimUid, ClassName, DataSource, Driver, LabelSelector, NodeName, ObjectRef, Plan, PvName,
    VolumeName, keys,
};
use berth_trace::Parent;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

/// How the keys begin of the selector by which Velero's restore keeps provisioners from a claim.
const VELERO: &str = "velero.io/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub at: ObjectRef,
    pub uid: ClaimUid,
    pub resource_version: String,
    pub class: Option<ClassName>,
    pub bound_to: Option<PvName>,
    pub deleting: bool,
    pub node: Option<NodeName>,
    /// No scheduler chose that node, for this claim or for one that it stands in for.
    pub is_pinned: bool,
    /// If pinned, it was made with the annotations that Kubernetes writes later, as a backup from another cluster is.
    pub is_copied: bool,
    pub selector: Option<Box<LabelSelector>>,
    /// Only a plan that is for this claim and for the node it has now, and only until it is bound.
    pub plan: Option<Plan>,
    /// Of the write of that plan.
    pub trace: Option<Parent>,
    /// Kubernetes has found no existing volume for the claim and waits for a provisioner.
    pub delegated: bool,
    pub access_modes: Vec<String>,
    pub block: bool,
    /// The claim or snapshot that it is to be a copy of.
    pub source: Option<Box<DataSource>>,
    /// Whatever the driver. See [`Claim::request`].
    pub request: Result<Bytes, Unsupported>,
    pub size: Size,
}

/// What an expansion reads. Unlike [`Claim::request`] it holds for a claim that was bound to an existing volume too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size {
    pub wanted: Option<Bytes>,
    pub capacity: Option<Bytes>,
    /// The request that `stage` is about.
    pub allocated: Option<Bytes>,
    pub stage: Option<String>,
}

impl Size {
    fn read(claim: &PersistentVolumeClaim) -> Self {
        let storage = |sizes| berth_k8s::storage(sizes)?.ok();
        let status = claim.status.as_ref();
        Self {
            wanted: claim::request(claim).and_then(Result::ok),
            capacity: storage(status.and_then(|status| status.capacity.as_ref())),
            allocated: storage(status.and_then(|status| status.allocated_resources.as_ref())),
            stage: status.and_then(|status| status.allocated_resource_statuses.as_ref()?.get("storage").cloned()),
        }
    }
}

/// A pod that has not started.
#[derive(Default)]
pub struct PendingPod {
    pub claims: Vec<ObjectRef>,
    pub node: Option<NodeName>,
    /// `None` if it cannot be read.
    pub wants: Option<Arc<Wants>>,
}

impl PendingPod {
    /// `None` for a pod that waits for no claim.
    pub fn read(pod: &Pod) -> Option<Self> {
        let node = berth_k8s::pod::node(pod).map(NodeName::from);
        let claims = Vec::from_iter(berth_k8s::pod::claims(pod).into_iter().map(|claim| claim.at));
        let is_waiting = !claims.is_empty() && pod.metadata.deletion_timestamp.is_none();
        is_waiting.then(|| Self { claims, node, wants: Wants::of(pod).ok().map(Arc::new) })
    }
}

/// Why a claim cannot be met by a new volume.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("the claim has a selector, so it can only be bound to an existing volume")]
    Selector,
    #[error("the claim's data source is a {0}, which Berth cannot copy; no empty volume is made in its place")]
    DataSource(String),
    #[error("the claim's data source is in the namespace {0}, and Berth copies only within a namespace")]
    OtherNamespace(String),
    #[error("the claim names the VolumeAttributesClass {0}, and Berth's volumes have no attributes to set")]
    AttributesClass(String),
    #[error("the claim is left to its volume populator, or to a restore")]
    Populated,
    #[error("access mode {0} is not possible for a volume of {1}; use {modes}", modes = .1.rules().access_modes.join(" or "))]
    AccessMode(String, Driver),
    #[error("the claim's storage request cannot be used: {0}")]
    Size(String),
}

impl Claim {
    pub fn read(claim: &PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let annotation = |key| berth_k8s::annotation(&claim.metadata, key).map(str::trim);
        let uid = ClaimUid::from(claim.uid().unwrap_or_default());
        let node = claim::selected_node(claim).map(NodeName::from);
        let applies = |plan: &Plan| Some(&plan.node) == node.as_ref() && plan.volume_for(&uid).is_some();
        let plan = claim::plan(claim).filter(applies).filter(|_| claim::pv(claim).is_none());
        Self {
            at: berth_k8s::address(&claim.metadata),
            class: claim::class(claim).map(ClassName::from),
            bound_to: claim::pv(claim).map(PvName::from),
            deleting: claim.metadata.deletion_timestamp.is_some(),
            trace: plan.as_ref().and(annotation(keys::TRACEPARENT)).and_then(Parent::parse),
            plan,
            is_pinned: claim::is_pinned(claim) && claim::stands_for(claim).is_none(),
            is_copied: claim::is_delegated(claim)
                && !claim.managed_fields().is_empty()
                && !berth_k8s::is_written_by(&claim.metadata, "controller-manager"),
            selector: claim::selector(claim).map(Box::new),
            delegated: claim::is_delegated(claim),
            block: spec.volume_mode.as_deref() == Some("Block"),
            source: claim::source(claim).filter(|source| *source != DataSource::Populator).map(Box::new),
            request: request(claim),
            size: Size::read(claim),
            resource_version: claim.resource_version().unwrap_or_default(),
            access_modes: spec.access_modes.unwrap_or_default(),
            uid,
            node,
        }
    }

    /// The size of the new volume that the claim asks of this driver.
    pub fn request(&self, driver: Driver) -> Result<Bytes, Unsupported> {
        let bytes = self.request.clone()?;
        let impossible = self.access_modes.iter().find(|mode| !driver.rules().access_modes.contains(&mode.as_str()));
        impossible.map_or(Ok(bytes), |mode| Err(Unsupported::AccessMode(mode.clone(), driver)))
    }

    pub fn reference(&self) -> ClaimReference {
        ClaimLink { at: self.at.clone(), uid: self.uid.clone() }.into()
    }

    /// Enough of the object for an Event or a conditional write.
    pub fn object(&self) -> PersistentVolumeClaim {
        let mut object: PersistentVolumeClaim =
            berth_k8s::stub(&self.at.namespace, &self.at.name, Some(self.uid.as_str()));
        object.metadata.resource_version = Some(self.resource_version.clone());
        object
    }

    /// The name under which its volume is first made.
    pub fn volume_name(&self) -> VolumeName {
        VolumeName::for_claim(&self.uid)
    }

    pub fn needs_volume(&self) -> bool {
        self.bound_to.is_none() && !self.deleting
    }

    /// The node on which the claim waits for its volume.
    pub fn waiting_on(&self) -> Option<&NodeName> {
        self.node.as_ref().filter(|_| self.needs_volume())
    }
}

fn request(claim: &PersistentVolumeClaim) -> Result<Bytes, Unsupported> {
    let selector = claim::selector(claim);
    if claim::has_populator(claim) || selector.as_ref().is_some_and(|selector| selector.mentions(VELERO)) {
        return Err(Unsupported::Populated);
    }
    if let Some(source) = claim::data_source(claim).filter(|_| claim::source(claim).is_none()) {
        return Err(source.namespace.map_or(Unsupported::DataSource(source.kind), Unsupported::OtherNamespace));
    }
    if selector.is_some() {
        return Err(Unsupported::Selector);
    }
    if let Some(name) = claim::attributes_class(claim) {
        return Err(Unsupported::AttributesClass(name.into()));
    }
    claim::request(claim).unwrap_or_else(|| Bytes::from_quantity("")).map_err(|it| Unsupported::Size(it.to_string()))
}
