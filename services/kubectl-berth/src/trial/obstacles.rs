//! What kube-scheduler refuses before it asks Berth.

use anyhow::Result;
use berth_filters::Wants;
use k8s_openapi::api::core::v1::Pod;

use super::{Cause, Refused, Trial};
use crate::capture::ledger_pod;

impl Trial {
    /// For each node of the capture, in words.
    pub fn obstacles(&self, pod: &Pod) -> Result<Vec<Option<String>>> {
        let asking = ledger_pod(pod)?;
        let all_terms = asking.claims.iter().map(|claim| self.terms(claim, &asking)).collect::<Result<Vec<_>>>()?;
        let obstacles = self.cluster.obstacles(&Wants::of(pod)?).into_iter().zip(self.cluster.hosts());
        let causes = obstacles.map(|(obstacle, host)| {
            obstacle.map(Cause::Scheduler).or_else(|| all_terms.iter().find_map(|terms| terms.keeps_off(host)))
        });
        Ok(causes.map(|cause| Some(Refused::of(cause?).message)).collect())
    }
}
