//! Writes that fail if the object has changed since it was read.

use std::fmt::Debug;

use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What kube asks of a kind that is read and written.
pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Object for K {}

pub async fn set_finalizer<K: Object>(api: &Api<K>, object: &K, name: &str, is_wanted: bool) -> kube::Result<K> {
    save_finalizers(api, object, &berth_k8s::with_finalizer(object.meta(), name, is_wanted)).await
}

pub async fn save_finalizers<K: Object>(api: &Api<K>, object: &K, finalizers: &[String]) -> kube::Result<K> {
    patch_unchanged(api, object, json!({"metadata": {"finalizers": finalizers}})).await
}

/// A merge patch.
pub async fn patch_unchanged<K: Object>(api: &Api<K>, object: &K, mut patch: Value) -> kube::Result<K> {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    api.patch(&object.name_any(), &Default::default(), &Patch::Merge(patch)).await
}

pub fn if_unchanged(uid: Option<String>, resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version })
}

/// Whether another writer came first.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

/// Whether a write failed only because the object has changed, come or gone, which a watch is about to show.
pub fn is_overtaken(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}
