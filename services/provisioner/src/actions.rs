//! The writes that both drivers make. The watches only say where to look: each step first reads its objects again.

use berth_crds::{ClaimReference, Intent, LocalVolume};
use berth_k8s::pv::PROVISIONER_FINALIZER;
use berth_model::{Bytes, Driver, VolumeName};
use berth_runtime::{Events, Object, if_unchanged, patch_unchanged, set_finalizer};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt, Result,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    claim::Claim,
    pv::{PUBLISHING, Pv},
    resize::{Progress, Resize},
};

pub const PROVISIONING_FAILED: &str = "ProvisioningFailed";

#[derive(Clone)]
pub struct Actions {
    pub client: Client,
    pub events: Events,
}

impl Actions {
    pub fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn claims(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The volume is read before the PV. Writes are conditional on it, so they fail if a PV was begun after this read.
    pub async fn read_both<K: Object>(
        &self,
        name: &VolumeName,
        watched: Option<&Pv>,
        driver: Driver,
    ) -> Result<(Option<K>, Option<Pv>)> {
        let volume = self.api().get_opt(name.as_str()).await?;
        let pv = self.api().get_opt(watched.map_or(name.pv(), |pv| pv.name.clone()).as_str()).await?;
        Ok((volume, pv.and_then(|pv| Pv::read(&pv, driver))))
    }

    /// Reads every object of a kind, a page at a time.
    pub async fn list<K: Object, T>(&self, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>> {
        let (mut request, mut kept) = (ListParams::default().limit(500), Vec::new());
        loop {
            let page = self.api::<K>().list(&request).await?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if request.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    pub async fn read_claim(&self, wanted: &ClaimReference) -> Result<Option<Claim>> {
        let claim = self.claims(&wanted.namespace).get_opt(&wanted.name).await?;
        Ok(claim.as_ref().map(Claim::read).filter(|claim| claim.uid == wanted.uid))
    }

    /// Creates the PV. A `new` volume is first marked as kept, so that it is never made a second time.
    pub async fn publish(
        &self,
        new: Option<&impl Object>,
        pv: &PersistentVolume,
        claim: &Claim,
        note: String,
    ) -> Result<()> {
        if let Some(volume) = new {
            self.set_intent(volume, Intent::Keep, Some(PUBLISHING)).await?;
        }
        self.api().create(&Default::default(), pv).await?;
        info!(claim = %claim.at, note, "provisioned");
        self.events.normal(&claim.object(), "ProvisioningSucceeded", note);
        Ok(())
    }

    /// `mark` is the annotation that qualifies the new intent. That of the old one goes.
    pub async fn set_intent<K: Object>(&self, volume: &K, intent: Intent, mark: Option<&str>) -> Result<K> {
        let marks = [PUBLISHING, LocalVolume::ONLY_IF_BLANK].map(|key| (key, (mark == Some(key)).then_some("true")));
        let patch = json!({"metadata": {"annotations": Value::from_iter(marks)}, "spec": {"intent": intent}});
        patch_unchanged(&self.api(), volume, patch).await
    }

    pub async fn set_bytes(&self, volume: &impl Object, bytes: Bytes) -> Result<()> {
        patch_unchanged(&self.api(), volume, json!({"spec": {"bytes": bytes}})).await.map(drop)
    }

    /// It erases nothing, so the UID is condition enough.
    pub async fn remove<K: Object>(&self, volume: &K) -> Result<()> {
        self.api::<K>().delete(&volume.name_any(), &if_unchanged(volume.uid(), None)).await.map(drop)
    }

    pub async fn retire(&self, pv: &Pv) -> Result<()> {
        let unchanged = if_unchanged(Some(pv.uid.clone()), Some(pv.resource_version.clone()));
        self.api::<PersistentVolume>().delete(pv.name.as_str(), &unchanged).await.map(drop)
    }

    pub async fn set_finalizer(&self, pv: &Pv, is_wanted: bool) -> Result<()> {
        set_finalizer(&self.api(), &pv.object(), PROVISIONER_FINALIZER, is_wanted).await.map(drop)
    }

    pub async fn resize(&self, step: Resize) -> Result<bool> {
        match step {
            Resize::Ask(volume, bytes) => {
                self.set_bytes(&*volume, bytes).await?;
                info!(volume = volume.name_any(), %bytes, "asked the agent for a new size");
            }
            Resize::Record(pv, bytes) => {
                let patch = json!({"spec": {"capacity": {"storage": bytes.to_quantity()}}});
                patch_unchanged(&self.api(), &pv.object(), patch).await?;
            }
            Resize::Report(claim, progress) => {
                let patch = Patch::Strategic(progress.patch(&claim));
                self.claims(&claim.at.namespace).patch_status(&claim.at.name, &Default::default(), &patch).await?;
                let tell = |reason, note: &str| self.events.normal(&claim.object(), reason, note);
                match progress {
                    Progress::Growing => {}
                    Progress::Refused(reason) => self.events.warning(&claim.object(), "VolumeResizeFailed", reason),
                    Progress::LeftToKubelet => {
                        tell("FileSystemResizeRequired", "the volume has grown; its filesystem is next")
                    }
                    Progress::Done(bytes) => tell("VolumeResizeSuccessful", &format!("the volume has {bytes}")),
                }
            }
        }
        Ok(true)
    }

    pub fn warn(&self, claim: &Claim, reason: &str, note: &str) {
        warn!(claim = %claim.at, reason, note, "warned");
        self.events.warning(&claim.object(), reason, note);
    }

    pub fn warn_of_reclaim(&self, pv: &Pv, note: &str) {
        warn!(volume = %pv.name, note, "warned");
        self.events.warning(&pv.object(), "VolumeFailedDelete", note);
    }
}
