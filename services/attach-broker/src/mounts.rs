//! Local volumes have no VolumeAttachment, so their history is told from the pods that mount them. No I/O.

use std::collections::{BTreeSet, HashMap};

use berth_history::OpenAttachment;
use berth_model::ObjectRef;
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::{Cluster, PodFacts},
    occurrence::Occurrence,
    tracker::Tracker,
};

#[derive(Default)]
pub struct Mounts {
    pub tracker: Tracker,
    mounts_by_pod: HashMap<ObjectRef, BTreeSet<String>>,
}

pub fn mount_uid(pod: &PodFacts, volume: &str) -> String {
    format!("{}/{volume}", pod.uid)
}

impl Mounts {
    pub fn recalling(open: Vec<OpenAttachment>) -> Self {
        Self { tracker: Tracker::recalling(open), ..Self::default() }
    }

    pub fn review(&mut self, cluster: &Cluster, at: &ObjectRef, now: Timestamp) -> Vec<AttachmentEvent> {
        let user = cluster.pods.get(at).filter(|pod| !pod.has_ended).and_then(|pod| Some((pod, pod.node.as_ref()?)));
        let Some((pod, node)) = user else {
            let mounts = self.mounts_by_pod.remove(at).unwrap_or_default();
            return mounts.iter().filter_map(|mount| self.tracker.deleted(mount, now)).collect();
        };
        let mut events = Vec::new();
        for claim in &pod.claims {
            let Some(volume) = cluster.volume_of(claim) else { continue };
            let uid = mount_uid(pod, volume.name.as_str());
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
            self.mounts_by_pod.entry(at.clone()).or_default().insert(uid);
        }
        events
    }
}
