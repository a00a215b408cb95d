//! Kubernetes Events. They are advice for people, so no work ever waits for one.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::Hash,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};
use tokio::sync::mpsc;
use tracing::{debug, warn};

/// Events expire, so a warning that still holds is given again.
pub const REPEAT_WARNINGS: Duration = Duration::from_secs(300);
const QUEUE_LENGTH: usize = 1024;
/// Each takes about 6 KiB, and most never come again. The repeat of a forgotten one becomes an Event of its own.
const REMEMBERED_NOTES: usize = 32;
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Events(mpsc::Sender<(Event, ObjectReference)>);

impl Events {
    /// The handle, and the task that publishes what it is given.
    pub(crate) fn new(client: Client, service: &str) -> (Self, impl Future<Output = anyhow::Result<()>> + use<>) {
        let reporter = format!("berth.storage/{service}");
        let (sender, mut queue) = mpsc::channel::<(Event, ObjectReference)>(QUEUE_LENGTH);
        let publish = async move {
            // A recorder takes an Event with a new note for a repeat, and drops the note. So each note has its own.
            let mut recorders = HashMap::new();
            while let Some((event, object)) = queue.recv().await {
                if recorders.len() >= REMEMBERED_NOTES {
                    recorders.clear();
                }
                let new = || Recorder::new(client.clone(), reporter.as_str().into());
                let recorder = recorders.entry(event.note.clone()).or_insert_with(new);
                if let Err(error) = recorder.publish(&event, &object).await {
                    warn!(%error, reason = event.reason, object = object.name, "cannot publish an Event");
                }
            }
            Ok(())
        };
        (Self(sender), publish)
    }

    /// `reason` is one word in UpperCamelCase.
    pub fn normal(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: impl Display) {
        self.publish(EventType::Normal, object.object_ref(&()), reason, note.to_string());
    }

    /// `reason` is one word in UpperCamelCase.
    pub fn warning(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: impl Display) {
        self.publish(EventType::Warning, object.object_ref(&()), reason, note.to_string());
    }

    fn publish(&self, type_: EventType, object: ObjectReference, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let event = Event { type_, reason: reason.into(), note: Some(note), action: reason.into(), secondary: None };
        if self.0.try_send((event, object)).is_err() {
            debug!(reason, "dropped an Event: too many are waiting");
        }
    }
}

/// The warning last given about each subject, and when to give it again.
pub struct Reminders<K>(HashMap<K, (String, Instant)>);

impl<K> Default for Reminders<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Reminders<K> {
    /// Whether the note is new, or old enough to repeat. It then counts as given.
    pub fn is_due(&mut self, subject: K, note: &str, now: Instant) -> bool {
        if self.0.get(&subject).is_some_and(|(said, again)| said == note && now < *again) {
            return false;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, (_, again)| now < *again);
        }
        self.0.insert(subject, (note.into(), now + REPEAT_WARNINGS));
        true
    }

    pub fn forget(&mut self, subject: &K) {
        self.0.remove(subject);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_due_when_it_is_new_or_changed_or_old_and_old_ones_do_not_pile_up() {
        let (mut reminders, now) = (Reminders::default(), Instant::now());
        assert_eq!(["a", "a", "b"].map(|note| reminders.is_due(0, note, now)), [true, false, true]);
        assert!(reminders.is_due(0, "b", now + REPEAT_WARNINGS));
        assert!((1..1000).all(|subject| reminders.is_due(subject, "", now + REPEAT_WARNINGS * subject)));
        assert!(reminders.0.len() < 10);
    }
}
