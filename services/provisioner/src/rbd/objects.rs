//! What the watches have shown of the RBD driver's objects. Each setter returns the volumes to look at.

use std::collections::HashMap;

use berth_crds::{Intent, NetworkVolume, Phase};
use berth_model::{ClassName, Driver, MultiMap, SetOrRemove, VolumeName};
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::lifecycle::Facts;
use crate::{
    choice::{Choice, objection},
    class::OwnClass,
    cluster::{Cluster, pvs::Pvs},
    copies::source,
};

#[derive(Default)]
pub struct Objects {
    classes: HashMap<ClassName, OwnClass>,
    volumes: HashMap<VolumeName, NetworkVolume>,
    /// The images that are still to be copied from each.
    copies: MultiMap<VolumeName, VolumeName>,
    pub pvs: Pvs,
    attachments: HashMap<String, VolumeName>,
    attachments_by_volume: MultiMap<VolumeName, String>,
}

impl Objects {
    pub fn set_class(&mut self, name: &ClassName, class: Option<OwnClass>) {
        self.classes.set(name.clone(), class);
    }

    pub fn set_volume(&mut self, name: &VolumeName, volume: Option<NetworkVolume>) -> Vec<VolumeName> {
        let awaited = |volume: &NetworkVolume| {
            let is_unfinished = volume.spec.intent == Intent::Create && volume.phase() == Phase::Pending;
            volume.spec.source.as_ref().filter(|_| is_unfinished).map(|source| VolumeName::from(source.image.as_str()))
        };
        let before = self.volumes.get(name).and_then(awaited);
        before.iter().for_each(|source| self.copies.remove(source, name));
        volume.iter().filter_map(awaited).for_each(|source| self.copies.insert(&source, name));
        self.volumes.set(name.clone(), volume);
        before.into_iter().chain([name.clone()]).collect()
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

    /// One that has an image, which is not being removed.
    pub fn kept(&self, name: &VolumeName) -> Option<&NetworkVolume> {
        self.volumes.get(name).filter(|volume| volume.spec.intent == Intent::Keep)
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
        let source = claim.filter(|_| class.is_some() && volume.is_none()).map(|claim| source::image(cluster, claim));
        let (source, objection) = source.unwrap_or(Ok(None)).map_or_else(|why| (None, Some(why)), |it| (it, objection));
        (volume.is_some() || pv.is_some() || class.is_some()).then(|| Facts {
            is_due,
            objection,
            source,
            volume: volume.cloned(),
            pv: pv.cloned(),
            claim: claim.cloned(),
            class: class.cloned(),
            aliased: self.pvs.is_aliased(name),
            is_source: self.copies.get(name).next().is_some(),
            attached: self.attachments_by_volume.get(name).next().is_some(),
        })
    }
}
