//! What the stand-in does about claims and PVs.

use std::{marker::PhantomData, time::Duration};

use anyhow::{Context, Result};
use berth_model::{Bytes, keys};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::{
    Site,
    flavors::{Flavor, storage_capacities},
};
use crate::Objects;

pub(super) struct Driver<F> {
    pub objects: Objects,
    pub sites: Vec<Site>,
    pub flavor: PhantomData<F>,
    pub tracks_capacity: bool,
    pub refusals: usize,
    pub report_delay: Duration,
    /// Objects, each with the time to write it.
    pub reports: mpsc::UnboundedSender<(Instant, Value)>,
}

impl<F: Flavor> Driver<F> {
    pub async fn provision(&mut self, claim: &PersistentVolumeClaim) -> Result<()> {
        let (Some(node), Some(spec)) = (claim.annotations().get(keys::SELECTED_NODE), &claim.spec) else {
            return Ok(());
        };
        let volume = format!("pvc-{}", claim.uid().unwrap_or_default());
        if spec.volume_name.is_some() || self.site_of(&volume).is_some() {
            return Ok(());
        }
        let class: StorageClass = self.objects.get(spec.storage_class_name.as_deref().context("no class")?).await?;
        if class.provisioner != F::NAME {
            return Ok(());
        }
        let request = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
        let request = Bytes::from_quantity(&request.context("no size")?.0)?;
        let size = F::round(request);

        let mut fitting = Vec::new();
        for (at, site) in self.sites.iter().enumerate().filter(|(_, site)| site.nodes.contains(node)) {
            for (position, group) in site.groups.iter().enumerate() {
                if F::serves(&class, position, group.name())? && group.free() >= size {
                    fitting.push((group.free(), at, position));
                }
            }
        }
        let Some((_, at, position)) = fitting.into_iter().min() else { return self.refuse(claim).await };
        let site = &self.sites[at];
        self.objects
            .create(persistent_volume::<F>(&volume, claim, &class, site, site.groups[position].name(), size))
            .await?;
        self.sites[at].groups[position].add(&volume, size);
        self.report(at)
    }

    pub async fn reclaim(&mut self, volume: &PersistentVolume) -> Result<()> {
        let released = volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released");
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if !released || policy != Some("Delete") {
            return Ok(());
        }
        let name = volume.name_any();
        let Some(at) = self.site_of(&name) else { return Ok(()) };
        self.sites[at].groups.iter_mut().for_each(|group| group.remove(&name));
        self.objects.delete::<PersistentVolume>(&name).await?;
        self.report(at)
    }

    /// Measures the site now, and writes the figures after the delay.
    pub fn report(&self, at: usize) -> Result<()> {
        let due = Instant::now() + self.report_delay;
        Ok(self.reports_of(&self.sites[at]).into_iter().try_for_each(|report| self.reports.send((due, report)))?)
    }

    pub fn reports_of(&self, site: &Site) -> Vec<Value> {
        let mut reports = F::reports(site);
        if self.tracks_capacity {
            reports.extend(storage_capacities::<F>(site));
        }
        reports
    }

    fn site_of(&self, volume: &str) -> Option<usize> {
        self.sites.iter().position(|site| site.groups.iter().any(|group| group.holds(volume)))
    }

    /// If the claim has changed meanwhile the patch conflicts, and the change brings the claim here again.
    async fn refuse(&mut self, claim: &PersistentVolumeClaim) -> Result<()> {
        let metadata = json!({"resourceVersion": claim.resource_version(), "annotations": {keys::SELECTED_NODE: null}});
        self.refusals += 1;
        self.objects.patch::<PersistentVolumeClaim>(&claim.name_any(), json!({"metadata": metadata})).await?;
        Ok(())
    }
}

fn persistent_volume<F: Flavor>(
    name: &str,
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    site: &Site,
    group: &str,
    size: Bytes,
) -> Value {
    let on_node = json!({"matchExpressions": [{"key": site.label, "operator": "In", "values": [site.name]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": F::NAME}},
        "spec": {
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "claimRef": {"name": claim.name_any(), "namespace": claim.namespace(), "uid": claim.uid()},
            "accessModes": claim.spec.as_ref().map(|spec| &spec.access_modes),
            "volumeMode": claim.spec.as_ref().map(|spec| &spec.volume_mode),
            "capacity": {"storage": size.to_quantity()},
            "csi": {"driver": F::NAME, "volumeHandle": name, "volumeAttributes": F::volume_attributes(group)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    })
}
