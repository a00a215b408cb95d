//! Annotation, label and attribute names. Users and stored objects depend on these.

/// How all of Berth's own keys begin.
pub const PREFIX: &str = "berth.storage/";

/// On a claim: the node where its volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim or PV: its class. It predates `storageClassName`, and still overrides it.
pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// On a claim: the [`Plan`](crate::Plan) that was proved for its pod.
pub const PLAN: &str = "berth.storage/plan";
/// On a claim: rewritten to revoke an offer, so that a late write by the scheduler conflicts.
pub const REVOKE: &str = "berth.storage/fence";
/// On a claim: rewritten so that the scheduler retries refused pods.
pub const WAKE: &str = "berth.storage/wake";
/// On a claim: the node where freed room is being kept for it. It is only shown: the gateway never acts on it.
pub const RESERVED_NODE: &str = "berth.storage/reserved-node";
/// On a claim, beside its plan, and on a LocalVolume: the W3C trace context of the write, if it was traced.
pub const TRACEPARENT: &str = "berth.storage/traceparent";

/// On a service's election Lease: the port at which the holder's gRPC API answers on 127.0.0.1.
pub const API_PORT: &str = "berth.storage/api-port";

/// Among a class's parameters: the filesystem of its volumes.
pub const FS_TYPE: &str = "csi.storage.k8s.io/fstype";
/// On a class: `balanced`, `spread` or `binpack`.
pub const POLICY: &str = "berth.storage/policy";
/// On a class: `"false"` keeps the scheduler extender out of it, and `"true"` opts in a driver that Berth does not know.
pub const MANAGED: &str = "berth.storage/managed";
/// On a class: `"true"` moves a volume whose node cannot hold its growth.
pub const MOVE_TO_GROW: &str = "berth.storage/move-to-grow";

/// On a Node: the topology key of Berth's local driver.
pub const NODE_TOPOLOGY: &str = "berth.storage/node";
/// On a Node: the annotations for autoscalers that Berth has set, and so may remove, separated by commas.
pub const MARKS: &str = "berth.storage/marks";
/// On a LocalVolume, as a label: it is a snapshot.
pub const SNAPSHOT: &str = "berth.storage/snapshot";
/// On a VolumeSnapshotContent: the finalizer that its driver removes once the deletion policy is carried out.
pub const CONTENT_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
/// Among the volume attributes of a PV of Berth's local driver: the id of its pool.
pub const POOL_ID: &str = "berth.storage/pool-id";

/// On a pod: it may run only where each of its replicated volumes has a current replica.
pub const LOCAL_ONLY: &str = "stork.libopenstorage.org/preferLocalNodeOnly";
/// On a pod: `"true"` lets its local claims be replaced with empty ones once their Node has stayed deleted.
pub const REASSIGN: &str = "berth.storage/reassign-missing-node";
/// On a PV, as a label: its claim was replaced, and its data left on a lost node.
pub const ORPHANED: &str = "berth.storage/orphaned";
/// On a pod: the place of its data does not count toward its scores.
pub const IGNORE_LOCALITY: &str = "stork.libopenstorage.org/disableHyperconvergence";

/// On a Node: usually its name.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// On a Node. Of each pair, the first that is set counts.
pub const REGION: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
pub const ZONE: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
pub const RACK: [&str; 2] = ["linstor/rack", "topology.kubernetes.io/rack"];
