//! The seats that departing pods leave, and the Seat objects by which those outlast this process.

use std::{sync::Arc, time::Instant};

use berth_crds::SeatSpec;
use berth_model::PodUid;

use super::{Pod, Seat, Seating, Share};
use crate::storage::Storage;

pub struct Vacancy {
    pod: Arc<Pod>,
    /// When this process first saw that the pod had gone. No clock but its own is trusted.
    empty_since: Option<Instant>,
    /// It is remembered for a while after, so that a late record cannot revive it.
    over_since: Option<Instant>,
    is_taken: bool,
    is_recorded: bool,
    /// It is on the target of a move, whose controller ends it.
    is_for_a_move: bool,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Create(PodUid, Box<SeatSpec>),
    Delete(PodUid),
}

impl Vacancy {
    fn new(pod: Arc<Pod>) -> Self {
        Self { pod, empty_since: None, over_since: None, is_taken: false, is_recorded: false, is_for_a_move: false }
    }
}

impl Pod {
    /// Whether it may use the seat that `gone` left. An operator may give a successor a new name, or run a job there first.
    pub(super) fn inherits(&self, gone: &Self) -> bool {
        let uses = |claim| self.lasting_claims().any(|own| own == claim);
        self.uid != gone.uid && (self.at == gone.at || gone.lasting_claims().all(uses))
    }

    fn succeeds(&self, gone: &Self) -> bool {
        self.inherits(gone) && (self.at == gone.at || (self.owner == gone.owner && !gone.keeps_its_name()))
    }
}

impl Seating {
    /// `before` and `after` had one name. They need not be one pod.
    pub(super) fn follow_departure(&mut self, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        let same = after.filter(|after| before.is_some_and(|before| before.uid == after.uid));
        let goes = |pod: &Arc<Pod>| pod.is_deleting || (pod.has_ended && pod.is_replica());
        let departed = before.filter(|before| before.is_settled() && same.is_none_or(goes));
        let found_leaving =
            after.filter(|pod| same.is_none() && pod.node.is_some() && pod.is_deleting && !pod.has_ended);
        for pod in departed.into_iter().chain(found_leaving).filter(|pod| pod.lasting_claims().next().is_some()) {
            self.vacancies.entry(pod.uid.clone()).or_insert_with(|| Vacancy::new(pod.clone()));
        }
        // A pod that names its node is never bound. One after another, such pods would each leave a seat.
        if let Some(pod) = after.filter(|pod| same.is_none() && pod.node.is_some() && !pod.claims.is_empty()) {
            let empty = self.vacancies.values_mut().filter(|vacancy| vacancy.empty_since.is_some());
            empty.for_each(|vacancy| vacancy.is_taken |= pod.inherits(&vacancy.pod));
        }
        let was_pending = same.is_some() && before.is_some_and(|before| before.node.is_none());
        if let Some(pod) = after.filter(|pod| was_pending && pod.node.is_some() && !pod.claims.is_empty()) {
            self.vacancies.values_mut().for_each(|vacancy| vacancy.is_taken |= pod.succeeds(&vacancy.pod));
        }
    }

    /// Deleting a record ends its seat, whether the other replica does it or a person.
    pub fn set_record(&mut self, uid: PodUid, record: Option<SeatSpec>, now: Instant) {
        if let Some(record) = record {
            let is_for_a_move = record.volume_move.is_some();
            let new = || Vacancy { is_for_a_move, ..Vacancy::new(Pod::from_record(uid.clone(), record).into()) };
            self.vacancies.entry(uid.clone()).or_insert_with(new).is_recorded = true;
        } else if let Some(vacancy) = self.vacancies.get_mut(&uid) {
            vacancy.is_recorded = false;
            vacancy.over_since.get_or_insert(now);
        }
    }

    /// What would bring the records up to date, as of the last review.
    pub fn writes(&self) -> Vec<Write> {
        let write = |(uid, vacancy): (&PodUid, &Vacancy)| match (vacancy.over_since, vacancy.is_recorded) {
            (None, false) => Some(Write::Create(uid.clone(), vacancy.pod.to_record().into())),
            (Some(_), true) => Some(Write::Delete(uid.clone())),
            _ => None,
        };
        self.vacancies.iter().filter_map(write).collect()
    }

    pub fn wrote(&mut self, write: &Write) {
        let (Write::Create(uid, _) | Write::Delete(uid)) = write;
        if let Some(vacancy) = self.vacancies.get_mut(uid) {
            vacancy.is_recorded = matches!(write, Write::Create(..));
        }
    }

    pub(super) fn review_vacancies(&mut self, storage: &Storage, now: Instant) {
        let mut vacancies = std::mem::take(&mut self.vacancies);
        vacancies.retain(|_, vacancy| {
            if !self.is_present(&vacancy.pod) {
                vacancy.empty_since.get_or_insert(now);
            }
            if vacancy.over_since.is_none() && !vacancy.is_for_a_move && !self.stands(vacancy, storage, now) {
                vacancy.over_since = Some(now);
            }
            vacancy.is_recorded || vacancy.over_since.is_none_or(|since| now < since + self.life)
        });
        self.vacancies = vacancies;
    }

    fn is_present(&self, pod: &Pod) -> bool {
        self.pods.get(&pod.at).is_some_and(|present| present.uid == pod.uid)
    }

    fn stands(&self, Vacancy { pod, empty_since, is_taken, .. }: &Vacancy, storage: &Storage, now: Instant) -> bool {
        // Any other pod that was there before merely shares the volumes.
        let has_come = |next: &Arc<Pod>| next.is_settled() && (next.at == pod.at || pod.may_surge());
        let host = pod.node.as_ref().and_then(|node| self.hosts.get_key_value(node));
        !is_taken
            && empty_since.is_none_or(|since| now < since + self.life)
            && host.is_some_and(|(node, host)| {
                pod.lasting_claims().any(|claim| storage.has_local_data(claim, (node, &host.labels)))
            })
            && self.may_return(pod)
            && !self.opts_out(pod)
            && !self.successors(pod).any(has_come)
    }

    fn successors<'a>(&'a self, gone: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> {
        let users = gone.lasting_claims().take(1).flat_map(|claim| self.users.get(claim));
        [&gone.at].into_iter().chain(users).filter_map(|at| self.pods.get(at)).filter(|pod| pod.succeeds(gone))
    }

    pub(super) fn vacant_seat(&self, vacancy: &Vacancy, now: Instant) -> Option<Seat> {
        let pod = vacancy.over_since.is_none().then_some(&vacancy.pod)?;
        if vacancy.is_for_a_move && self.successors(pod).any(|next| next.node == pod.node) {
            return None;
        }
        let next = self.successors(pod).find(|next| next.node.is_none());
        // Such a successor is counted already.
        if next.is_some_and(|next| self.admitted.contains_key(&next.at) || self.chosen_seat(&next.at, now).is_some()) {
            return None;
        }
        let next = next.unwrap_or(pod);
        let share = if self.is_present(pod) { Share::default() } else { pod.share.least(next.share) };
        Some(Seat { pod: pod.clone(), node: pod.node.clone()?, share, priority: next.priority, is_vacancy: true })
    }
}
