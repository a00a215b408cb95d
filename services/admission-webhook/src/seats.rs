//! Keeps a pod's place on the node of its volumes, whichever scheduler would give it away. Nothing here does I/O.
//!
//! A **seat** is a pod's CPU, memory, pod slot and required anti-affinity on one node. A pending pod has one from its
//! **choice**, when a scheduler gives one of its claims a node. A pod with local data that goes leaves a **vacancy**,
//! which is a seat for its **successor**. A node's **residents** are the pods that are bound to it, and those whose
//! bindings were **admitted** a moment ago.

mod owner;
mod pod;
mod share;
#[cfg(test)]
mod tests;
mod vacancies;
mod verdict;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{Labels, MultiMap, NodeName, ObjectRef, PodUid};

use self::vacancies::Vacancy;
pub use self::{
    owner::Scale,
    pod::Pod,
    share::Share,
    vacancies::Write,
    verdict::{Refusal, Request, Step, Verdict},
};
use crate::storage::Storage;

/// How long an admitted write may take to show in a watch. After that it is taken to have failed.
const SETTLING: Duration = Duration::from_secs(5);

pub struct Host {
    pub labels: Labels,
    pub allocatable: Share,
}

#[derive(Default)]
pub struct Seating {
    /// How long a seat waits for its pod.
    life: Duration,
    /// The name of Berth's scheduler.
    scheduler: Arc<str>,
    pub hosts: HashMap<NodeName, Host>,
    pub namespaces: HashMap<Arc<str>, Labels>,
    pub stateful_sets: HashMap<ObjectRef, Scale>,
    pub deployments: HashMap<ObjectRef, Scale>,
    /// Those that have not ended.
    pods: HashMap<ObjectRef, Arc<Pod>>,
    /// Each with the time when it was first seen there.
    bound: HashMap<NodeName, HashMap<ObjectRef, Instant>>,
    /// By claim.
    users: MultiMap<ObjectRef, ObjectRef>,
    /// Every pending pod that has claims.
    choices: HashMap<ObjectRef, Option<Choice>>,
    admitted: HashMap<ObjectRef, (NodeName, Instant)>,
    /// By the pod that left.
    vacancies: HashMap<PodUid, Vacancy>,
    /// When a pod was first kept off a node for the node's being full.
    doubts: HashMap<(PodUid, NodeName), Instant>,
}

struct Choice {
    node: NodeName,
    since: Instant,
    /// Its write was admitted, and may yet land.
    is_settling: bool,
}

struct Seat {
    /// The pod that it is for, or the one that left it.
    pod: Arc<Pod>,
    node: NodeName,
    share: Share,
    priority: i32,
    is_vacancy: bool,
}

impl Seating {
    pub fn new(life: Duration, scheduler: Arc<str>) -> Self {
        Self { life, scheduler, ..Self::default() }
    }

    pub fn set_pod(&mut self, at: &ObjectRef, pod: Option<Pod>, now: Instant) {
        let (before, after) = (self.pods.remove(at), pod.map(Arc::new));
        let same = before.as_ref().zip(after.as_ref()).filter(|(before, after)| before.uid == after.uid);
        self.follow_departure(before.as_ref(), after.as_ref());
        if same.is_none_or(|(before, after)| after.node.is_some() || before.failure != after.failure) {
            // A new failure shows that an admitted write did not land, as when another webhook refused it.
            self.admitted.remove(at);
            if let Some(Some(choice)) = self.choices.get_mut(at) {
                choice.is_settling = false;
            }
        }
        let choice = self.choices.remove(at).flatten().filter(|_| same.is_some());
        let arrived = before.as_ref().and_then(|before| self.unlist(before)).filter(|_| same.is_some());
        let Some(pod) = after.filter(|pod| !pod.has_ended) else { return };
        pod.claims.iter().for_each(|claim| self.users.insert(&claim.at, at));
        match &pod.node {
            Some(node) => _ = self.bound.entry(node.clone()).or_default().insert(at.clone(), arrived.unwrap_or(now)),
            None if pod.claims.is_empty() || pod.is_deleting || pod.is_gated => {}
            None => _ = self.choices.insert(at.clone(), choice),
        }
        self.pods.insert(at.clone(), pod);
    }

    /// Returns when it arrived on its node.
    fn unlist(&mut self, pod: &Pod) -> Option<Instant> {
        pod.claims.iter().for_each(|claim| self.users.remove(&claim.at, &pod.at));
        let node = pod.node.as_ref()?;
        let residents = self.bound.get_mut(node)?;
        let arrived = residents.remove(&pod.at);
        if residents.is_empty() {
            self.bound.remove(node);
        }
        arrived
    }

    /// Ends what has run out, and finds the choices that were made with no review.
    pub fn review(&mut self, storage: &Storage, now: Instant) {
        self.admitted.retain(|_, (_, since)| now < *since + SETTLING);
        self.doubts.retain(|_, since| now < *since + verdict::LONGEST_DOUBT);
        for (at, choice) in &mut self.choices {
            let claims = || self.pods[at].claims.iter().filter_map(|claim| storage.claims.get(&claim.at));
            // A claim keeps its annotation once it is bound, so that only a hand-back or a deletion ends a choice.
            choice.take_if(|choice| {
                let has_landed = claims().any(|claim| claim.node() == Some(&choice.node));
                choice.is_settling &= !has_landed && now < choice.since + SETTLING;
                !has_landed && !choice.is_settling
            });
            if choice.is_none() {
                let open = claims().filter(|claim| claim.is_open() && storage.may_manage(claim));
                let node = open.filter_map(|claim| claim.node()).next();
                *choice = node.map(|node| Choice { node: node.clone(), since: now, is_settling: false });
            }
        }
        self.review_vacancies(storage, now);
    }

    pub fn seat_count(&self, now: Instant) -> usize {
        self.seats(now).count()
    }

    fn seats(&self, now: Instant) -> impl Iterator<Item = Seat> {
        let chosen = self.choices.keys().filter_map(move |at| self.chosen_seat(at, now));
        chosen.chain(self.vacancies.values().filter_map(move |vacancy| self.vacant_seat(vacancy, now)))
    }

    fn chosen_seat(&self, at: &ObjectRef, now: Instant) -> Option<Seat> {
        let choice = self.choices.get(at)?.as_ref().filter(|choice| now < choice.since + self.life)?;
        let pod = self.pods.get(at).filter(|pod| !self.opts_out(pod) && !self.admitted.contains_key(at))?;
        let (node, share, priority) = (choice.node.clone(), pod.share, pod.priority);
        Some(Seat { pod: pod.clone(), node, share, priority, is_vacancy: false })
    }

    fn opts_out(&self, pod: &Pod) -> bool {
        pod.opts_out || self.namespaces.get(&pod.at.namespace).is_some_and(crate::rules::says_no)
    }
}
