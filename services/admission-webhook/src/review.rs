//! The few fields of an AdmissionReview that matter here. A pod is never encoded again, so it loses nothing.

use k8s_openapi::{ByteString, api::core::v1::PersistentVolumeClaim};
use kube::api::ObjectMeta;
use serde::Deserialize;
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    operation: String,
    kind: Kind,
    namespace: Option<String>,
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
        let uid = serde_json::from_slice(body).map(|review: Envelope<Identity>| review.request.uid);
        let pod = new_pod(body).map_err(|error| {
            warn!(%error, "let an unreadable review pass");
            Outcome::Unreadable
        });
        Self { uid: uid.unwrap_or_default(), pod: pod.and_then(|pod| pod.ok_or(Outcome::NotANewPod)) }
    }

    /// It always allows.
    pub fn answer(&self, scheduler: Option<&str>) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if let Some(scheduler) = scheduler {
            let patch = json!([{"op": "add", "path": "/spec/schedulerName", "value": scheduler}]);
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

fn new_pod(body: &[u8]) -> serde_json::Result<Option<Pod>> {
    let Envelope::<Request<'_>> { request } = serde_json::from_slice(body)?;
    if request.operation != "CREATE" || !request.kind.group.is_empty() || request.kind.kind != "Pod" {
        return Ok(None);
    }
    let mut pod: Pod = serde_json::from_str(request.object.map_or("null", RawValue::get))?;
    // A controller's pod may not name its namespace yet.
    pod.metadata.namespace = request.namespace;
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
