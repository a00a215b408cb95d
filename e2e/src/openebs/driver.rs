//! What the stand-in does about claims and PVs.
//!
//! It shares no sizing or matching code with Berth, so that a mistake there shows here as a refusal.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use berth_model::{Bytes, Driver, keys};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use regex::Regex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::{VolumeGroup, lvm_node};
use crate::Objects;

const NAME: &str = Driver::OpenEbsLvm.name();

pub(super) struct StandIn {
    pub objects: Objects,
    pub nodes: BTreeMap<String, Vec<VolumeGroup>>,
    pub refusals: usize,
    pub report_delay: Duration,
    /// LVMNodes, each with the time to write it.
    pub reports: mpsc::UnboundedSender<(Instant, Value)>,
}

impl StandIn {
    pub async fn provision(&mut self, claim: &PersistentVolumeClaim) -> Result<()> {
        let (Some(node), Some(spec)) = (claim.annotations().get(keys::SELECTED_NODE), &claim.spec) else {
            return Ok(());
        };
        let volume = format!("pvc-{}", claim.uid().unwrap_or_default());
        if spec.volume_name.is_some() || self.nodes.values().flatten().any(|group| group.holds(&volume)) {
            return Ok(());
        }
        let class: StorageClass = self.objects.get(spec.storage_class_name.as_deref().context("no class")?).await?;
        if class.provisioner != NAME {
            return Ok(());
        }
        let request = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
        let request = Bytes::from_quantity(&request.context("no size")?.0)?;
        let size = request.round_up_to(if request > Bytes::gib(1) { Bytes::gib(1) } else { Bytes::mib(1) });

        let pattern = group_pattern(&class)?;
        let groups = self.nodes.get_mut(node).into_iter().flatten();
        let fitting = groups.filter(|group| pattern.is_match(group.name()) && group.free() >= size);
        let Some(group) = fitting.min_by_key(|group| group.free()) else { return self.refuse(claim).await };
        self.objects.create(persistent_volume(&volume, claim, &class, node, group.name(), size)).await?;
        group.add(&volume, size);
        self.report(node)
    }

    pub async fn reclaim(&mut self, volume: &PersistentVolume) -> Result<()> {
        let released = volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released");
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if !released || policy != Some("Delete") {
            return Ok(());
        }
        let name = volume.name_any();
        let mut nodes = self.nodes.iter_mut();
        let Some((node, groups)) = nodes.find(|(_, groups)| groups.iter().any(|group| group.holds(&name))) else {
            return Ok(());
        };
        groups.iter_mut().for_each(|group| group.remove(&name));
        let node = node.clone();
        self.objects.delete::<PersistentVolume>(&name).await?;
        self.report(&node)
    }

    /// Measures the node now, and writes the figures after the delay.
    pub fn report(&self, node: &str) -> Result<()> {
        let groups = self.nodes.get(node).context("no such node")?;
        Ok(self.reports.send((Instant::now() + self.report_delay, lvm_node(node, groups)))?)
    }

    /// If the claim has changed meanwhile the patch conflicts, and the change brings the claim here again.
    async fn refuse(&mut self, claim: &PersistentVolumeClaim) -> Result<()> {
        let metadata = json!({"resourceVersion": claim.resource_version(), "annotations": {keys::SELECTED_NODE: null}});
        self.refusals += 1;
        self.objects.patch::<PersistentVolumeClaim>(&claim.name_any(), json!({"metadata": metadata})).await?;
        Ok(())
    }
}

fn group_pattern(class: &StorageClass) -> Result<Regex> {
    let parameter = |wanted| class.parameters.iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(wanted));
    let exact = parameter("volgroup").map(|(_, group)| format!("^{group}$"));
    Ok(Regex::new(&exact.or(parameter("vgpattern").map(|(_, pattern)| pattern.clone())).unwrap_or_default())?)
}

fn persistent_volume(
    name: &str,
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    node: &str,
    group: &str,
    size: Bytes,
) -> Value {
    let on_node = json!({"matchExpressions": [{"key": keys::OPENEBS_TOPOLOGY, "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": NAME}},
        "spec": {
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "claimRef": {"name": claim.name_any(), "namespace": claim.namespace(), "uid": claim.uid()},
            "accessModes": claim.spec.as_ref().map(|spec| &spec.access_modes),
            "volumeMode": claim.spec.as_ref().map(|spec| &spec.volume_mode),
            "capacity": {"storage": size.to_quantity()},
            "csi": {"driver": NAME, "volumeHandle": name, "volumeAttributes": {keys::OPENEBS_GROUP: group}},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    })
}
