//! Whether a pod may be given a node.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_filters::PodTerm;
use berth_model::{Labels, NodeName, ObjectRef};
use k8s_openapi::api::core::v1::PodAffinityTerm;

use super::{Choice, Host, Pod, SETTLING, Seat, Seating, Share};
use crate::storage::Storage;

/// Three times a scheduler's longest backoff.
pub const LONGEST_DOUBT: Duration = Duration::from_secs(30);

pub struct Request {
    pub step: Step,
    pub node: NodeName,
    /// Of the pod or claim. Callers are not authenticated, so only one that knows this can have anything counted.
    pub uid: Option<String>,
    pub is_dry_run: bool,
}

pub enum Step {
    /// A scheduler gives this claim the node. The volume would tie its pod there, so this is the time to refuse.
    Choose(ObjectRef),
    /// A scheduler binds this pod.
    Bind(ObjectRef),
}

pub enum Verdict {
    Admitted,
    /// The watch has yet to show the pod.
    Unknown,
    Refused(Refusal),
}

pub struct Refusal {
    pub pod: Arc<Pod>,
    node: NodeName,
    cause: Cause,
}

enum Cause {
    Kept(&'static str, ObjectRef),
    KeptApart(ObjectRef),
    Full(&'static str),
    Apart(ObjectRef),
}

/// With the time of its arrival.
type Resident<'a> = (&'a Arc<Pod>, Instant);

impl Seating {
    /// What is admitted counts from now on, so that two schedulers cannot both have the same room.
    pub fn decide(&mut self, request: &Request, storage: &Storage, now: Instant) -> Verdict {
        self.review(storage, now);
        let given = request.uid.as_deref();
        let (pods, uid) = match &request.step {
            Step::Choose(claim) => {
                let uid = storage.claims.get(claim).map(|claim| claim.uid.as_str());
                (Vec::from_iter(self.users.get(claim).filter_map(|at| self.pods.get(at))), uid)
            }
            Step::Bind(at) => (Vec::from_iter(self.pods.get(at)), self.pods.get(at).map(|pod| pod.uid.as_str())),
        };
        if pods.is_empty() || given.is_some_and(|given| Some(given) != uid) {
            return Verdict::Unknown;
        }
        // A claim that several pods share may go where any of them can.
        let pending = pods.into_iter().filter(|pod| pod.node.is_none());
        let mut judged = pending.map(|pod| (pod.clone(), self.obstacle(pod, &request.node, storage, now)));
        let Some(first) = judged.next() else { return Verdict::Admitted };
        let (pod, cause) = first.1.as_ref().and_then(|_| judged.find(|(_, cause)| cause.is_none())).unwrap_or(first);
        if !request.is_dry_run && self.hosts.contains_key(&request.node) {
            self.note(&pod, request, cause.as_ref(), now);
        }
        cause.map_or(Verdict::Admitted, |cause| Verdict::Refused(Refusal { pod, node: request.node.clone(), cause }))
    }

    fn note(&mut self, pod: &Pod, request: &Request, cause: Option<&Cause>, now: Instant) {
        let node = request.node.clone();
        match (cause, &request.step) {
            (None, _) if request.uid.is_none() => {}
            (None, Step::Bind(_)) => _ = self.admitted.insert(pod.at.clone(), (node, now)),
            (None, Step::Choose(_)) => {
                if let Some(choice) = self.choices.get_mut(&pod.at) {
                    *choice = Some(Choice { node, since: now, is_settling: true });
                }
            }
            (Some(Cause::Full(_) | Cause::Apart(_)), _) => {
                _ = self.doubts.entry((pod.uid.clone(), node)).or_insert(now)
            }
            (Some(_), _) => {}
        }
    }

    fn obstacle(&self, pod: &Pod, node: &NodeName, storage: &Storage, now: Instant) -> Option<Cause> {
        let host = self.hosts.get(node)?;
        let bound = self.bound.get(node).into_iter().flatten().map(|(at, since)| (at, *since));
        let admitted = self.admitted.iter().filter(|(_, (on, _))| on == node).map(|(at, (_, since))| (at, *since));
        let others = bound.chain(admitted).filter(|(at, _)| **at != pod.at);
        let residents = Vec::from_iter(others.filter_map(|(at, since)| Some((self.pods.get(at)?, since))));
        let taken = residents.iter().map(|(other, _)| other.share).sum();
        let crowding = self.crowding(pod, host, &residents, taken);
        let crowding = crowding.filter(|_| self.may_be_a_race(pod, node, &residents, storage, now));
        crowding.or_else(|| self.intrusion(pod, (node, host), taken, now))
    }

    fn crowding(&self, pod: &Pod, host: &Host, residents: &[Resident<'_>], taken: Share) -> Option<Cause> {
        let shunned = || residents.iter().find(|(other, _)| self.keeps_apart((pod, host), (other, host)));
        let full = pod.share.lacking(host.allocatable, taken).map(Cause::Full);
        full.or_else(|| Some(Cause::Apart(shunned()?.0.at.clone())))
    }

    /// Some schedulers overbook on purpose, and a watch can fall behind. So a full node is refused only where Berth has a
    /// pod, and only until the scheduler must have seen all that this process has.
    fn may_be_a_race(
        &self,
        pod: &Pod,
        node: &NodeName,
        residents: &[Resident<'_>],
        storage: &Storage,
        now: Instant,
    ) -> bool {
        let is_berths = |pod: &Pod| {
            let mut claims = pod.claims.iter().filter_map(|claim| storage.claims.get(&claim.at));
            *pod.scheduler == *self.scheduler || claims.any(|claim| storage.may_manage(claim))
        };
        let is_recent = |since: Instant| now < since + SETTLING;
        (is_berths(pod) || residents.iter().any(|(other, _)| is_berths(other)))
            && (self.doubts.get(&(pod.uid.clone(), node.clone())).is_none_or(|since| is_recent(*since))
                || residents.iter().any(|(other, since)| other.scheduler != pod.scheduler && is_recent(*since)))
    }

    fn intrusion(&self, pod: &Pod, (node, host): (&NodeName, &Host), taken: Share, now: Instant) -> Option<Cause> {
        let is_own = |seat: &Seat| if seat.is_vacancy { pod.inherits(&seat.pod) } else { seat.pod.uid == pod.uid };
        let (own, mut rivals): (Vec<_>, Vec<_>) = self.seats(now).partition(is_own);
        // Two seats that no longer fit together must not keep each other's pods out.
        let is_seated = own.iter().any(|seat| seat.node == *node && seat.share.least(pod.share) == pod.share);
        rivals.retain(|seat| seat.priority > pod.priority || (seat.priority == pod.priority && !is_seated));
        // A claim can be given a node by hand, for a pod that could never run there.
        let is_hopeless = |seat: &Seat| !seat.is_vacancy && seat.share.lacking(host.allocatable, taken).is_some();
        rivals.retain(|seat| seat.node != *node || !is_hopeless(seat));
        let mut here = Vec::from_iter(rivals.iter().filter(|seat| seat.node == *node));
        here.sort_by_key(|seat| &seat.pod.at);
        let mut kept = taken;
        for seat in here.into_iter().filter(|seat| seat.share != Share::default()) {
            kept = kept + seat.share;
            if let Some(resource) = pod.share.lacking(host.allocatable, kept) {
                return Some(Cause::Kept(resource, seat.pod.at.clone()));
            }
        }
        let is_near =
            |seat: &&Seat| self.hosts.get(&seat.node).is_some_and(|at| self.keeps_apart((pod, host), (&seat.pod, at)));
        rivals.iter().find(is_near).map(|seat| Cause::KeptApart(seat.pod.at.clone()))
    }

    /// Whether either pod's required anti-affinity forbids their being on these two hosts.
    fn keeps_apart(&self, (one, here): (&Pod, &Host), (other, there): (&Pod, &Host)) -> bool {
        let is_together = |term: &&PodAffinityTerm| {
            here.labels
                .get(&term.topology_key)
                .is_some_and(|domain| there.labels.get(&term.topology_key) == Some(domain))
        };
        let shuns = |pod: &Pod, other: &Pod| {
            let (namespace, none) = (&other.at.namespace, Labels::new());
            let terms = pod.anti_affinity.iter().filter(is_together);
            terms
                .filter_map(|term| PodTerm::of(term, &pod.at.namespace, &pod.labels).ok())
                .any(|term| term.selects(&other.labels, namespace, self.namespaces.get(namespace).unwrap_or(&none)))
        };
        shuns(one, other) || shuns(other, one)
    }
}

impl Refusal {
    /// Otherwise the node is full, which may be this process's own lag.
    pub fn is_for_a_seat(&self) -> bool {
        matches!(self.cause, Cause::Kept(..) | Cause::KeptApart(_))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = &self.node;
        match &self.cause {
            Cause::Kept(resource, pod) => {
                write!(out, "the {resource} that it needs on node {node} is kept for pod {pod}")
            }
            Cause::KeptApart(pod) => {
                write!(out, "anti-affinity rules out node {node}, because of the seat that is kept for pod {pod}")
            }
            Cause::Full(resource) => write!(out, "the {resource} that it needs on node {node} has just been taken"),
            Cause::Apart(pod) => {
                write!(out, "anti-affinity rules out node {node}, which pod {pod} has just been given")
            }
        }
    }
}
