//! What Berth reads and writes of the `snapshot.storage.k8s.io` API.

use std::time::SystemTime;

use berth_model::{Bytes, Driver, ObjectRef, VolumeName, keys};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
const GROUP_HANDLE: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";
pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";
/// No volume can have a name that begins so, and so contents can share the volumes' queue.
const KEY: &str = "content/";

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshot", namespaced)]
#[kube(status = "SnapshotStatus", schema = "disabled")]
pub struct SnapshotSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    pub bound_volume_snapshot_content_name: Option<String>,
    pub ready_to_use: Option<bool>,
}

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshotContent", root = "Content")]
#[kube(status = "Status", schema = "disabled", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct ContentSpec {
    pub driver: String,
    pub deletion_policy: String,
    pub source: ContentSource,
    pub source_volume_mode: Option<String>,
    pub volume_snapshot_ref: SnapshotReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentSource {
    pub volume_handle: Option<String>,
    pub snapshot_handle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotReference {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// As a merge patch, what is `None` is removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub snapshot_handle: Option<String>,
    pub ready_to_use: Option<bool>,
    pub restore_size: Option<Bytes>,
    /// In nanoseconds since 1970.
    pub creation_time: Option<i64>,
    pub error: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: Option<String>,
    pub time: Option<Time>,
}

pub fn nanoseconds_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}

/// Under which a content is looked at.
pub fn key(content: &str) -> VolumeName {
    format!("{KEY}{content}").into()
}

pub fn content_of(key: &VolumeName) -> Option<&str> {
    key.as_str().strip_prefix(KEY)
}

impl Content {
    /// `None` for another driver's.
    pub fn driver(&self) -> Option<Driver> {
        Driver::named(&self.spec.driver).filter(|driver| driver.rules().is_own)
    }

    pub fn snapshot(&self) -> ObjectRef {
        ObjectRef::new(&self.spec.volume_snapshot_ref.namespace, &self.spec.volume_snapshot_ref.name)
    }

    /// That of a snapshot that has been taken.
    pub fn handle(&self) -> Option<&str> {
        let reported = self.status.as_ref().and_then(|status| status.snapshot_handle.as_deref());
        self.spec.source.snapshot_handle.as_deref().or(reported).map(str::trim)
    }

    /// The name that its snapshot gets, by which a retry finds it.
    pub fn new_name(&self) -> VolumeName {
        VolumeName::for_snapshot(&self.spec.volume_snapshot_ref.uid)
    }

    /// For the local driver, also before the snapshot is taken.
    pub fn local_handle(&self) -> VolumeName {
        self.handle().map_or_else(|| self.new_name(), VolumeName::from)
    }

    /// The volume of which a snapshot is yet to be taken. One that was taken and is lost is never taken again.
    pub fn due_source(&self) -> Option<VolumeName> {
        let is_due = self.handle().is_none() && !self.annotations().contains_key(GROUP_HANDLE);
        self.spec.source.volume_handle.as_deref().filter(|_| is_due).map(VolumeName::from)
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    pub fn is_guarded(&self) -> bool {
        berth_k8s::has_finalizer(&self.metadata, keys::CONTENT_FINALIZER)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// One that is bound waits until the snapshot-controller says that its VolumeSnapshot is going too.
    pub fn may_go(&self) -> bool {
        let is_unbound = self.spec.source.snapshot_handle.is_some() && self.spec.volume_snapshot_ref.uid.is_empty();
        self.is_deleting() && self.is_guarded() && (is_unbound || self.annotations().contains_key(BEING_DELETED))
    }

    pub fn erases(&self) -> bool {
        self.spec.deletion_policy == "Delete"
    }

    /// `None` if its status says so already.
    pub fn as_ready(&self, handle: String, size: Bytes, taken_at: i64) -> Option<Status> {
        (!self.is_ready() || self.failure().is_some()).then_some(Status {
            snapshot_handle: Some(handle),
            ready_to_use: Some(true),
            restore_size: Some(size),
            creation_time: self.status.as_ref().and_then(|status| status.creation_time).or(Some(taken_at)),
            error: None,
        })
    }

    /// Likewise.
    pub fn as_failed(&self, message: String) -> Option<Status> {
        (self.failure() != Some(&message)).then(|| Status {
            ready_to_use: Some(false),
            error: Some(Failure { message: Some(message), time: Some(Time(Timestamp::now())) }),
            ..self.status.clone().unwrap_or_default()
        })
    }

    pub fn failure(&self) -> Option<&str> {
        self.status.as_ref()?.error.as_ref()?.message.as_deref()
    }
}
