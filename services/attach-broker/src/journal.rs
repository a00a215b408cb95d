//! How the broker's controllers put what they did into history.

use berth_model::Driver;
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Never waits. Entries with one id are stored once, so a step that is repeated may write its entry again.
#[derive(Clone)]
pub struct Journal(UnboundedSender<AttachmentEvent>);

impl Journal {
    pub fn new() -> (Self, UnboundedReceiver<AttachmentEvent>) {
        let (sender, entries) = unbounded_channel();
        (Self(sender), entries)
    }

    pub fn write(&self, entry: AttachmentEvent) {
        // The receiver goes only at shutdown.
        self.0.send(entry).ok();
    }

    pub fn fenced(&self, volume: &str, node: &str, client_address: &str) {
        self.write(about_client(AttachmentKind::Fenced, volume, node, client_address));
    }

    pub fn unfenced(&self, volume: &str, node: &str, client_address: &str) {
        self.write(about_client(AttachmentKind::Unfenced, volume, node, client_address));
    }
}

/// An address has a nonce, so it names one mapping, which is fenced at most once.
fn about_client(kind: AttachmentKind, volume: &str, node: &str, address: &str) -> AttachmentEvent {
    AttachmentEvent {
        id: format!("{volume}/{}/{address}", kind.as_str()),
        kind: kind.into(),
        time_unix_micros: Timestamp::now().as_microsecond(),
        driver: Driver::Rbd.name().into(),
        volume: volume.into(),
        node: node.into(),
        detail: address.into(),
        ..AttachmentEvent::default()
    }
}
