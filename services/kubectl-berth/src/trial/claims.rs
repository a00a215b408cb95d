//! What the API server, the volume binder and the ledger each make of a claim.

use std::{rc::Rc, sync::Arc};

use anyhow::Result;
use berth_filters::Host;
use berth_k8s::{class, pv};
use berth_ledger::Landing;
use berth_model::{
    Bytes, Claim, ClassName, Driver, NodeName, NodeSelector, ObjectRef, PodClaim, PoolName, PvName, keys,
};
use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, Pod},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::{Cause, Trial};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimOutcome {
    pub name: Arc<str>,
    pub class: Option<ClassName>,
    pub bytes: Bytes,
    pub state: ClaimState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<PvName>,
    /// Why it is unchecked, or what else to know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimState {
    /// It needs a new volume, and Berth knows whether there is room.
    New,
    /// It has a volume or room for one, or binds a PV that is free.
    Existing,
    /// It has a volume, and asks for more.
    Growing,
    Unchecked,
}

impl ClaimOutcome {
    /// For a table's cell.
    pub fn list(claims: &[Self]) -> String {
        let one = |claim: &Self| {
            let class = claim.class.as_ref().map(|class| format!(" {class}")).unwrap_or_default();
            match (claim.state, &claim.pool) {
                _ if claim.bytes == Bytes::ZERO => format!("{} (missing)", claim.name),
                (ClaimState::Existing, _) => format!("{}{class} (exists)", claim.bytes),
                (ClaimState::Growing, _) => format!("grows to {}{class}", claim.bytes),
                (ClaimState::Unchecked, _) => format!("{}{class} (unchecked)", claim.bytes),
                (ClaimState::New, Some(pool)) => format!("{}{class} in pool {pool}", claim.bytes),
                (ClaimState::New, None) => format!("{}{class}", claim.bytes),
            }
        };
        if claims.is_empty() { "-".into() } else { Vec::from_iter(claims.iter().map(one)).join(", ") }
    }

    pub(super) fn land(&mut self, landing: &Landing) {
        match landing {
            Landing::Existing(volume) => {
                (self.state, self.volume, self.note) = (ClaimState::Existing, Some(volume.clone()), None)
            }
            Landing::New(pool) => self.pool = pool.clone(),
            Landing::MaybeRemote => self.leave_unchecked("its driver may make a volume away from the pod's node"),
        }
    }

    fn leave_unchecked(&mut self, why: &str) {
        let class = self.class.as_ref().map_or("claims with no class".into(), |class| format!("class {class}"));
        (self.state, self.note) = (ClaimState::Unchecked, Some(format!("room is not checked for {class}: {why}")));
    }
}

/// A claim before its pod has a node.
pub struct ClaimTerms {
    pub outcome: ClaimOutcome,
    /// Why no pod can use it.
    pub fault: Option<String>,
    pub concerns_ledger: bool,
    affinity: Option<NodeSelector>,
    node: Option<NodeName>,
    topologies: Option<NodeSelector>,
}

impl ClaimTerms {
    pub fn keeps_off(&self, host: &Host) -> Option<Cause> {
        let bars = |nodes: &Option<NodeSelector>| nodes.as_ref().is_some_and(|nodes| !nodes.matches(&host.labels));
        let is_elsewhere = self.node.as_ref().is_some_and(|node| *node != host.name);
        if is_elsewhere || bars(&self.affinity) {
            return Some(Cause::OutOfReach(self.outcome.name.clone()));
        }
        self.outcome.class.clone().filter(|_| bars(&self.topologies)).map(Cause::Topology)
    }
}

impl Trial {
    /// Adds a claim as the API server would store it.
    pub fn create_claim(&mut self, mut claim: PersistentVolumeClaim) {
        (claim.metadata.uid, claim.metadata.deletion_timestamp, claim.status) = (Some(self.invent_uid()), None, None);
        let spec = claim.spec.get_or_insert_default();
        // The beta annotation, if there is one, overrides this.
        spec.storage_class_name = spec.storage_class_name.take().or_else(|| self.default_class());
        // The ledger would take a node written here as room that is held already.
        let node = claim.annotations_mut().remove(keys::SELECTED_NODE);
        claim.annotations_mut().remove(keys::PLAN);
        let at = berth_k8s::address(&claim.metadata);
        self.capture.put_claim(claim);
        self.made.remove(&at);
        if let Some((claim, node)) = self.capture.claims.get_mut(&at).map(Rc::make_mut).zip(node) {
            claim.annotations_mut().insert(keys::SELECTED_NODE.into(), node);
        }
    }

    /// Replaces a claim with one like it that has no volume, as if its data were to be put somewhere else.
    pub fn unbind(&mut self, at: &ObjectRef) {
        let Some(mut claim) = self.capture.claims.get(at).map(|claim| (**claim).clone()) else { return };
        let has = self.capture.volume_of(at).and_then(pv::capacity).unwrap_or_default();
        let wanted = berth_k8s::claim::request(&claim).and_then(Result::ok).unwrap_or_default();
        set_request(&mut claim, has.max(wanted));
        claim.annotations_mut().retain(|key, _| key == keys::BETA_CLASS);
        let spec = claim.spec.get_or_insert_default();
        (spec.volume_name, spec.selector, spec.data_source, spec.data_source_ref) = (None, None, None, None);
        self.create_claim(claim);
    }

    /// The claim of an earlier pod of the same name is deleted with that pod.
    pub(super) fn create_ephemeral_claims(&mut self, pod: &Pod) {
        for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
            let Some(template) = volume.ephemeral.as_ref().and_then(|it| it.volume_claim_template.clone()) else {
                continue;
            };
            let mut metadata = template.metadata.unwrap_or_default();
            metadata.name = Some(berth_k8s::pod::ephemeral_claim_name(&pod.name_any(), &volume.name));
            metadata.namespace = pod.namespace();
            metadata.owner_references = pod.controller_owner_ref(&()).map(|owner| vec![owner]);
            let is_kept = |known: &PersistentVolumeClaim| {
                let owners = known.owner_references();
                owners.iter().all(|owner| owner.kind != "Pod")
                    || owners.iter().any(|it| Some(&it.uid) == pod.metadata.uid.as_ref())
            };
            if !self.capture.claims.get(&berth_k8s::address(&metadata)).is_some_and(|known| is_kept(known)) {
                self.create_claim(PersistentVolumeClaim { metadata, spec: Some(template.spec), status: None });
            }
        }
    }

    fn default_class(&self) -> Option<String> {
        let marked = self.capture.classes.iter().filter_map(|(name, class)| Some((class::default_rank(class)?, name)));
        marked.max().map(|(_, name)| name.clone())
    }

    /// Whether a node-local volume is about to be made for it, whatever any pod needs.
    pub fn is_made_at_once(&self, at: &ObjectRef) -> bool {
        let open =
            self.capture.ledger.claim(at).filter(|claim| claim.volume.is_none() && claim.selected_node.is_none());
        let class = open.and_then(|claim| self.class_of(claim));
        class.is_some_and(|class| !class::waits_for_pod(class) && is_node_local(class))
    }

    /// Berth's own driver makes a pod's Immediate claims together, where the pod can run.
    pub fn is_made_without_its_pod(&self, at: &ObjectRef) -> bool {
        let class = self.capture.ledger.claim(at).and_then(|claim| self.class_of(claim));
        self.is_made_at_once(at) && class.is_some_and(|class| !Driver::of(&class.provisioner).rules().is_own)
    }

    fn class_of(&self, claim: &Claim) -> Option<&StorageClass> {
        self.capture.classes.get(claim.class.as_ref()?.as_str())
    }

    pub(super) fn terms(&self, wanted: &PodClaim, pod: &berth_model::Pod) -> Result<ClaimTerms> {
        let (at, name) = (&wanted.at, &wanted.at.name);
        let mut terms = ClaimTerms {
            outcome: self.outcome_of(at),
            fault: None,
            concerns_ledger: true,
            affinity: None,
            node: None,
            topologies: None,
        };
        let Some((claim, object)) = self.capture.ledger.claim(at).zip(self.capture.claims.get(at)) else {
            return Ok(ClaimTerms { fault: Some(format!("claim {at} does not exist")), ..terms });
        };
        let mut modes = object.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten());
        let rival = modes.any(|mode| mode == "ReadWriteOncePod").then(|| self.cluster.user_of(at)).flatten();
        if claim.deleting {
            terms.fault = Some(format!("claim {name} is being deleted"));
        } else if wanted.ephemeral && claim.owner.as_ref() != Some(&pod.uid) {
            terms.fault = Some(format!("claim {name} exists, and was not made for this pod"));
        } else if let Some(rival) = rival {
            terms.fault = Some(format!("claim {name} is ReadWriteOncePod, and pod {} has it", rival.name));
        } else if let Some(volume) = &claim.volume {
            match self.capture.volumes.get(volume.as_str()) {
                Some(object) if pv::claim_address(object).is_some_and(|owner| owner != *at) => {
                    terms.fault = Some(format!("volume {volume} of claim {name} belongs to another claim"));
                }
                Some(volume) => terms.affinity = pv::affinity(volume)?,
                None => terms.fault = Some(format!("volume {volume} of claim {name} does not exist")),
            }
        } else if let Some(class) = self.class_of(claim) {
            if is_node_local(class) {
                terms.node = berth_k8s::claim::selected_node(object).map(Into::into);
            }
            // Once it is bound, a volume that is not node-local confines the next pod no longer.
            terms.concerns_ledger = is_node_local(class) || !self.made.contains(at);
            terms.topologies = class::allowed_nodes(class);
        } else if self.has_free_volume(claim.class.as_ref()) {
            terms.concerns_ledger = false;
        } else {
            terms.fault = Some(match &claim.class {
                Some(class) => format!("storage class {class} of claim {name} does not exist"),
                None => format!("claim {name} has no class, by name or by default, and no PV without one is free"),
            });
        }
        Ok(terms)
    }

    pub fn outcome_of(&self, at: &ObjectRef) -> ClaimOutcome {
        let claim = self.capture.ledger.claim(at);
        let mut outcome = ClaimOutcome {
            name: at.name.clone(),
            class: claim.and_then(|claim| claim.class.clone()),
            bytes: claim.map_or(Bytes::ZERO, |claim| claim.request),
            state: ClaimState::New,
            pool: None,
            volume: claim.and_then(|claim| claim.volume.clone()),
            note: None,
        };
        let Some(claim) = claim else { return outcome };
        match self.class_of(claim) {
            _ if claim.volume.is_some() => outcome.state = ClaimState::Existing,
            None if self.has_free_volume(claim.class.as_ref()) => outcome.leave_unchecked("a PV that exists must suit"),
            None => {}
            // The ledger refuses a class that it cannot read.
            Some(class) if !self.capture.ledger.is_managed(at) && class::parse(class).is_ok() => {
                outcome.leave_unchecked("Berth does not manage it")
            }
            Some(_) if claim.selected_node.is_some() => outcome.state = ClaimState::Existing,
            Some(class) if !class::waits_for_pod(class) => {
                let class = class.name_any();
                outcome.note = Some(format!("class {class} is Immediate: its driver picks the node, before any pod"));
            }
            Some(_) => {}
        }
        outcome
    }

    pub(super) fn has_free_volume(&self, class: Option<&ClassName>) -> bool {
        let mut free = self.capture.volumes.values().filter(|it| matches!(pv::phase(it), "Available" | "Pending"));
        free.any(|volume| pv::class(volume) == class.map(ClassName::as_str))
    }
}

pub fn set_request(claim: &mut PersistentVolumeClaim, bytes: Bytes) {
    let requests =
        claim.spec.get_or_insert_default().resources.get_or_insert_default().requests.get_or_insert_default();
    requests.insert("storage".into(), Quantity(bytes.to_quantity()));
}

/// One that exists only on paper.
pub fn new_claim(at: &ObjectRef, class: Option<String>, bytes: Bytes) -> PersistentVolumeClaim {
    let mut claim = PersistentVolumeClaim::default();
    (claim.metadata.namespace, claim.metadata.name) = (Some(at.namespace.to_string()), Some(at.name.to_string()));
    let spec = claim.spec.get_or_insert_default();
    (spec.storage_class_name, spec.access_modes) = (class, Some(vec!["ReadWriteOnce".into()]));
    set_request(&mut claim, bytes);
    claim
}

fn is_node_local(class: &StorageClass) -> bool {
    berth_model::Driver::of(&class.provisioner).is_node_local()
}
