//! What the watches have shown of the RBD driver's objects. Each setter returns the volumes to look at.

use std::collections::HashMap;

use berth_crds::NetworkVolume;
use berth_model::{ClassName, Driver, MultiMap, VolumeName};
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::Facts;
use crate::{class::OwnClass, cluster::Cluster, published::Published};

#[derive(Default)]
pub struct View {
    classes: HashMap<ClassName, OwnClass>,
    volumes: HashMap<VolumeName, NetworkVolume>,
    published: HashMap<VolumeName, Published>,
    published_by_handle: MultiMap<VolumeName, VolumeName>,
    attachments: HashMap<String, VolumeName>,
    attachments_by_volume: MultiMap<VolumeName, String>,
}

impl View {
    pub fn set_class(&mut self, name: &ClassName, class: Option<OwnClass>) {
        self.classes.remove(name);
        self.classes.extend(class.map(|class| (name.clone(), class)));
    }

    pub fn set_volume(&mut self, name: &VolumeName, volume: Option<NetworkVolume>) -> Vec<VolumeName> {
        self.volumes.remove(name);
        self.volumes.extend(volume.map(|volume| (name.clone(), volume)));
        vec![name.clone()]
    }

    pub fn set_published(&mut self, name: &VolumeName, published: Option<Published>) -> Vec<VolumeName> {
        let old = self.published.remove(name);
        old.iter().for_each(|old| self.published_by_handle.remove(&old.handle, name));
        published.iter().for_each(|new| self.published_by_handle.insert(&new.handle, name));
        self.published.extend(published.map(|published| (name.clone(), published)));
        old.map(|old| old.handle).into_iter().chain([name.clone()]).collect()
    }

    pub fn set_attachment(&mut self, name: String, attachment: Option<VolumeAttachment>) -> Vec<VolumeName> {
        let old = self.attachments.remove(&name);
        old.iter().for_each(|volume| self.attachments_by_volume.remove(volume, &name));
        let spec = attachment.map(|it| it.spec).filter(|spec| spec.attacher == Driver::Rbd.name());
        if let Some(volume) = spec.and_then(|spec| spec.source.persistent_volume_name).map(VolumeName::from) {
            self.attachments_by_volume.insert(&volume, &name);
            self.attachments.insert(name, volume);
        }
        Vec::from_iter(old)
    }

    /// `None` if the volume is not of this driver.
    pub fn facts(&self, cluster: &Cluster, name: &VolumeName) -> Option<Facts> {
        let (volume, published) = (self.volumes.get(name), self.published.get(name));
        let claim = match published {
            Some(published) => published.claim.as_ref().and_then(|it| cluster.claim(&VolumeName::for_claim(&it.uid))),
            None => cluster.claim(name),
        };
        // A local volume that was begun stays local, even if its class is replaced.
        let class = claim.and_then(|claim| self.classes.get(claim.class.as_ref()?)).filter(|_| !cluster.is_begun(name));
        (volume.is_some() || published.is_some() || class.is_some()).then(|| Facts {
            volume: volume.cloned(),
            published: published.cloned(),
            claim: claim.cloned(),
            class: class.cloned(),
            aliased: self.published_by_handle.get(name).any(|other| other != name),
            attached: self.attachments_by_volume.get(name).next().is_some(),
        })
    }
}
