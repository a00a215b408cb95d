//! The StorageClasses of Berth's local driver.

use berth_model::{Class, ClassError, Driver, Labels};
use k8s_openapi::api::{core::v1::TopologySelectorTerm, storage::v1::StorageClass};

const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

#[derive(Clone, Debug)]
pub struct LocalClass {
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

impl LocalClass {
    /// Whether a node with these labels is within `allowedTopologies`.
    pub fn allows(&self, labels: &Labels) -> bool {
        let meets = |term: &TopologySelectorTerm| {
            let mut demands = term.match_label_expressions.iter().flatten();
            demands.all(|demand| labels.get(&demand.key).is_some_and(|value| demand.values.contains(value)))
        };
        self.topologies.is_empty() || self.topologies.iter().any(meets)
    }

    /// `None` for a class of another driver.
    pub fn read(class: &StorageClass) -> Option<Self> {
        if class.provisioner != Driver::Local.name() {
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
