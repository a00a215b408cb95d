//! The stored decisions of the scheduler's last attempt to place a pod.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_proto::v1::{Decision, ListDecisionsRequest, StoredDecision, Verb};

use crate::context::Context;

/// How many of the latest decisions are read to learn which schedulers ask Berth.
const RECENT_DECISIONS: i32 = 100;

#[derive(Default)]
pub struct Attempt {
    pub filter: Option<StoredDecision>,
    pub scores: Option<StoredDecision>,
}

impl Attempt {
    /// Without a UID, that of the last pod that had the name.
    pub async fn read(context: &Context, pod: &str, uid: Option<&str>) -> Result<Self> {
        let ranker = context.placement().await?;
        let latest = async |verb: Verb| {
            let request = ListDecisionsRequest {
                page_size: 1,
                namespace: context.namespace().into(),
                pod: pod.into(),
                pod_uid: uid.unwrap_or_default().into(),
                verb: verb.into(),
                ..Default::default()
            };
            anyhow::Ok(ranker.clone().list_decisions(request).await?.into_inner().decisions.pop())
        };
        let (filter, scores) = tokio::try_join!(latest(Verb::Filter), latest(Verb::Prioritize))?;
        Ok(Self::of(filter, scores))
    }

    /// Scores from before the filter belong to an earlier attempt, and either may belong to an earlier pod.
    pub fn of(filter: Option<StoredDecision>, scores: Option<StoredDecision>) -> Self {
        let last = |stored: &Option<StoredDecision>| stored.as_ref().map(|stored| stored.last_time_unix_micros);
        let uid = |stored: &Option<StoredDecision>| decision(stored).map(|decision| decision.pod_uid.clone());
        if last(&scores) < last(&filter) {
            return Self { filter, scores: None };
        }
        let is_same_pod = uid(&filter) == uid(&scores);
        Self { filter: filter.filter(|_| is_same_pod), scores }
    }

    pub fn filtered(&self) -> Option<&Decision> {
        decision(&self.filter)
    }

    pub fn scored(&self) -> Option<&Decision> {
        decision(&self.scores)
    }

    pub fn any(&self) -> Option<&Decision> {
        self.filtered().or(self.scored())
    }
}

fn decision(stored: &Option<StoredDecision>) -> Option<&Decision> {
    stored.as_ref()?.decision.as_ref()
}

/// The UIDs of the pods that Berth was last asked about.
pub async fn recent_pods(context: &Context) -> Result<BTreeSet<String>> {
    let request = ListDecisionsRequest { page_size: RECENT_DECISIONS, ..Default::default() };
    let page = context.placement().await?.list_decisions(request).await?.into_inner();
    Ok(page.decisions.into_iter().filter_map(|stored| Some(stored.decision?.pod_uid)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_attempts_and_earlier_pods_are_left_out() {
        let stored = |uid: &str, time| {
            let decision = Some(Decision { pod_uid: uid.into(), ..Decision::default() });
            Some(StoredDecision { decision, repeats: 0, last_time_unix_micros: time })
        };
        let kept = |filter, scores| {
            let attempt = Attempt::of(filter, scores);
            (attempt.filter.is_some(), attempt.scores.is_some())
        };
        assert_eq!(kept(stored("a", 1), stored("a", 2)), (true, true));
        assert_eq!(kept(stored("a", 3), stored("a", 2)), (true, false));
        assert_eq!(kept(stored("a", 1), stored("b", 2)), (false, true));
        assert_eq!(kept(stored("a", 1), None), (true, false));
    }
}
