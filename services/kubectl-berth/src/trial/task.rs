//! A pod that is to be placed, or a claim that no pod uses.

use std::collections::HashSet;

use anyhow::Result;
use berth_filters::{Wants, unweighed};
use berth_model::{Driver, ObjectRef, PodClaim};
use k8s_openapi::api::core::v1::Pod;

use super::Trial;
use crate::capture::{Capture, ledger_pod};

/// The webhook gives the first one's pods to Berth's scheduler, and the second is that scheduler's usual name.
const USUAL_SCHEDULERS: [&str; 2] = ["default-scheduler", "berth"];

#[derive(Clone)]
pub struct Task {
    pub at: ObjectRef,
    pub wants: Wants,
    pub asking: berth_model::Pod,
    pub is_pod: bool,
    /// The position of the task without which this one is not created.
    pub after: Option<usize>,
    /// It competes for the same nodes, but nobody has asked what becomes of it.
    pub(super) is_bystander: bool,
    pub(super) may_preempt: bool,
    /// What could keep it from a node, and is not weighed.
    pub(super) doubts: Vec<String>,
}

/// Those of the usual names, and those that have placed a pod with a volume of a class that Berth manages.
pub fn known_schedulers(capture: &Capture, pods: &[Pod]) -> HashSet<String> {
    let classes = capture.classes.values().filter_map(|class| berth_k8s::class::parse(class).ok()?);
    let managed = HashSet::<_>::from_iter(classes.filter(|class| class.managed).map(|class| class.name));
    let is_managed = |used: &PodClaim| {
        capture.ledger.claim(&used.at).and_then(|claim| claim.class.as_ref()).is_some_and(|it| managed.contains(it))
    };
    let placed = pods
        .iter()
        .filter(|pod| berth_k8s::pod::node(pod).is_some() && berth_k8s::pod::claims(pod).iter().any(is_managed));
    placed.map(berth_k8s::pod::scheduler).chain(USUAL_SCHEDULERS).map(Into::into).collect()
}

impl Trial {
    /// The pod needs a UID. An earlier pod of its name, or the seat that is kept for it, makes way.
    pub fn task_for_pod(&mut self, pod: &Pod) -> Result<Task> {
        self.evict(&berth_k8s::address(&pod.metadata));
        self.create_ephemeral_claims(pod);
        self.task_of(pod)
    }

    /// With the cluster as it is.
    pub fn task_of(&self, pod: &Pod) -> Result<Task> {
        let (wants, mut asking) = (Wants::of(pod)?, ledger_pod(pod)?);
        let mut seen = HashSet::new();
        asking.claims.retain(|claim| seen.insert(claim.at.clone()));

        let mut doubts =
            Vec::from_iter(pod.spec.iter().flat_map(unweighed).map(|what| format!("{what} could not be weighed")));
        let scheduler = berth_k8s::pod::scheduler(pod);
        if !self.schedulers.contains(scheduler) && berth_k8s::pod::node(pod).is_none() {
            doubts.push(format!("the rules of its scheduler, {scheduler}, are not known"));
        }
        if asking.claims.iter().any(|claim| self.is_made_without_its_pod(&claim.at)) {
            doubts.push("the driver of an Immediate claim may pick a node on which the pod cannot run".into());
        }
        let awaits_scheduler = |at| {
            let is_open =
                self.capture.ledger.claim(at).is_some_and(|it| it.volume.is_none() && it.selected_node.is_none());
            let class = self.capture.class_of(at).filter(|class| !Driver::of(&class.provisioner).rules().is_own);
            is_open && class.is_some_and(berth_k8s::class::waits_for_pod)
        };
        if berth_k8s::pod::node(pod).is_some() && asking.claims.iter().any(|claim| awaits_scheduler(&claim.at)) {
            doubts.push("it names its node, and its claim's driver waits for a scheduler to choose one".into());
        }
        let may_preempt = pod.spec.as_ref().and_then(|spec| spec.preemption_policy.as_deref()) != Some("Never");
        Ok(Task {
            at: wants.at.clone(),
            wants,
            asking,
            is_pod: true,
            after: None,
            is_bystander: false,
            may_preempt,
            doubts,
        })
    }

    /// It goes where its driver would put it if it binds at once, and otherwise as for a pod that asks for nothing else.
    pub fn task_for_claim(&mut self, at: &ObjectRef) -> Result<Task> {
        let mut user = Pod::default();
        user.metadata.uid = Some(self.invent_uid());
        let mut task = Task { at: at.clone(), is_pod: false, may_preempt: false, ..self.task_of(&user)? };
        task.asking.claims.push(PodClaim { at: at.clone(), ephemeral: false });
        Ok(task)
    }

    /// Pods that wait and would now find a node, and that are not among these tasks.
    pub fn bystanders(&mut self, pods: &[Pod], tasks: &[Task]) -> Result<Vec<Task>> {
        let asked = HashSet::<_>::from_iter(tasks.iter().map(|task| &task.at));
        let mut bystanders = Vec::new();
        for pod in pods.iter().filter(|pod| berth_k8s::pod::is_waiting(pod)) {
            if !asked.contains(&berth_k8s::address(&pod.metadata)) && self.seat_of(pod).is_none() {
                let task = Task { is_bystander: true, ..self.task_for_pod(pod)? };
                bystanders
                    .extend((task.doubts.is_empty() && self.survey(&task)?.open().next().is_some()).then_some(task));
            }
        }
        Ok(bystanders)
    }
}
