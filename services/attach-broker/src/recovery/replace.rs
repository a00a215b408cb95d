//! Carries out reassignments, and removes dead PVs. Every write names the UID or version that it was decided on.

use std::time::Instant;

use anyhow::{Context, Result};
use berth_k8s::pv::{PROVISIONER_FINALIZER, PvNode};
use berth_model::{Driver, keys};
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use berth_runtime::{if_unchanged, is_overtaken, set_finalizer};
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Api, Error, ResourceExt, api::ListParams};
use serde_json::json;
use tracing::{info, warn};

use super::{
    Recovery,
    reassign::{Progress, Verdict, empty_copy, is_operators, progress, verdict},
    report,
    under_way::{Reassignment, Replacement, UnderWay},
};
use crate::cluster::{LocalPv, PodFacts};

const WAITING: &str = "WaitingForLostNode";
/// In one pass, so that failover is not kept waiting.
const MAX_REMOVALS: usize = 20;

impl Recovery {
    pub(super) async fn reassign(&mut self, mut under_way: UnderWay) -> Result<()> {
        let waiting: Vec<_> = self.cluster.lock().await.pods.values().filter(|pod| pod.is_waiting()).cloned().collect();
        for pod in waiting {
            let verdict =
                verdict(&*self.cluster.lock().await, &pod, &under_way.reassignments, &self.policy, Instant::now());
            match verdict {
                Some(Verdict::Wait(note)) => self.warn(&reference(&pod), WAITING, note),
                Some(Verdict::Replace(volumes)) => {
                    let prepared = self.prepare(&pod, volumes).await;
                    let Some(reassignment) = prepared.unwrap_or_else(|error| {
                        report("prepare a reassignment", Err(error));
                        None
                    }) else {
                        continue;
                    };
                    under_way.reassignments.push(reassignment);
                    self.store.write(&mut under_way).await?;
                    let note = "its node has stayed deleted, so its local claims are deleted, and made again empty unless they are an operator's. The old data is kept";
                    self.events.warning(
                        &reference(&pod),
                        "Reassigned",
                        format!("{note}: kubectl get pv -l {}", keys::ORPHANED),
                    );
                }
                None => {}
            }
        }
        for index in (0..under_way.reassignments.len()).rev() {
            let reassignment = &mut under_way.reassignments[index];
            if !reassignment.replaced {
                reassignment.replaced = self.replace_all(reassignment).await;
                if !reassignment.replaced {
                    continue;
                }
            } else if self.is_over(reassignment).await {
                under_way.reassignments.remove(index);
            } else {
                continue;
            }
            self.store.write(&mut under_way).await?;
        }
        self.unwanted_since.retain(|workload, _| under_way.reassignments.iter().any(|it| it.workload == *workload));
        Ok(())
    }

    /// Confirms the verdict with the API server, since the watches may lag.
    async fn prepare(&mut self, pod: &PodFacts, volumes: Vec<LocalPv>) -> Result<Option<Reassignment>> {
        let live = Api::<Pod>::namespaced(self.client.clone(), &pod.at.namespace).get_opt(&pod.at.name).await?;
        if live.as_ref().and_then(PodFacts::read).as_ref() != Some(pod) {
            return Ok(None);
        }
        let mut claims = Vec::new();
        for LocalPv { name: volume, driver, node, claim, .. } in volumes {
            let Some((node, (at, old_uid))) = node.zip(claim) else { return Ok(None) };
            let old =
                Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &at.namespace).get_opt(&at.name).await?;
            let is_bound = |old: &PersistentVolumeClaim| {
                old.uid().as_deref() == Some(old_uid.as_str())
                    && old.metadata.deletion_timestamp.is_none()
                    && berth_k8s::claim::pv(old) == Some(volume.as_str())
            };
            let Some(old) = old.filter(is_bound) else { return Ok(None) };
            if !self.can_provision(&old).await? {
                let note = format!(
                    "claim {} is on a lost node, but has no StorageClass that could make a new volume",
                    at.name
                );
                self.warn(&reference(pod), WAITING, note);
                return Ok(None);
            }
            if self.exists(&node).await? {
                return Ok(None);
            }
            claims.push(Replacement { old_uid, volume, driver, node: node.name, new: empty_copy(&old) });
        }
        Ok(Some(Reassignment { workload: pod.workload.clone(), pod: pod.at.name.to_string(), claims, replaced: false }))
    }

    async fn can_provision(&self, claim: &PersistentVolumeClaim) -> Result<bool> {
        let name = berth_k8s::claim::class(claim);
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(false) };
        let class = Api::<StorageClass>::all(self.client.clone()).get_opt(name).await?;
        Ok(class.is_some_and(|class| Driver::named(&class.provisioner).is_some()))
    }

    async fn exists(&self, node: &PvNode) -> Result<bool> {
        let nodes = Api::<Node>::all(self.client.clone());
        let is_named = nodes.get_metadata_opt(node.name.as_str()).await?.is_some();
        let Some((key, value)) = node.label.as_ref().filter(|_| !is_named) else { return Ok(is_named) };
        Ok(!nodes.list_metadata(&ListParams::default().labels(&format!("{key}={value}"))).await?.items.is_empty())
    }

    /// No new claim is made while an old one exists, so that they are all placed together.
    async fn replace_all(&mut self, reassignment: &Reassignment) -> bool {
        let outcome = async {
            let mut are_gone = true;
            for claim in &reassignment.claims {
                are_gone &= self.retire(claim).await?;
            }
            for claim in reassignment.claims.iter().filter(|_| are_gone) {
                match is_operators(&claim.new) {
                    true => self.leave_to_operator(claim).await?,
                    false => self.create(claim).await?,
                }
                self.journal.write(entry(claim, &reassignment.pod));
            }
            anyhow::Ok(are_gone)
        };
        let error = match outcome.await {
            Ok(are_replaced) => return are_replaced,
            Err(error) => error,
        };
        let first = reassignment.claims.first().map(Replacement::at);
        let users: Vec<_> = {
            let cluster = self.cluster.lock().await;
            first.iter().flat_map(|claim| cluster.users_of(claim)).map(reference).collect()
        };
        for pod in users {
            self.warn(&pod, "ReassignmentFailed", format!("cannot replace the pod's claims yet: {error}"));
        }
        report(&format!("replace the claims of pod {} of {}", reassignment.pod, reassignment.workload), Err(error));
        false
    }

    /// Returns whether the old claim is gone. It is deleted only once its PV is sure to keep the data.
    async fn retire(&self, claim: &Replacement) -> Result<bool> {
        let at = claim.at();
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &at.namespace);
        let is_old = |old: &PersistentVolumeClaim| old.uid().as_deref() == Some(claim.old_uid.as_str());
        let Some(old) = claims.get_opt(&at.name).await?.filter(is_old) else { return Ok(true) };
        let keep = json!({"metadata": {"labels": {keys::ORPHANED: "true"}}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        let volume = volumes.get(claim.volume.as_str()).await.context("retaining the PV")?;
        berth_runtime::patch_unchanged(&volumes, &volume, keep).await.context("retaining the PV")?;
        if old.metadata.deletion_timestamp.is_none() {
            claims.delete(&at.name, &if_unchanged(old.uid(), None)).await?;
            info!(claim = %at, volume = %claim.volume, node = %claim.node, "deleted a claim, and kept its volume");
            return Ok(false);
        }
        // The node came back too late, and a pod got there first. It would hold the old claim for ever.
        let is_in_the_way = |pod: &&PodFacts| {
            pod.node.is_some()
                && pod.deleted.is_none()
                && (pod.has_ended || (pod.has_controller && pod.allows_reassignment))
        };
        let users: Vec<_> = self.cluster.lock().await.users_of(&at).filter(is_in_the_way).cloned().collect();
        for pod in users {
            if claims.get_opt(&at.name).await?.as_ref().is_some_and(is_old) {
                let pods = Api::<Pod>::namespaced(self.client.clone(), &at.namespace);
                pods.delete(&pod.at.name, &if_unchanged(Some(pod.uid.to_string()), None)).await?;
            }
        }
        Ok(false)
    }

    async fn create(&self, claim: &Replacement) -> Result<()> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.at().namespace);
        match claims.create(&Default::default(), &claim.new).await {
            // Its StatefulSet or another broker has made it, or its namespace is going.
            Err(Error::Api(status))
                if matches!(status.code, 404 | 409) || status.message.contains("being terminated") =>
            {
                Ok(())
            }
            created => Ok(created.map(drop)?),
        }
    }

    /// An operator makes no new member while the old one's pod exists, so the pods that wait for the claim go too.
    async fn leave_to_operator(&self, claim: &Replacement) -> Result<()> {
        let at = claim.at();
        let is_stranded = |pod: &&PodFacts| pod.is_waiting() && pod.has_controller && pod.allows_reassignment;
        let stranded: Vec<_> = self.cluster.lock().await.users_of(&at).filter(is_stranded).cloned().collect();
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &at.namespace);
        // Read after the pods: one that was made along with a new claim is not stranded.
        if claims.get_opt(&at.name).await?.is_some() {
            return Ok(());
        }
        let pods = Api::<Pod>::namespaced(self.client.clone(), &at.namespace);
        for pod in stranded {
            match pods.delete(&pod.at.name, &if_unchanged(Some(pod.uid.to_string()), None)).await {
                Err(error) if is_overtaken(&error) => {}
                deleted => drop(deleted?),
            }
        }
        info!(claim = %at, "left a claim for its operator to make again");
        Ok(())
    }

    async fn is_over(&mut self, reassignment: &Reassignment) -> bool {
        let (grace, now) = (self.policy.reassign_after, Instant::now());
        match progress(&*self.cluster.lock().await, reassignment, grace, now) {
            Progress::Over => true,
            Progress::Starting => {
                self.unwanted_since.remove(&reassignment.workload);
                false
            }
            Progress::Unwanted => {
                now - *self.unwanted_since.entry(reassignment.workload.clone()).or_insert(now) >= grace
            }
        }
    }

    /// Their driver would wait for the node for ever. The provisioner does the same for Berth's own.
    pub(super) async fn remove_dead_volumes(&self) -> Result<()> {
        let dead: Vec<_> = {
            let (cluster, now) = (self.cluster.lock().await, Instant::now());
            let is_dead =
                |it: &&LocalPv| it.awaits_erasure && cluster.missing_for(it, now) >= Some(self.policy.node_gone_after);
            cluster.volumes.values().filter(is_dead).take(MAX_REMOVALS).cloned().collect()
        };
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        for seen in dead {
            let live =
                volumes.get_opt(seen.name.as_str()).await?.filter(|live| LocalPv::read(live).as_ref() == Some(&seen));
            let Some((live, node)) = live.zip(seen.node) else { continue };
            if self.exists(&node).await? {
                continue;
            }
            if live.metadata.deletion_timestamp.is_none() {
                volumes.delete(seen.name.as_str(), &if_unchanged(live.uid(), live.resource_version())).await?;
                warn!(volume = %seen.name, node = %node.name, "removing a PV that its driver cannot erase");
            } else if berth_k8s::has_finalizer(&live.metadata, PROVISIONER_FINALIZER) {
                set_finalizer(&volumes, &live, PROVISIONER_FINALIZER, false).await?;
            }
        }
        Ok(())
    }
}

fn reference(pod: &PodFacts) -> Pod {
    berth_k8s::stub(&pod.at.namespace, &pod.at.name, Some(pod.uid.as_str()))
}

fn entry(claim: &Replacement, pod: &str) -> AttachmentEvent {
    let (kind, at) = (AttachmentKind::Reassigned, claim.at());
    AttachmentEvent {
        id: format!("{}/{}", claim.old_uid, kind.as_str()),
        kind: kind.into(),
        time_unix_micros: Timestamp::now().as_microsecond(),
        driver: claim.driver.clone(),
        volume: claim.volume.to_string(),
        claim_namespace: at.namespace.to_string(),
        claim_name: at.name.to_string(),
        node: claim.node.to_string(),
        pod: pod.into(),
        ..AttachmentEvent::default()
    }
}
