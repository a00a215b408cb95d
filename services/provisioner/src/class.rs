//! The StorageClasses of Berth's own drivers.

use berth_k8s::class;
use berth_model::{Bytes, Class, ClassError, ClassName, Driver, NodeSelector, keys, parse_go_bool};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::claim::{Claim, Unsupported};

#[derive(Clone, Debug)]
pub struct OwnClass {
    pub name: ClassName,
    driver: Driver,
    pub placement: Result<Class, ClassError>,
    pub waits_for_pod: bool,
    /// A volume whose node cannot hold its growth is moved.
    pub moves_to_grow: bool,
    pub terms: Terms,
    /// `None` allows every node.
    pub allowed_nodes: Option<NodeSelector>,
}

/// What a class passes on to its PersistentVolumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub reclaim_policy: String,
    pub mount_options: Option<Vec<String>>,
    pub fs_type: Option<String>,
}

impl OwnClass {
    /// What the claim asks for, or what its user must change. `Err(None)` if a populator is to make its volume.
    pub fn request(&self, claim: &Claim) -> Result<(&Class, Bytes), Option<String>> {
        match (&self.placement, claim.request(self.driver)) {
            (_, Err(Unsupported::Populated)) => Err(None),
            (Err(error), _) => Err(Some(format!("StorageClass {}: {error}", self.name))),
            (_, Err(unsupported)) => Err(Some(unsupported.to_string())),
            (Ok(class), Ok(bytes)) => Ok((class, bytes)),
        }
    }

    /// `None` for a class of another driver.
    pub fn read(class: &StorageClass, driver: Driver) -> Option<Self> {
        if class.provisioner != driver.name() {
            return None;
        }
        Some(Self {
            name: class.name_any().into(),
            driver,
            waits_for_pod: class::waits_for_pod(class),
            moves_to_grow: berth_k8s::annotation(&class.metadata, keys::MOVE_TO_GROW).and_then(parse_go_bool)
                == Some(true),
            allowed_nodes: class::allowed_nodes(class),
            terms: Terms {
                reclaim_policy: class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into()),
                mount_options: class.mount_options.clone(),
                fs_type: class.parameters.as_ref().and_then(berth_model::filesystem),
            },
            placement: class::parse(class).transpose()?,
        })
    }
}
