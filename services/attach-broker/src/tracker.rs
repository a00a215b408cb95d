//! Turns the states of attachments into events, each once. No I/O.

use std::collections::HashMap;

use berth_history::OpenAttachment;
use berth_model::ObjectRef;
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use k8s_openapi::{
    api::storage::v1::VolumeAttachment,
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;

use crate::{
    backlog::Unfinished,
    occurrence::{Occurrence, occurrences},
};

/// Objects state whole seconds, so the broker's own clock is the better one for anything this recent.
const PROMPT: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Tracker {
    by_name: HashMap<String, Tracked>,
    /// By UID: what history had open at the start, until the first list has shown it or ended.
    recalled: HashMap<String, OpenAttachment>,
    has_listed: bool,
}

#[derive(Default)]
struct Tracked {
    /// The fields that all of its events share.
    subject: AttachmentEvent,
    announced: Vec<String>,
    unfinished: Option<Unfinished>,
    /// Known only for requests that were seen as they happened.
    attach_requested: Option<Timestamp>,
    detach_requested: Option<Timestamp>,
}

impl Tracker {
    /// A tracker that does not announce again what history has already.
    pub fn recalling(open: Vec<OpenAttachment>) -> Self {
        let recalled = open.into_iter().map(|open| (open.subject.attachment_uid.clone(), open)).collect();
        Self { recalled, ..Self::default() }
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Each with its driver.
    pub fn unfinished(&self) -> impl Iterator<Item = (&str, Unfinished)> {
        self.by_name.values().filter_map(|tracked| Some((tracked.subject.driver.as_str(), tracked.unfinished?)))
    }

    pub fn applied(
        &mut self,
        object: &VolumeAttachment,
        claim: Option<ObjectRef>,
        now: Timestamp,
    ) -> Vec<AttachmentEvent> {
        let mut subject = subject(object);
        if let Some(claim) = claim {
            (subject.claim_namespace, subject.claim_name) = (claim.namespace.to_string(), claim.name.to_string());
        }
        self.observe(subject, occurrences(object), now)
    }

    pub fn observe(
        &mut self,
        subject: AttachmentEvent,
        occurrences: Vec<Occurrence>,
        now: Timestamp,
    ) -> Vec<AttachmentEvent> {
        let tracked = self.by_name.entry(name(&subject).into()).or_insert_with(|| {
            match self.recalled.remove(&subject.attachment_uid) {
                Some(open) => Tracked { subject: open.subject, announced: open.event_ids, ..Tracked::default() },
                None => Tracked { subject: subject.clone(), ..Tracked::default() },
            }
        });
        if tracked.subject.claim_name.is_empty() {
            (tracked.subject.claim_namespace, tracked.subject.claim_name) =
                (subject.claim_namespace, subject.claim_name);
        }
        tracked.unfinished = Unfinished::among(&occurrences);
        let ids = occurrences.iter().map(|occurrence| occurrence.id.clone()).collect();
        let announced = std::mem::replace(&mut tracked.announced, ids);
        let new = occurrences.into_iter().filter(|occurrence| !announced.contains(&occurrence.id));
        new.map(|occurrence| tracked.event(occurrence, now, self.has_listed)).collect()
    }

    pub fn deleted(&mut self, name: &str, now: Timestamp) -> Option<AttachmentEvent> {
        Some(self.by_name.remove(name)?.detach(now, self.has_listed))
    }

    /// The detaches that happened while no broker ran. History was read before the list, so these are certain.
    pub fn synced(&mut self, now: Timestamp) -> Vec<AttachmentEvent> {
        self.has_listed = true;
        let recalled = std::mem::take(&mut self.recalled);
        recalled.into_values().filter_map(|open| self.missed_detach(open.subject, now)).collect()
    }

    /// The detach of an attachment that history has open, unless the watch still shows it.
    pub fn missed_detach(&self, subject: AttachmentEvent, now: Timestamp) -> Option<AttachmentEvent> {
        let shown = self.by_name.get(name(&subject)).map(|tracked| &tracked.subject.attachment_uid);
        (shown != Some(&subject.attachment_uid)).then(|| Tracked { subject, ..Tracked::default() }.detach(now, false))
    }
}

impl Tracked {
    fn detach(mut self, now: Timestamp, is_watching: bool) -> AttachmentEvent {
        self.event(Occurrence::once(&self.subject.attachment_uid, AttachmentKind::Detached, None), now, is_watching)
    }

    fn event(&mut self, occurrence: Occurrence, now: Timestamp, is_watching: bool) -> AttachmentEvent {
        let Occurrence { id, kind, stated_time, error } = occurrence;
        let is_prompt = is_watching && stated_time.is_none_or(|stated| now.duration_since(stated) < PROMPT);
        let seen = is_prompt.then_some(now);
        let requested = match kind {
            AttachmentKind::AttachRequested => {
                self.attach_requested = seen;
                None
            }
            AttachmentKind::DetachRequested => {
                self.detach_requested = seen;
                None
            }
            AttachmentKind::Attached | AttachmentKind::AttachFailed => self.attach_requested,
            AttachmentKind::Detached | AttachmentKind::DetachFailed => self.detach_requested,
            _ => None,
        };
        let duration = seen.zip(requested).map(|(seen, requested)| seen.duration_since(requested));
        AttachmentEvent {
            id,
            kind: kind.into(),
            time_unix_micros: seen.or(stated_time).unwrap_or(now).as_microsecond(),
            seen_late: !is_prompt,
            duration_micros: duration.and_then(|duration| duration.as_micros().try_into().ok()),
            error,
            ..self.subject.clone()
        }
    }
}

/// A pod's mount of a local volume has no object, so its UID serves as its name.
fn name(subject: &AttachmentEvent) -> &str {
    if subject.attachment.is_empty() { &subject.attachment_uid } else { &subject.attachment }
}

fn subject(object: &VolumeAttachment) -> AttachmentEvent {
    AttachmentEvent {
        attachment: object.name_any(),
        attachment_uid: object.uid().unwrap_or_default(),
        driver: object.spec.attacher.clone(),
        node: object.spec.node_name.clone(),
        volume: object.spec.source.persistent_volume_name.clone().unwrap_or_default(),
        ..AttachmentEvent::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Created at second 100; its status was last written at second `written`.
    fn object(uid: &str, status: Value, written: i64, deleted: Option<i64>) -> VolumeAttachment {
        let managed_fields = json!([{ "subresource": "status", "time": at(written) }]);
        serde_json::from_value(json!({
            "metadata": {
                "name": "va", "uid": uid, "managedFields": managed_fields,
                "creationTimestamp": at(100), "deletionTimestamp": deleted.map(at),
            },
            "spec": { "attacher": "disk.example.com", "nodeName": "n", "source": { "persistentVolumeName": "pv" } },
            "status": status,
        }))
        .unwrap()
    }

    fn describe(events: impl IntoIterator<Item = AttachmentEvent>) -> Vec<String> {
        let line = |event: AttachmentEvent| {
            let late = if event.seen_late { "about " } else { "" };
            let took = event.duration_micros.map(|micros| format!(" after {}s", micros / 1_000_000));
            let (kind, second) = (event.kind().as_str(), event.time_unix_micros / 1_000_000);
            format!("{kind} {late}{second}{}", took.unwrap_or_default())
        };
        events.into_iter().map(line).collect()
    }

    fn watching() -> Tracker {
        let mut tracker = Tracker::default();
        tracker.synced(at(0));
        tracker
    }

    #[test]
    fn a_life_is_told_once_with_durations_and_keeps_its_claim() {
        let mut tracker = watching();
        let failed = |key: &str, attached, second| json!({ "attached": attached, key: { "message": "busy", "time": at(second) } });
        let states = [
            (100, json!(null), None),
            (102, failed("attachError", false, 102), None),
            (104, failed("attachError", false, 104), None),
            (107, json!({ "attached": true }), None),
            (200, json!({ "attached": true }), Some(200)),
            (201, failed("detachError", true, 201), Some(200)),
        ];
        let mut events = Vec::new();
        for (second, status, deleted) in states {
            let object = object("u", status, second, deleted);
            let claim = (second == 100).then(|| ObjectRef::new("shop", "data"));
            events.extend(tracker.applied(&object, claim, at(second)));
            assert_eq!(tracker.applied(&object, None, at(second)), []);
        }
        events.extend(tracker.deleted("va", at(203)));
        assert_eq!(tracker.deleted("va", at(204)), None);
        assert!(events.iter().all(|event| event.claim_name == "data"));
        let expected = [
            "attach-requested 100",
            "attach-failed 102 after 2s",
            "attach-failed 104 after 4s",
            "attached 107 after 7s",
            "detach-requested 200",
            "detach-failed 201 after 1s",
            "detached 203 after 3s",
        ];
        assert_eq!(describe(events), expected);
    }

    #[test]
    fn a_late_observer_finds_the_same_ids_and_invents_no_duration() {
        let attached = object("u", json!({ "attached": true }), 101, None);
        let ids = |events: &[AttachmentEvent]| events.iter().map(|event| event.id.clone()).collect::<Vec<_>>();
        let prompt = watching().applied(&attached, None, at(101));
        for (mut tracker, now) in [(Tracker::default(), 102), (watching(), 900)] {
            let late = tracker.applied(&attached, None, at(now));
            assert_eq!(ids(&late), ids(&prompt));
            assert_eq!(describe(late), ["attach-requested about 100", "attached about 101"]);
        }
    }

    #[test]
    fn a_restart_announces_only_what_history_lacks() {
        let open = |uid: &str| OpenAttachment {
            subject: subject(&object(uid, json!(null), 100, None)),
            event_ids: vec![format!("{uid}/attach-requested")],
        };
        let mut tracker = Tracker::recalling(vec![open("replaced"), open("live")]);
        let events = tracker.applied(&object("live", json!({ "attached": true }), 150, None), None, at(300));
        assert_eq!(describe(events), ["attached about 150"]);
        let events = tracker.synced(at(301));
        assert_eq!(events[0].id, "replaced/detached");
        assert_eq!(describe(events), ["detached about 301"]);
        assert_eq!(tracker.missed_detach(open("live").subject, at(302)), None);
    }

    #[test]
    fn any_error_text_fits_nats_and_postgres() {
        let status = json!({ "attached": false, "attachError": { "message": format!("\0{}", "é".repeat(1 << 20)) } });
        let error = &watching().applied(&object("u", status, 100, None), None, at(100))[1].error;
        assert!(error.starts_with("\u{fffd}é") && error.len() < 5000);
    }
}
