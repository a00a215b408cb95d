//! What becomes of an object that exists when a manifest of its name is applied.

use anyhow::Result;
use berth_filters::Wants;
use berth_k8s::{address, claim, pv};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, Toleration};
use kube::ResourceExt;

use super::{manifests::request, workloads::Workload};
use crate::{capture::Capture, state::State, trial::Trial};

/// Whether the pod that a template now gives could fare differently from the one that exists.
pub fn replaces(new: &Pod, old: &Pod, trial: &Trial) -> Result<bool> {
    // The controller's own labels, such as the template's hash, can be part of the pod's rules.
    let mut new = new.clone();
    old.labels()
        .iter()
        .for_each(|(key, value)| _ = new.labels_mut().entry(key.clone()).or_insert_with(|| value.clone()));
    let (wants, had) = (Wants::of(&new)?, Wants::of(old)?);
    let host =
        berth_k8s::pod::node(old).and_then(|node| trial.position_of(node)).map(|host| &trial.cluster.hosts()[host]);
    let containers =
        |pod: &Pod| pod.spec.as_ref().map(|spec| spec.containers.len() + spec.init_containers.iter().flatten().count());
    let differs = match host {
        Some(host) => host.repels(tolerations(&new)) && !host.repels(tolerations(old)),
        // A pod that waits may be mended by asking for less. One with an injected container only seems to be.
        None => {
            (had.asks_more_than(&wants) && containers(&new) == containers(old))
                || tolerations(&new).iter().any(|toleration| !tolerations(old).contains(toleration))
        }
    };
    let scratch = |pod: &Pod| {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let specs = volumes.filter_map(|volume| Some(&volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?.spec));
        Vec::from_iter(specs.map(|spec| (spec.storage_class_name.clone(), request(spec).ok())))
    };
    Ok(differs || wants.asks_more_than(&had) || scratch(&new) != scratch(old))
}

fn tolerations(pod: &Pod) -> &[Toleration] {
    pod.spec.as_ref().and_then(|spec| spec.tolerations.as_deref()).unwrap_or_default()
}

/// Of a claim that exists, only the request can be changed, and not to less than it has.
pub fn objection_to_claim(new: &PersistentVolumeClaim, capture: &Capture) -> Option<String> {
    let (at, size) = (address(&new.metadata), |claim| claim::request(claim)?.ok());
    let old = capture.claims.get(&at)?;
    let modes = |claim: &PersistentVolumeClaim| claim.spec.as_ref().and_then(|spec| spec.access_modes.clone());
    let has = capture.volume_of(&at).and_then(pv::capacity);
    let change = match claim::class(new).zip(claim::class(old)) {
        Some((new, old)) if new != old => "change its class",
        _ if modes(new) != modes(old) => "change its access modes",
        _ if size(new) < size(old) && has.is_none_or(|has| size(new) < Some(has)) => "make it smaller",
        _ => return None,
    };
    Some(format!("claim {} exists, and Kubernetes does not {change}", at.name))
}

/// A template that is only larger is weighed as growth.
pub fn objection_to_set(new: &Workload, state: &State) -> Option<String> {
    let old =
        state.sets.iter().find(|set| new.kind == "StatefulSet" && address(&set.metadata) == address(&new.metadata))?;
    let old = Workload::from(old.clone());
    let fixed = |spec: Option<&PersistentVolumeClaimSpec>| {
        spec.map(|it| (it.storage_class_name.clone(), it.access_modes.clone()))
    };
    let templates =
        |set: &Workload| Vec::from_iter(set.claims.iter().map(|claim| (claim.name_any(), fixed(claim.spec.as_ref()))));
    (templates(new) != templates(&old) || new.is_ordered != old.is_ordered || new.selector != old.selector).then(|| {
        "Kubernetes refuses this change of claim templates, selector or podManagementPolicy, unless the set is first \
         deleted with --cascade=orphan"
            .into()
    })
}
