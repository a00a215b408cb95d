//! Places pods on paper, one after another, each holding its room against the next.

mod claims;
mod departure;
#[cfg(test)]
pub mod fixtures;
mod margin;
mod refusals;
mod seats;
mod settle;
mod task;

use std::{cmp::Reverse, collections::HashSet, rc::Rc};

use anyhow::Result;
use berth_filters::{Cluster, Obstacle, Wants};
use berth_ledger::{Answer, Landing, NodeVerdict};
use berth_model::{NodeName, ObjectRef, keys};
use kube::ResourceExt;
use serde::Serialize;

use self::{claims::ClaimTerms, refusals::Refusals};
pub use self::{
    claims::{ClaimOutcome, ClaimState, new_claim, set_request},
    departure::{Data, Stranded, controller, is_fixture, successor},
    refusals::{Cause, Refused},
    task::Task,
};
use crate::{Outcome, capture::Capture, state::State};

/// What one point of the gateway's score is worth to the scheduler, at extender weight 5.
const POINT: u64 = 50;

#[derive(Clone)]
pub struct Trial {
    pub capture: Capture,
    pub cluster: Cluster,
    /// Claims whose volumes have been made on paper.
    made: HashSet<ObjectRef>,
    /// The names of the schedulers that are taken to follow the rules that are weighed here.
    schedulers: Rc<HashSet<String>>,
    invented: u64,
}

#[derive(Clone, Default)]
pub struct Placement {
    pub node: Option<NodeName>,
    pub claims: Vec<ClaimOutcome>,
    /// Empty if it has a node.
    pub refusals: Vec<Refused>,
    /// Why the opposite may happen.
    pub doubts: Vec<String>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Exists,
    Fits,
    Unchecked,
    DoesNotFit,
}

/// What every host says to one task.
pub struct Survey {
    /// With only the claims that the ledger is asked about.
    asking: berth_model::Pod,
    claims: Vec<ClaimOutcome>,
    /// What no host could help.
    faults: Vec<Refused>,
    /// One for each host, unless there are faults.
    pub causes: Vec<Option<Cause>>,
}

impl Placement {
    pub fn refused(message: String) -> Self {
        Self { refusals: vec![Refused::outright(message)], ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        match self.claims.iter().any(|claim| claim.state == ClaimState::Unchecked) {
            _ if !self.doubts.is_empty() => Verdict::Unchecked,
            _ if !self.refusals.is_empty() => Verdict::DoesNotFit,
            true => Verdict::Unchecked,
            false => Verdict::Fits,
        }
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Exists | Verdict::Fits => Self::Yes,
            Verdict::Unchecked => Self::Unchecked,
            Verdict::DoesNotFit => Self::No,
        }
    }
}

impl Survey {
    /// The positions of the hosts that would take it.
    pub fn open(&self) -> impl Iterator<Item = usize> {
        self.causes.iter().enumerate().filter(|(_, cause)| cause.is_none()).map(|(position, _)| position)
    }
}

impl Trial {
    pub fn new(state: &State) -> Result<Self> {
        let capture = Capture::of(state)?;
        let cluster = Cluster::new(&capture.nodes, &state.pods, &state.namespaces)?;
        let schedulers = task::known_schedulers(&capture, &state.pods).into();
        let mut trial = Self { capture, cluster, made: HashSet::new(), schedulers, invented: 0 };
        trial.keep_seats(state)?;
        Ok(trial)
    }

    /// A UID for an object that exists only here.
    pub fn invent_uid(&mut self) -> String {
        self.invented += 1;
        format!("on-paper-{}", self.invented)
    }

    pub fn position_of(&self, node: &str) -> Option<usize> {
        self.cluster.hosts().binary_search_by(|host| host.name.as_str().cmp(node)).ok()
    }

    /// Takes a pod or its seat off its node, and returns what is needed to put it back.
    pub fn evict(&mut self, at: &ObjectRef) -> Option<(usize, Wants)> {
        (0..self.cluster.hosts().len()).find_map(|host| Some((host, self.cluster.host_mut(host).evict(at)?)))
    }

    /// Places the task on the best node that takes it, if one does.
    pub fn place(&mut self, task: &Task) -> Result<Placement> {
        let mut early = Vec::new();
        for claim in task.asking.claims.iter().filter(|_| task.is_pod) {
            if self.is_made_without_its_pod(&claim.at) {
                let alone = self.task_for_claim(&claim.at)?;
                let made = self.place(&alone)?;
                if made.node.is_none() {
                    return Ok(made);
                }
                early.extend(made.claims);
            }
        }
        let survey = self.survey(task)?;
        let mut placement = match self.best(&survey.asking, &task.wants, &survey.causes) {
            Some(host) => self.commit(task, &survey, host),
            None => self.refusal(task, survey),
        };
        for made in early {
            placement.claims.iter_mut().filter(|claim| claim.name == made.name).for_each(|claim| *claim = made.clone());
        }
        Ok(placement)
    }

    /// For each host, what kube-scheduler refuses before it asks Berth.
    pub fn obstacles(&self, task: &Task) -> Result<Vec<Option<Cause>>> {
        Ok(self.causes(task, &self.terms_of(task)?))
    }

    fn terms_of(&self, task: &Task) -> Result<Vec<ClaimTerms>> {
        task.asking.claims.iter().map(|claim| self.terms(claim, &task.asking)).collect()
    }

    /// A claim that binds at once goes to any open node. A volume's place comes first: nothing else matters elsewhere.
    fn causes(&self, task: &Task, terms: &[ClaimTerms]) -> Vec<Option<Cause>> {
        let is_alone = !task.is_pod && self.is_made_at_once(&task.at);
        let hosts = self.cluster.hosts().iter().zip(self.cluster.obstacles(&task.wants));
        let causes = hosts.map(|(host, obstacle)| match obstacle {
            Some(Obstacle::Leaving) => Some(Cause::Scheduler(Obstacle::Leaving)),
            _ if is_alone => (!host.is_open()).then_some(Cause::Closed).or_else(|| terms[0].keeps_off(host)),
            obstacle => terms.iter().find_map(|terms| terms.keeps_off(host)).or(obstacle.map(Cause::Scheduler)),
        });
        causes.collect()
    }

    pub fn survey(&mut self, task: &Task) -> Result<Survey> {
        let (terms, mut asking) = (self.terms_of(task)?, task.asking.clone());
        let claims = terms.iter().map(|terms| terms.outcome.clone()).collect();
        let mut faults = Vec::from_iter(terms.iter().filter_map(|it| it.fault.clone()).map(Refused::outright));
        let asked = asking.claims.iter().zip(&terms).filter(|(_, terms)| terms.concerns_ledger);
        asking.claims = asked.map(|(claim, _)| claim.clone()).collect();
        let mut causes = self.causes(task, &terms);
        if faults.is_empty() {
            faults
                .extend(self.ask_ledger(&asking, &mut causes).err().map(|error| Refused::outright(error.to_string())));
        }
        causes.retain(|_| faults.is_empty());
        Ok(Survey { asking, claims, faults, causes })
    }

    fn commit(&mut self, task: &Task, survey: &Survey, host: usize) -> Placement {
        let (node, mut claims) = (self.cluster.hosts()[host].name.clone(), survey.claims.clone());
        for (at, landing) in self.capture.ledger.suppose_placed(&survey.asking, &node, self.capture.now) {
            self.record(&at, &landing, &node);
            claims.iter_mut().filter(|claim| *claim.name == *at.name).for_each(|claim| claim.land(&landing));
        }
        if task.is_pod {
            self.cluster.host_mut(host).admit(task.wants.clone());
        }
        Placement { node: Some(node), claims, refusals: Vec::new(), doubts: task.doubts.clone() }
    }

    fn refusal(&self, task: &Task, Survey { claims, faults, causes, .. }: Survey) -> Placement {
        if !faults.is_empty() {
            return Placement { claims, refusals: faults, ..<_>::default() };
        }
        let causes = Vec::from_iter(self.cluster.hosts().iter().zip(causes.into_iter().flatten()));
        let has_victim = causes.iter().any(|(host, cause)| {
            matches!(cause, Cause::Scheduler(obstacle) if obstacle.is_of_residents())
                && host.residents().iter().any(|other| other.priority < task.wants.priority)
        });
        let doubt = (task.may_preempt && has_victim).then(|| "it may evict pods of lower priority".into());
        let shown = causes.into_iter().filter(|(host, _)| !host.is_leaving).map(|(host, cause)| (&host.name, cause));
        Placement { node: None, claims, refusals: Refusals::from_iter(shown).finish(), doubts: Vec::from_iter(doubt) }
    }

    /// As the scheduler does, asks only about the nodes that are left.
    fn ask_ledger(&mut self, pod: &berth_model::Pod, causes: &mut [Option<Cause>]) -> Result<()> {
        let (positions, names) = candidates(&self.cluster, causes);
        if let Answer::Nodes { needs, verdicts } = self.capture.ledger.verdicts(pod, &names, self.capture.now)? {
            for (position, verdict) in positions.into_iter().zip(verdicts) {
                if let NodeVerdict::Refused(refusal) = verdict {
                    let class = needs.get(refusal.volume).map(|need| need.class.name.clone());
                    causes[position] = Some(Cause::Storage(refusal, class));
                }
            }
        }
        Ok(())
    }

    /// The scheduler breaks a tie at random. Here the node with fewer pods wins, and then the first by name.
    fn best(&mut self, pod: &berth_model::Pod, wants: &Wants, causes: &[Option<Cause>]) -> Option<usize> {
        let (positions, names) = candidates(&self.cluster, causes);
        if positions.len() < 2 {
            return positions.first().copied();
        }
        let points = self.capture.ledger.prioritize(pod, &names, self.capture.now).unwrap_or(vec![0; names.len()]);
        let spread = self.cluster.spread_scores(wants, &positions);
        let scores = points.into_iter().zip(spread).map(|(points, spread)| u64::from(points) * POINT + spread);
        let best = positions.into_iter().zip(scores).min_by_key(|(position, score)| {
            let host = &self.cluster.hosts()[*position];
            (Reverse(score + host.idleness(wants)), host.pod_count())
        });
        best.map(|(position, _)| position)
    }

    /// The next pod that uses the claim finds it as this one left it.
    fn record(&mut self, at: &ObjectRef, landing: &Landing, node: &NodeName) {
        let Some(claim) = self.capture.claims.get_mut(at).map(Rc::make_mut) else { return };
        if let Landing::Existing(volume) = landing {
            claim.spec.get_or_insert_default().volume_name = Some(volume.to_string());
        } else {
            claim.annotations_mut().insert(keys::SELECTED_NODE.into(), node.to_string());
            self.made.insert(at.clone());
        }
    }
}

fn candidates<'a>(cluster: &'a Cluster, causes: &[Option<Cause>]) -> (Vec<usize>, Vec<&'a str>) {
    let left = cluster.hosts().iter().zip(causes).enumerate().filter(|(_, (_, cause))| cause.is_none());
    left.map(|(position, (host, _))| (position, host.name.as_str())).unzip()
}
