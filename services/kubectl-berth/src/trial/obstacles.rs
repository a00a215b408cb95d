//! What kube-scheduler refuses before it asks Berth.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use super::{Cause, Refused, Trial};
use crate::{scheduler::Wants, snapshot::ledger_pod};

impl Trial {
    /// For each node of the snapshot, in words.
    pub fn obstacles(&self, pod: &Pod) -> Result<Vec<Option<String>>> {
        let asking = ledger_pod(pod)?;
        let standings = asking.claims.iter().map(|claim| self.standing(claim, &asking)).collect::<Result<Vec<_>>>()?;
        let obstacles = self.cluster.obstacles(&Wants::of(pod)?).into_iter().zip(self.cluster.hosts());
        let causes = obstacles.map(|(obstacle, host)| {
            obstacle.map(Cause::Scheduler).or_else(|| standings.iter().find_map(|standing| standing.keeps_off(host)))
        });
        Ok(causes.map(|cause| Some(Refused::of(cause?).message)).collect())
    }
}
