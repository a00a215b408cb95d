//! Classes, claims and PVs, cut down to what says whether a volume is managed.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use berth_model::{ClassName, Driver, ObjectRef, VolumeName, keys};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1, storage::v1::StorageClass};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use crate::review::Csi;

const IS_DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

#[derive(Default)]
pub struct Storage {
    pub classes: HashMap<ClassName, Class>,
    pub claims: HashMap<ObjectRef, Claim>,
    /// Only the PVs of drivers that Berth knows.
    pub volumes: HashSet<VolumeName>,
}

pub struct Class {
    stance: Stance,
    /// When it was made, if it is marked as the default.
    default_since: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    Managed,
    OptedOut,
    Foreign,
}

pub struct Claim {
    /// `None` asks for the default class, and an empty name for none.
    class: Option<ClassName>,
    volume: Option<VolumeName>,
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
            (_, Some(volume)) => self.volumes.contains(volume),
            // Like a claim, a class may be made after the pod.
            (None, None) => claim.class.as_ref().is_some_and(|name| !name.as_str().is_empty()),
        }
    }

    /// Of several, Kubernetes takes the newest, and then the first by name.
    fn default_class(&self) -> Option<&Class> {
        let defaults = self.classes.iter().filter(|(_, class)| class.default_since.is_some());
        defaults.max_by_key(|&(name, class)| (class.default_since, Reverse(name))).map(|(_, class)| class)
    }
}

impl From<&StorageClass> for Class {
    fn from(object: &StorageClass) -> Self {
        let stance = match berth_runtime::parse_class(object) {
            Ok(Some(class)) if class.managed => Stance::Managed,
            // The gateway tells the pod what is wrong with the class.
            Err(_) => Stance::Managed,
            Ok(_) if is_known(&object.provisioner) => Stance::OptedOut,
            Ok(_) => Stance::Foreign,
        };
        let is_default = IS_DEFAULT.iter().any(|key| object.annotations().get(*key).is_some_and(|is| is == "true"));
        let created = object.creation_timestamp().map(|time| time.0).unwrap_or_default();
        Self { stance, default_since: is_default.then_some(created) }
    }
}

fn is_known(driver: &str) -> bool {
    Driver::named(driver).is_some_and(|driver| driver != Driver::Other)
}

/// A claim, or the template of one.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = v1::PersistentVolumeClaim)]
pub struct ClaimObject {
    #[serde(default)]
    metadata: ObjectMeta,
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSpec {
    storage_class_name: Option<String>,
    volume_name: Option<String>,
}

impl ClaimObject {
    pub fn claim(&self) -> Claim {
        let class = self.annotations().get(keys::BETA_CLASS).or(self.spec.storage_class_name.as_ref());
        let volume = self.spec.volume_name.as_deref().filter(|name| !name.is_empty());
        Claim { class: class.map(|name| name.as_str().into()), volume: volume.map(Into::into) }
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = v1::PersistentVolume)]
pub struct VolumeObject {
    metadata: ObjectMeta,
    spec: VolumeSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct VolumeSpec {
    csi: Option<Csi>,
}

impl VolumeObject {
    pub fn has_known_driver(&self) -> bool {
        self.spec.csi.as_ref().is_some_and(|csi| is_known(&csi.driver))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_default_class_counts_and_then_the_first_by_name() {
        let mut storage = Storage::default();
        let mut add = |name: &str, stance, second| {
            storage.classes.insert(name.into(), Class { stance, default_since: Timestamp::from_second(second).ok() });
            storage.may_manage(&Claim { class: None, volume: None })
        };
        assert!(!add("a", Stance::Foreign, 1));
        assert!(add("c", Stance::Managed, 2));
        assert!(add("d", Stance::Foreign, 2));
        assert!(!add("b", Stance::Foreign, 2));
    }
}
