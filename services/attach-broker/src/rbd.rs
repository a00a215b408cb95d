//! The attacher of Berth's RBD driver. Any number of brokers may run it at once.

mod attacher;
mod decide;
mod renewal;
#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use berth_ceph::Ceph;
use berth_crds::NetworkVolume;
use berth_model::{MultiMap, VolumeName};
use berth_runtime::{Apply, Gate, Service, Update, Watches, is_conflict};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use tokio::time::{interval, sleep};
use tracing::warn;

use self::{attacher::Attacher, renewal::KnownFences};
use crate::journal::Journal;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How often a volume is looked at while it waits for a change that is not watched: to a Node or a PersistentVolume.
const REVISIT_PERIOD: Duration = Duration::from_secs(30);

pub fn spawn(service: &Service, ceph: Ceph, journal: Journal) {
    let fences = KnownFences::default();
    service.spawn("renew fences", renewal::run(service.clone(), ceph.clone(), fences.clone()));
    let attacher = Arc::new(Attacher::new(service, ceph, journal, fences));
    service.spawn("attach", run(service.clone(), attacher, service.gate("network volumes")));
}

/// Watches say only which volumes to look at. Each is settled apart from the others, from fresh reads.
async fn run(service: Service, attacher: Arc<Attacher>, listed: Gate) -> anyhow::Result<()> {
    let mut watches = Watches::<Apply<Index, Vec<VolumeName>>>::new(service.kube());
    watches.all("volumes", |at, _: Option<NetworkVolume>| Box::new(move |_| vec![(*at.name).into()]));
    watches.all("attachments", |at, attachment| Box::new(move |index| index.set(at.name.to_string(), attachment)));
    let (mut updates, mut index, mut revisits) = (watches.merge(), Index::default(), interval(REVISIT_PERIOD));
    let (mut due, mut waiting, mut busy) = (HashSet::<VolumeName>::new(), HashSet::new(), HashSet::new());
    let mut work = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(update) = updates.next() => match update {
                Update::Changed(change) => due.extend(change(&mut index)),
                Update::Listed(_) => {}
                Update::Synced => listed.open(),
            },
            _ = revisits.tick() => due.extend(waiting.drain()),
            Some((volume, outcome)) = work.next() => {
                busy.remove(&volume);
                match outcome {
                    Outcome::Settled => {}
                    Outcome::Waiting => waiting.extend([volume]),
                    Outcome::Unfinished => due.extend([volume]),
                }
            }
        }
        for volume in due.extract_if(|volume| busy.insert(volume.clone())) {
            let names = index.names.get(&volume).cloned().collect();
            work.push(settle(&attacher, volume.clone(), names).map(|outcome| (volume, outcome)));
        }
    }
}

enum Outcome {
    Settled,
    Waiting,
    Unfinished,
}

async fn settle(attacher: &Attacher, volume: VolumeName, attachments: BTreeSet<String>) -> Outcome {
    match attacher.advance(&volume, attachments).await {
        Ok(outcome) => outcome,
        Err(error) if is_conflict(&error) => Outcome::Unfinished,
        Err(error) => {
            warn!(%volume, error = format!("{error:#}"), "will try again");
            sleep(RETRY_PAUSE).await;
            Outcome::Unfinished
        }
    }
}

/// Which of the driver's attachments belong to which volume.
#[derive(Default)]
struct Index {
    names: MultiMap<VolumeName, String>,
    volumes: HashMap<String, VolumeName>,
}

impl Index {
    /// Returns the volumes that the change concerns.
    fn set(&mut self, name: String, attachment: Option<VolumeAttachment>) -> Vec<VolumeName> {
        let volume =
            attachment.filter(decide::is_ours).and_then(|it| it.spec.source.persistent_volume_name).map(Into::into);
        let earlier = self.volumes.remove(&name);
        earlier.iter().for_each(|earlier| self.names.remove(earlier, &name));
        if let Some(volume) = &volume {
            self.names.insert(volume, &name);
            self.volumes.insert(name, volume.clone());
        }
        earlier.into_iter().chain(volume).collect()
    }
}
