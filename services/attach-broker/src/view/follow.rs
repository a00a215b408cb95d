//! Keeps the view current, and writes the history of local volumes as it changes.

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

use super::{Attachment, LocalPv, NodeFacts, PodFacts, View};
use crate::{
    announcer::{Audits, LOOKUP_TIMEOUT, RECALL_TIMEOUT},
    backlog::Backlog,
    holders::{Holders, hold_uid},
    journal::Journal,
};

pub type SharedView = Arc<Mutex<View>>;

struct Follower {
    client: Client,
    view: SharedView,
    holders: Holders,
    backlog: Backlog,
    journal: Journal,
}

/// The view is handed over once it is complete.
pub fn spawn(service: &Service, journal: Journal, audits: Audits) -> oneshot::Receiver<SharedView> {
    let (complete, view) = oneshot::channel();
    let (holders, backlog) = (Holders::default(), Backlog::of_local_volumes(&service.meter()));
    let follower = Follower { client: service.kube(), view: Arc::default(), holders, backlog, journal };
    service.spawn("view", follower.run(audits, complete, service.gate("nodes, volumes and pods")));
    view
}

impl Follower {
    async fn run(
        mut self,
        mut audits: Audits,
        complete: oneshot::Sender<SharedView>,
        gate: Gate,
    ) -> anyhow::Result<()> {
        let recalled = timeout(RECALL_TIMEOUT, audits.recv()).await;
        self.holders = Holders::recalling(recalled.ok().flatten().flatten().unwrap_or_default());
        let mut updates = watches(&self.client).merge();
        while let Some(update) = updates.next().await.filter(|update| !matches!(update, Update::Synced)) {
            let Update::Changed(change) = update else { continue };
            change(&mut *self.view.lock().await);
        }
        self.apply(Update::Changed(Box::new(View::complete))).await;
        self.holders.tracker.synced(Timestamp::now()).into_iter().for_each(|event| self.journal.write(event));
        complete.send(self.view.clone()).ok();
        gate.open();
        loop {
            tokio::select! {
                Some(update) = updates.next() => self.apply(update).await,
                () = self.backlog.due() => self.backlog.record(self.holders.tracker.unfinished()),
                Some(open) = audits.recv() => self.audit(open.unwrap_or_default()).await,
            }
        }
    }

    async fn apply(&mut self, update: Update<Apply<View, Vec<ObjectRef>>>) {
        let Update::Changed(change) = update else { return };
        let view = &mut *self.view.lock().await;
        for pod in change(view) {
            self.holders.review(view, &pod, Timestamp::now()).into_iter().for_each(|event| self.journal.write(event));
        }
    }

    /// Finds the detaches that history still lacks. It may be ahead of this watch, if another broker wrote it.
    async fn audit(&mut self, open: Vec<OpenAttachment>) {
        for OpenAttachment { subject, .. } in open {
            let Some(detach) = self.holders.tracker.missed_detach(subject, Timestamp::now()) else { continue };
            let pods = Api::<Pod>::namespaced(self.client.clone(), &detach.claim_namespace);
            let Ok(Ok(pod)) = timeout(LOOKUP_TIMEOUT, pods.get_opt(&detach.pod)).await else { return };
            let holds = |pod: PodFacts| !pod.has_ended && hold_uid(&pod, &detach.volume) == detach.attachment_uid;
            if !pod.as_ref().and_then(PodFacts::read).is_some_and(holds) {
                self.journal.write(detach);
            }
        }
    }
}

/// Each change gives the pods whose volumes it concerns.
fn watches(client: &Client) -> Watches<Apply<View, Vec<ObjectRef>>> {
    let mut watches = Watches::<Apply<View, _>>::new(client.clone());
    watches.all("nodes", |at, node| {
        Box::new(move |view| {
            view.set_node((*at.name).into(), node.as_ref().map(NodeFacts::read));
            Vec::new()
        })
    });
    watches.all("attachments", |at, attachment| {
        Box::new(move |view| {
            view.attachments.set(at.name.to_string(), attachment.as_ref().map(Attachment::read));
            Vec::new()
        })
    });
    watches.all("volumes", |at, pv| {
        Box::new(move |view| {
            let bound = view.set_volume((*at.name).into(), pv.as_ref().and_then(LocalPv::read));
            bound
                .iter()
                .filter(|_| view.is_complete)
                .flat_map(|claim| view.users_of(claim))
                .map(|pod| pod.at.clone())
                .collect()
        })
    });
    watches.all("pods", |at, pod| {
        Box::new(move |view| {
            view.pods.remove(&at);
            view.pods.extend(pod.as_ref().and_then(PodFacts::read).map(|pod| (at.clone(), pod)));
            vec![at]
        })
    });
    watches
}
