//! Reads a volume's facts and carries out the step that is decided from it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_ceph::{BlocklistEntry, Ceph};
use berth_crds::{FenceState, NetworkVolume};
use berth_model::VolumeName;
use berth_runtime::{Events, Object, Service};
use k8s_openapi::{
    api::{core::v1::Node, storage::v1::VolumeAttachment},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tracing::info;

use super::{
    Outcome,
    decide::{Command, Facts, Report, Step, next_step},
    renewal::KnownFences,
};
use crate::journal::Journal;

const API_TIMEOUT: Duration = Duration::from_secs(10);
const API_CALLS_AT_ONCE: usize = 16;
const CEPH_COMMANDS_AT_ONCE: usize = 8;

pub struct Attacher {
    client: Client,
    ceph: Ceph,
    journal: Journal,
    events: Events,
    fences: KnownFences,
    /// Apart, so that a hung Ceph holds up no attachment that needs no fence.
    api_turns: Semaphore,
    ceph_turns: Semaphore,
}

impl Attacher {
    pub fn new(service: &Service, ceph: Ceph, journal: Journal, fences: KnownFences) -> Self {
        let (api_turns, ceph_turns) = (Semaphore::new(API_CALLS_AT_ONCE), Semaphore::new(CEPH_COMMANDS_AT_ONCE));
        Self { client: service.kube(), ceph, journal, events: service.events(), fences, api_turns, ceph_turns }
    }

    /// Takes one step, if there is one to take.
    pub async fn advance(&self, name: &VolumeName, attachments: BTreeSet<String>) -> Result<Outcome> {
        let facts = self.read(name.as_str(), attachments).await?;
        match next_step(&facts) {
            Some(Step::Access(volume)) => self.save_access(&volume).await?,
            Some(Step::VolumeFinalizers(volume)) => self.save_finalizers(&volume).await?,
            Some(Step::PersistentFinalizers(persistent)) => self.save_finalizers(&persistent).await?,
            Some(Step::AttachmentFinalizers(attachment)) => self.save_finalizers(&attachment).await?,
            Some(Step::Report(attachment, report)) => self.report(&attachment, report).await?,
            Some(Step::Ceph(command)) => {
                let mut next = Some(command);
                while let Some(command) = next {
                    next = self.command(name.as_str(), &command).await?;
                }
            }
            None => {
                let is_refused = |it: &VolumeAttachment| it.status.as_ref().is_none_or(|status| !status.attached);
                let waits = facts.attachments.iter().any(is_refused) || facts.volume.is_some_and(|it| it.is_deleting());
                return Ok(if waits { Outcome::Waiting } else { Outcome::Settled });
            }
        }
        Ok(Outcome::Unfinished)
    }

    async fn read(&self, name: &str, mut attachments: BTreeSet<String>) -> Result<Facts> {
        let mut facts = Facts { volume: self.get(name).await?, ..Facts::default() };
        self.fences.note(&name.into(), facts.volume.as_ref());
        if let Some(volume) = &facts.volume {
            attachments.extend(volume.access().grants.iter().map(|grant| grant.attachment.name.clone()));
            for fence in volume.access().fences.iter().filter(|_| volume.is_deleting()) {
                if self.get::<Node>(fence.node.as_str()).await?.is_none() {
                    facts.gone_nodes.push(fence.node.clone());
                }
            }
        }
        for attachment in attachments {
            let attachment = self.get::<VolumeAttachment>(&attachment).await?;
            facts
                .attachments
                .extend(attachment.filter(|it| it.spec.source.persistent_volume_name.as_deref() == Some(name)));
        }
        facts.persistent = self.get(name).await?;
        Ok(facts)
    }

    /// Returns the command that must follow at once.
    async fn command(&self, name: &str, command: &Command) -> Result<Option<Command>> {
        let outcome = {
            let _turn = self.ceph_turns.acquire().await?;
            let (ceph, command) = (self.ceph.clone(), command.clone());
            let run = move || match command {
                Command::Blocklist(fence) => ceph.blocklist_add(&fence.client).map(Some),
                Command::RemoveLapsing(fence) | Command::Lift(fence) => {
                    ceph.blocklist_remove(&fence.client).map(|()| None)
                }
            };
            spawn_blocking(run).await?
        };
        let is_lapsing = matches!(outcome, Ok(Some(BlocklistEntry::Lapsing(_))));
        let mut next = None;
        if let Some(before) = self.get::<NetworkVolume>(name).await? {
            if outcome.is_ok() && !is_lapsing {
                self.announce(&before, command);
            }
            let mut volume = before.clone();
            next = command.record(outcome.as_ref().map_err(ToString::to_string).copied(), &mut volume);
            if volume.status != before.status {
                self.save_access(&volume).await?;
            }
        }
        outcome?;
        ensure!(!is_lapsing || next.is_some(), "another broker is replacing the client's blocklist entry");
        Ok(next)
    }

    /// Comes before the write that ends the step, so that a crash repeats it and does not lose it.
    fn announce(&self, volume: &NetworkVolume, command: &Command) {
        let fence = command.fence();
        let (name, node, client) = (volume.name_any(), fence.node.as_str(), fence.client.to_string());
        match command {
            Command::Blocklist(_) => {
                info!(volume = name, node, client, "fenced");
                self.journal.fenced(&name, node, &client);
                self.events.warning(volume, "Fenced", format!("Blocklisted client {client} of node {node}"));
            }
            Command::Lift(_) if fence.state == FenceState::Blocklisted => {
                info!(volume = name, node, client, "unfenced");
                self.journal.unfenced(&name, node, &client);
                self.events.normal(volume, "Unfenced", format!("Node {node} no longer has client {client}"));
            }
            Command::RemoveLapsing(_) => info!(volume = name, node, client, "removed an entry that would lapse"),
            Command::Lift(_) => {}
        }
    }

    async fn save_access(&self, volume: &NetworkVolume) -> Result<()> {
        self.call(self.api().replace_status(&volume.name_any(), &PostParams::default(), volume)).await.map(drop)
    }

    async fn save_finalizers<K: Object>(&self, object: &K) -> Result<()> {
        self.call(berth_runtime::save_finalizers(&self.api(), object, object.finalizers())).await.map(drop)
    }

    async fn report(&self, attachment: &VolumeAttachment, report: Report) -> Result<()> {
        let error = |message| json!({"message": message, "time": Timestamp::now()});
        let status = match report {
            Report::Attached => json!({"attached": true, "attachError": null}),
            Report::AttachFailed(message) => json!({"attached": false, "attachError": error(message)}),
            Report::DetachFailed(message) => json!({"detachError": error(message)}),
        };
        let patch = json!({"metadata": {"resourceVersion": attachment.resource_version()}, "status": status});
        let api = self.api::<VolumeAttachment>();
        self.call(api.patch_status(&attachment.name_any(), &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map(drop)
    }

    async fn get<K: Object>(&self, name: &str) -> Result<Option<K>> {
        self.call(self.api().get_opt(name)).await
    }

    fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let _turn = self.api_turns.acquire().await?;
        Ok(timeout(API_TIMEOUT, request).await.context("the API server does not answer")??)
    }
}
