//! Volumes that begin as a copy of another: clones, restores, and snapshots themselves.

use berth_model::{Bytes, VolumeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a new local volume is filled from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalSource {
    /// A LocalVolume on any node, which may be a snapshot.
    #[schemars(with = "String")]
    pub volume: VolumeName,
    /// Pods get the data as a raw device.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub block: bool,
    /// The filesystem to make, should the source be a directory and the copy a device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
}

/// What is known of a local snapshot. It goes with the snapshot to another node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSpec {
    /// The volume that it is of, which may be gone. Empty for a snapshot that was found on a disk.
    #[schemars(with = "String")]
    pub of: VolumeName,
    /// That volume's size.
    #[schemars(with = "i64")]
    pub bytes: Bytes,
    /// That volume's StorageClass, to whose pools the snapshot keeps if it cannot lie beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The VolumeSnapshotContent that asked for it. Others may have its handle since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// When it was first whole, in nanoseconds since 1970. It holds no later write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<i64>,
}

/// What a new RBD image is filled from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageSource {
    pub pool: String,
    pub image: String,
    /// Without it, the image as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}
