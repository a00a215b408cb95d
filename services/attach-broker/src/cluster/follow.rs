//! Keeps the [`Cluster`] current, and writes the history of local volumes as it changes.

use std::sync::Arc;

use berth_history::OpenAttachment;
use berth_model::{ObjectRef, SetOrRemove};
use berth_runtime::{Apply, Gate, Service, Update, Watches};
use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, Client};
use tokio::{
    sync::{Mutex, oneshot},
    time::timeout,
};

use super::{Attachment, Cluster, LocalPv, NodeFacts, PodFacts};
use crate::{
    announcer::{Audits, LOOKUP_TIMEOUT, RECALL_TIMEOUT},
    backlog::Backlog,
    journal::Journal,
    mounts::{Mounts, mount_uid},
};

pub type SharedCluster = Arc<Mutex<Cluster>>;

struct Follower {
    client: Client,
    cluster: SharedCluster,
    mounts: Mounts,
    backlog: Backlog,
    journal: Journal,
}

/// The [`Cluster`] is handed over once it is complete.
pub fn spawn(service: &Service, journal: Journal, audits: Audits) -> oneshot::Receiver<SharedCluster> {
    let (complete, cluster) = oneshot::channel();
    let (mounts, backlog) = (Mounts::default(), Backlog::new(["mount", "unmount"]));
    let follower = Follower { client: service.kube(), cluster: Arc::default(), mounts, backlog, journal };
    service.spawn("cluster", follower.run(audits, complete, service.gate("nodes, volumes and pods")));
    cluster
}

impl Follower {
    async fn run(
        mut self,
        mut audits: Audits,
        complete: oneshot::Sender<SharedCluster>,
        gate: Gate,
    ) -> anyhow::Result<()> {
        let recalled = timeout(RECALL_TIMEOUT, audits.recv()).await;
        self.mounts = Mounts::recalling(recalled.ok().flatten().flatten().unwrap_or_default());
        let mut updates = watches(&self.client).merge();
        while let Some(update) = updates.next().await.filter(|update| !matches!(update, Update::Synced)) {
            let Update::Changed(change) = update else { continue };
            change(&mut *self.cluster.lock().await);
        }
        self.apply(Update::Changed(Box::new(Cluster::complete))).await;
        self.mounts.tracker.synced(Timestamp::now()).into_iter().for_each(|event| self.journal.write(event));
        complete.send(self.cluster.clone()).ok();
        gate.open();
        loop {
            tokio::select! {
                Some(update) = updates.next() => self.apply(update).await,
                () = self.backlog.due() => self.backlog.record(self.mounts.tracker.unfinished()),
                Some(open) = audits.recv() => self.audit(open.unwrap_or_default()).await,
            }
        }
    }

    async fn apply(&mut self, update: Update<Apply<Cluster, Vec<ObjectRef>>>) {
        let Update::Changed(change) = update else { return };
        let cluster = &mut *self.cluster.lock().await;
        for pod in change(cluster) {
            self.mounts.review(cluster, &pod, Timestamp::now()).into_iter().for_each(|event| self.journal.write(event));
        }
    }

    /// Finds the detaches that history still lacks. It may be ahead of this watch, if another broker wrote it.
    async fn audit(&mut self, open: Vec<OpenAttachment>) {
        for OpenAttachment { subject, .. } in open {
            let Some(detach) = self.mounts.tracker.missed_detach(subject, Timestamp::now()) else { continue };
            let pods = Api::<Pod>::namespaced(self.client.clone(), &detach.claim_namespace);
            let Ok(Ok(pod)) = timeout(LOOKUP_TIMEOUT, pods.get_opt(&detach.pod)).await else { return };
            let holds = |pod: PodFacts| !pod.has_ended && mount_uid(&pod, &detach.volume) == detach.attachment_uid;
            if !pod.as_ref().and_then(PodFacts::read).is_some_and(holds) {
                self.journal.write(detach);
            }
        }
    }
}

/// Each change gives the pods whose volumes it concerns.
fn watches(client: &Client) -> Watches<Apply<Cluster, Vec<ObjectRef>>> {
    let mut watches = Watches::<Apply<Cluster, _>>::new(client.clone());
    watches.all("nodes", |at, node| {
        Box::new(move |cluster| {
            cluster.set_node((*at.name).into(), node.as_ref().map(NodeFacts::read));
            Vec::new()
        })
    });
    watches.all("attachments", |at, attachment| {
        Box::new(move |cluster| {
            cluster.attachments.set(at.name.to_string(), attachment.as_ref().map(Attachment::read));
            Vec::new()
        })
    });
    watches.all("volumes", |at, pv| {
        Box::new(move |cluster| {
            let bound = cluster.set_volume((*at.name).into(), pv.as_ref().and_then(LocalPv::read));
            bound
                .iter()
                .filter(|_| cluster.is_complete)
                .flat_map(|claim| cluster.users_of(claim))
                .map(|pod| pod.at.clone())
                .collect()
        })
    });
    watches.all("pods", |at, pod| {
        Box::new(move |cluster| {
            cluster.pods.remove(&at);
            cluster.pods.extend(pod.as_ref().and_then(PodFacts::read).map(|pod| (at.clone(), pod)));
            vec![at]
        })
    });
    watches
}
