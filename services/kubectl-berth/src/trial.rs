//! Places pods on paper, one after another, each holding its room against the next.

mod claims;
#[cfg(test)]
pub mod fixtures;
mod obstacles;
mod refusals;

use std::{cmp::Reverse, collections::HashSet};

use anyhow::Result;
use berth_filters::{Cluster, Obstacle, Wants};
use berth_ledger::{Answer, Landing, NodeVerdict};
use berth_model::{NodeName, ObjectRef, PodClaim, keys};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;

use self::{claims::ClaimTerms, refusals::Refusals};
pub use self::{
    claims::{ClaimOutcome, ClaimState},
    refusals::{Cause, Refused},
};
use crate::{
    capture::{Capture, ledger_pod},
    context::Context,
};

/// What one point of the gateway's score is worth to the scheduler, at extender weight 5.
const POINT: u64 = 50;

pub struct Trial {
    pub capture: Capture,
    pub cluster: Cluster,
    /// Claims whose volumes have been made on paper.
    made: HashSet<ObjectRef>,
    invented: u64,
}

#[derive(Default)]
pub struct Placement {
    pub node: Option<NodeName>,
    pub claims: Vec<ClaimOutcome>,
    /// Empty if it has a node.
    pub refusals: Vec<Refused>,
}

impl Trial {
    /// Also returns every pod.
    pub async fn read(context: &Context) -> Result<(Self, Vec<Pod>)> {
        let capture = Capture::take(context).await?;
        let (pods, namespaces) = tokio::try_join!(context.list(), context.list())?;
        Ok((Self::new(capture, &pods, &namespaces)?, pods))
    }

    pub fn new(capture: Capture, pods: &[Pod], namespaces: &[Namespace]) -> Result<Self> {
        let cluster = Cluster::new(&capture.nodes, pods, namespaces)?;
        Ok(Self { capture, cluster, made: HashSet::new(), invented: 0 })
    }

    /// A UID for an object that exists only here.
    pub fn invent_uid(&mut self) -> String {
        self.invented += 1;
        format!("on-paper-{}", self.invented)
    }

    /// Takes a pod off its node, and returns what is needed to put it back.
    pub fn evict(&mut self, at: &ObjectRef) -> Option<(usize, Wants)> {
        (0..self.cluster.hosts().len()).find_map(|host| Some((host, self.cluster.host_mut(host).evict(at)?)))
    }

    /// Places the pod on the best node that takes it, if one does. The pod needs a UID.
    pub fn place(&mut self, pod: &Pod) -> Result<Placement> {
        let (wants, asking) = (Wants::of(pod)?, ledger_pod(pod)?);
        self.create_ephemeral_claims(pod);
        let mut early = Vec::new();
        for claim in &asking.claims {
            if self.is_made_without_its_pod(&claim.at) {
                let made = self.place_claim(&claim.at)?;
                if made.node.is_none() {
                    return Ok(made);
                }
                early.extend(made.claims);
            }
        }
        let obstacles = self.cluster.obstacles(&wants).into_iter().map(|it| it.map(Cause::Scheduler));
        let (mut placement, host) = self.choose(asking, &wants, obstacles.collect())?;
        if let Some(host) = host {
            self.cluster.host_mut(host).admit(wants);
        }
        for made in early {
            placement.claims.iter_mut().filter(|claim| claim.name == made.name).for_each(|claim| *claim = made.clone());
        }
        Ok(placement)
    }

    /// Places a claim where its driver would if it binds at once, and otherwise as for a pod that asks for nothing else.
    pub fn place_claim(&mut self, at: &ObjectRef) -> Result<Placement> {
        let user = Pod::default();
        let (wants, mut asking) = (Wants::of(&user)?, ledger_pod(&user)?);
        asking.uid = self.invent_uid().into();
        asking.claims.push(PodClaim { at: at.clone(), ephemeral: false });
        let obstacles = match self.is_made_at_once(at) {
            true => Vec::from_iter(self.cluster.hosts().iter().map(|host| (!host.is_open()).then_some(Cause::Closed))),
            false => self.cluster.obstacles(&wants).into_iter().map(|it| it.map(Cause::Scheduler)).collect(),
        };
        Ok(self.choose(asking, &wants, obstacles)?.0)
    }

    /// `causes` has an entry for each host. Also returns the position of the one chosen.
    fn choose(
        &mut self,
        mut pod: berth_model::Pod,
        wants: &Wants,
        mut causes: Vec<Option<Cause>>,
    ) -> Result<(Placement, Option<usize>)> {
        let mut seen = HashSet::new();
        pod.claims.retain(|claim| seen.insert(claim.at.clone()));
        let all_terms = pod.claims.iter().map(|claim| self.terms(claim, &pod)).collect::<Result<Vec<_>>>()?;
        let mut claims = Vec::from_iter(all_terms.iter().map(|terms| terms.outcome.clone()));
        let unusable = Vec::from_iter(all_terms.iter().filter_map(|it| it.fault.clone()).map(Refused::outright));
        if !unusable.is_empty() {
            return Ok((Placement { node: None, claims, refusals: unusable }, None));
        }
        let asked = pod.claims.iter().zip(&all_terms).filter(|(_, terms)| terms.concerns_ledger);
        pod.claims = asked.map(|(claim, _)| claim.clone()).collect();
        for (cause, host) in causes.iter_mut().zip(self.cluster.hosts()).filter(|(cause, _)| cause.is_none()) {
            *cause = all_terms.iter().find_map(|terms: &ClaimTerms| terms.keeps_off(host));
        }
        if let Err(error) = self.ask_ledger(&pod, &mut causes) {
            return Ok((Placement { node: None, claims, refusals: vec![Refused::outright(error.to_string())] }, None));
        }
        let Some(host) = self.best(&pod, wants, &causes) else {
            let refusals = self.cluster.hosts().iter().map(|host| &host.name).zip(causes.into_iter().flatten());
            let refusals = refusals.filter(|(_, cause)| !matches!(cause, Cause::Scheduler(Obstacle::Leaving)));
            return Ok((Placement { node: None, claims, refusals: Refusals::from_iter(refusals).finish() }, None));
        };
        let node = self.cluster.hosts()[host].name.clone();
        for (at, landing) in self.capture.ledger.suppose_placed(&pod, &node, self.capture.now) {
            self.record(&at, &landing, &node);
            claims.iter_mut().filter(|claim| *claim.name == *at.name).for_each(|claim| claim.land(&landing));
        }
        Ok((Placement { node: Some(node), claims, refusals: Vec::new() }, Some(host)))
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
        let Some(claim) = self.capture.claims.get_mut(at) else { return };
        if let Landing::Existing(volume) = landing {
            claim.spec.get_or_insert_default().volume_name = Some(volume.to_string());
        } else {
            claim.annotations_mut().insert(keys::SELECTED_NODE.into(), node.to_string());
            self.made.insert(at.clone());
        }
    }
}

fn candidates<'a>(cluster: &'a Cluster, causes: &[Option<Cause>]) -> (Vec<usize>, Vec<&'a str>) {
    let left = cluster.hosts().iter().enumerate().filter(|(position, _)| causes[*position].is_none());
    left.map(|(position, host)| (position, host.name.as_str())).unzip()
}
