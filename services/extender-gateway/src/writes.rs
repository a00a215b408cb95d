//! The gateway's only writes: annotations on claims, which kube-scheduler's own role allows.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_bus::Bus;
use berth_ledger::{OutsideChange, PendingWrites, PlanWrite, Revocation, WriteFailure};
use berth_model::{NodeName, ObjectRef, keys};
use berth_runtime::{Service, is_overtaken};
use berth_trace::attribute;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{MissedTickBehavior, interval, timeout},
};
use tracing::{info, warn};
use uuid::Uuid;

use crate::{metrics::Metrics, state::State};

/// Also how often refused pods are looked at, so that a run of changes wakes them once.
const TICK: Duration = Duration::from_millis(100);
const REVIEW_EVERY: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 32;
/// An invalid request, a policy or a webhook that says no, and a webhook that fails.
const REFUSALS: [u16; 4] = [400, 403, 422, 500];

pub fn start(service: &Service, state: &Arc<State>, bus: &Bus, metrics: &Metrics) {
    let writer = Writer {
        client: service.kube(),
        state: state.clone(),
        bus: bus.clone(),
        metrics: metrics.clone(),
        permits: Arc::new(Semaphore::new(CONCURRENT_WRITES)),
    };
    service.spawn("writes", writer.clone().write_pending());
    service.spawn("wakes", writer.wake_refused_pods());
}

#[derive(Clone)]
struct Writer {
    client: Client,
    state: Arc<State>,
    bus: Bus,
    metrics: Metrics,
    permits: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", const_into_str)]
enum Written {
    Done,
    /// The claim has changed or gone, which the watch is about to show.
    Outdated,
    Failed,
}

impl Writer {
    async fn write_pending(self) -> anyhow::Result<()> {
        let mut reviewed = Instant::now();
        // The latest estimate of each pool waits here while another gateway is in charge.
        let mut unsaved = HashMap::new();
        loop {
            let changed = self.state.changed();
            let now = Instant::now();
            let (PendingWrites { revocations, plans, reservations, probes, outside }, in_charge) = {
                let mut inner = self.state.lock();
                if now >= reviewed + REVIEW_EVERY {
                    reviewed = now;
                    inner.ledger.review(now);
                    if !self.bus.is_connected() {
                        inner.ledger.rankings_cut_off(now);
                    }
                }
                (inner.ledger.pending_writes(now), inner.is_in_charge())
            };
            unsaved.extend(outside.into_iter().map(|change| ((change.node.clone(), change.pool.clone()), change)));
            if in_charge {
                unsaved.drain().for_each(|(_, change)| self.save(change));
                for write in plans {
                    self.launch(self.clone().write_plan(write)).await?;
                }
                for revocation in revocations {
                    self.launch(self.clone().revoke(revocation)).await?;
                }
                for (claim, node) in reservations {
                    self.launch(self.clone().show_reservation(claim, node)).await?;
                }
                for claim in probes {
                    self.launch(self.clone().wake(claim)).await?;
                }
            }
            _ = timeout(TICK, changed).await;
        }
    }

    async fn launch(&self, write: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
        let permit = self.permits.clone().acquire_owned().await?;
        tokio::spawn(async move {
            write.await;
            drop(permit);
        });
        Ok(())
    }

    fn save(&self, OutsideChange { node, pool, bytes }: OutsideChange) {
        match bytes {
            Some(bytes) => self.bus.save_outside(&node, &pool, bytes),
            None => self.bus.forget_outside(&node, &pool),
        }
    }

    async fn write_plan(self, write: PlanWrite) {
        let mut span = self.state.traces.plan_write(&write);
        let mut annotations = json!({keys::PLAN: write.plan.to_string()});
        if berth_trace::is_enabled() {
            // A null removes the trace of an earlier plan.
            annotations[keys::TRACEPARENT] = json!(span.as_parent().map(|trace| trace.to_string()));
        }
        match self.annotate("plan", &write.claim, Some(&write.resource_version), annotations).await {
            Written::Failed => span.fail("cannot annotate the claim"),
            written => span.set(attribute::OUTCOME, written.into_str()),
        }
    }

    async fn revoke(self, revocation: Revocation) {
        let fresh = json!({keys::REVOKE: Uuid::new_v4().to_string()});
        let written = self.annotate("fence", &revocation.claim, Some(&revocation.resource_version), fresh).await;
        let is_moot = written == Written::Failed && revocation.is_attempt_over && self.is_unchanged(&revocation).await;
        if written == Written::Done || is_moot {
            info!(claim = %revocation.claim, "revoked an offer");
            self.state.update(|inner| inner.ledger.revoked(&revocation));
        }
    }

    async fn is_unchanged(&self, Revocation { claim, resource_version, .. }: &Revocation) -> bool {
        let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.namespace);
        let read = timeout(WRITE_TIMEOUT, api.get_metadata(&claim.name)).await;
        matches!(read, Ok(Ok(read)) if read.metadata.resource_version.as_deref() == Some(resource_version))
    }

    async fn wake_refused_pods(self) -> anyhow::Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let claim = {
                let mut inner = self.state.lock();
                inner.ledger.wake(Instant::now()).filter(|_| inner.is_in_charge())
            };
            if let Some(claim) = claim {
                self.launch(self.clone().wake(claim)).await?;
            }
        }
    }

    /// A claim that is gone has woken the pods by going.
    async fn wake(self, claim: ObjectRef) {
        self.annotate("wake", &claim, None, json!({keys::WAKE: Uuid::new_v4().to_string()})).await;
    }

    async fn show_reservation(self, claim: ObjectRef, node: Option<NodeName>) {
        self.annotate("reservation", &claim, None, json!({keys::RESERVED_NODE: node})).await;
    }

    async fn annotate(
        &self,
        kind: &'static str,
        claim: &ObjectRef,
        version: Option<&str>,
        annotations: Value,
    ) -> Written {
        let mut metadata = json!({"annotations": annotations});
        if let Some(version) = version {
            metadata["resourceVersion"] = version.into();
        }
        let mut outcome = self.patch(claim, metadata, PatchParams::default()).await;
        if let Err(failure) = &mut outcome {
            warn!(kind, %claim, error = %failure.cause, "cannot annotate a claim");
            // The gateway has the scheduler's identity, so a dry run shows what the scheduler's own write would meet.
            let choice = json!({"annotations": {keys::SELECTED_NODE: "any-node"}});
            failure.stops_scheduler = self.patch(claim, choice, PatchParams::default().dry_run()).await.is_err();
        }
        let written = outcome.clone().unwrap_or(Written::Failed);
        if written != Written::Outdated {
            self.state.update(|inner| inner.ledger.wrote(claim, outcome.map(drop), Instant::now()));
        }
        self.metrics.count_write(kind, written.into_str());
        written
    }

    async fn patch(&self, claim: &ObjectRef, metadata: Value, params: PatchParams) -> Result<Written, WriteFailure> {
        let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.namespace);
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let (cause, is_refusal) = match timeout(WRITE_TIMEOUT, api.patch_metadata(&claim.name, &params, &patch)).await {
            Ok(Ok(_)) => return Ok(Written::Done),
            Ok(Err(error)) if is_overtaken(&error) => return Ok(Written::Outdated),
            Ok(Err(kube::Error::Api(status))) => (status.message.clone(), REFUSALS.contains(&status.code)),
            Ok(Err(error)) => (error.to_string(), false),
            Err(_) => (format!("no answer in {WRITE_TIMEOUT:?}"), false),
        };
        Err(WriteFailure { cause: cause.into(), is_refusal, stops_scheduler: false })
    }
}
