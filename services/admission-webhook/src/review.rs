//! The few fields of an AdmissionReview that matter here. A pod is never encoded again, so it loses nothing.

use k8s_openapi::{ByteString, api::core::v1::PersistentVolumeClaim};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tracing::warn;

use crate::rules::Outcome;

pub struct Review {
    pub uid: String,
    /// The pod that is being created, or why there is none.
    pub pod: Result<Pod, Outcome>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    request: T,
}

#[derive(Deserialize)]
struct Identity {
    uid: String,
}

/// What the API server is asked to do.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation<'a> {
    operation: String,
    kind: Kind,
    pub namespace: Option<String>,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Kind {
    group: String,
    kind: String,
}

#[derive(Deserialize)]
pub struct Pod {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub scheduler_name: Option<String>,
    pub node_name: Option<String>,
    pub volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub persistent_volume_claim: Option<NamedClaim>,
    pub ephemeral: Option<Ephemeral>,
    pub csi: Option<Csi>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedClaim {
    pub claim_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ephemeral {
    pub volume_claim_template: PersistentVolumeClaim,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Csi {
    pub driver: String,
}

impl Review {
    pub fn read(body: &[u8]) -> Self {
        let pod = new_pod(body).map_err(|error| {
            warn!(%error, "let an unreadable review pass");
            Outcome::Unreadable
        });
        Self { uid: uid(body), pod: pod.and_then(|pod| pod.ok_or(Outcome::NotANewPod)) }
    }

    /// It always allows.
    pub fn answer(&self, scheduler: Option<&str>) -> Value {
        allow_with(&self.uid, scheduler.map(|it| json!([{"op": "add", "path": "/spec/schedulerName", "value": it}])))
    }
}

impl<'a> Operation<'a> {
    pub fn read(body: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).map(|review: Envelope<Self>| review.request)
    }

    /// `kind` is of the core group.
    pub fn is(&self, operation: &str, kind: &str) -> bool {
        self.operation == operation && self.kind.group.is_empty() && self.kind.kind == kind
    }

    pub fn object<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        serde_json::from_str(self.object.map_or("null", RawValue::get))
    }
}

pub fn uid(body: &[u8]) -> String {
    serde_json::from_slice(body).map(|review: Envelope<Identity>| review.request.uid).unwrap_or_default()
}

pub fn allow(uid: &str) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": uid, "allowed": true}})
}

pub fn allow_with(uid: &str, patch: Option<Value>) -> Value {
    let mut answer = allow(uid);
    if let Some(patch) = patch {
        answer["response"]["patchType"] = json!("JSONPatch");
        answer["response"]["patch"] = json!(ByteString(patch.to_string().into_bytes()));
    }
    answer
}

/// As a conflict, since the same request may pass later.
pub fn refuse(uid: &str, message: &str) -> Value {
    let mut answer = allow(uid);
    answer["response"]["allowed"] = json!(false);
    answer["response"]["status"] = json!({"code": 409, "reason": "Conflict", "message": message});
    answer
}

fn new_pod(body: &[u8]) -> serde_json::Result<Option<Pod>> {
    let operation = Operation::read(body)?;
    if !operation.is("CREATE", "Pod") {
        return Ok(None);
    }
    let mut pod: Pod = operation.object()?;
    // A controller's pod may not name its namespace yet.
    pod.metadata.namespace = operation.namespace;
    Ok(Some(pod))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(operation: &str, object: Value) -> Review {
        let kind = json!({"group": "", "kind": "Pod"});
        let request = json!({"uid": "7", "operation": operation, "kind": kind, "namespace": "shop", "object": object});
        Review::read(json!({"request": request}).to_string().as_bytes())
    }

    #[test]
    fn the_patch_has_one_field_whatever_the_pod_has() {
        let review = read("CREATE", json!({"spec": {"future": 1, "volumes": [{"name": "a", "hologram": {}}]}}));
        assert_eq!(review.pod.as_ref().ok().unwrap().metadata.namespace.as_deref(), Some("shop"));
        let patch: ByteString = serde_json::from_value(review.answer(Some("b"))["response"]["patch"].take()).unwrap();
        let patch: Value = serde_json::from_slice(&patch.0).unwrap();
        assert_eq!(patch, json!([{"op": "add", "path": "/spec/schedulerName", "value": "b"}]));
    }

    #[test]
    fn anything_else_is_allowed_under_its_uid() {
        let broken = read("CREATE", json!({"spec": {"volumes": 3}}));
        assert_eq!(broken.answer(None)["response"], json!({"uid": "7", "allowed": true}));
        assert_eq!(broken.pod.err(), Some(Outcome::Unreadable));
        assert_eq!(read("UPDATE", json!({"spec": {}})).pod.err(), Some(Outcome::NotANewPod));
    }
}
