//! The few fields that are kept of each object.

use berth_k8s::pv::{self, PvNode};
use berth_model::{ClaimUid, Driver, NodeName, ObjectRef, PodUid, PvName, keys};
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, Pod},
        storage::v1::VolumeAttachment,
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The value that tells the broker's taint from an admin's.
pub const OWN_TAINT: &str = "berth-failover";
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    UnreadySince(Timestamp),
    /// Its kubelet has never reported.
    Unheard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taint {
    Own,
    Foreign,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    pub uid: String,
    pub health: Health,
    pub out_of_service: Option<Taint>,
    /// What PVs may call it.
    pub aliases: Vec<NodeName>,
}

impl NodeFacts {
    pub fn read(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let health = match conditions.find(|condition| condition.type_ == "Ready") {
            Some(ready) if ready.status == "True" => Health::Ready,
            Some(ready) if ready.reason.as_deref() != Some("NodeStatusNeverUpdated") => {
                ready.last_transition_time.as_ref().map_or(Health::Unheard, |time| Health::UnreadySince(time.0))
            }
            _ => Health::Unheard,
        };
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let is_own =
            taints.filter(|taint| taint.key == OUT_OF_SERVICE).map(|taint| taint.value.as_deref() == Some(OWN_TAINT));
        let labels = Driver::ALL.iter().flat_map(|driver| driver.node_labels());
        Self {
            uid: node.uid().unwrap_or_default(),
            health,
            out_of_service: is_own.max().map(|is_own| if is_own { Taint::Own } else { Taint::Foreign }),
            aliases: labels.filter_map(|key| Some(node.labels().get(key)?.as_str().into())).collect(),
        }
    }
}

pub struct Attachment {
    pub node: NodeName,
    pub driver: String,
    pub created: Timestamp,
    pub attached: bool,
    pub detaching: bool,
}

impl Attachment {
    pub fn read(attachment: &VolumeAttachment) -> Self {
        Self {
            node: attachment.spec.node_name.as_str().into(),
            driver: attachment.spec.attacher.clone(),
            created: attachment.creation_timestamp().map_or(Timestamp::MAX, |time| time.0),
            attached: attachment.status.as_ref().is_some_and(|status| status.attached),
            detaching: attachment.metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn is_rbd(&self) -> bool {
        self.driver == Driver::Rbd.name()
    }
}

/// A PV of a driver whose volumes stay on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalPv {
    pub name: PvName,
    pub driver: String,
    pub node: Option<PvNode>,
    /// Only while it is bound.
    pub claim: Option<(ObjectRef, ClaimUid)>,
    /// Another driver's, which that driver is to erase now that its claim is deleted.
    pub awaits_erasure: bool,
}

impl LocalPv {
    pub fn read(volume: &PersistentVolume) -> Option<Self> {
        let driver = Some(pv::driver(volume)).filter(|driver| driver.is_node_local())?;
        Some(Self {
            name: volume.name_any().into(),
            driver: pv::csi(volume)?.driver.clone(),
            node: pv::node(volume),
            claim: pv::bound_claim(volume).map(|claim| (claim.at, claim.uid)),
            awaits_erasure: !driver.rules().is_own
                && pv::phase(volume) == "Released"
                && pv::is_erased_on_release(volume)
                && pv::is_provisioned(volume),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub at: ObjectRef,
    pub uid: PodUid,
    /// Such as `shop/StatefulSet/db`.
    pub workload: String,
    pub has_controller: bool,
    pub claims: Vec<ObjectRef>,
    pub allows_reassignment: bool,
    pub node: Option<NodeName>,
    pub scheduled: Option<Timestamp>,
    /// When its volumes were mounted, which is before any container starts.
    pub mounted: Option<Timestamp>,
    pub deleted: Option<Timestamp>,
    pub is_ready: bool,
    pub has_ended: bool,
}

impl PodFacts {
    /// `None` for a pod without claims.
    pub fn read(pod: &Pod) -> Option<Self> {
        let mut claims = Vec::from_iter(berth_k8s::pod::claims(pod).into_iter().map(|claim| claim.at));
        claims.sort();
        claims.dedup();
        claims.first()?;
        let created = pod.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let since = |wanted: &str| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            let met = conditions.find(|condition| condition.type_ == wanted && condition.status == "True")?;
            Some(met.last_transition_time.as_ref().map_or(created, |time| time.0))
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let scheduled = since("PodScheduled").unwrap_or(created);
        let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or_default());
        let (at, node) = (berth_k8s::address(&pod.metadata), berth_k8s::pod::node(pod));
        Some(Self {
            uid: pod.uid()?.into(),
            workload: format!("{}/{}", at.namespace, workload(pod)),
            has_controller: pod.owner_references().iter().any(|owner| owner.controller == Some(true)),
            allows_reassignment: pod
                .annotations()
                .get(keys::REASSIGN)
                .is_some_and(|value| value.trim().eq_ignore_ascii_case("true")),
            node: node.map(Into::into),
            scheduled: node.map(|_| scheduled),
            mounted: since("PodReadyToStartContainers").or((phase == Some("Running")).then_some(scheduled)),
            // The object states the end of its grace period.
            deleted: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0.checked_sub(grace).unwrap_or(time.0)),
            is_ready: since("Ready").is_some(),
            has_ended: berth_k8s::pod::has_ended(pod),
            at,
            claims,
        })
    }

    pub fn is_waiting(&self) -> bool {
        self.node.is_none() && self.deleted.is_none() && !self.has_ended
    }
}

fn workload(pod: &Pod) -> String {
    let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true)) else {
        return format!("Pod/{}", pod.name_any());
    };
    // During a rollout a Deployment's members are in several ReplicaSets.
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    match hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}"))) {
        Some(deployment) => format!("Deployment/{deployment}"),
        None => format!("{}/{}", owner.kind, owner.name),
    }
}
