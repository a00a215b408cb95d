//! The few fields that are kept of each object.

use berth_model::{ClaimUid, Driver, NodeName, ObjectRef, PodUid, VolumeName, keys};
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, PersistentVolumeSpec, Pod, Volume},
        storage::v1::VolumeAttachment,
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The value that tells the broker's taint from an admin's.
pub const OWN_TAINT: &str = "berth-failover";
/// Labels whose value names one node.
const NODE_LABELS: [&str; 5] = [
    keys::NODE_TOPOLOGY,
    keys::OPENEBS_TOPOLOGY,
    keys::TOPOLVM_TOPOLOGY[0],
    keys::TOPOLVM_TOPOLOGY[1],
    "kubernetes.io/hostname",
];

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
        Self {
            uid: node.uid().unwrap_or_default(),
            health,
            out_of_service: is_own.max().map(|is_own| if is_own { Taint::Own } else { Taint::Foreign }),
            aliases: NODE_LABELS.iter().filter_map(|key| Some(node.labels().get(*key)?.as_str().into())).collect(),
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

/// The one node that a PV's affinity admits.
#[derive(Clone, Debug, PartialEq)]
pub struct Home {
    pub node: NodeName,
    /// Finds the Node by its label, should it have another name.
    pub selector: String,
}

/// A PV of a driver whose volumes stay on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalPv {
    pub name: VolumeName,
    pub driver: String,
    pub home: Option<Home>,
    /// Only while it is bound.
    pub claim: Option<(ObjectRef, ClaimUid)>,
    /// Another driver's, which that driver is to erase now that its claim is deleted.
    pub awaits_erasure: bool,
}

impl LocalPv {
    pub fn read(volume: &PersistentVolume) -> Option<Self> {
        let spec = volume.spec.as_ref()?;
        let name = &spec.csi.as_ref()?.driver;
        let driver = Driver::named(name).filter(|driver| driver.is_node_local())?;
        let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
        let claim = spec.claim_ref.clone().filter(|_| phase == Some("Bound"));
        Some(Self {
            name: volume.name_any().into(),
            driver: name.clone(),
            home: home(spec),
            claim: claim.and_then(|claim| Some((ObjectRef::new(&claim.namespace?, &claim.name?), claim.uid?.into()))),
            awaits_erasure: driver != Driver::Local
                && phase == Some("Released")
                && spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete")
                && volume.annotations().get("pv.kubernetes.io/provisioned-by") == Some(name),
        })
    }
}

fn home(spec: &PersistentVolumeSpec) -> Option<Home> {
    let [term] = &spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms[..] else { return None };
    let mut rules = term.match_expressions.iter().flatten();
    let rule = rules.find(|rule| rule.operator == "In" && NODE_LABELS.contains(&rule.key.as_str()))?;
    let [value] = rule.values.as_deref()? else { return None };
    // A label shortens a long name, so Berth's own PVs carry the full one too.
    let full_name = spec.csi.as_ref()?.volume_attributes.as_ref().and_then(|given| given.get(keys::NODE_TOPOLOGY));
    Some(Home { node: full_name.unwrap_or(value).as_str().into(), selector: format!("{}={value}", rule.key) })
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
        let (spec, at) = (pod.spec.as_ref()?, ObjectRef::new(&pod.namespace()?, &pod.name_any()));
        let claim = |volume: &Volume| {
            let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
            let name = named.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{}-{}", at.name, volume.name)))?;
            Some(ObjectRef::new(&at.namespace, &name))
        };
        let mut claims: Vec<_> = spec.volumes.iter().flatten().filter_map(claim).collect();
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
        let node = spec.node_name.as_deref().filter(|node| !node.is_empty());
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
            has_ended: matches!(phase, Some("Succeeded" | "Failed")),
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
