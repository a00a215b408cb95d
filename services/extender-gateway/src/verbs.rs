//! Puts the scheduler's questions to the ledger, and its answers into words.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_bus::Outbox;
use berth_ledger::{Answer, Need, NodeVerdict, Unanswerable, Unknown};
use berth_model::Bytes;
use berth_placement::{Reason, Refusal};
use berth_proto::v1::{Decision, Outcome, Verb};
use foldhash::HashMap;
use tokio::time::timeout_at;
use tracing::info;

use crate::{
    decisions::{self, Holders},
    metrics::Metrics,
    state::State,
    wire::{self, BadRequest, Failure, Name, Preemption, Request},
};

/// The longest wait for offers. The scheduler gives up on an extender after 5 s.
const DOUBT_BUDGET: Duration = Duration::from_secs(2);
/// The longest wait for a watch to show what the scheduler has already seen.
const LAG_BUDGET: Duration = Duration::from_millis(500);

const IN_DOUBT: &str = "the room is offered to other pods that are not placed yet";
const PASSED_OVER: &str = "another node is a better choice for the pod's volumes";
const NOT_LEADING: &str = "the gateway does not see its scheduler as the leader; check --scheduler-lease";

pub struct Gateway {
    pub state: Arc<State>,
    pub decisions: Outbox<Decision>,
    pub metrics: Metrics,
    pub verbose: bool,
}

pub struct Reply {
    pub body: Vec<u8>,
    pub outcome: &'static str,
    /// For the caller to queue.
    pub decision: Option<Decision>,
}

enum Filtered {
    Indifferent,
    Nodes(Vec<Need>, Vec<NodeVerdict>, Holders),
    /// No node will do until the user changes something.
    Impossible(String),
    Retry(String),
}

impl Reply {
    fn indifferent(body: Vec<u8>) -> Self {
        Self { body, outcome: "indifferent", decision: None }
    }
}

impl Gateway {
    pub async fn filter(&self, body: &[u8]) -> Result<Reply, BadRequest> {
        let request = Request::parse(body)?;
        let (filtered, waited) = self.filter_patiently(&request).await;
        let mut decision = decisions::about(&request.pod, Verb::Filter, waited);
        let body = match filtered {
            Filtered::Indifferent => return Ok(Reply::indifferent(request.unfiltered())),
            Filtered::Nodes(needs, verdicts, holders) => {
                self.describe(&mut decision, &needs, &verdicts, request.names(), &holders);
                match decision.outcome() {
                    Outcome::Retry => wire::retry(&format!("berth: {IN_DOUBT}")),
                    _ => filtered_by(&request, &needs, &verdicts),
                }
            }
            Filtered::Impossible(cause) => {
                // The scheduler uses the text as a format string.
                let text = Failure::new(&format!("berth: {}", cause.replace('%', " percent ")));
                (decision.outcome, decision.message) = (Outcome::Refused.into(), cause);
                request.filtered(|_| Some(&text))
            }
            Filtered::Retry(cause) => {
                let body = wire::retry(&format!("berth: {cause}"));
                (decision.outcome, decision.message) = (Outcome::Retry.into(), cause);
                body
            }
        };
        Ok(self.reply(body, decision))
    }

    /// Also returns how long it waited.
    async fn filter_patiently(&self, request: &Request<'_>) -> (Filtered, Duration) {
        let started = Instant::now();
        let mut now = started;
        loop {
            let changed = self.state.changed();
            match self.try_filter(request, started, now) {
                Ok(filtered) => return (filtered, now - started),
                Err(until) => _ = timeout_at(until.into(), changed).await,
            }
            now = Instant::now();
        }
    }

    /// The error is the time until which a change is worth waiting for.
    fn try_filter(&self, request: &Request<'_>, started: Instant, now: Instant) -> Result<Filtered, Instant> {
        if request.pod.claims.is_empty() {
            return Ok(Filtered::Indifferent);
        }
        let lagging = |cause: String| match started + LAG_BUDGET {
            until if now < until => Err(until),
            _ => Ok(Filtered::Retry(cause)),
        };
        let mut inner = self.state.lock();
        if inner.ledger.ignores(&request.pod, now) {
            return Ok(Filtered::Indifferent);
        }
        if inner.is_synced() && !inner.is_in_charge() && inner.ledger.needs_room(&request.pod) {
            return lagging(NOT_LEADING.into());
        }
        match inner.ledger.filter(&request.pod, request.names(), now, started + DOUBT_BUDGET) {
            Ok(Answer::Indifferent) => Ok(Filtered::Indifferent),
            Ok(Answer::Nodes { needs, verdicts }) => {
                let holders = Holders::of(&inner.ledger, &needs, &verdicts, request.names());
                Ok(Filtered::Nodes(needs, verdicts, holders))
            }
            Ok(Answer::Wait(until)) => Err(until),
            // Waiting for NATS would hold up the pods behind this one, which may need nothing of it.
            Err(Unanswerable::NotYet(unknown @ Unknown::Rankings)) => Ok(Filtered::Retry(unknown.to_string())),
            Err(Unanswerable::NotYet(unknown)) => lagging(unknown.to_string()),
            Err(error) => Ok(Filtered::Impossible(error.to_string())),
        }
    }

    pub fn prioritize(&self, body: &[u8]) -> Result<Reply, BadRequest> {
        let request = Request::parse(body)?;
        let names = request.names();
        let scores = self.state.lock().ledger.prioritize(&request.pod, names, Instant::now());
        let Some(scores) = scores else { return Ok(Reply::indifferent(request.scored(&[]))) };
        let mut decision = decisions::about(&request.pod, Verb::Prioritize, Duration::ZERO);
        (decision.outcome, decision.groups) = (Outcome::Offered.into(), decisions::by_score(&scores, names));
        Ok(self.reply(request.scored(&scores), decision))
    }

    /// The scheduler picks victims without calling filter, so only this stops an eviction that would not help.
    pub async fn preempt(&self, body: &[u8]) -> Result<Reply, BadRequest> {
        let request = Preemption::parse(body)?;
        let (answer, waited) = self.preempt_patiently(&request).await;
        let mut decision = decisions::about(&request.pod, Verb::Preempt, waited);
        let body = match answer {
            Ok(Answer::Indifferent) => return Ok(Reply::indifferent(request.keeping(|_| true))),
            Ok(Answer::Nodes { needs, verdicts }) => {
                self.describe(&mut decision, &needs, &verdicts, &request.names, &Holders::default());
                request.keeping(|node| verdicts[node] == NodeVerdict::Fits)
            }
            unanswered => {
                decision.outcome = Outcome::Retry.into();
                decision.message = unanswered.err().map(|error| error.to_string()).unwrap_or_default();
                request.keeping(|_| false)
            }
        };
        Ok(self.reply(body, decision))
    }

    /// Preempt has no answer that means "ask again": a pod left without candidates may sleep for five minutes.
    async fn preempt_patiently(&self, request: &Preemption<'_>) -> (Result<Answer, Unanswerable>, Duration) {
        let started = Instant::now();
        let (mut now, deadline) = (started, started + LAG_BUDGET);
        loop {
            let changed = self.state.changed();
            let answer = self.state.lock().ledger.preempt(&request.pod, &request.names, now);
            if now >= deadline || !may_change_soon(&answer) {
                return (answer, now - started);
            }
            _ = timeout_at(deadline.into(), changed).await;
            now = Instant::now();
        }
    }

    fn describe(
        &self,
        decision: &mut Decision,
        needs: &[Need],
        verdicts: &[NodeVerdict],
        names: &[Name<'_>],
        holders: &Holders,
    ) {
        let groups = decisions::Groups::of(verdicts, names);
        groups.refusals().for_each(|(reason, nodes)| self.metrics.count_refusals(reason.code(), nodes));
        decision.outcome = if groups.has(NodeVerdict::Fits) {
            Outcome::Offered.into()
        } else if groups.has(NodeVerdict::Doubtful) {
            decision.message = IN_DOUBT.into();
            Outcome::Retry.into()
        } else {
            Outcome::Refused.into()
        };
        (decision.claims, decision.groups) = (decisions::claims(needs), groups.into_messages(needs, holders));
    }

    fn reply(&self, body: Vec<u8>, decision: Decision) -> Reply {
        let outcome = decision.outcome().as_str();
        if self.verbose {
            info!(?decision, "answered");
        }
        Reply { body, outcome, decision: Some(decision) }
    }
}

fn may_change_soon(answer: &Result<Answer, Unanswerable>) -> bool {
    match answer {
        Ok(Answer::Nodes { verdicts, .. }) => {
            verdicts.contains(&NodeVerdict::Doubtful) && !verdicts.contains(&NodeVerdict::Fits)
        }
        Err(Unanswerable::NotYet(unknown)) => *unknown != Unknown::Rankings,
        Ok(_) | Err(_) => false,
    }
}

/// A refusal's text leaves out what is free: text that changes makes the scheduler retry the pod in a loop.
fn filtered_by(request: &Request<'_>, needs: &[Need], verdicts: &[NodeVerdict]) -> Vec<u8> {
    let key = |refusal: &Refusal| (refusal.reason, refusal.volume, refusal.needed);
    let mut texts = HashMap::<(Reason, usize, Bytes), Failure>::default();
    for verdict in verdicts {
        if let NodeVerdict::Refused(refusal) = verdict {
            texts.entry(key(refusal)).or_insert_with(|| {
                Failure::new(&match needs.get(refusal.volume) {
                    Some(need) => {
                        format!("berth: {} ({} of class {})", refusal.reason, refusal.needed, need.class.name)
                    }
                    None => format!("berth: {}", refusal.reason),
                })
            });
        }
    }
    let (in_doubt, passed_over) = (Failure::new(IN_DOUBT), Failure::new(PASSED_OVER));
    request.filtered(|node| match &verdicts[node] {
        NodeVerdict::Fits => None,
        NodeVerdict::Doubtful => Some(&in_doubt),
        NodeVerdict::PassedOver => Some(&passed_over),
        NodeVerdict::Refused(refusal) => Some(&texts[&key(refusal)]),
    })
}
