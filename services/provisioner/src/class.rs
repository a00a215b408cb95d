//! The StorageClasses of Berth's local driver.

use berth_model::{Class, ClassError, Driver};
use k8s_openapi::api::storage::v1::StorageClass;

const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

#[derive(Clone, Debug)]
pub struct LocalClass {
    pub placement: Result<Class, ClassError>,
    pub waits_for_pod: bool,
    pub terms: Terms,
}

/// What a class passes on to its PersistentVolumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub reclaim_policy: String,
    pub mount_options: Option<Vec<String>>,
    pub fs_type: Option<String>,
}

impl LocalClass {
    /// `None` for a class of another driver.
    pub fn read(class: &StorageClass) -> Option<Self> {
        if class.provisioner != Driver::Local.name() {
            return None;
        }
        let fs_type = class.parameters.iter().flatten().find(|(key, _)| key.trim().eq_ignore_ascii_case(FS_TYPE));
        Some(Self {
            placement: berth_runtime::parse_class(class).transpose()?,
            waits_for_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            terms: Terms {
                reclaim_policy: class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into()),
                mount_options: class.mount_options.clone(),
                fs_type: fs_type.map(|(_, value)| value.trim().to_ascii_lowercase()),
            },
        })
    }
}
