//! The StorageClasses of Berth's own drivers.

use berth_model::{Class, ClassError, Driver, Labels};
use k8s_openapi::api::{core::v1::TopologySelectorTerm, storage::v1::StorageClass};
use serde_json::{Value, json};

const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

#[derive(Clone, Debug)]
pub struct OwnClass {
    pub placement: Result<Class, ClassError>,
    pub waits_for_pod: bool,
    pub terms: Terms,
    topologies: Vec<TopologySelectorTerm>,
}

/// What a class passes on to its PersistentVolumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub reclaim_policy: String,
    pub mount_options: Option<Vec<String>>,
    pub fs_type: Option<String>,
}

impl OwnClass {
    /// Whether a node with these labels is within `allowedTopologies`.
    pub fn allows(&self, labels: &Labels) -> bool {
        let meets = |term: &TopologySelectorTerm| {
            let mut demands = term.match_label_expressions.iter().flatten();
            demands.all(|demand| labels.get(&demand.key).is_some_and(|value| demand.values.contains(value)))
        };
        self.topologies.is_empty() || self.topologies.iter().any(meets)
    }

    /// `allowedTopologies`, for a PV that is tied to no one node.
    pub fn node_affinity(&self) -> Value {
        let term = |term: &TopologySelectorTerm| {
            let demands = term.match_label_expressions.iter().flatten();
            let demands = demands.map(|demand| json!({"key": demand.key, "operator": "In", "values": demand.values}));
            json!({"matchExpressions": Value::from_iter(demands)})
        };
        let terms = Vec::from_iter(self.topologies.iter().map(term));
        if terms.is_empty() { Value::Null } else { json!({"required": {"nodeSelectorTerms": terms}}) }
    }

    /// `None` for a class of another driver.
    pub fn read(class: &StorageClass, driver: Driver) -> Option<Self> {
        if class.provisioner != driver.name() {
            return None;
        }
        let fs_type = class.parameters.iter().flatten().find(|(key, _)| key.trim().eq_ignore_ascii_case(FS_TYPE));
        Some(Self {
            placement: berth_runtime::parse_class(class).transpose()?,
            waits_for_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            topologies: class.allowed_topologies.clone().unwrap_or_default(),
            terms: Terms {
                reclaim_policy: class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into()),
                mount_options: class.mount_options.clone(),
                fs_type: fs_type.map(|(_, value)| value.trim().to_ascii_lowercase()),
            },
        })
    }
}
