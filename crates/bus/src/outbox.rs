use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_nats::header::NATS_MESSAGE_ID;
use berth_trace::Parent;
use futures::future::try_join_all;
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use crate::{
    Bus, Event,
    connection::{BusError, Link, failed},
    events::open_stream,
    key, trace,
};

const BATCH: usize = 256;
/// Lets a batch gather, so that a busy sender does not wake a thread and NATS for each event.
const GATHERING: Duration = Duration::from_millis(50);

/// A queue of events that are published in order, and retried until NATS has stored them.
#[derive(Clone)]
pub struct Outbox<E> {
    link: Link,
    queue: mpsc::Sender<Queued<E>>,
    /// Set from the first dropped event until the queue is half empty, so that one outage is logged once.
    overflowing: Arc<AtomicBool>,
}

enum Queued<E> {
    Event(E, Option<Parent>),
    Flush(oneshot::Sender<()>),
}

impl Bus {
    pub fn outbox<E: Event>(&self) -> Outbox<E> {
        let (queue, receiver) = mpsc::channel(E::BACKLOG);
        tokio::spawn(deliver(self.link.clone(), receiver));
        Outbox { link: self.link.clone(), queue, overflowing: Arc::default() }
    }
}

impl<E: Event> Outbox<E> {
    /// Never waits. If the queue is full, the event is dropped and counted.
    pub fn send(&self, event: E) {
        self.send_traced(event, None);
    }

    pub fn send_traced(&self, event: E, trace: Option<Parent>) {
        if self.queue.try_send(Queued::Event(event, trace)).is_err() {
            self.link.count_overflow(E::STREAM, 1);
            if !self.overflowing.swap(true, Ordering::Relaxed) {
                warn!(stream = E::STREAM, "the queue for NATS is full; new events are dropped");
            }
        } else if self.queue.capacity() > E::BACKLOG / 2 {
            self.overflowing.store(false, Ordering::Relaxed);
        }
    }

    /// Waits until NATS has stored all that was sent before, or returns at once if NATS is down.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.link.is_connected() && self.queue.send(Queued::Flush(done)).await.is_ok() {
            let _ = flushed.await;
        }
    }
}

async fn deliver<E: Event>(link: Link, mut queue: mpsc::Receiver<Queued<E>>) {
    let mut sessions = link.sessions(E::STREAM);
    let mut batch = Vec::new();
    while sessions.run(session(&link, &mut queue, &mut batch)).await.is_none() {}
}

/// `batch` outlives the session, so what was not acknowledged is sent again. Ends when every sender is gone.
async fn session<E: Event>(
    link: &Link,
    queue: &mut mpsc::Receiver<Queued<E>>,
    batch: &mut Vec<Queued<E>>,
) -> Result<(), BusError> {
    open_stream::<E>(link).await?;
    while !batch.is_empty() || queue.recv_many(batch, BATCH).await > 0 {
        let mut acks = Vec::with_capacity(batch.len());
        for queued in batch.iter() {
            let Queued::Event(event, trace) = queued else { continue };
            let (id, payload) = (key::encode(event.id()), event.encode_to_vec());
            if !link.fits(payload.len() + id.len()) {
                warn!(stream = E::STREAM, bytes = payload.len(), "set aside an event that is larger than NATS allows");
                link.count_set_aside(E::STREAM, "too-large");
                continue;
            }
            let mut headers = trace::headers(*trace);
            headers.insert(NATS_MESSAGE_ID, id);
            let sent = link.jetstream.publish_with_headers(E::SUBJECT, headers, payload.into()).await;
            acks.push(sent.map_err(failed("publish"))?.into_future());
        }
        try_join_all(acks).await.map_err(failed("publish"))?;
        for queued in batch.drain(..) {
            if let Queued::Flush(done) = queued {
                let _ = done.send(());
            }
        }
        if queue.len() < BATCH {
            tokio::time::sleep(GATHERING).await;
        }
    }
    Ok(())
}
