//! The streams that carry history. Each subject begins with the one service that publishes it.

use std::time::Duration;

use async_nats::jetstream::stream;
use berth_proto::{Message, v1};

use crate::connection::{BusError, Link, failed};

const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_BYTES: i64 = 256 << 20;

pub trait Event: Message + Default + Clone + 'static {
    const STREAM: &'static str;
    const SUBJECT: &'static str;
    /// How many may wait in the sender's memory.
    const BACKLOG: usize;

    /// The same for every copy of one event.
    fn id(&self) -> &str;
}

macro_rules! events {
    ($($event:ty: $stream:literal, $subject:literal, $backlog:literal;)*) => {$(
        impl Event for $event {
            const STREAM: &'static str = $stream;
            const SUBJECT: &'static str = $subject;
            const BACKLOG: usize = $backlog;

            fn id(&self) -> &str {
                &self.id
            }
        }
    )*};
}

events! {
    v1::CapacitySample: "berth-capacity", "berth.collector.capacity", 65_536;
    v1::Decision: "berth-decisions", "berth.gateway.decisions", 8_192;
    v1::AttachmentEvent: "berth-attachments", "berth.broker.attachments", 65_536;
}

/// A stream that exists is left as it is, so an admin may change its limits.
pub(crate) async fn open_stream<E: Event>(link: &Link) -> Result<stream::Stream, BusError> {
    let config = stream::Config {
        name: E::STREAM.into(),
        subjects: vec![E::SUBJECT.into()],
        max_age: MAX_AGE,
        max_bytes: MAX_BYTES,
        ..Default::default()
    };
    link.streams.open(config).await.map_err(failed("create the stream"))
}
