use std::{fmt::Display, time::Duration};

use async_nats::jetstream::consumer::pull;
use futures::StreamExt;
use tokio::time::sleep;
use tracing::warn;

use crate::{
    Bus, Event,
    connection::{BusError, Link, failed},
    events::open_stream,
};

const DURABLE_NAME: &str = "history";
const BATCH: usize = 256;
/// How soon the events that a killed writer held are delivered again.
const ACK_WAIT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(5);
const WRITE_RETRY: Duration = Duration::from_secs(1);

impl Bus {
    /// Hands a stream's events to `write` in batches, for ever. A batch is retried until it is written, and only then
    /// acknowledged. An event can come twice, and `write` can be cancelled.
    pub async fn consume<E, Written, Fault>(&self, mut write: impl FnMut(Vec<E>) -> Written)
    where
        E: Event,
        Written: Future<Output = Result<(), Fault>>,
        Fault: Display,
    {
        let mut sessions = self.link.sessions(E::STREAM);
        loop {
            sessions.run(session(&self.link, &mut write)).await;
        }
    }
}

async fn session<E, Written, Fault>(link: &Link, write: &mut impl FnMut(Vec<E>) -> Written) -> Result<(), BusError>
where
    E: Event,
    Written: Future<Output = Result<(), Fault>>,
    Fault: Display,
{
    let config = pull::Config { durable_name: Some(DURABLE_NAME.into()), ack_wait: ACK_WAIT, ..Default::default() };
    let stream = open_stream::<E>(link).await?;
    let consumer = stream.get_or_create_consumer(DURABLE_NAME, config).await.map_err(failed("create the consumer"))?;
    let messages = consumer.stream().max_messages_per_batch(BATCH).heartbeat(HEARTBEAT).messages().await;
    let mut batches = messages.map_err(failed("read the stream"))?.ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let messages = batch.into_iter().collect::<Result<Vec<_>, _>>().map_err(failed("read the stream"))?;
        let events: Vec<E> = messages.iter().filter_map(|message| decode(link, &message.payload)).collect();
        while !events.is_empty() {
            let Some(error) = write(events.clone()).await.err().map(|error| error.to_string()) else { break };
            warn!(stream = E::STREAM, error, "cannot write history yet; it waits in NATS");
            sleep(WRITE_RETRY).await;
        }
        for message in messages {
            message.ack().await.map_err(failed("acknowledge"))?;
        }
    }
    Err(BusError::Interrupted)
}

fn decode<E: Event>(link: &Link, payload: &[u8]) -> Option<E> {
    let set_aside = |error: &prost::DecodeError| {
        warn!(stream = E::STREAM, %error, "set aside an event that cannot be read");
        link.count_set_aside(E::STREAM, "undecodable");
    };
    E::decode(payload).inspect_err(set_aside).ok()
}
