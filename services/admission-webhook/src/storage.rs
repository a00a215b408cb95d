//! Classes, claims and PVs, cut down to what says whether a volume is managed, and whether it is on a node.

use std::collections::HashMap;

use berth_k8s::{claim, class::DefaultRank, pv::PvNode};
use berth_model::{ClaimUid, ClassName, Driver, Labels, NodeName, ObjectRef, PvName, drivers::Reach};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};

#[derive(Default)]
pub struct Storage {
    pub classes: HashMap<ClassName, Class>,
    pub claims: HashMap<ObjectRef, Claim>,
    pub volumes: HashMap<PvName, Volume>,
}

pub struct Volume {
    driver: Driver,
    /// It is on the disks of nodes.
    is_local: bool,
    /// Given if it is on one node.
    node: Option<PvNode>,
}

pub struct Class {
    stance: Stance,
    default_rank: Option<DefaultRank>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    Managed,
    OptedOut,
    Foreign,
}

#[derive(Default)]
pub struct Claim {
    pub uid: ClaimUid,
    /// `None` asks for the default class, and an empty name for none.
    class: Option<ClassName>,
    volume: Option<PvName>,
    selected_node: Option<NodeName>,
    is_deleting: bool,
}

impl Claim {
    /// Whether it waits for a volume.
    pub fn is_open(&self) -> bool {
        self.volume.is_none()
    }

    /// The node that it was given.
    pub fn node(&self) -> Option<&NodeName> {
        self.selected_node.as_ref().filter(|_| !self.is_deleting)
    }
}

impl Storage {
    pub fn may_manage(&self, claim: &Claim) -> bool {
        let class = match (&claim.class, &claim.volume) {
            (Some(name), _) => self.classes.get(name),
            (None, None) => self.default_class(),
            (None, Some(_)) => None,
        };
        match (class.map(|class| class.stance), &claim.volume) {
            (Some(Stance::Managed), _) => true,
            (Some(Stance::OptedOut), _) | (Some(Stance::Foreign), None) => false,
            (_, Some(volume)) => self.volumes.get(volume).is_some_and(|volume| volume.driver != Driver::Other),
            // Like a claim, a class may be made after the pod.
            (None, None) => claim.class.as_ref().is_some_and(|name| !name.as_str().is_empty()),
        }
    }

    pub fn is_node_local(&self, claim: &Claim) -> bool {
        self.volume_of(claim).is_some_and(|volume| volume.driver.is_node_local())
    }

    /// Whether the claim is staying, and has a managed volume on the disks of nodes, this one among them for all that is known.
    pub fn has_local_data(&self, claim: &ObjectRef, (node, labels): (&NodeName, &Labels)) -> bool {
        let is_there = |own: &PvNode| {
            own.name == *node || own.label.as_ref().is_some_and(|(key, value)| labels.get(*key) == Some(value))
        };
        let claim = self.claims.get(claim).filter(|claim| !claim.is_deleting && self.may_manage(claim));
        claim
            .and_then(|claim| self.volume_of(claim))
            .is_some_and(|volume| volume.is_local && volume.node.as_ref().is_none_or(is_there))
    }

    fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?)
    }

    fn default_class(&self) -> Option<&Class> {
        self.classes.values().filter(|class| class.default_rank.is_some()).max_by_key(|class| &class.default_rank)
    }
}

impl From<&StorageClass> for Class {
    fn from(object: &StorageClass) -> Self {
        let stance = match berth_k8s::class::parse(object) {
            Ok(Some(class)) if class.managed => Stance::Managed,
            // The gateway tells the pod what is wrong with the class.
            Err(_) => Stance::Managed,
            Ok(_) if Driver::of(&object.provisioner) != Driver::Other => Stance::OptedOut,
            Ok(_) => Stance::Foreign,
        };
        Self { stance, default_rank: berth_k8s::class::default_rank(object) }
    }
}

impl From<&PersistentVolumeClaim> for Claim {
    fn from(object: &PersistentVolumeClaim) -> Self {
        Self {
            uid: object.metadata.uid.as_deref().unwrap_or_default().into(),
            class: claim::class(object).map(Into::into),
            volume: claim::pv(object).map(Into::into),
            selected_node: claim::selected_node(object).map(Into::into),
            is_deleting: object.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl From<&PersistentVolume> for Volume {
    fn from(object: &PersistentVolume) -> Self {
        let driver = berth_k8s::pv::driver(object);
        let is_local = match driver.rules().reach {
            Reach::Node { .. } | Reach::Replicas(_) => true,
            Reach::Network => false,
            Reach::Unknown => object.spec.as_ref().is_some_and(|spec| spec.node_affinity.is_some()),
        };
        Self { driver, is_local, node: berth_k8s::pv::node(object) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_default_class_counts_and_then_the_first_by_name() {
        let mut storage = Storage::default();
        let mut add = |name: &str, stance, second| {
            let annotations = serde_json::json!({"storageclass.kubernetes.io/is-default-class": "true"});
            let metadata = serde_json::json!({"name": name, "annotations": annotations, "creationTimestamp": format!("2020-01-01T00:00:0{second}Z")});
            let object: StorageClass = serde_json::from_value(serde_json::json!({"metadata": metadata})).unwrap();
            storage.classes.insert(name.into(), Class { stance, ..Class::from(&object) });
            storage.may_manage(&Claim::default())
        };
        assert!(!add("a", Stance::Foreign, 1));
        assert!(add("c", Stance::Managed, 2));
        assert!(add("d", Stance::Foreign, 2));
        assert!(!add("b", Stance::Foreign, 2));
    }
}
