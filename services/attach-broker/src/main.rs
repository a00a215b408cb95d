//! Announces every driver's attaches and detaches on NATS, and records them in Postgres.

mod announcer;
mod api;
mod backlog;
mod claims;
mod holders;
mod journal;
mod occurrence;
mod rbd;
mod recovery;
mod tracker;
mod view;

use std::{process::ExitCode, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_bus::{Bus, BusArgs};
use berth_ceph::CephArgs;
use berth_history::{History, HistoryArgs, OpenAttachment, Reader};
use berth_proto::{
    DESCRIPTORS,
    v1::{AttachmentEvent, attachments_server::AttachmentsServer},
};
use berth_runtime::{ApiArgs, CommonArgs, ElectionArgs};
use clap::{Parser, builder::BoolishValueParser};
use tokio::sync::mpsc;
use tracing::debug;

use crate::{announcer::Announcer, api::Api, journal::Journal};

const NAME: &str = "attach-broker";
const AUDIT_PERIODS: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(300)).without_max_times();

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// Announce and record attachments, but write nothing to the cluster except the election's Lease
    #[arg(long, env = "BERTH_OBSERVE_ONLY", value_parser = BoolishValueParser::new())]
    observe_only: bool,
    #[command(flatten)]
    bus: BusArgs,
    #[command(flatten)]
    ceph: CephArgs,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    recovery: recovery::Policy,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    election: ElectionArgs,
    #[command(flatten)]
    api: ApiArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    berth_runtime::run(NAME, args.common, async |service| {
        let history = History::new(&args.history)?;
        let bus = Bus::connect(&args.bus, NAME).await?;
        let api = service.open_api(&args.api, DESCRIPTORS).await?;
        service.lead(args.election).await?;
        api.fill(AttachmentsServer::new(Api { history: Reader::new(&args.history)? }));
        let (audits, audited) = mpsc::channel(1);
        let (journal, entries) = Journal::new();
        if let Some(ceph) = args.ceph.ceph().filter(|_| !args.observe_only) {
            rbd::spawn(&service, ceph, journal.clone());
        }
        let (announcer, shutdown) = (Announcer::new(&service, bus.outbox(), entries), service.shutdown());
        service.spawn_draining("announce", announcer.run(audited, shutdown));
        let (hold_audits, holds_audited) = mpsc::channel(1);
        let view = view::follow::spawn(&service, journal.clone(), holds_audited);
        if !args.observe_only {
            recovery::spawn(&service, args.recovery, view, journal.clone());
        }
        service.spawn("audit", read_open_attachments(history.clone(), audits, hold_audits));
        service.spawn("record", history.record::<AttachmentEvent>(bus));
        Ok(())
    })
}

/// Often after a start or an outage, while earlier events may still be on their way to Postgres; then seldom.
/// `None` says that Postgres is away.
async fn read_open_attachments(
    history: History,
    audits: mpsc::Sender<Option<Vec<OpenAttachment>>>,
    hold_audits: mpsc::Sender<Option<Vec<OpenAttachment>>>,
) -> anyhow::Result<()> {
    let mut periods = AUDIT_PERIODS.build();
    loop {
        let open = history.open_attachments().await.inspect_err(|error| debug!(%error, "cannot read history")).ok();
        if open.is_none() {
            periods = AUDIT_PERIODS.build();
        }
        let (attachments, holds) = open.map(|open| open.into_iter().partition(|it| it.subject.pod.is_empty())).unzip();
        if audits.send(attachments).await.is_err() || hold_audits.send(holds).await.is_err() {
            return Ok(());
        }
        tokio::time::sleep(periods.next().unwrap_or_default()).await;
    }
}
