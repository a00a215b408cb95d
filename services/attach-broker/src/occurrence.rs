//! What a VolumeAttachment says has happened to it.

use berth_proto::v1::AttachmentKind;
use k8s_openapi::{
    api::storage::v1::{VolumeAttachment, VolumeError},
    jiff::Timestamp,
};
use sha2::{Digest, Sha256};

/// Keeps an event far below the payload limit of NATS, whatever a driver writes.
const MAX_ERROR_BYTES: usize = 4096;

pub struct Occurrence {
    /// The same for every observer, at any time.
    pub id: String,
    pub kind: AttachmentKind,
    /// When the object says that it happened, in whole seconds.
    pub stated_time: Option<Timestamp>,
    pub error: String,
}

impl Occurrence {
    /// Something that happens at most once to an attachment.
    pub fn once(uid: &str, kind: AttachmentKind, stated_time: Option<Timestamp>) -> Self {
        Self { id: format!("{uid}/{}", kind.as_str()), kind, stated_time, error: String::new() }
    }

    fn failure(uid: &str, kind: AttachmentKind, error: &VolumeError) -> Self {
        let stated_time = error.time.as_ref().map(|time| time.0);
        let message = error.message.as_deref().unwrap_or_default();
        let digest: String = Sha256::digest(message).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        let id = format!("{uid}/{}/{}-{digest}", kind.as_str(), stated_time.map_or(0, Timestamp::as_second));
        // Postgres text cannot hold NUL.
        let error = message[..message.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "\u{fffd}");
        Self { id, kind, stated_time, error }
    }
}

/// In the order in which they happen. The detach is not among them: it is the object's deletion.
pub fn occurrences(attachment: &VolumeAttachment) -> Vec<Occurrence> {
    let metadata = &attachment.metadata;
    let uid = metadata.uid.as_deref().unwrap_or_default();
    let status = attachment.status.clone().unwrap_or_default();
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
    let deleted = metadata.deletion_timestamp.as_ref().map(|time| time.0);
    // No field says when the volume was attached, but it was by the last write of the status, and before any deletion.
    let status_writers =
        metadata.managed_fields.iter().flatten().filter(|by| by.subresource.as_deref() == Some("status"));
    let status_written = status_writers.filter_map(|by| Some(by.time.as_ref()?.0)).max();
    let attached = status_written.into_iter().chain(deleted).min();
    [
        Some(Occurrence::once(uid, AttachmentKind::AttachRequested, created)),
        status.attach_error.map(|error| Occurrence::failure(uid, AttachmentKind::AttachFailed, &error)),
        status.attached.then(|| Occurrence::once(uid, AttachmentKind::Attached, attached)),
        deleted.map(|_| Occurrence::once(uid, AttachmentKind::DetachRequested, deleted)),
        status.detach_error.map(|error| Occurrence::failure(uid, AttachmentKind::DetachFailed, &error)),
    ]
    .into_iter()
    .flatten()
    .collect()
}
