//! Decides for one volume at a time, so that no room is given out twice, and acts for many at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_model::VolumeName;
use berth_runtime::{Gate, Service};
use futures::StreamExt;
use opentelemetry::{KeyValue, metrics::Counter};
use tokio::task::JoinSet;
use tracing::warn;

use crate::{
    actions::Actions,
    admission::{self, Admission, Patience},
    claim::Claim,
    cluster::Cluster,
    lifecycle::Step,
    queue::Queue,
    watches::{self, Update},
};

const MAX_RUNNING: usize = 32;
/// A watch that has to list again never shows a LocalVolume that came and went meanwhile.
const EXPECT_WRITE_FOR: Duration = Duration::from_secs(30);
/// Events expire, so a warning that still holds is given again.
const REPEAT_WARNING: Duration = Duration::from_secs(300);
/// A request that hangs must not keep its volumes locked.
const ACTION_TIMEOUT: Duration = Duration::from_secs(60);

struct Finished {
    action: &'static str,
    names: Vec<VolumeName>,
    /// Whether there was anything to write.
    outcome: anyhow::Result<bool>,
}

pub struct Controller {
    cluster: Cluster,
    queue: Queue,
    actions: Actions,
    patience: Patience,
    running: JoinSet<Finished>,
    warned: HashMap<VolumeName, (String, Instant)>,
    actions_taken: Counter<u64>,
}

impl Controller {
    pub fn new(service: &Service, patience: Patience) -> Self {
        let meter = service.meter();
        let counter = meter.u64_counter("berth.provisioner.actions");
        Self {
            cluster: Cluster::default(),
            queue: Queue::default(),
            actions: Actions::new(service.kube(), service.events()),
            patience,
            running: JoinSet::new(),
            warned: HashMap::new(),
            actions_taken: counter.with_description("Actions on volumes, by kind and outcome").build(),
        }
    }

    pub async fn run(mut self, service: Service, synced: Gate) -> anyhow::Result<()> {
        let (mut updates, shutdown) = (watches::all(&service.kube()), service.shutdown());
        let mut unlisted = updates.len();
        loop {
            while self.can_start(unlisted)
                && let Some(name) = self.queue.pop(Instant::now())
            {
                self.look_at(&name, Instant::now());
            }
            let timer = self.queue.next_timer().filter(|_| self.can_start(unlisted));
            tokio::select! {
                () = shutdown.cancelled() => break,
                Some(finished) = self.running.join_next() => self.finish(finished?),
                () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
                Some(update) = updates.next() => match update {
                    Update::Changed(record) => self.queue.push(record(&mut self.cluster)),
                    Update::Listed => {
                        unlisted -= 1;
                        if unlisted == 0 {
                            synced.open();
                        }
                    }
                },
            }
        }
        while let Some(finished) = self.running.join_next().await {
            self.finish(finished?);
        }
        Ok(())
    }

    fn can_start(&self, unlisted: usize) -> bool {
        unlisted == 0 && self.running.len() < MAX_RUNNING
    }

    fn look_at(&mut self, name: &VolumeName, now: Instant) {
        match self.cluster.admitted_until(name) {
            Some(until) if now < until => return self.queue.push_at(name.clone(), until),
            _ => self.cluster.forget_admission(name),
        }
        let (facts, actions) = (self.cluster.facts(name), self.actions.clone());
        match facts.next_step() {
            Some(Step::Explain(claim, note)) => return self.explain(claim, note.into(), now),
            Some(_) => {
                let own = name.clone();
                self.start("advance", name, vec![name.clone()], async move { actions.advance(&own, facts).await });
                return;
            }
            None => {}
        }
        match admission::decide(&self.cluster, name, self.patience, now) {
            Admission::Idle => {
                self.queue.settled(name);
                self.warned.remove(name);
            }
            Admission::WaitUntil(when) => self.queue.push_at(name.clone(), when),
            Admission::Explain(claim, note) => self.explain(&claim, note, now),
            Admission::HandBack(claims, reason) => {
                let names = claims.iter().map(Claim::volume_name).collect();
                self.start("refuse", name, names, async move { actions.refuse(&claims, &reason).await });
            }
            Admission::Create(batch) => {
                let intents: Vec<_> = batch.iter().map(|(claim, spec)| (claim.volume_name(), spec.clone())).collect();
                let names = intents.iter().map(|(name, _)| name.clone()).collect();
                if self.start("create", name, names, async move { actions.create(&batch).await }) {
                    for (name, spec) in intents {
                        self.cluster.admit(&name, spec, now + EXPECT_WRITE_FOR);
                        self.queue.push_at(name, now + EXPECT_WRITE_FOR);
                    }
                }
            }
        }
    }

    /// Returns false if other work on one of `names` is running. `asker` is then looked at again after it.
    fn start(
        &mut self,
        action: &'static str,
        asker: &VolumeName,
        names: Vec<VolumeName>,
        work: impl Future<Output = kube::Result<bool>> + Send + 'static,
    ) -> bool {
        let locked = self.queue.lock(asker, &names);
        if locked {
            let work = async { Ok(tokio::time::timeout(ACTION_TIMEOUT, work).await??) };
            self.running.spawn(async move { Finished { action, names, outcome: work.await } });
        }
        locked
    }

    fn finish(&mut self, Finished { action, names, outcome }: Finished) {
        let label = match &outcome {
            Ok(true) => "done",
            Ok(false) => "outdated",
            Err(error) if lost_a_race(error) => "conflict",
            Err(error) => {
                warn!(action, volumes = ?names, %error, "will try again");
                if let Some(claim) = names.first().and_then(|name| self.cluster.claim(name)).cloned() {
                    self.explain(&claim, format!("will try again after: {error}"), Instant::now());
                }
                "failed"
            }
        };
        self.actions_taken.add(1, &[KeyValue::new("action", action), KeyValue::new("outcome", label)]);
        for name in &names {
            if matches!(outcome, Ok(true)) {
                self.queue.succeeded(name);
            } else {
                self.cluster.forget_admission(name);
                self.queue.failed(name, Instant::now());
            }
        }
    }

    fn explain(&mut self, claim: &Claim, note: String, now: Instant) {
        let name = claim.volume_name();
        if !claim.needs_volume() || self.warned.get(&name).is_some_and(|(said, again)| *said == note && now < *again) {
            return;
        }
        self.actions.warn(claim, &note);
        self.warned.insert(name.clone(), (note, now + REPEAT_WARNING));
        self.queue.push_at(name, now + REPEAT_WARNING);
    }
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
