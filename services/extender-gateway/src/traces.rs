//! The spans of the scheduler's calls, and the memory that joins a filter call to what follows from it.

use std::{collections::HashMap, mem, time::Instant};

use berth_ledger::PlanWrite;
use berth_proto::v1::{Decision, Outcome, Verb};
use berth_trace::{Parent, Span, attribute};
use parking_lot::Mutex;

/// At least this many of the latest pods and claims are remembered, and at most twice as many.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Traces(Mutex<Offers>);

/// By the UID of a pod or claim: the last filter call that offered it nodes, unless that was not sampled.
#[derive(Default)]
struct Offers {
    newer: HashMap<String, Option<Parent>>,
    older: HashMap<String, Option<Parent>>,
}

impl Traces {
    /// Records the span of a call that has just been answered.
    pub fn answered(&self, decision: &Decision, caller: Option<Parent>, started: Instant) -> Option<Parent> {
        if !berth_trace::is_enabled() {
            return None;
        }
        let parent = match (decision.verb(), caller) {
            (Verb::Prioritize, None) => Some(self.0.lock().get(&decision.pod_uid)?),
            _ => caller,
        };
        let span = Span::request(decision.verb().as_str(), parent, started)
            .with(attribute::NAMESPACE, &decision.pod_namespace)
            .with(attribute::POD, &decision.pod_name)
            .with_list(attribute::CLAIMS, decision.claims.iter().map(|claim| &claim.name))
            .with(attribute::DECISION, &decision.id)
            .with(attribute::OUTCOME, decision.outcome().as_str());
        if (decision.verb(), decision.outcome()) == (Verb::Filter, Outcome::Offered) {
            let mut offers = self.0.lock();
            for uid in decision.claims.iter().map(|claim| &claim.uid).chain([&decision.pod_uid]) {
                offers.set(uid, span.as_parent());
            }
        }
        span.as_parent()
    }

    pub fn plan_write(&self, PlanWrite { claim, plan, .. }: &PlanWrite) -> Span {
        let planned = plan.volumes.iter().find(|volume| berth_trace::is_enabled() && *volume.claim == *claim.name);
        Span::child("write plan", planned.and_then(|volume| self.0.lock().get(volume.uid.as_str())))
            .with(attribute::NAMESPACE, &claim.namespace)
            .with(attribute::CLAIM, &claim.name)
            .with(attribute::NODE, &plan.node)
    }
}

impl Offers {
    fn get(&self, uid: &str) -> Option<Parent> {
        *self.newer.get(uid).or_else(|| self.older.get(uid))?
    }

    fn set(&mut self, uid: &str, trace: Option<Parent>) {
        if self.newer.len() == REMEMBERED {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(uid.into(), trace);
    }
}
