//! The gateway's only writes: annotations on claims, which kube-scheduler's own role allows.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{ExponentialBuilder, Retryable};
use berth_bus::Bus;
use berth_ledger::{OutsideChange, PendingWrites, PlanWrite, Revocation};
use berth_model::{ObjectRef, keys};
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
            let (PendingWrites { revocations, plans, outside }, in_charge) = {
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
        if self.annotate("fence", &revocation.claim, Some(&revocation.resource_version), fresh).await == Written::Done {
            info!(claim = %revocation.claim, "revoked an offer");
            self.state.update(|inner| inner.ledger.revoked(&revocation));
        }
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
            let Some(claim) = claim else { continue };
            // A claim that is gone has woken the pods by going.
            let fresh = || json!({keys::WAKE: Uuid::new_v4().to_string()});
            let wake = async || match self.annotate("wake", &claim, None, fresh()).await {
                Written::Failed if self.state.lock().is_in_charge() => Err(()),
                _ => Ok(()),
            };
            let backoff = ExponentialBuilder::new().with_min_delay(TICK).with_max_delay(WRITE_TIMEOUT);
            _ = wake.retry(backoff.without_max_times()).await;
        }
    }

    async fn annotate(
        &self,
        kind: &'static str,
        claim: &ObjectRef,
        version: Option<&str>,
        annotations: Value,
    ) -> Written {
        let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.namespace);
        let mut patch = json!({"metadata": {"annotations": annotations}});
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let failure = |error: &dyn std::fmt::Display| {
            warn!(kind, %claim, %error, "cannot annotate a claim");
            Written::Failed
        };
        let written = match timeout(WRITE_TIMEOUT, api.patch_metadata(&claim.name, &params, &patch)).await {
            Ok(Ok(_)) => Written::Done,
            Ok(Err(error)) if is_overtaken(&error) => Written::Outdated,
            Ok(Err(error)) => failure(&error),
            Err(error) => failure(&error),
        };
        self.metrics.count_write(kind, written.into_str());
        written
    }
}
