use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use futures::StreamExt;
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

impl Bus {
    /// Hands a stream's events to `write` in batches, for ever, and acknowledges each batch once it has returned.
    /// An event can come twice, and `write` can be cancelled.
    pub async fn consume<E: Event, Written: Future<Output = ()>>(&self, mut write: impl FnMut(Vec<E>) -> Written) {
        let mut sessions = self.link.sessions(E::STREAM);
        loop {
            sessions.run(session(&self.link, &mut write)).await;
        }
    }
}

async fn session<E: Event, Written: Future<Output = ()>>(
    link: &Link,
    write: &mut impl FnMut(Vec<E>) -> Written,
) -> Result<(), BusError> {
    let config = pull::Config { durable_name: Some(DURABLE_NAME.into()), ack_wait: ACK_WAIT, ..Default::default() };
    let stream = open_stream::<E>(link).await?;
    let consumer = stream.get_or_create_consumer(DURABLE_NAME, config).await.map_err(failed("create the consumer"))?;
    let messages = consumer.stream().max_messages_per_batch(BATCH).heartbeat(HEARTBEAT).messages().await;
    let mut batches = messages.map_err(failed("read the stream"))?.ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let messages = batch.into_iter().collect::<Result<Vec<_>, _>>().map_err(failed("read the stream"))?;
        write(messages.iter().filter_map(|message| decode(link, &message.payload)).collect()).await;
        for message in messages {
            message.ack().await.map_err(failed("acknowledge"))?;
        }
    }
    Err(BusError::Interrupted)
}

pub(crate) fn decode<E: Event>(link: &Link, payload: &[u8]) -> Option<E> {
    let set_aside = |error: &prost::DecodeError| {
        warn!(stream = E::STREAM, %error, "set aside an event that cannot be read");
        link.count_set_aside(E::STREAM, "undecodable");
    };
    E::decode(payload).inspect_err(set_aside).ok()
}
