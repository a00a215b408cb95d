//! Every write to the API. The watches only say where to look: each action first reads the objects as they are now.

mod departed;
mod rbd;
mod resize;

use berth_crds::{Intent, LocalVolume, LocalVolumeSpec};
use berth_model::{ClaimUid, Driver, NodeName, VolumeName, keys};
use berth_runtime::Events;
use berth_trace::{Parent, Span, attribute};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, Error, ResourceExt, Result,
    api::{DeleteParams, ObjectMeta, Patch, Preconditions},
};
pub use rbd::RbdActions;
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    claim::Claim,
    class::Terms,
    lifecycle::{Facts, PUBLISHING, Step},
    nodes::Presence,
    published::{self, Published},
};

pub const PROVISIONING_FAILED: &str = "ProvisioningFailed";

#[derive(Clone)]
pub struct Actions {
    client: Client,
    volumes: Api<LocalVolume>,
    published: Api<PersistentVolume>,
    events: Events,
}

impl Actions {
    pub fn new(client: Client, events: Events) -> Self {
        Self { volumes: Api::all(client.clone()), published: Api::all(client.clone()), client, events }
    }

    /// Returns false, having written nothing, if a claim has moved on.
    pub async fn create(&self, batch: &[(Claim, LocalVolumeSpec)]) -> Result<bool> {
        if !self.all_untouched(batch.iter().map(|(claim, _)| claim)).await? {
            return Ok(false);
        }
        for (claim, spec) in batch.iter().filter(|(claim, spec)| claim.node.is_none() && spec.intent == Intent::Create)
        {
            self.select(claim, &spec.node).await?;
        }
        // A plan is followed as soon as one of its claims shows it.
        let shared = batch.iter().find_map(|(claim, _)| claim.trace);
        let writes = batch.iter().map(|(claim, spec)| self.request_volume(claim, spec, claim.trace.or(shared)));
        // Not `try_join_all`: no write may still be under way when these claims are looked at again.
        join_all(writes).await.into_iter().collect::<Result<()>>()?;
        Ok(true)
    }

    /// Returns false, having written nothing, if a claim has moved on.
    pub async fn refuse(&self, claims: &[Claim], reason: &str) -> Result<bool> {
        if !self.all_untouched(claims.iter()).await? {
            return Ok(false);
        }
        join_all(claims.iter().map(|claim| self.hand_back(claim, reason))).await.into_iter().collect::<Result<()>>()?;
        Ok(true)
    }

    /// Takes the step that the live objects call for, and returns whether there was one.
    pub async fn advance(&self, name: &VolumeName, cached: Facts) -> Result<bool> {
        let watched = cached.published.clone();
        let facts = self.read_again(name, cached).await?;
        let may_miss_alias = Published::is_newer_than(facts.published.as_ref(), watched.as_ref());
        match facts.next_step() {
            Some(Step::Erase(_) | Step::Restore(.., Intent::Erase)) if may_miss_alias => return Ok(false),
            None | Some(Step::Explain(..)) => return Ok(false),
            Some(Step::Publish(volume, claim, terms)) => {
                let span = span_about("publish volume", volume.traceparent().and_then(Parent::parse), claim, volume);
                span.end_with(self.publish(volume, claim, terms).await)?;
            }
            Some(Step::ConfirmPublished(volume)) => self.set_intent(volume, Intent::Keep, None).await?,
            Some(Step::HandBack(volume, claim)) => {
                self.hand_back(claim, &format!("node {} refused: {}", volume.spec.node, volume.message())).await?;
                self.remove(volume).await?;
            }
            Some(Step::Retire(published)) => self.retire(published).await?,
            Some(Step::Erase(volume)) => {
                self.set_intent(volume, Intent::Erase, None).await?;
                info!(volume = %name, node = %volume.spec.node, "erasing");
            }
            Some(Step::Undo(volume)) => {
                self.set_intent(volume, Intent::Erase, Some(LocalVolume::ONLY_IF_BLANK)).await?;
                info!(volume = %name, node = %volume.spec.node, "erasing, if it is blank");
            }
            Some(Step::Abandon(volume, claim)) => {
                if let Some(claim) = claim {
                    let trouble = facts.presence.trouble().unwrap_or("no longer has the volume's pool");
                    self.hand_back(claim, &format!("node {} {trouble}", volume.spec.node)).await?;
                }
                self.abandon(volume, facts.presence).await?;
            }
            Some(Step::Restore(published, origin, intent)) => {
                let spec = LocalVolumeSpec {
                    node: origin.node.clone(),
                    pool_id: origin.pool.clone(),
                    bytes: origin.bytes,
                    intent,
                    claim: published.claim.clone(),
                    together: Vec::new(),
                };
                self.write_intent(name.clone(), spec).await?;
            }
            Some(Step::DropFinalizer(published)) => self.set_finalizer(published, false).await?,
            Some(Step::AddFinalizer(published)) => self.set_finalizer(published, true).await?,
            Some(Step::RemoveVolume(volume)) => self.remove(volume).await?,
        }
        Ok(true)
    }

    pub fn warn(&self, claim: &Claim, reason: &str, note: &str) {
        warn!(claim = %claim.at, reason, note, "warned");
        self.events.warning(&subject(claim), reason, note);
    }

    pub fn warn_of_reclaim(&self, published: &Published, note: &str) {
        warn!(volume = %published.name, note, "warned");
        let (name, uid) = (Some(published.name.to_string()), Some(published.uid.clone()));
        let metadata = ObjectMeta { name, uid, ..ObjectMeta::default() };
        self.events.warning(&PersistentVolume { metadata, ..PersistentVolume::default() }, "VolumeFailedDelete", note);
    }

    async fn read_again(&self, name: &VolumeName, cached: Facts) -> Result<Facts> {
        let (volume, published) = self.read_volume(name).await?;
        let judged = cached.node().cloned();
        let mut facts = Facts { volume, published, batch: Vec::new(), claim: None, ..cached };
        let is_absent = matches!(facts.presence, Presence::Missing | Presence::Gone);
        if let Some(node) = facts.node()
            && (Some(node) != judged.as_ref() || (is_absent && self.node_exists(node).await?))
        {
            facts.presence = Presence::Present;
        }
        if let Some(owner) = facts.owner() {
            facts.claim = self.read_claim(&owner.namespace, &owner.name, &owner.uid).await?;
        }
        let together = facts.volume.iter().filter(|_| facts.published.is_none()).flat_map(|own| &own.spec.together);
        let reads: Vec<_> =
            together.filter(|other| *other != name).map(|other| self.volumes.get_opt(other.as_str())).collect();
        facts.batch = try_join_all(reads).await?.into_iter().flatten().collect();
        Ok(facts)
    }

    /// The LocalVolume is read first. Writes are conditional on it, so they fail if a PV was begun after this read.
    async fn read_volume(&self, name: &VolumeName) -> Result<(Option<LocalVolume>, Option<Published>)> {
        let volume = self.volumes.get_opt(name.as_str()).await?;
        Ok((volume, self.published.get_opt(name.as_str()).await?.and_then(|it| Published::read(&it, Driver::Local))))
    }

    async fn read_claim(&self, namespace: &str, name: &str, uid: &ClaimUid) -> Result<Option<Claim>> {
        let claim = self.claims(namespace).get_opt(name).await?;
        Ok(claim.as_ref().map(Claim::read).filter(|claim| claim.uid == *uid))
    }

    /// Whether each claim still waits on the same node, with nothing made for it.
    async fn all_untouched(&self, claims: impl Iterator<Item = &Claim>) -> Result<bool> {
        let checks: Vec<_> = claims.map(|claim| self.is_untouched(claim)).collect();
        Ok(try_join_all(checks).await?.into_iter().all(|untouched| untouched))
    }

    async fn is_untouched(&self, claim: &Claim) -> Result<bool> {
        let name = claim.volume_name();
        let live = self.read_claim(&claim.at.namespace, &claim.at.name, &claim.uid);
        let (live, made) = tokio::try_join!(live, self.read_volume(&name))?;
        Ok(matches!(made, (None, None)) && live.is_some_and(|live| live.waiting_on() == claim.waiting_on()))
    }

    pub async fn write_intent(&self, name: VolumeName, spec: LocalVolumeSpec) -> Result<()> {
        self.create_volume(LocalVolume::new(name.as_str(), spec)).await
    }

    async fn request_volume(&self, claim: &Claim, spec: &LocalVolumeSpec, trace: Option<Parent>) -> Result<()> {
        let mut volume = LocalVolume::new(claim.volume_name().as_str(), spec.clone());
        let span = span_about("request volume", trace, claim, &volume);
        if let Some(trace) = span.as_parent() {
            volume.annotations_mut().insert(keys::TRACEPARENT.into(), trace.to_string());
        }
        span.end_with(self.create_volume(volume).await)
    }

    async fn create_volume(&self, mut volume: LocalVolume) -> Result<()> {
        volume.finalizers_mut().push(LocalVolume::FINALIZER.into());
        let LocalVolumeSpec { node, pool_id, bytes, intent, .. } =
            self.volumes.create(&Default::default(), &volume).await?.spec;
        info!(volume = volume.name_any(), %node, pool = %pool_id, %bytes, ?intent, "asked the agent");
        Ok(())
    }

    async fn publish(&self, volume: &LocalVolume, claim: &Claim, terms: &Terms) -> Result<()> {
        if volume.spec.intent == Intent::Create {
            self.set_intent(volume, Intent::Keep, Some(PUBLISHING)).await?;
        }
        let manifest = published::manifest(volume, claim, terms).map_err(Error::SerdeError)?;
        self.published.create(&Default::default(), &manifest).await?;
        let how = if volume.spec.intent == Intent::Create { "made" } else { "found" };
        let note = format!("{how} {} of {} on node {}", volume.name_any(), volume.spec.bytes, volume.spec.node);
        self.announce(claim, note);
        Ok(())
    }

    fn announce(&self, claim: &Claim, note: String) {
        info!(claim = %claim.at, note, "provisioned");
        self.events.normal(&subject(claim), "ProvisioningSucceeded", note);
    }

    async fn retire(&self, published: &Published) -> Result<()> {
        let unchanged = unchanged(Some(published.uid.clone()), Some(published.resource_version.clone()));
        self.published.delete(published.name.as_str(), &unchanged).await.map(drop)
    }

    /// Conditional, so that it cannot overwrite a choice of the scheduler's.
    async fn select(&self, claim: &Claim, node: &NodeName) -> Result<()> {
        let metadata = json!({"resourceVersion": claim.resource_version, "annotations": {keys::SELECTED_NODE: node}});
        let patch = merge(json!({"metadata": metadata}));
        self.claims(&claim.at.namespace).patch(&claim.at.name, &Default::default(), &patch).await.map(drop)
    }

    async fn hand_back(&self, claim: &Claim, reason: &str) -> Result<()> {
        // The UID spares a later claim of the same name. A version would also fail on the gateway's annotations,
        // and leave the pod pinned by this one claim.
        let annotations = json!({keys::SELECTED_NODE: null, keys::PLAN: null, keys::TRACEPARENT: null});
        let patch = merge(json!({"metadata": {"uid": claim.uid, "annotations": annotations}}));
        self.claims(&claim.at.namespace).patch(&claim.at.name, &Default::default(), &patch).await?;
        self.warn(claim, PROVISIONING_FAILED, &format!("{reason}; the claim goes back to be placed again"));
        Ok(())
    }

    pub async fn set_intent(&self, volume: &LocalVolume, intent: Intent, mark: Option<&str>) -> Result<()> {
        let patch = merge(intent_patch(volume, intent, mark));
        self.volumes.patch(&volume.name_any(), &Default::default(), &patch).await.map(drop)
    }

    async fn set_finalizer(&self, published: &Published, held: bool) -> Result<()> {
        let others = published.finalizers.iter().map(String::as_str).filter(|other| *other != published::FINALIZER);
        let finalizers: Vec<_> = others.chain(held.then_some(published::FINALIZER)).collect();
        let patch =
            merge(json!({"metadata": {"resourceVersion": published.resource_version, "finalizers": finalizers}}));
        self.published.patch(published.name.as_str(), &Default::default(), &patch).await.map(drop)
    }

    /// It erases nothing, so the UID is condition enough.
    pub async fn remove(&self, volume: &LocalVolume) -> Result<()> {
        self.volumes.delete(&volume.name_any(), &unchanged(volume.uid(), None)).await.map(drop)
    }

    fn claims(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

fn span_about(name: &'static str, trace: Option<Parent>, claim: &Claim, volume: &LocalVolume) -> Span {
    Span::child(name, trace)
        .with(attribute::NAMESPACE, &claim.at.namespace)
        .with(attribute::CLAIM, &claim.at.name)
        .with(attribute::NODE, &volume.spec.node)
        .with(attribute::VOLUME, volume.volume_name())
}

/// `mark` is the annotation that qualifies the new intent. That of the old one goes.
fn intent_patch(volume: &impl ResourceExt, intent: Intent, mark: Option<&str>) -> Value {
    let annotations = [PUBLISHING, LocalVolume::ONLY_IF_BLANK].map(|key| (key, (mark == Some(key)).then_some("true")));
    json!({
        "metadata": {"resourceVersion": volume.resource_version(), "annotations": Value::from_iter(annotations)},
        "spec": {"intent": intent},
    })
}

fn merge(patch: Value) -> Patch<Value> {
    Patch::Merge(patch)
}

fn unchanged(uid: Option<String>, resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version })
}

fn subject(claim: &Claim) -> PersistentVolumeClaim {
    let metadata = ObjectMeta {
        namespace: Some(claim.at.namespace.to_string()),
        name: Some(claim.at.name.to_string()),
        uid: Some(claim.uid.to_string()),
        ..ObjectMeta::default()
    };
    PersistentVolumeClaim { metadata, ..PersistentVolumeClaim::default() }
}
