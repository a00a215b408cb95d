//! A stream's messages from a consumer of our own, in order, or an error as soon as one may be missing.
//!
//! In a cluster that consumer lives on any one server. The server, or the route to it, can fail while our connection
//! holds, and only the heartbeats show it. The client's own reader does not look at what they say.

use std::time::Duration;

use async_nats::{
    StatusCode, Subscriber,
    jetstream::{
        Message,
        consumer::{AckPolicy, push},
        stream::Stream,
    },
};
use futures::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::connection::{BusError, Link, failed};

const HEARTBEAT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Deliveries {
    link: Link,
    inbox: Subscriber,
    count: u64,
    heard: Instant,
}

impl Deliveries {
    pub async fn begin(link: &Link, stream: &Stream) -> Result<Self, BusError> {
        let subject = link.client.new_inbox();
        let config = push::Config {
            deliver_subject: subject.clone(),
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        // A cluster may choose a server whose loss it has not noticed yet.
        let created = timeout(PATIENCE, stream.create_consumer(config)).await.map_err(|_| BusError::Silent)?;
        created.map_err(failed("watch the bucket"))?;
        let inbox = link.client.subscribe(subject).await.map_err(failed("watch the bucket"))?;
        Ok(Self { link: link.clone(), inbox, count: 0, heard: Instant::now() })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Message, BusError> {
        loop {
            let next = timeout_at(self.heard + PATIENCE, self.inbox.next()).await.map_err(|_| BusError::Silent)?;
            let message = Message { message: next.ok_or(BusError::Interrupted)?, context: self.link.jetstream.clone() };
            self.heard = Instant::now();
            match message.status {
                None => {
                    self.count += 1;
                    self.check(message.info().map_err(failed("read the bucket"))?.consumer_sequence)?;
                    return Ok(message);
                }
                Some(StatusCode::IDLE_HEARTBEAT) => self.answer(&message).await?,
                Some(_) => {}
            }
        }
    }

    /// Flow control comes with the same status. If our answer to it is lost, each heartbeat asks again.
    async fn answer(&self, heartbeat: &Message) -> Result<(), BusError> {
        let header = |name: &str| Some(heartbeat.headers.as_ref()?.get(name)?.as_str());
        if let Some(sent) = header("Nats-Last-Consumer").and_then(|sent| sent.parse().ok()) {
            self.check(sent)?;
        }
        if let Some(subject) = heartbeat.reply.as_deref().or(header("Nats-Consumer-Stalled")) {
            self.link.client.publish(subject.to_owned(), "".into()).await.map_err(failed("read the bucket"))?;
        }
        Ok(())
    }

    fn check(&self, sent: u64) -> Result<(), BusError> {
        if sent == self.count { Ok(()) } else { Err(BusError::Lost) }
    }
}
