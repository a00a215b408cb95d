//! Keeps the view current, and writes the history of local volumes as it changes.

use std::sync::Arc;

use berth_history::OpenAttachment;
use berth_model::ObjectRef;
use berth_runtime::{Change, Gate, Service, watch};
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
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

enum Input {
    Node(ObjectRef, Option<NodeFacts>),
    Attachment(ObjectRef, Option<Attachment>),
    Volume(ObjectRef, Option<LocalPv>),
    Pod(ObjectRef, Option<PodFacts>),
    Listed,
}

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
        let mut kinds = [
            inputs(&self.client, |node| Some(NodeFacts::read(node)), Input::Node),
            inputs(&self.client, |attachment| Some(Attachment::read(attachment)), Input::Attachment),
            inputs(&self.client, LocalPv::read, Input::Volume),
            inputs(&self.client, PodFacts::read, Input::Pod),
        ];
        for kind in &mut kinds {
            while let Some(input) = kind.next().await.filter(|input| !matches!(input, Input::Listed)) {
                self.apply(input).await;
            }
        }
        self.holders.tracker.synced(Timestamp::now()).into_iter().for_each(|event| self.journal.write(event));
        complete.send(self.view.clone()).ok();
        gate.open();
        let mut inputs = stream::select_all(kinds);
        loop {
            tokio::select! {
                Some(input) = inputs.next() => self.apply(input).await,
                () = self.backlog.due() => self.backlog.record(self.holders.tracker.unfinished()),
                Some(open) = audits.recv() => self.audit(open.unwrap_or_default()).await,
            }
        }
    }

    async fn apply(&mut self, input: Input) {
        let view = &mut *self.view.lock().await;
        let mut changed_pods = Vec::new();
        match input {
            Input::Node(at, node) => view.set_node((*at.name).into(), node),
            Input::Attachment(at, Some(attachment)) => drop(view.attachments.insert(at.name.to_string(), attachment)),
            Input::Attachment(at, None) => drop(view.attachments.remove(&*at.name)),
            Input::Volume(at, volume) => {
                if let Some(claim) = view.set_volume((*at.name).into(), volume) {
                    changed_pods.extend(view.users_of(&claim).map(|pod| pod.at.clone()));
                }
            }
            Input::Pod(at, pod) => {
                match pod {
                    Some(pod) => view.pods.insert(at.clone(), pod),
                    None => view.pods.remove(&at),
                };
                changed_pods.push(at);
            }
            Input::Listed => {}
        }
        for pod in changed_pods {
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

fn inputs<K, F: 'static>(
    client: &Client,
    read: fn(&K) -> Option<F>,
    input: fn(ObjectRef, Option<F>) -> Input,
) -> BoxStream<'static, Input>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    let reduce = move |change: Change<K>| match change {
        Change::Applied(object) => input(berth_k8s::address(object.meta()), read(&object)),
        Change::Deleted(at) => input(at, None),
        Change::Synced => Input::Listed,
    };
    watch(Api::all(client.clone()), Default::default()).map(reduce).boxed()
}
