//! Applies manifests on paper.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use berth_k8s::address;
use berth_model::ObjectRef;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Resource, ResourceExt};

use super::{
    admission::Admission,
    growth::{self, Grown},
    manifests::{Manifests, Object, request},
    report::{Fit, Item},
    updates,
    workloads::{Member, Workload},
};
use crate::{
    output::{count, some_of},
    state::{RANKINGS, State},
    trial::{ClaimState, Placement, Stranded, Task, Trial, Verdict, controller},
};

const POD: &str = "Pod";
const CLAIM: &str = "PersistentVolumeClaim";
/// Without one of these, what seems to fit may not.
const NEEDED: [&str; 6] = [RANKINGS, "namespaces", "resourcequotas", "limitranges", "priorityclasses", "seats"];

struct Plan<'a> {
    state: &'a State,
    trial: Trial,
    admission: Admission<'a>,
    by_name: HashMap<ObjectRef, &'a Pod>,
    rows: Vec<Row>,
    tasks: Vec<Task>,
    /// Claims that the API server would not create.
    refused: HashMap<ObjectRef, Placement>,
    notes: Vec<String>,
}

struct Row {
    kind: &'static str,
    at: ObjectRef,
    owner: Option<String>,
    fate: Fate,
}

enum Fate {
    Exists(Placement),
    Decided(Placement),
    Grown(Grown),
    /// With a doubt that arises only if it is refused, and those that arise only if it is not.
    Task(usize, Option<&'static str>, Vec<String>),
}

/// `gone` are nodes to do without.
pub fn plan(manifests: Manifests, mut state: State, gone: &[String]) -> Result<Fit> {
    let Manifests { mut objects, unknown, ignored, mut notes } = manifests;
    apply_settings(&mut state, &mut objects, &mut notes);
    let by_name = state.pods.iter().map(|pod| (address(&pod.metadata), pod)).collect();
    let (trial, admission) = (Trial::without(&state, gone, true)?, Admission::new(&state)?);
    let (rows, tasks, refused) = Default::default();
    let mut plan = Plan { state: &state, trial, admission, by_name, rows, tasks, refused, notes };
    if !gone.is_empty() {
        plan.displace()?;
    }
    let (mut used, mut controlled) = (HashSet::new(), HashSet::new());
    for object in &objects {
        match object {
            Object::Claim(claim) => match updates::objection_to_claim(claim, &plan.trial.capture) {
                Some(message) => {
                    let (at, fate) = (address(&claim.metadata), Fate::Decided(Placement::refused(message)));
                    plan.rows.push(Row { kind: CLAIM, at, owner: None, fate });
                }
                None => plan.apply_claim(claim)?,
            },
            Object::Workload(workload) => {
                for Member { pod, .. } in workload.members(&state.pods, &plan.trial.cluster)? {
                    used.extend(berth_k8s::pod::claims(&pod).into_iter().map(|claim| claim.at));
                    controlled.extend((workload.kind != POD).then(|| address(&pod.metadata)));
                }
            }
            _ => {}
        }
    }
    for object in &objects {
        match object {
            // `kubectl get all` lists a pod beside its controller.
            Object::Workload(pod) if pod.kind == POD && controlled.contains(&address(&pod.metadata)) => {}
            Object::Workload(workload) => plan.add_workload(workload)?,
            // One that a pod of the input uses is placed with that pod.
            Object::Claim(claim) if !used.contains(&address(&claim.metadata)) => {
                plan.add_claim(address(&claim.metadata))?
            }
            _ => {}
        }
    }
    let (mut items, notes) = plan.settle()?;
    items.extend(unknown.into_iter().map(|(kind, at)| {
        let doubt =
            format!("a {kind} may make pods or claims. Describe them with --claims, and then pass --ignore {kind}");
        Item::new(kind, &at, Placement { doubts: vec![doubt], ..<_>::default() })
    }));
    Ok(Fit::new(items, notes, ignored))
}

/// Why the API server would refuse the first pod that the set lacks.
pub fn objection_to(set: &StatefulSet, state: &State) -> Result<Option<String>> {
    let manifests = Manifests { objects: vec![Object::Workload(Box::new(set.clone().into()))], ..<_>::default() };
    let is_missing = |item: &Item| {
        !state.pods.iter().any(|pod| address(&pod.metadata) == ObjectRef::new(&item.namespace, &item.name))
    };
    let item = plan(manifests, state.clone(), &[])?.items.into_iter().find(|item| item.kind == POD && is_missing(item));
    let refusal = item.filter(|item| item.claims.is_empty()).and_then(|item| item.refusals.into_iter().next());
    Ok(refusal.map(|refusal| refusal.message))
}

/// Puts into the state what is no workload or claim.
fn apply_settings(state: &mut State, objects: &mut [Object], notes: &mut Vec<String>) {
    fn put<K: Resource + Clone>(all: &mut Vec<K>, object: &K) {
        all.retain(|known| address(known.meta()) != address(object.meta()));
        all.push(object.clone());
    }
    let mut least_replicas = HashMap::new();
    for object in &*objects {
        match object {
            Object::Class(given) => {
                let known = state.classes.iter().find(|known| known.metadata.name == given.metadata.name);
                let class = applied_class(given, known, notes);
                put(&mut state.classes, &class);
            }
            Object::Volume(given) if state.volumes.iter().all(|known| known.metadata.name != given.metadata.name) => {
                state.volumes.push((**given).clone());
            }
            Object::Quota(given) => put(&mut state.quotas, given),
            Object::Range(given) => put(&mut state.limit_ranges, given),
            Object::Priority(given) => put(&mut state.priority_classes, given),
            Object::Autoscaler(given) => least_replicas.extend(given.spec.iter().map(|spec| {
                let target = &spec.scale_target_ref;
                ((given.namespace(), target.kind.clone(), target.name.clone()), spec.min_replicas.unwrap_or(1))
            })),
            Object::Volume(_) | Object::Workload(_) | Object::Claim(_) => {}
        }
    }
    for object in objects {
        let Object::Workload(workload) = object else { continue };
        let least =
            least_replicas.get(&(workload.metadata.namespace.clone(), workload.kind.into(), workload.name().into()));
        // An autoscaler leaves a workload of no replicas alone.
        if let Some(least) = least.filter(|_| workload.replicas > 0) {
            workload.replicas = workload.replicas.max(*least.min(&(super::manifests::MAX_CLAIMS as i32)));
        }
    }
}

/// Of a class that exists, the provisioner, the parameters and the binding mode cannot be changed.
fn applied_class(given: &StorageClass, known: Option<&StorageClass>, notes: &mut Vec<String>) -> StorageClass {
    let Some(mut class) = known.cloned() else {
        let mut class = given.clone();
        class.metadata.uid = Some(format!("on-paper-{}", given.name_any()));
        return class;
    };
    let fixed = |class: &StorageClass| {
        let mode = class.volume_binding_mode.clone().filter(|mode| mode != "Immediate");
        (
            class.provisioner.clone(),
            berth_k8s::class::parse(class).ok().flatten().map(|it| format!("{:?}", it.pools)),
            mode,
        )
    };
    if fixed(&class) != fixed(given) {
        notes.push(format!("class {} exists with other settings, which cannot be changed", class.name_any()));
    }
    class.annotations_mut().extend(given.annotations().clone());
    class.allowed_topologies = given.allowed_topologies.clone().or(class.allowed_topologies);
    class.allow_volume_expansion = given.allow_volume_expansion.or(class.allow_volume_expansion);
    class
}

impl Plan<'_> {
    fn displace(&mut self) -> Result<()> {
        let (stranded, unseen) = self.trial.stranded(self.state)?;
        self.notes.extend(unseen);
        for task in self.trial.displace(self.state, &stranded)? {
            let owner = self.by_name.get(&task.at).filter(|_| task.is_pod).and_then(|pod| controller(pod));
            let owner = owner.map(|owner| format!("{}/{}", owner.kind, owner.name));
            let (kind, at, fate) =
                (if task.is_pod { POD } else { CLAIM }, task.at.clone(), self.queue(task, None, Vec::new()));
            self.rows.push(Row { kind, at, owner, fate });
        }
        if !stranded.is_empty() {
            let bytes: berth_model::Bytes = stranded.iter().map(|Stranded { bytes, .. }| *bytes).sum();
            self.notes.push(format!(
                "this weighs room, not data. Those nodes have the only copy of {} ({bytes}); see `kubectl berth drain-check`",
                count(stranded.len(), "volume")
            ));
        }
        Ok(())
    }

    fn queue(&mut self, task: Task, if_refused: Option<&'static str>, if_placed: Vec<String>) -> Fate {
        self.tasks.push(task);
        Fate::Task(self.tasks.len() - 1, if_refused, if_placed)
    }

    /// Creates it, or grows the one of its name.
    fn apply_claim(&mut self, claim: &PersistentVolumeClaim) -> Result<()> {
        let at = address(&claim.metadata);
        if !self.trial.capture.claims.contains_key(&at) {
            self.trial.create_claim(claim.clone());
            return self.admit_claim(at);
        }
        let wanted = claim.spec.as_ref().map(request).transpose()?.unwrap_or_default();
        if self.row_of(CLAIM, &at).is_none()
            && let Some(grown) = growth::grow(&mut self.trial, &mut self.admission, &at, wanted)?
        {
            self.rows.push(Row { kind: CLAIM, at, owner: None, fate: Fate::Grown(grown) });
        }
        Ok(())
    }

    fn admit_claim(&mut self, at: ObjectRef) -> Result<()> {
        let refusal = self.admission.admit_claim(&self.trial.capture.claims[&at], None)?;
        self.refused.extend(refusal.map(|refusal| (at, refusal)));
        Ok(())
    }

    fn row_of(&self, kind: &str, at: &ObjectRef) -> Option<&Row> {
        self.rows.iter().find(|row| row.at == *at && row.kind == kind)
    }

    fn add_claim(&mut self, at: ObjectRef) -> Result<()> {
        let (outcome, known) = (self.trial.outcome_of(&at), self.trial.capture.claims.get(&at));
        let node = known.and_then(|known| berth_k8s::claim::selected_node(known)).map(Into::into);
        let exists = outcome.state == ClaimState::Existing && known.is_some_and(|known| known.status.is_some());
        let fate = match self.refused.get(&at) {
            _ if self.row_of(CLAIM, &at).is_some()
                || self.tasks.iter().any(|task| task.asking.claims.iter().any(|it| it.at == at)) =>
            {
                return Ok(());
            }
            Some(refusal) => Fate::Decided(refusal.clone()),
            None if exists => Fate::Exists(Placement { node, claims: vec![outcome], ..<_>::default() }),
            None if outcome.state == ClaimState::Unchecked => {
                Fate::Decided(Placement { claims: vec![outcome], ..<_>::default() })
            }
            None => {
                let task = self.trial.task_for_claim(&at)?;
                self.queue(task, None, Vec::new())
            }
        };
        self.rows.push(Row { kind: CLAIM, at, owner: None, fate });
        Ok(())
    }

    fn add_workload(&mut self, workload: &Workload) -> Result<()> {
        let owner = (workload.kind != POD).then(|| format!("{}/{}", workload.kind, workload.name()));
        if workload.replicas == 0 {
            self.notes.push(format!("{} {} has no replicas", workload.kind, workload.name()));
        }
        if let Some(doubt) = updates::objection_to_set(workload, self.state) {
            let fate = Fate::Decided(Placement { doubts: vec![doubt], ..<_>::default() });
            self.rows.push(Row { kind: workload.kind, at: address(&workload.metadata), owner: None, fate });
        }
        let (mut last_task, mut never_runs) = (None, None::<(ObjectRef, Vec<String>)>);
        let first_row = self.rows.len();
        for member in workload.members(&self.state.pods, &self.trial.cluster)? {
            let at = address(&member.pod.metadata);
            if self.rows[..first_row].iter().any(|row| row.at == at && row.kind == POD) {
                continue;
            }
            let fate = match &never_runs {
                Some((earlier, doubts)) if !self.by_name.contains_key(&at) => {
                    let refusal = Placement::refused(format!("it is not created until {} runs", earlier.name));
                    Fate::Decided(Placement { doubts: doubts.clone(), ..refusal })
                }
                _ => self.add_member(workload, member)?,
            };
            match &fate {
                Fate::Task(task, ..) if workload.is_ordered => {
                    self.tasks[*task].after = last_task.replace(*task).filter(|_| !self.by_name.contains_key(&at));
                }
                Fate::Decided(refusal) if workload.is_ordered => {
                    _ = never_runs.get_or_insert((at.clone(), refusal.doubts.clone()))
                }
                _ => {}
            }
            self.rows.push(Row { kind: POD, at, owner: owner.clone(), fate });
        }
        Ok(())
    }

    fn add_member(&mut self, workload: &Workload, Member { mut pod, claims }: Member) -> Result<Fate> {
        let (at, rows) = (address(&pod.metadata), self.rows.len());
        claims.iter().try_for_each(|claim| self.apply_claim(claim))?;
        if self.rows.len() > rows {
            let name = workload.name();
            self.notes.push(format!(
                "Kubernetes does not change a set's claim templates or resize its claims. Patch each claim of {name}"
            ));
        }
        let refusal = self.admission.complete(&mut pod);
        // A controller replaces a pod that has ended. Nothing replaces a bare one.
        let is_bare = workload.kind == POD;
        let is_kept = |known: &&Pod| {
            is_bare || (!berth_k8s::pod::has_ended(known) && known.metadata.deletion_timestamp.is_none())
        };
        let known = self.by_name.get(&at).copied().filter(is_kept);
        let mut if_refused = None;
        match known {
            Some(known) if is_bare || (refusal.is_none() && !updates::replaces(&pod, known, &self.trial)?) => {
                return self.keep(known);
            }
            Some(known) if workload.surges && berth_k8s::pod::node(known).is_some() => {
                pod.metadata.name = Some(format!("{}-(new)", at.name));
                if_refused = Some("a rolling update may stop an old pod first, and so make room");
            }
            Some(known) => self.admission.release(known)?,
            None => {}
        }
        pod.metadata.uid = Some(self.trial.invent_uid());
        let task = self.trial.task_for_pod(&pod)?;
        for used in task.asking.claims.iter().filter(|used| used.ephemeral && known.is_none()) {
            self.admit_claim(used.at.clone())?;
        }
        let refusal =
            refusal.or_else(|| task.asking.claims.iter().find_map(|used| self.refused.get(&used.at).cloned()));
        let is_by_quota = refusal.is_none();
        Ok(match refusal.map_or_else(|| self.admission.admit_pod(&pod), |refusal| Ok(Some(refusal)))? {
            Some(mut refusal) => {
                refusal.doubts.extend(if_refused.filter(|_| is_by_quota).map(Into::into));
                Fate::Decided(refusal)
            }
            None => self.queue(task, if_refused, self.admission.doubts(&pod.namespace(), workload.kind)),
        })
    }

    fn keep(&mut self, known: &Pod) -> Result<Fate> {
        let Some(node) = berth_k8s::pod::node(known) else {
            let task = self.trial.task_for_pod(known)?;
            return Ok(self.queue(task, None, Vec::new()));
        };
        let claims = berth_k8s::pod::claims(known).into_iter().map(|claim| self.trial.outcome_of(&claim.at));
        Ok(Fate::Exists(Placement { node: Some(node.into()), claims: claims.collect(), ..<_>::default() }))
    }

    fn settle(mut self) -> Result<(Vec<Item>, Vec<String>)> {
        for row in &mut self.rows {
            if let Fate::Grown(grown) = &mut row.fate {
                grown.doubt_beside(&self.trial, &self.tasks);
            }
        }
        let bystanders = self.trial.bystanders(&self.state.pods, &self.tasks)?;
        self.notes.extend((!bystanders.is_empty()).then(|| {
            format!("pods that already wait can take the same room: {}", some_of(bystanders.iter().map(|it| &it.at), 3))
        }));
        self.tasks.extend(bystanders);
        let (mut placements, gaps) = (self.trial.settle(&self.tasks)?, self.state.gaps(&NEEDED));
        let item = |Row { kind, at, owner, fate }| {
            let mut placement = match fate {
                Fate::Exists(found) => {
                    return Item { verdict: Verdict::Exists, owner, ..Item::new(kind.into(), &at, found) };
                }
                Fate::Decided(placement) | Fate::Grown(Grown { placement, .. }) => placement,
                Fate::Task(task, if_refused, if_placed) => {
                    let mut placement = std::mem::take(&mut placements[task]);
                    placement.doubts.extend(if placement.node.is_some() {
                        if_placed
                    } else {
                        Vec::from_iter(if_refused.map(Into::into))
                    });
                    placement
                }
            };
            placement.doubts.extend(gaps.iter().filter(|_| placement.refusals.is_empty()).cloned());
            Item { owner, ..Item::new(kind.into(), &at, placement) }
        };
        Ok((self.rows.into_iter().map(item).collect(), self.notes))
    }
}
