//! Decides for one volume at a time, so that no room is given out twice, and acts for many at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_ceph::Ceph;
use berth_model::VolumeName;
use berth_runtime::{Gate, Service, watches_stale_since};
use futures::{StreamExt, stream::BoxStream};
use opentelemetry::{KeyValue, metrics::Counter};
use tokio::task::JoinSet;
use tracing::warn;

use crate::{
    actions::{Actions, PROVISIONING_FAILED, RbdActions},
    admission::{self, Admission, Patience},
    claim::Claim,
    cluster::Cluster,
    lifecycle::Step,
    queue::Queue,
    rbd,
    resize::{self, Progress, Resize},
    watches::{self, Update},
};

const MAX_RUNNING: usize = 32;
/// A watch that has to list again never shows a LocalVolume that came and went meanwhile.
pub const EXPECT_WRITE_FOR: Duration = Duration::from_secs(30);
/// Events expire, so a warning that still holds is given again.
const REPEAT_WARNING: Duration = Duration::from_secs(300);
/// A request that hangs must not keep its volumes locked.
const ACTION_TIMEOUT: Duration = Duration::from_secs(60);
const REVIEW_NODES_EVERY: Duration = Duration::from_secs(1);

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
    /// `None` if the RBD driver is off.
    rbd_actions: Option<RbdActions>,
    /// Apart from `running`, so that a hung Ceph takes no turn from a local volume.
    running_rbd: JoinSet<Finished>,
    warned: HashMap<VolumeName, (String, Instant)>,
    actions_taken: Counter<u64>,
}

impl Controller {
    pub fn new(service: &Service, patience: Patience, ceph: Option<Ceph>) -> Self {
        let actions = Actions::new(service.kube(), service.events());
        let meter = service.meter();
        let counter = meter.u64_counter("berth.provisioner.actions");
        Self {
            cluster: Cluster::default(),
            queue: Queue::default(),
            rbd_actions: ceph.map(|ceph| RbdActions::new(actions.clone(), ceph)),
            running_rbd: JoinSet::new(),
            actions,
            patience,
            running: JoinSet::new(),
            warned: HashMap::new(),
            actions_taken: counter.with_description("Actions on volumes, by kind and outcome").build(),
        }
    }

    pub async fn run(
        mut self,
        service: Service,
        synced: Gate,
        calls: BoxStream<'static, Update>,
    ) -> anyhow::Result<()> {
        let mut updates = watches::all(&service.kube(), service.namespace(), self.rbd_actions.is_some());
        let shutdown = service.shutdown();
        let mut unlisted = updates.len();
        updates.push(calls);
        let mut reviews = tokio::time::interval(REVIEW_NODES_EVERY);
        reviews.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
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
                Some(finished) = self.running_rbd.join_next() => self.finish(finished?),
                () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
                _ = reviews.tick(), if unlisted == 0 => self.review_nodes(service.namespace()),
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
        // Until every watch has listed again, some may show what etcd had before a restore.
        unlisted == 0 && watches_stale_since().is_none() && self.running.len() < MAX_RUNNING
    }

    fn review_nodes(&mut self, namespace: &str) {
        if watches_stale_since().is_some() {
            return;
        }
        self.queue.push(self.cluster.review_nodes(self.patience, Instant::now()));
        for node in self.cluster.departed_nodes() {
            // No volume can have this name. As a lock it keeps to one attempt for each node at a time.
            let lock = VolumeName::from(format!("node/{node}"));
            let (actions, namespace) = (self.actions.clone(), namespace.to_owned());
            self.start("forget-node", &lock, vec![lock.clone()], async move {
                actions.forget_node(&node, &namespace).await
            });
        }
    }

    fn resize(&mut self, name: &VolumeName, step: Resize) {
        if let Resize::Report(claim, progress @ Progress::Refused(_)) = &step {
            self.cluster.await_room(name);
            if progress.is_known_refusal(claim) {
                return;
            }
        }
        let asked = if let Resize::Ask(_, bytes) = step { Some(bytes) } else { None };
        let (actions, own) = (self.actions.clone(), name.clone());
        if self.start("resize", name, vec![name.clone()], async move { actions.resize(&own, step).await }) {
            self.cluster.expect_size(name, asked);
        }
    }

    fn look_at_rbd(&mut self, name: &VolumeName, facts: rbd::Facts, now: Instant) {
        let Some(actions) = self.rbd_actions.clone() else {
            let note = "the RBD driver is off: the provisioner was started without --ceph-config";
            return facts.claim.iter().for_each(|claim| self.explain(claim, note.into(), now));
        };
        match facts.next_step() {
            None => self.settle(name),
            Some(rbd::Step::Explain(claim, note)) => self.explain(claim, note, now),
            Some(_) => {
                let (name, names) = (name.clone(), vec![name.clone()]);
                if self.queue.lock(&name, &names) {
                    self.running_rbd.spawn(async move {
                        Finished { action: "rbd", names, outcome: actions.advance(&name, facts).await }
                    });
                }
            }
        }
    }

    fn settle(&mut self, name: &VolumeName) {
        self.queue.settled(name);
        self.warned.remove(name);
    }

    fn look_at(&mut self, name: &VolumeName, now: Instant) {
        if let Some(facts) = self.cluster.rbd.facts(&self.cluster, name) {
            return self.look_at_rbd(name, facts, now);
        }
        match self.cluster.admitted_until(name) {
            Some(until) if now < until => return self.queue.push_at(name.clone(), until),
            _ => self.cluster.forget_admission(name),
        }
        let (facts, actions) = (self.cluster.facts(name), self.actions.clone());
        match facts.next_step() {
            Some(Step::Explain(claim, note)) => return self.explain(claim, note, now),
            Some(_) => {
                let own = name.clone();
                self.start("advance", name, vec![name.clone()], async move { actions.advance(&own, facts).await });
                return;
            }
            None => {}
        }
        if let Some((claim, note)) = facts.loss() {
            return self.warn(name.clone(), claim, "VolumeLost", note, now);
        }
        if let Some((published, note)) = facts.stalled_reclaim() {
            if self.is_warning_due(name.clone(), &note, now) {
                self.actions.warn_of_reclaim(published, &note);
            }
            return;
        }
        if let Some(step) = resize::decide(&self.cluster, name, &facts) {
            return self.resize(name, step);
        }
        if let Some((claim, note)) = facts.duplicate() {
            return self.warn(name.clone(), claim, "VolumeDuplicated", note, now);
        }
        match admission::decide(&self.cluster, name, self.patience, now) {
            Admission::Idle => self.settle(name),
            Admission::WaitUntil(when) => self.queue.push_at(name.clone(), when),
            Admission::Explain(claim, note) => self.explain(&claim, note, now),
            Admission::NoRoom(claim, note) => {
                self.cluster.await_room(name);
                self.explain(&claim, note, now);
            }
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
                self.cluster.expect_size(name, None);
                self.queue.failed(name, Instant::now());
            }
        }
    }

    fn explain(&mut self, claim: &Claim, note: String, now: Instant) {
        if claim.needs_volume() {
            self.warn(claim.volume_name(), claim, PROVISIONING_FAILED, note, now);
        }
    }

    fn warn(&mut self, name: VolumeName, claim: &Claim, reason: &str, note: String, now: Instant) {
        if self.is_warning_due(name, &note, now) {
            self.actions.warn(claim, reason, &note);
        }
    }

    /// If it is, it counts as given.
    fn is_warning_due(&mut self, name: VolumeName, note: &str, now: Instant) -> bool {
        if self.warned.get(&name).is_some_and(|(said, again)| said == note && now < *again) {
            return false;
        }
        self.warned.insert(name.clone(), (note.into(), now + REPEAT_WARNING));
        self.queue.push_at(name, now + REPEAT_WARNING);
        true
    }
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
