//! Feeds the tracker from the cluster and from history, and publishes what it finds.

use std::time::Duration;

use berth_bus::Outbox;
use berth_history::OpenAttachment;
use berth_proto::v1::AttachmentEvent;
use berth_runtime::{CancellationToken, Change, Gate, Service, watch};
use futures::StreamExt;
use k8s_openapi::{api::storage::v1::VolumeAttachment, jiff::Timestamp};
use kube::{Api, runtime::watcher};
use opentelemetry::{KeyValue, metrics::Counter};
use tokio::{sync::mpsc::Receiver, time::timeout};
use tracing::{info, warn};

use crate::{claims::Claims, tracker::Tracker};

/// How long a start waits to learn what has been announced before.
const RECALL_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

type Audits = Receiver<Option<Vec<OpenAttachment>>>;

pub struct Announcer {
    api: Api<VolumeAttachment>,
    claims: Claims,
    tracker: Tracker,
    outbox: Outbox<AttachmentEvent>,
    listed: Gate,
    announced: Counter<u64>,
}

impl Announcer {
    pub fn new(service: &Service, outbox: Outbox<AttachmentEvent>) -> Self {
        Self {
            api: Api::all(service.kube()),
            claims: Claims::new(service.kube()),
            tracker: Tracker::default(),
            outbox,
            listed: service.gate("volume attachments"),
            announced: service.meter().u64_counter("berth.broker.events").with_description("Events announced").build(),
        }
    }

    pub async fn run(mut self, audits: Audits, shutdown: CancellationToken) -> anyhow::Result<()> {
        shutdown.run_until_cancelled(self.follow(audits)).await;
        self.outbox.flush().await;
        Ok(())
    }

    async fn follow(&mut self, mut audits: Audits) {
        let recalled = timeout(RECALL_TIMEOUT, audits.recv()).await;
        self.tracker = Tracker::recalling(recalled.ok().flatten().flatten().unwrap_or_default());
        self.claims.list().await;
        let mut changes = watch(self.api.clone(), watcher::Config::default());
        loop {
            tokio::select! {
                () = self.claims.follow() => {}
                Some(change) = changes.next() => self.apply(change).await,
                Some(open) = audits.recv(), if self.tracker.has_listed() => self.audit(open.unwrap_or_default()).await,
            }
        }
    }

    async fn apply(&mut self, change: Change<VolumeAttachment>) {
        let now = Timestamp::now();
        let events = match change {
            Change::Applied(attachment) => {
                let claim = match &attachment.spec.source.persistent_volume_name {
                    Some(volume) => timeout(LOOKUP_TIMEOUT, self.claims.of(volume)).await.ok().flatten(),
                    None => None,
                };
                self.tracker.applied(&attachment, claim, now)
            }
            Change::Deleted(address) => self.tracker.deleted(&address.name, now).into_iter().collect(),
            Change::Synced => {
                self.listed.open();
                self.tracker.synced(now)
            }
        };
        events.into_iter().for_each(|event| self.announce(event));
    }

    /// Finds the detaches that history still lacks, because no broker ran or because NATS lost them.
    async fn audit(&mut self, open: Vec<OpenAttachment>) {
        for OpenAttachment { subject, .. } in open {
            let Some(detach) = self.tracker.missed_detach(subject, Timestamp::now()) else { continue };
            // History may be ahead of this watch, if another broker wrote it.
            match timeout(LOOKUP_TIMEOUT, self.api.get_metadata_opt(&detach.attachment)).await {
                Ok(Ok(Some(live))) if live.metadata.uid.as_ref() == Some(&detach.attachment_uid) => {}
                Ok(Ok(_)) => self.announce(detach),
                _ => {
                    return warn!(
                        attachment = detach.attachment,
                        "cannot confirm a detach; it waits for the next audit"
                    );
                }
            }
        }
    }

    fn announce(&self, event: AttachmentEvent) {
        let kind = event.kind().as_str();
        info!(kind, volume = event.volume, node = event.node, id = event.id, "announcing");
        self.announced.add(1, &[KeyValue::new("kind", kind), KeyValue::new("driver", event.driver.clone())]);
        self.outbox.send(event);
    }
}
