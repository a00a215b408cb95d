//! Applies manifests on paper.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use berth_filters::unweighed;
use berth_k8s::address;
use berth_model::{ObjectRef, keys};
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use super::{
    manifests::{Manifests, Object, request},
    report::{Fit, Item, Verdict},
    workloads::{Member, Workload},
};
use crate::{
    capture::ledger_pod,
    trial::{ClaimOutcome, ClaimState, Placement, Refused, Trial},
};

struct Plan<'a> {
    trial: Trial,
    pods: &'a [Pod],
    by_name: HashMap<ObjectRef, &'a Pod>,
    items: Vec<Item>,
    notes: Vec<String>,
}

/// `pods` are the cluster's.
pub fn plan(manifests: Manifests, trial: Trial, pods: &[Pod]) -> Result<Fit> {
    let Manifests { objects, ignored, notes } = manifests;
    let by_name = pods.iter().map(|pod| (address(&pod.metadata), pod)).collect();
    let mut plan = Plan { trial, pods, by_name, items: Vec::new(), notes };
    plan.define_classes(&objects);
    let (mut used, mut controlled) = (HashSet::new(), HashSet::new());
    for object in &objects {
        match object {
            Object::Volume(volume) => {
                plan.trial.capture.volumes.entry(volume.name_any()).or_insert_with(|| (**volume).clone());
            }
            Object::Claim(claim) => plan.create_if_missing(claim),
            Object::Workload(workload) => {
                for Member { pod, .. } in workload.members(pods)? {
                    used.extend(ledger_pod(&pod)?.claims.into_iter().map(|claim| claim.at));
                    if !matches!(workload, Workload::Pod(_)) {
                        controlled.insert(address(&pod.metadata));
                    }
                }
            }
            Object::Class(_) => {}
        }
    }
    for object in &objects {
        match object {
            // `kubectl get all` lists a pod beside its controller.
            Object::Workload(Workload::Pod(pod)) if controlled.contains(&address(&pod.metadata)) => {}
            Object::Workload(workload) => plan.place_workload(workload)?,
            Object::Claim(claim) => plan.place_claim(claim, used.contains(&address(&claim.metadata)))?,
            Object::Volume(_) | Object::Class(_) => {}
        }
    }
    let fit = Fit::new(plan.items, plan.notes, ignored);
    let is_blind = |item: &Item| item.verdict == Verdict::Unchecked && item.kind != "Pod";
    ensure!(fit.items.is_empty() || !fit.items.iter().all(is_blind), "nothing to check: {}", fit.notes.join("; "));
    Ok(fit)
}

impl Plan<'_> {
    /// Of a class that exists, only the annotations can be changed.
    fn define_classes(&mut self, objects: &[Object]) {
        let mut classes = Vec::new();
        for object in objects {
            let Object::Class(given) = object else { continue };
            let mut class = (**given).clone();
            class.metadata.uid = Some(self.trial.invent_uid());
            if let Some(known) = self.trial.capture.classes.get(&given.name_any()) {
                let fixed = |class: &StorageClass| {
                    let mode = class.volume_binding_mode.clone().filter(|mode| mode != "Immediate");
                    (class.provisioner.clone(), class.parameters.clone().unwrap_or_default(), mode)
                };
                if fixed(known) != fixed(given) {
                    let name = known.name_any();
                    self.notes.push(format!("class {name} exists with other settings, which cannot be changed"));
                }
                class = known.clone();
                class.annotations_mut().extend(given.annotations().clone());
                class.allowed_topologies = given.allowed_topologies.clone().or(class.allowed_topologies);
            }
            classes.push(class);
        }
        if !classes.is_empty() {
            self.trial.capture.add_classes(classes);
        }
    }

    fn create_if_missing(&mut self, claim: &PersistentVolumeClaim) {
        if !self.trial.capture.claims.contains_key(&address(&claim.metadata)) {
            self.trial.create_claim(claim.clone());
        }
    }

    fn place_workload(&mut self, workload: &Workload) -> Result<()> {
        let title = format!("{} {}", workload.kind(), workload.name());
        let (first, mut holding_up) = (self.items.len(), None);
        for Member { mut pod, claims } in workload.members(self.pods)? {
            let at = address(&pod.metadata);
            // A controller replaces a pod that has ended. Nothing replaces a bare one.
            let is_kept = |known: &&Pod| {
                matches!(workload, Workload::Pod(_))
                    || (!berth_k8s::pod::has_ended(known) && known.metadata.deletion_timestamp.is_none())
            };
            let known = self.by_name.get(&at).copied().filter(is_kept);
            let mut item = match (known, &holding_up) {
                (Some(known), _) if berth_k8s::pod::node(known).is_some() => {
                    let claims = ledger_pod(known)?.claims.into_iter().map(|claim| self.trial.outcome_of(&claim.at));
                    let found = Placement {
                        node: berth_k8s::pod::node(known).map(Into::into),
                        claims: claims.collect(),
                        ..<_>::default()
                    };
                    Item { verdict: Verdict::Exists, ..Item::new("Pod", &at, found) }
                }
                (Some(pending), _) => Item::new("Pod", &at, self.trial.place(pending)?),
                (None, Some(earlier)) => {
                    let refusals = vec![Refused::outright(format!("it is not created until {earlier} runs"))];
                    Item::new("Pod", &at, Placement { refusals, ..<_>::default() })
                }
                (None, None) => {
                    if self.by_name.contains_key(&at) {
                        self.trial.evict(&at);
                    }
                    claims.iter().for_each(|claim| self.create_if_missing(claim));
                    pod.metadata.uid = Some(self.trial.invent_uid());
                    Item::new("Pod", &at, self.trial.place(&pod)?)
                }
            };
            if item.verdict == Verdict::DoesNotFit && workload.is_ordered() {
                holding_up.get_or_insert(at.name);
            }
            item.owner = (workload.kind() != "Pod").then(|| format!("{}/{}", workload.kind(), workload.name()));
            self.items.push(item);
        }
        let unweighed = workload.template().spec.as_ref().map(unweighed).unwrap_or_default();
        if workload.replicas() == 0 {
            self.notes.push(format!("{title} has no replicas"));
        } else if !unweighed.is_empty() && self.items[first..].iter().any(|item| item.verdict != Verdict::Exists) {
            self.notes.push(format!("not weighed for {title}: {}", unweighed.join(", ")));
        }
        Ok(())
    }

    /// One that a pod of the input uses is placed with that pod.
    fn place_claim(&mut self, claim: &PersistentVolumeClaim, is_used: bool) -> Result<()> {
        let at = address(&claim.metadata);
        let (outcome, wanted) = (self.trial.outcome_of(&at), claim.spec.as_ref().map(request).transpose()?);
        let known = self.trial.capture.claims.get(&at);
        let node =
            known.and_then(|known| known.annotations().get(keys::SELECTED_NODE)).map(|node| node.as_str().into());
        let exists = outcome.state == ClaimState::Existing && known.is_some_and(|known| known.status.is_some());
        let item = |placement| Item::new("PersistentVolumeClaim", &at, placement);
        let item = match wanted.filter(|wanted| *wanted > outcome.bytes) {
            Some(bytes) => {
                let note =
                    Some(format!("room is not checked for growing claim {at} from {} to {bytes}", outcome.bytes));
                let claims = vec![ClaimOutcome { bytes, state: ClaimState::Unchecked, note, ..outcome }];
                item(Placement { node, claims, refusals: Vec::new() })
            }
            None if is_used => return Ok(()),
            None if exists => Item {
                verdict: Verdict::Exists,
                ..item(Placement { node, claims: vec![outcome], refusals: Vec::new() })
            },
            None if outcome.state == ClaimState::Unchecked => {
                item(Placement { claims: vec![outcome], ..<_>::default() })
            }
            None => item(self.trial.place_claim(&at)?),
        };
        self.items.push(item);
        Ok(())
    }
}
