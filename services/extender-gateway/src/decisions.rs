//! The record of an answer, with like nodes grouped so that its size does not grow with the cluster.

use std::{
    cmp::Reverse,
    time::{Duration, SystemTime},
};

use berth_ledger::{Holder, Ledger, NODES_WITH_RIVALS, Need, NodeVerdict};
use berth_model::{Bytes, Pod};
use berth_placement::{Reason, Refusal, TOP_SCORE};
use berth_proto::{
    unix_micros,
    v1::{Decision, DecisionClaim, NodeGroup, RoomHolder, Verb},
};
use uuid::Uuid;

/// Past this many, the groups that are furthest from fitting are merged by reason.
const MAX_GROUPS: usize = 48;
const NAMES_PER_GROUP: usize = 16;
const HOLDERS_PER_NODE: usize = 4;

pub fn about(pod: &Pod, verb: Verb, waited: Duration) -> Decision {
    Decision {
        id: Uuid::new_v4().to_string(),
        time_unix_micros: unix_micros(SystemTime::now()),
        pod_namespace: pod.at.namespace.to_string(),
        pod_name: pod.at.name.to_string(),
        pod_uid: pod.uid.to_string(),
        verb: verb.into(),
        waited_micros: waited.as_micros() as u64,
        ..Decision::default()
    }
}

pub fn claims(needs: &[Need]) -> Vec<DecisionClaim> {
    let claim = |need: &Need| DecisionClaim {
        name: need.at.name.to_string(),
        uid: need.uid.to_string(),
        class: need.class.name.to_string(),
        bytes: need.bytes.get(),
        policy: need.class.policy.into_str().into(),
    };
    needs.iter().map(claim).collect()
}

/// Who was in the way, with the refusal that each is part of.
#[derive(Default)]
pub struct Holders(Vec<(Refusal, RoomHolder)>);

impl Holders {
    /// Those on the nodes that would have most room without them, and none if a node passed. The order of the nodes
    /// does not matter, so that history can tell a repeated refusal.
    pub fn of(ledger: &Ledger, needs: &[Need], verdicts: &[NodeVerdict], names: &[impl AsRef<str>]) -> Self {
        if verdicts.contains(&NodeVerdict::Fits) {
            return Self::default();
        }
        let refused = verdicts.iter().zip(names).filter_map(|(verdict, name)| Some((refusal(verdict)?, name.as_ref())));
        let mut held: Vec<_> = refused.filter(|(refusal, _)| refusal.held > Bytes::ZERO).collect();
        held.sort_unstable_by_key(|(refusal, node)| (Reverse(refusal.free + refusal.held), *node));
        held.truncate(NODES_WITH_RIVALS);
        let rivals = ledger.rivals_on(held.iter().map(|(_, node)| *node), needs);
        let holders = held.iter().zip(&rivals).flat_map(|((refusal, node), rivals)| {
            rivals.iter().take(HOLDERS_PER_NODE).map(|rival| (**refusal, holder(node, rival)))
        });
        Self(holders.collect())
    }

    fn behind(&self, refusal: Refusal) -> Vec<RoomHolder> {
        self.0.iter().filter(|(other, _)| *other == refusal).map(|(_, holder)| holder.clone()).collect()
    }
}

fn holder(node: &str, rival: &Holder) -> RoomHolder {
    RoomHolder {
        node: node.into(),
        namespace: rival.claim.namespace.to_string(),
        claim: rival.claim.name.to_string(),
        pod: rival.pod.as_ref().map(|pod| pod.name.to_string()).unwrap_or_default(),
        bytes: rival.bytes.get(),
    }
}

pub fn by_score(scores: &[u8], names: &[impl AsRef<str>]) -> Vec<NodeGroup> {
    let mut by_score: [Members; TOP_SCORE as usize + 1] = Default::default();
    for (score, name) in scores.iter().zip(names) {
        by_score[usize::from(TOP_SCORE.min(*score))].add(name.as_ref());
    }
    let groups = by_score.into_iter().enumerate().rev().filter(|(_, members)| members.count > 0);
    groups.map(|(score, members)| NodeGroup { score: Some(score as u32), ..members.into_message("fits") }).collect()
}

#[derive(Default)]
struct Members<'a> {
    count: u32,
    sample: Vec<&'a str>,
}

impl<'a> Members<'a> {
    fn add(&mut self, name: &'a str) {
        self.count += 1;
        if self.sample.len() < NAMES_PER_GROUP {
            self.sample.push(name);
        }
    }

    fn into_message(self, reason: &str) -> NodeGroup {
        let sample_nodes = self.sample.into_iter().map(str::to_owned).collect();
        NodeGroup { reason: reason.into(), node_count: self.count, sample_nodes, ..NodeGroup::default() }
    }
}

/// Those that fit first, then the nearest misses.
pub struct Groups<'a>(Vec<(NodeVerdict, Members<'a>)>);

impl<'a> Groups<'a> {
    pub fn of(verdicts: &[NodeVerdict], names: &'a [impl AsRef<str>]) -> Self {
        let (mut fitting, mut others) = (Members::default(), Vec::new());
        for (verdict, name) in verdicts.iter().zip(names) {
            match verdict {
                NodeVerdict::Fits => fitting.add(name.as_ref()),
                _ => others.push((verdict, name)),
            }
        }
        others.sort_by_key(|(verdict, _)| {
            let figures = refusal(verdict).map(|it| (Reverse(it.free), it.held, it.needed, it.volume, it.reason));
            (figures, matches!(verdict, NodeVerdict::PassedOver))
        });
        let mut groups: Vec<_> = (fitting.count > 0).then_some((NodeVerdict::Fits, fitting)).into_iter().collect();
        let reason = |verdict: &NodeVerdict| refusal(verdict).map(|refusal| refusal.reason);
        for alike in others.chunk_by(|(one, _), (other, _)| one == other) {
            let (verdict, count) = (*alike[0].0, alike.len() as u32);
            // The group that takes in the rest has the best figures among them.
            match groups.iter_mut().skip(MAX_GROUPS).find(|(other, _)| reason(other) == reason(&verdict)) {
                Some((_, rest)) => rest.count += count,
                None => {
                    let sample = alike.iter().take(NAMES_PER_GROUP).map(|(_, name)| (*name).as_ref()).collect();
                    groups.push((verdict, Members { count, sample }));
                }
            }
        }
        Self(groups)
    }

    pub fn has(&self, verdict: NodeVerdict) -> bool {
        self.0.iter().any(|(other, _)| *other == verdict)
    }

    pub fn refusals(&self) -> impl Iterator<Item = (Reason, u32)> {
        self.0.iter().filter_map(|(verdict, members)| Some((refusal(verdict)?.reason, members.count)))
    }

    pub fn into_messages(self, needs: &[Need], holders: &Holders) -> Vec<NodeGroup> {
        let message = |(verdict, members): (NodeVerdict, Members)| match verdict {
            NodeVerdict::Fits => members.into_message("fits"),
            NodeVerdict::Doubtful => members.into_message("doubtful"),
            NodeVerdict::PassedOver => members.into_message("passed-over"),
            NodeVerdict::Refused(refusal) => NodeGroup {
                class: needs.get(refusal.volume).map(|need| need.class.name.to_string()).unwrap_or_default(),
                claim: needs.get(refusal.volume).map(|need| need.at.name.to_string()).unwrap_or_default(),
                holders: holders.behind(refusal),
                needed_bytes: refusal.needed.get(),
                free_bytes: refusal.free.get(),
                held_bytes: refusal.held.get(),
                ..members.into_message(refusal.reason.code())
            },
        };
        self.0.into_iter().map(message).collect()
    }
}

fn refusal(verdict: &NodeVerdict) -> Option<&Refusal> {
    match verdict {
        NodeVerdict::Refused(refusal) => Some(refusal),
        NodeVerdict::Fits | NodeVerdict::Doubtful | NodeVerdict::PassedOver => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_cluster_gives_few_groups_that_count_every_node() {
        let short =
            |free| Refusal { free: Bytes::gib(free), ..Refusal::without_figures(Reason::NoRoom, 0, Bytes::MAX) };
        let verdicts: Vec<_> =
            (0..1000).flat_map(|free| [NodeVerdict::Fits, NodeVerdict::Refused(short(free))]).collect();
        let names: Vec<_> = (0..2000).map(|node| format!("n{node}")).collect();
        let Groups(groups) = Groups::of(&verdicts, &names);
        assert_eq!(groups.len(), MAX_GROUPS + 1);
        assert_eq!(groups.iter().map(|(_, members)| members.count).sum::<u32>(), 2000);
        assert_eq!((groups[1].0, &groups[1].1.sample), (NodeVerdict::Refused(short(999)), &vec!["n1999"]));
    }
}
