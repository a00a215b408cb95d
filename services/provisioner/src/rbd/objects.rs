//! What the watches have shown of the RBD driver's objects. Each setter returns the volumes to look at.

use std::collections::HashMap;

use berth_crds::NetworkVolume;
use berth_model::{ClassName, Driver, MultiMap, SetOrRemove, VolumeName};
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::lifecycle::Facts;
use crate::{
    choice::{Choice, objection},
    class::OwnClass,
    cluster::{Cluster, pvs::Pvs},
};

#[derive(Default)]
pub struct Objects {
    classes: HashMap<ClassName, OwnClass>,
    volumes: HashMap<VolumeName, NetworkVolume>,
    pub pvs: Pvs,
    attachments: HashMap<String, VolumeName>,
    attachments_by_volume: MultiMap<VolumeName, String>,
}

impl Objects {
    pub fn set_class(&mut self, name: &ClassName, class: Option<OwnClass>) {
        self.classes.set(name.clone(), class);
    }

    pub fn set_volume(&mut self, name: &VolumeName, volume: Option<NetworkVolume>) -> Vec<VolumeName> {
        self.volumes.set(name.clone(), volume);
        vec![name.clone()]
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
        let (volume, pv) = (self.volumes.get(name), self.pvs.of(name));
        let claim = match pv {
            Some(pv) => pv.claim.as_ref().and_then(|it| cluster.claim(&VolumeName::for_claim(&it.uid))),
            None => cluster.claim(name),
        };
        // A local volume that was begun stays local, even if its class is replaced.
        let class = claim.and_then(|claim| self.classes.get(claim.class.as_ref()?)).filter(|_| !cluster.is_begun(name));
        let (is_due, objection) =
            match claim.zip(class).map(|(claim, class)| (Choice::of(cluster, claim, class), class)) {
                None | Some((Choice::NotYet, _)) => (false, None),
                // Kubernetes first looks for an existing PV.
                Some((_, class)) if !class.waits_for_pod => (claim.is_some_and(|claim| claim.delegated), None),
                Some((Choice::Named(_, node), class)) => {
                    (true, objection(cluster, class, node).map(|why| format!("the pod names node {node}, which {why}")))
                }
                Some(_) => (true, None),
            };
        (volume.is_some() || pv.is_some() || class.is_some()).then(|| Facts {
            is_due,
            objection,
            volume: volume.cloned(),
            pv: pv.cloned(),
            claim: claim.cloned(),
            class: class.cloned(),
            aliased: self.pvs.is_aliased(name),
            attached: self.attachments_by_volume.get(name).next().is_some(),
        })
    }
}
