//! A bound claim, its PV and its LocalVolume while nothing happens to them. What their key says is left out.

use berth_crds::{ClaimReference, Intent, Layout, LocalVolume, LocalVolumeSpec, LocalVolumeStatus, Phase};
use berth_k8s::pv::PROVISIONER_FINALIZER;
use berth_model::{Bytes, ClassName, Labels, NodeName, ObjectRef, PoolId, PvName, VolumeName};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::shelf::Rests;
use crate::{
    claim::{Claim, Size},
    pv::{Place, Pv},
};

const PV_PROTECTION: &str = "kubernetes.io/pv-protection";
const FINALIZERS: [&[&str]; 3] =
    [&[PROVISIONER_FINALIZER, PV_PROTECTION], &[PV_PROTECTION, PROVISIONER_FINALIZER], &[PV_PROTECTION]];

#[derive(Serialize, Deserialize)]
pub struct ClaimFields {
    at: (String, String),
    resource_version: String,
    class: Option<ClassName>,
    /// If it is not the one that was made for the claim.
    other_pv: Option<PvName>,
    node: Option<NodeName>,
    flags: [bool; 4],
    access_modes: Vec<String>,
    request: Bytes,
    sizes: [Option<Bytes>; 2],
}

impl Rests<VolumeName> for Claim {
    type Fields = ClaimFields;

    fn fields(&self) -> Option<ClaimFields> {
        Some(ClaimFields {
            other_pv: Some(self.bound_to.clone()?).filter(|pv| *pv != self.volume_name().pv()),
            at: (self.at.namespace.to_string(), self.at.name.to_string()),
            resource_version: self.resource_version.clone(),
            class: self.class.clone(),
            node: self.node.clone(),
            flags: [self.is_pinned, self.is_copied, self.delegated, self.block],
            access_modes: self.access_modes.clone(),
            request: self.request.clone().ok()?,
            sizes: [self.size.capacity, self.size.allocated],
        })
    }

    fn from_fields(name: &VolumeName, it: ClaimFields) -> Self {
        let ([is_pinned, is_copied, delegated, block], [capacity, allocated]) = (it.flags, it.sizes);
        Self {
            at: ObjectRef::new(&it.at.0, &it.at.1),
            uid: name.as_str().split_once('-').unwrap_or_default().1.into(),
            resource_version: it.resource_version,
            class: it.class,
            bound_to: Some(it.other_pv.unwrap_or_else(|| name.pv())),
            deleting: false,
            node: it.node,
            is_pinned,
            is_copied,
            selector: None,
            plan: None,
            trace: None,
            delegated,
            access_modes: it.access_modes,
            block,
            source: None,
            request: Ok(it.request),
            size: Size { wanted: Some(it.request), capacity, allocated, stage: None },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PvFields {
    /// If it is not the PV's name.
    handle: Option<VolumeName>,
    uid: String,
    resource_version: String,
    bytes: Bytes,
    place: Option<(NodeName, PoolId)>,
    claim: ClaimReference,
    class: Option<ClassName>,
    flags: [bool; 3],
    /// A position in [`FINALIZERS`].
    finalizers: usize,
}

impl Rests<PvName> for Pv {
    type Fields = PvFields;

    fn fields(&self) -> Option<PvFields> {
        Some(PvFields {
            handle: Some(self.handle.clone()).filter(|handle| handle.as_str() != self.name.as_str()),
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
            bytes: self.provisioned?,
            place: self.place.clone().map(|place| (place.node, place.pool)),
            claim: self.claim.clone()?,
            class: self.class.clone(),
            flags: [self.block, self.released, self.erase_on_release],
            finalizers: FINALIZERS.iter().position(|usual| *usual == self.finalizers)?,
        })
    }

    fn from_fields(name: &PvName, it: PvFields) -> Self {
        let [block, released, erase_on_release] = it.flags;
        Self {
            name: name.clone(),
            handle: it.handle.unwrap_or_else(|| name.volume()),
            uid: it.uid,
            resource_version: it.resource_version,
            provisioned: Some(it.bytes),
            place: it.place.map(|(node, pool)| Place { node, pool, bytes: it.bytes }),
            claim: Some(it.claim),
            class: it.class,
            available: None,
            block,
            released,
            erase_on_release,
            deleting: false,
            finalizers: FINALIZERS[it.finalizers].iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct VolumeFields {
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    annotations: Option<Labels>,
    place: (NodeName, PoolId),
    bytes: (Bytes, Option<Bytes>),
    claim: Option<ClaimReference>,
    together: Vec<VolumeName>,
    layouts: [Option<Layout>; 2],
    size: Option<String>,
    pool_name: Option<String>,
    reason: String,
    message: String,
    /// Of its creation, and of when it became ready.
    seconds: [i64; 2],
}

impl Rests<VolumeName> for LocalVolume {
    type Fields = VolumeFields;

    fn fields(&self) -> Option<VolumeFields> {
        let (spec, status) = (&self.spec, self.status.as_ref().filter(|_| self.is_kept())?);
        Some(VolumeFields {
            uid: self.uid(),
            resource_version: self.resource_version(),
            generation: self.metadata.generation,
            annotations: self.metadata.annotations.clone(),
            place: (spec.node.clone(), spec.pool_id.clone()),
            bytes: (spec.bytes, status.bytes),
            claim: spec.claim.clone(),
            together: spec.together.clone(),
            layouts: [spec.layout, status.layout],
            size: status.size.clone(),
            pool_name: status.pool_name.clone(),
            reason: self.reason().into(),
            message: self.message().into(),
            seconds: [&self.creation_timestamp()?, &status.conditions.first()?.last_transition_time]
                .map(|time| time.0.as_second()),
        })
    }

    fn from_fields(name: &VolumeName, it: VolumeFields) -> Self {
        let [created, since] = it.seconds.map(|second| Time(Timestamp::from_second(second).unwrap_or_default()));
        let ready = Condition {
            type_: Self::READY.into(),
            status: "True".into(),
            reason: it.reason,
            message: it.message,
            last_transition_time: since,
            observed_generation: None,
        };
        let spec = LocalVolumeSpec::new(it.place.0, it.place.1, it.bytes.0, Intent::Keep, it.claim);
        Self {
            metadata: ObjectMeta {
                name: Some(name.to_string()),
                uid: it.uid,
                resource_version: it.resource_version,
                generation: it.generation,
                creation_timestamp: Some(created),
                annotations: it.annotations,
                finalizers: Some(vec![Self::FINALIZER.into()]),
                ..ObjectMeta::default()
            },
            spec: LocalVolumeSpec { together: it.together, layout: it.layouts[0], ..spec },
            status: Some(LocalVolumeStatus {
                phase: Phase::Ready,
                bytes: it.bytes.1,
                size: it.size,
                pool_name: it.pool_name,
                layout: it.layouts[1],
                conditions: vec![ready],
                ..LocalVolumeStatus::default()
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Driver;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::shelf::Shelf;

    /// Whether it was packed.
    fn comes_back<K: Clone + Eq + std::hash::Hash + From<&'static str>, V: Rests<K> + std::fmt::Debug>(
        value: V,
    ) -> bool {
        let (mut shelf, key) = (Shelf::default(), K::from("pvc-u"));
        shelf.insert(key.clone(), value.clone());
        assert_eq!(shelf.get(&key), Some(&value));
        shelf.fold();
        let is_packed = shelf.is_packed(&key);
        assert_eq!(shelf.remove(&key), Some(value));
        is_packed
    }

    fn being_deleted(mut object: Value) -> Value {
        object["metadata"]["deletionTimestamp"] = "2026-01-02T00:00:00Z".into();
        object
    }

    #[test]
    fn what_is_at_rest_is_packed_and_everything_comes_back_as_it_was() {
        let (size, owner) = (json!({"storage": "1Gi"}), json!({"namespace": "ns", "name": "data", "uid": "u"}));
        let claim = json!({
            "metadata": owner,
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": "pvc-u"},
            "status": {"capacity": size},
        });
        let pv = json!({
            "metadata": {
                "name": "pvc-u",
                "annotations": {"pv.kubernetes.io/provisioned-by": Driver::Local.name()},
                "finalizers": FINALIZERS[0],
            },
            "spec": {"capacity": size, "claimRef": owner, "csi": {"driver": Driver::Local.name(), "volumeHandle": "pvc-u"}},
        });
        let time = "2026-01-01T00:00:00Z";
        let ready =
            json!({"type": "Ready", "status": "True", "reason": "Made", "message": "", "lastTransitionTime": time});
        let volume = json!({
            "metadata": {"name": "pvc-u", "creationTimestamp": time, "finalizers": [LocalVolume::FINALIZER]},
            "spec": {"node": "a", "poolId": "p", "bytes": 7, "intent": "Keep", "claim": owner},
            "status": {"phase": "Ready", "bytes": 8, "layout": "image", "conditions": [ready]},
        });
        let packed = |change: fn(Value) -> Value| {
            [
                comes_back(Claim::read(&from_value(change(claim.clone())).unwrap())),
                comes_back(Pv::read(&from_value(change(pv.clone())).unwrap(), Driver::Local).unwrap()),
                comes_back(from_value::<LocalVolume>(change(volume.clone())).unwrap()),
            ]
        };
        assert_eq!(packed(|same| same), [true; 3]);
        assert_eq!(packed(being_deleted), [false; 3]);
    }
}
