//! The API server and Ceph, as far as one volume sees them.

use std::collections::{BTreeMap, BTreeSet};

use berth_ceph::BlocklistEntry;
use berth_crds::{AccessMode, ClientAddress, NetworkVolume};
use berth_model::Driver;
use k8s_openapi::{
    api::{
        core::v1::PersistentVolume,
        storage::v1::{VolumeAttachment, VolumeError},
    },
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use serde_json::{from_value, json};

use crate::rbd::decide::Report;

/// A safeguard to take out, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NoBlocklist,
    UnconditionalRecord,
    UnconditionalGrant,
    TrustsAnyEntry,
    AnyBrokerRemoves,
}

pub struct World {
    pub flaw: Option<Flaw>,
    pub volume: NetworkVolume,
    pub persistent: PersistentVolume,
    /// By name, which is that of the node.
    pub attachments: BTreeMap<String, VolumeAttachment>,
    pub blocklist: BTreeSet<ClientAddress>,
    /// The entries that another client made first, and when they end.
    pub lapsing: BTreeMap<ClientAddress, Timestamp>,
    pub removals: usize,
    pub ever_fenced: BTreeSet<ClientAddress>,
    pub lifts: usize,
    serial: u32,
}

impl World {
    pub fn new(flaw: Option<Flaw>) -> Self {
        let volume = json!({
            "metadata": {"name": "pv"},
            "spec": {"pool": "pool", "bytes": 1, "intent": "Keep"},
            "status": {"phase": "Ready"},
        });
        let csi = json!({"driver": Driver::Rbd.name(), "volumeHandle": "pv"});
        Self {
            flaw,
            volume: from_value(volume).unwrap(),
            persistent: from_value(json!({"metadata": {"name": "pv"}, "spec": {"csi": csi}})).unwrap(),
            attachments: BTreeMap::new(),
            blocklist: BTreeSet::new(),
            lapsing: BTreeMap::new(),
            removals: 0,
            ever_fenced: BTreeSet::new(),
            lifts: 0,
            serial: 0,
        }
    }

    pub fn unique(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    /// A client that breaks the lock of one that is due to be fenced, as a resize does.
    pub fn break_lock(&mut self) {
        let Some(client) = self.volume.access().due_fence().map(|fence| fence.client) else { return };
        if self.blocklist.insert(client) {
            self.serial += 1;
            self.lapsing.insert(client, Timestamp::from_second(self.serial.into()).unwrap());
        }
    }

    pub fn lapse(&mut self) {
        self.blocklist.retain(|client| self.lapsing.remove(client).is_none());
    }

    /// Ceph keeps an entry that it has.
    pub fn add_entry(&mut self, client: ClientAddress) -> BlocklistEntry {
        self.blocklist.insert(client);
        match self.lapsing.get(&client) {
            Some(_) if self.flaw == Some(Flaw::TrustsAnyEntry) => {}
            Some(until) => return BlocklistEntry::Lapsing(*until),
            None if self.flaw == Some(Flaw::AnyBrokerRemoves) => {}
            None => drop(self.ever_fenced.insert(client)),
        }
        BlocklistEntry::Lasting
    }

    pub fn remove_entry(&mut self, client: ClientAddress) -> bool {
        self.lapsing.remove(&client);
        self.blocklist.remove(&client)
    }

    pub fn set_mode(&mut self, mode: AccessMode) {
        let mode = if mode == AccessMode::ReadOnly { "ReadOnlyMany" } else { "ReadWriteOnce" };
        self.persistent.spec.get_or_insert_default().access_modes = Some(vec![mode.into()]);
        self.persistent.metadata.resource_version = Some(self.unique());
    }

    pub fn attach(&mut self, node: &str) {
        let mut attachment = VolumeAttachment::default();
        (attachment.metadata.name, attachment.metadata.uid) = (Some(node.into()), Some(self.unique()));
        attachment.metadata.resource_version = Some(self.unique());
        (attachment.spec.attacher, attachment.spec.node_name) = (Driver::Rbd.name().into(), node.into());
        self.attachments.entry(node.into()).or_insert(attachment);
    }

    pub fn detach(&mut self, node: &str) {
        if let Some(mut attachment) = self.attachments.get(node).cloned() {
            attachment.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
            self.save_attachment(attachment);
        }
    }

    pub fn save_volume(&mut self, volume: NetworkVolume) -> bool {
        let version = self.unique();
        replace(&mut self.volume, volume, version)
    }

    pub fn save_persistent(&mut self, persistent: PersistentVolume) {
        let version = self.unique();
        replace(&mut self.persistent, persistent, version);
    }

    pub fn save_attachment(&mut self, attachment: VolumeAttachment) {
        let version = self.unique();
        if let Some(stored) = self.attachments.get_mut(&attachment.name_any()) {
            replace(stored, attachment, version);
        }
        self.attachments.retain(|_, it| it.metadata.deletion_timestamp.is_none() || !it.finalizers().is_empty());
    }

    pub fn report(&mut self, mut attachment: VolumeAttachment, report: Report) {
        let status = attachment.status.get_or_insert_default();
        let error = |message| Some(VolumeError { message: Some(message), ..VolumeError::default() });
        match report {
            Report::Attached => (status.attached, status.attach_error) = (true, None),
            Report::AttachFailed(message) => (status.attached, status.attach_error) = (false, error(message)),
            Report::DetachFailed(message) => status.detach_error = error(message),
        }
        self.save_attachment(attachment);
    }
}

fn replace<K: Resource>(stored: &mut K, mut new: K, version: String) -> bool {
    let is_current = stored.resource_version() == new.resource_version();
    if is_current {
        new.meta_mut().resource_version = Some(version);
        *stored = new;
    }
    is_current
}
