//! Lets calls take turns with the reconciler at its picture of the cluster, so that no room is given out twice.

use berth_model::VolumeName;
use berth_runtime::Service;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
    stream::BoxStream,
};
use tonic::{Result, Status};

use crate::{cluster::Cluster, watches::Record};

#[derive(Clone)]
pub struct ClusterHandle {
    service: Service,
    turns: mpsc::UnboundedSender<Record>,
}

impl ClusterHandle {
    /// The reconciler is to apply the stream along with its watches.
    pub fn new(service: &Service) -> (Self, BoxStream<'static, Record>) {
        let (turns, updates) = mpsc::unbounded();
        (Self { service: service.clone(), turns }, updates.boxed())
    }

    pub async fn read<T: Send + 'static>(&self, look: impl FnOnce(&Cluster) -> T + Send + 'static) -> Result<T> {
        self.change(None, |cluster| look(cluster)).await
    }

    /// The reconciler then looks at the `touched` volume.
    pub async fn change<T: Send + 'static>(
        &self,
        touched: Option<VolumeName>,
        change: impl FnOnce(&mut Cluster) -> T + Send + 'static,
    ) -> Result<T> {
        let unavailable = || Status::unavailable("the provisioner is starting or stopping");
        if !self.service.is_ready() {
            return Err(unavailable());
        }
        let (reply, answer) = oneshot::channel();
        let turn: Record = Box::new(move |cluster| {
            // The caller may have given up.
            reply.send(change(cluster)).ok();
            touched.into_iter().collect()
        });
        self.turns.unbounded_send(turn).map_err(|_| unavailable())?;
        answer.await.map_err(|_| unavailable())
    }
}
