//! The services' messages, as this program prints them.

use berth_model::{Bytes, Driver, Health};
use berth_proto::v1;
use jiff::Timestamp;
use serde::Serialize;

use super::Subject;

/// Each list has the oldest first.
#[derive(Serialize)]
pub struct History {
    pub subject: Subject,
    pub since: Timestamp,
    pub until: Timestamp,
    /// `--limit` has left out older records.
    pub truncated: bool,
    pub attachments: Vec<Attachment>,
    pub events: Vec<Event>,
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub since: Timestamp,
    pub attached: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub node: String,
    pub pod: Option<String>,
    pub claim: Option<String>,
    pub volume: String,
    pub driver: String,
    pub failures: u64,
    pub last_error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: Timestamp,
    pub kind: String,
    pub node: String,
    pub pod: Option<String>,
    pub claim: Option<String>,
    pub volume: String,
    pub detail: Option<String>,
    pub seen_late: bool,
    /// The attachments show it already.
    #[serde(skip)]
    pub is_routine: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub time: Timestamp,
    pub node: String,
    pub pool: String,
    pub pool_id: String,
    pub size_bytes: Option<Bytes>,
    pub used_bytes: Option<Bytes>,
    pub free_bytes: Option<Bytes>,
    pub health: String,
    pub cordoned: bool,
    pub removed: bool,
}

impl History {
    pub fn new(subject: Subject, since: Timestamp, until: Timestamp) -> Self {
        Self {
            subject,
            since,
            until,
            truncated: false,
            attachments: Vec::new(),
            events: Vec::new(),
            samples: Vec::new(),
        }
    }
}

impl From<v1::Attachment> for Attachment {
    fn from(span: v1::Attachment) -> Self {
        Self {
            since: time(span.since_unix_micros),
            attached: span.attached_unix_micros.map(time),
            until: span.until_unix_micros.map(time),
            node: span.node,
            pod: given(span.pod),
            claim: claim(&span.claim_namespace, span.claim_name),
            volume: span.volume,
            driver: span.driver,
            failures: span.failures,
            last_error: given(span.last_error),
        }
    }
}

impl From<v1::AttachmentEvent> for Event {
    fn from(event: v1::AttachmentEvent) -> Self {
        use v1::AttachmentKind::{AttachRequested, Attached, DetachRequested, Detached};
        Self {
            time: time(event.time_unix_micros),
            kind: event.kind().as_str_name().trim_start_matches("ATTACHMENT_KIND_").to_lowercase().replace('_', "-"),
            is_routine: matches!(event.kind(), AttachRequested | Attached | DetachRequested | Detached),
            node: event.node,
            pod: given(event.pod),
            claim: claim(&event.claim_namespace, event.claim_name),
            volume: event.volume,
            detail: given(event.error).or(given(event.detail)),
            seen_late: event.seen_late,
        }
    }
}

impl From<v1::CapacitySample> for Sample {
    fn from(sample: v1::CapacitySample) -> Self {
        let free_bytes = (sample.health != Health::Unmeasured.into_str()).then(|| Bytes::new(sample.free_bytes));
        let has_size =
            free_bytes.is_some() && Driver::named(&sample.driver).is_some_and(|driver| driver.rules().reports_sizes);
        let size_bytes = has_size.then(|| Bytes::new(sample.size_bytes));
        Self {
            time: time(sample.time_unix_micros),
            node: sample.node,
            pool: sample.pool_name,
            pool_id: sample.pool_id,
            size_bytes,
            used_bytes: size_bytes.zip(free_bytes).map(|(size, free)| size - free),
            free_bytes,
            health: sample.health,
            cordoned: sample.cordoned,
            removed: sample.removed,
        }
    }
}

fn time(unix_micros: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_micros).unwrap_or_default()
}

fn given(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn claim(namespace: &str, name: String) -> Option<String> {
    given(name).map(|name| format!("{namespace}/{name}"))
}
