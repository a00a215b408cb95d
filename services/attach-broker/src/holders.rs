//! Local volumes have no VolumeAttachment, so their history is told from the pods that hold them. No I/O.

use std::collections::{BTreeSet, HashMap};

use berth_history::OpenAttachment;
use berth_model::ObjectRef;
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use k8s_openapi::jiff::Timestamp;

use crate::{
    occurrence::Occurrence,
    tracker::Tracker,
    view::{PodFacts, View},
};

#[derive(Default)]
pub struct Holders {
    pub tracker: Tracker,
    holds_by_pod: HashMap<ObjectRef, BTreeSet<String>>,
}

pub fn hold_uid(pod: &PodFacts, volume: &str) -> String {
    format!("{}/{volume}", pod.uid)
}

impl Holders {
    pub fn recalling(open: Vec<OpenAttachment>) -> Self {
        Self { tracker: Tracker::recalling(open), ..Self::default() }
    }

    pub fn review(&mut self, view: &View, at: &ObjectRef, now: Timestamp) -> Vec<AttachmentEvent> {
        let holder = view.pods.get(at).filter(|pod| !pod.has_ended).and_then(|pod| Some((pod, pod.node.as_ref()?)));
        let Some((pod, node)) = holder else {
            let holds = self.holds_by_pod.remove(at).unwrap_or_default();
            return holds.iter().filter_map(|hold| self.tracker.deleted(hold, now)).collect();
        };
        let mut events = Vec::new();
        for claim in &pod.claims {
            let Some(volume) = view.volume_of(claim) else { continue };
            let uid = hold_uid(pod, volume.name.as_str());
            let stages = [
                (AttachmentKind::AttachRequested, pod.scheduled),
                (AttachmentKind::Attached, pod.mounted),
                (AttachmentKind::DetachRequested, pod.deleted),
            ];
            let reached = stages.into_iter().filter(|(_, time)| time.is_some());
            let occurrences = reached.map(|(kind, time)| Occurrence::once(&uid, kind, time)).collect();
            let subject = AttachmentEvent {
                attachment_uid: uid.clone(),
                driver: volume.driver.clone(),
                volume: volume.name.to_string(),
                claim_namespace: claim.namespace.to_string(),
                claim_name: claim.name.to_string(),
                node: node.to_string(),
                pod: at.name.to_string(),
                ..AttachmentEvent::default()
            };
            events.extend(self.tracker.observe(subject, occurrences, now));
            self.holds_by_pod.entry(at.clone()).or_default().insert(uid);
        }
        events
    }
}
