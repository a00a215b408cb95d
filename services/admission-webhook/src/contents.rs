//! Gives a new VolumeSnapshotContent of Berth's its finalizer.
//!
//! To expire a backup, Velero makes a content with only the snapshot's handle, and deletes it a moment later. It is
//! bound to nothing, so the snapshot-controller adds no finalizer, and the provisioner might never see it.

use berth_model::{Driver, keys};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::review::{self, Operation};

#[derive(Deserialize)]
struct Content {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    driver: String,
}

/// It always allows.
pub fn review(body: &[u8]) -> Value {
    let content = Operation::read(body).and_then(|operation| operation.object::<Content>()).ok();
    let patch = content.filter(|content| Driver::of(&content.spec.driver).rules().is_own).map(|content| {
        let finalizers = berth_k8s::with_finalizer(&content.metadata, keys::CONTENT_FINALIZER, true);
        json!([{"op": "add", "path": "/metadata/finalizers", "value": finalizers}])
    });
    review::allow_with(&review::uid(body), patch)
}
