//! What the API server adds to new pods and claims, and why it refuses them: priorities, limit ranges and quotas.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_filters::Resources;
use berth_model::Bytes;
use k8s_openapi::{
    api::core::v1::{Container, LimitRangeItem, PersistentVolumeClaim, Pod, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use crate::{state::State, trial::Placement};

/// By a quota's names for them.
type Amounts = BTreeMap<String, u64>;

pub struct Admission<'a> {
    state: &'a State,
    /// By namespace, for those that have a quota.
    used: BTreeMap<String, Amounts>,
}

impl<'a> Admission<'a> {
    pub fn new(state: &'a State) -> Result<Self> {
        let used = state.quotas.iter().map(|quota| (quota.namespace().unwrap_or_default(), Amounts::new()));
        let mut admission = Self { state, used: used.collect() };
        for pod in state.pods.iter().filter(|pod| !berth_k8s::pod::has_ended(pod)) {
            if admission.used.contains_key(&pod.namespace().unwrap_or_default()) {
                admission.add(&pod.namespace(), &of_pod(pod)?, u64::saturating_add);
            }
        }
        state.claims.iter().for_each(|claim| admission.add(&claim.namespace(), &of_claim(claim), u64::saturating_add));
        Ok(admission)
    }

    /// Gives the pod its priority and its containers their default requests.
    pub fn complete(&self, pod: &mut Pod) -> Option<Placement> {
        let defaults = Vec::from_iter(self.limits(&pod.namespace(), "Container").map(|(_, item)| item));
        let spec = pod.spec.get_or_insert_default();
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            let resources = container.resources.get_or_insert_default();
            let (requests, limits) =
                (resources.requests.get_or_insert_default(), resources.limits.get_or_insert_default());
            fill(requests, Some(limits));
            for item in &defaults {
                [&item.default, &item.max].into_iter().for_each(|more| fill(limits, more.as_ref()));
                [&item.default_request, &item.default, &item.max, &item.min]
                    .into_iter()
                    .for_each(|more| fill(requests, more.as_ref()));
            }
        }
        let (name, mut classes) =
            (spec.priority_class_name.clone().filter(|name| !name.is_empty()), self.state.priority_classes.iter());
        match classes.find(|it| name.as_ref().map_or(it.global_default == Some(true), |name| it.name_any() == *name)) {
            Some(class) => {
                (spec.priority, spec.preemption_policy) = (Some(class.value), class.preemption_policy.clone())
            }
            None if self.state.unread.contains_key("priorityclasses") => {}
            None => return name.map(|name| Placement::refused(format!("priority class {name} does not exist"))),
        }
        None
    }

    pub fn release(&mut self, pod: &Pod) -> Result<()> {
        self.add(&pod.namespace(), &of_pod(pod)?, u64::saturating_sub);
        Ok(())
    }

    /// Charges it to its namespace, unless it is refused.
    pub fn admit_pod(&mut self, pod: &Pod) -> Result<Option<Placement>> {
        let (namespace, what) = (pod.namespace(), "the pod");
        let containers =
            || pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let has_own = pod.spec.as_ref().is_some_and(|spec| spec.resources.is_some());
        for container in containers() {
            let given = container.resources.clone().unwrap_or_default();
            let amounts = [Resources::read(given.requests.as_ref())?, Resources::read(given.limits.as_ref())?];
            if let Some((name, _)) = amounts[1].iter().find(|(name, limit)| *limit > 0 && amounts[0].get(name) > *limit)
            {
                let message = format!(
                    "container {} requests more {name} than its limit, or its namespace's default limit",
                    container.name
                );
                return Ok(Some(Placement::refused(message)));
            }
            let refusal =
                self.out_of_range(&namespace, "Container", &format!("container {}", container.name), &amounts)?;
            if let Some(refusal) = refusal.or_else(|| self.unstated(&namespace, container).filter(|_| !has_own)) {
                return Ok(Some(refusal));
            }
        }
        match self.out_of_range(&namespace, "Pod", what, &requests_and_limits(pod)?)? {
            None => self.charge(&namespace, what, &of_pod(pod)?),
            refusal => Ok(refusal),
        }
    }

    /// Likewise. `before` is the claim that it replaces.
    pub fn admit_claim(
        &mut self,
        claim: &PersistentVolumeClaim,
        before: Option<&PersistentVolumeClaim>,
    ) -> Result<Option<Placement>> {
        let (namespace, what) = (claim.namespace(), format!("claim {}", claim.name_any()));
        let requests =
            Resources::read(claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()))?;
        let (mut more, before) = (of_claim(claim), before.map(of_claim).unwrap_or_default());
        more.iter_mut().for_each(|(name, amount)| *amount = amount.saturating_sub(*before.get(name).unwrap_or(&0)));
        match self.out_of_range(&namespace, "PersistentVolumeClaim", &what, &[requests])? {
            None => self.charge(&namespace, &what, &more),
            refusal => Ok(refusal),
        }
    }

    /// Objects other than pods and claims are not counted here, so one that is at its limit leaves a doubt.
    pub fn doubts(&self, namespace: &Option<String>, kind: &str) -> Vec<String> {
        let resource = format!("count/{}s.", kind.to_ascii_lowercase());
        let is_full = |quota: &&ResourceQuota| {
            let status = quota.status.clone().unwrap_or_default();
            let mut used = status.used.iter().flatten().filter(|(name, _)| name.starts_with(&resource));
            used.any(|(name, used)| status.hard.as_ref().and_then(|hard| hard.get(name)) == Some(used))
        };
        self.quotas(namespace)
            .filter(is_full)
            .map(|quota| format!("quota {} allows no further {kind}", quota.name_any()))
            .collect()
    }

    fn charge(&mut self, namespace: &Option<String>, what: &str, more: &Amounts) -> Result<Option<Placement>> {
        for quota in self.quotas(namespace) {
            for (name, hard) in quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()) {
                let Some(needed) = more.get(name).filter(|needed| **needed > 0) else { continue };
                let used = self.used.get(namespace.as_deref().unwrap_or_default()).and_then(|used| used.get(name));
                let left = amount(name, hard)?.saturating_sub(*used.unwrap_or(&0));
                if *needed > left {
                    let [needed, left] = [(*needed, Bytes::shown_as_need as fn(_) -> _), (left, Bytes::shown_as_room)]
                        .map(
                            |(amount, show)| {
                                if name.ends_with("cpu") { format!("{amount}m") } else { show(Bytes::new(amount)) }
                            },
                        );
                    let message =
                        format!("{what} needs {needed} of {name}, and quota {} has {left} left", quota.name_any());
                    return Ok(Some(refusal_by(quota, message)));
                }
            }
        }
        self.add(namespace, more, u64::saturating_add);
        Ok(None)
    }

    /// A quota on CPU or memory refuses a container that does not say how much it takes.
    fn unstated(&self, namespace: &Option<String>, container: &Container) -> Option<Placement> {
        let given = container.resources.clone().unwrap_or_default();
        self.quotas(namespace).find_map(|quota| {
            let name =
                quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()).map(|(name, _)| name).find(|name| {
                    let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
                    let stated = if side == "limits" { &given.limits } else { &given.requests };
                    ["cpu", "memory"].contains(&resource)
                        && stated.as_ref().is_none_or(|all| !all.contains_key(resource))
                })?;
            Some(refusal_by(
                quota,
                format!("quota {} needs container {} to state {name}", quota.name_any(), container.name),
            ))
        })
    }

    fn out_of_range(
        &self,
        namespace: &Option<String>,
        kind: &str,
        what: &str,
        amounts: &[Resources],
    ) -> Result<Option<Placement>> {
        for (range, item) in self.limits(namespace, kind) {
            let (least, most) = (Resources::read(item.min.as_ref())?, Resources::read(item.max.as_ref())?);
            let below =
                least.iter().find(|(name, least)| amounts[0].get(name) < *least).map(|(name, _)| ("less", name));
            let above = most.iter().find(|(name, most)| amounts.iter().any(|own| own.get(name) > *most));
            if let Some((side, name)) = below.or(above.map(|(name, _)| ("more", name))) {
                return Ok(Some(Placement::refused(format!(
                    "{what} asks for {side} {name} than limit range {range} allows"
                ))));
            }
        }
        Ok(None)
    }

    fn quotas(&self, namespace: &Option<String>) -> impl Iterator<Item = &'a ResourceQuota> + use<'a> {
        let namespace = namespace.clone();
        self.state.quotas.iter().filter(move |quota| quota.metadata.namespace == namespace)
    }

    fn limits(
        &self,
        namespace: &Option<String>,
        kind: &str,
    ) -> impl Iterator<Item = (String, &'a LimitRangeItem)> + use<'a> {
        let ranges = self.state.limit_ranges.iter().filter(|range| range.metadata.namespace == *namespace);
        let items = ranges
            .flat_map(|range| range.spec.iter().flat_map(|spec| &spec.limits).map(|item| (range.name_any(), item)));
        Vec::from_iter(items.filter(|(_, item)| item.type_ == kind)).into_iter()
    }

    fn add(&mut self, namespace: &Option<String>, amounts: &Amounts, with: fn(u64, u64) -> u64) {
        let Some(used) = self.used.get_mut(namespace.as_deref().unwrap_or_default()) else { return };
        for (name, amount) in amounts {
            let own = used.entry(name.clone()).or_default();
            *own = with(*own, *amount);
        }
    }
}

/// A quota with scopes is charged here for every pod, so its refusal may be mistaken.
fn refusal_by(quota: &ResourceQuota, message: String) -> Placement {
    let is_scoped = quota
        .spec
        .as_ref()
        .is_some_and(|spec| spec.scopes.iter().flatten().next().is_some() || spec.scope_selector.is_some());
    let doubt = is_scoped.then(|| format!("the scopes of quota {} could not be weighed", quota.name_any()));
    Placement { doubts: Vec::from_iter(doubt), ..Placement::refused(message) }
}

fn fill(own: &mut BTreeMap<String, Quantity>, more: Option<&BTreeMap<String, Quantity>>) {
    more.into_iter().flatten().for_each(|(name, amount)| _ = own.entry(name.clone()).or_insert_with(|| amount.clone()));
}

fn amount(name: &str, quantity: &Quantity) -> Result<u64> {
    let name = if name.ends_with(".cpu") { "cpu" } else { name };
    Ok(Resources::read(Some(&[(name.into(), quantity.clone())].into()))?.get(name))
}

fn requests_and_limits(pod: &Pod) -> Result<[Resources; 2]> {
    let mut spec = pod.spec.clone().unwrap_or_default();
    let requests = Resources::requested_by(&spec)?;
    let containers = spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten());
    containers.flat_map(|it| &mut it.resources).chain(&mut spec.resources).for_each(|it| it.requests = None);
    Ok([requests, Resources::requested_by(&spec)?])
}

fn of_pod(pod: &Pod) -> Result<Amounts> {
    let [requests, limits] = requests_and_limits(pod)?;
    let requests =
        requests.iter().flat_map(|(name, amount)| [(name.into(), amount), (format!("requests.{name}"), amount)]);
    let limits = limits.iter().map(|(name, amount)| (format!("limits.{name}"), amount));
    Ok(requests.chain(limits).chain([("count/pods".into(), 1)]).collect())
}

fn of_claim(claim: &PersistentVolumeClaim) -> Amounts {
    let bytes = berth_k8s::claim::request(claim).and_then(Result::ok).unwrap_or_default().get();
    let of_class = berth_k8s::claim::class(claim).map(|class| format!("{class}.storageclass.storage.k8s.io/"));
    let prefixes = of_class.into_iter().chain([String::new()]);
    let amounts = prefixes.flat_map(|prefix| {
        [(format!("{prefix}requests.storage"), bytes), (format!("{prefix}persistentvolumeclaims"), 1)]
    });
    amounts.chain([("count/persistentvolumeclaims".into(), 1)]).collect()
}
