//! The local driver's writes to the API.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_crds::{Intent, LocalVolume, LocalVolumeSpec};
use berth_model::{Driver, NodeName, VolumeName, keys};
use berth_runtime::{is_overtaken, patch_unchanged};
use berth_trace::{Parent, Span, attribute};
use futures::{StreamExt, stream};
use kube::{Error, ResourceExt, Result};
use serde_json::json;
use tracing::info;

use super::lifecycle::{Facts, Step, heeds_batch};
use crate::{
    actions::{Actions, PROVISIONING_FAILED},
    claim::Claim,
    class::Terms,
    nodes::Presence,
    pv::{Pv, local_manifest},
};

/// So that one pod with many claims leaves the client's requests to others.
const CLAIMS_AT_ONCE: usize = 8;

impl Actions {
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
        all(writes.collect()).await?;
        Ok(true)
    }

    /// Returns false, having written nothing, if a claim has moved on.
    pub async fn refuse(&self, claims: &[Claim], reason: &str) -> Result<bool> {
        if !self.all_untouched(claims.iter()).await? {
            return Ok(false);
        }
        all(claims.iter().map(|claim| self.hand_back(claim, reason)).collect()).await?;
        Ok(true)
    }

    /// Takes the step that the live objects call for, and returns whether there was one.
    pub async fn advance(&self, name: &VolumeName, cached: Facts) -> Result<bool> {
        let watched = cached.pv.clone();
        let facts = self.read_again(name, cached).await?;
        let may_miss_alias = Pv::is_newer_than(facts.pv.as_ref(), watched.as_ref());
        match facts.next_step() {
            Some(Step::Erase(_) | Step::Restore(.., Intent::Erase)) if may_miss_alias => return Ok(false),
            None | Some(Step::Explain(..)) => return Ok(false),
            Some(Step::Publish(volume, claim, terms)) => {
                let span = span_about("publish volume", volume.traceparent().and_then(Parent::parse), claim, volume);
                span.end_with(self.publish_local(volume, claim, terms).await)?;
            }
            Some(Step::ConfirmPublished(volume)) => drop(self.set_intent(volume, Intent::Keep, None).await?),
            Some(Step::HandBack(volume, claim)) => {
                self.hand_back(claim, &format!("node {} refused: {}", volume.spec.node, volume.message())).await?;
                self.remove(volume).await?;
            }
            Some(Step::Retire(pv)) => self.retire(pv).await?,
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
            Some(Step::Restore(pv, place, intent)) => {
                let spec =
                    LocalVolumeSpec::new(place.node.clone(), place.pool.clone(), place.bytes, intent, pv.claim.clone());
                self.write_intent(name.clone(), spec).await?;
            }
            Some(Step::SetFinalizer(pv, is_wanted)) => self.set_finalizer(pv, is_wanted).await?,
            Some(Step::RemoveVolume(volume)) => self.remove(volume).await?,
        }
        Ok(true)
    }

    async fn read_again(&self, name: &VolumeName, cached: Facts) -> Result<Facts> {
        let (volume, pv) = self.read_both(name, cached.pv.as_ref(), Driver::Local).await?;
        let pv = pv.filter(|pv| pv.volume() == *name);
        let judged = cached.node().cloned();
        let mut facts = Facts { volume, pv, claim: None, ..cached };
        let is_absent = matches!(facts.presence, Presence::Missing | Presence::Gone);
        if let Some(node) = facts.node()
            && (Some(node) != judged.as_ref() || (is_absent && self.node_exists(node).await?))
        {
            facts.presence = Presence::Present;
        }
        if let Some(owner) = facts.owner() {
            facts.claim = self.read_claim(owner).await?;
        }
        if let Some(own) = facts.volume.as_ref().filter(|own| facts.pv.is_none() && heeds_batch(own)) {
            self.complete_batch(own, &mut facts.batch).await?;
        }
        Ok(facts)
    }

    /// Only the lack of a member leads to a write that a later change would not, and one that lacks is enough. So the
    /// watch is believed about the rest, and a batch takes no more reads than it has members.
    async fn complete_batch(&self, own: &LocalVolume, batch: &mut Vec<LocalVolume>) -> Result<()> {
        batch.retain(|other| own.goes_with(other));
        let is_watched = |name: &&VolumeName| batch.iter().any(|other| other.name_any() == name.as_str());
        let others = own.spec.together.iter().filter(|name| name.as_str() != own.name_any());
        for name in others.filter(|name| !is_watched(name)).collect::<Vec<_>>() {
            let live = self.api::<LocalVolume>().get_opt(name.as_str()).await?;
            let Some(member) = live.filter(|other| own.goes_with(other)) else { break };
            batch.push(member);
        }
        Ok(())
    }

    /// Whether each claim still waits on the same node, with nothing made for it.
    async fn all_untouched(&self, claims: impl Iterator<Item = &Claim>) -> Result<bool> {
        Ok(all(claims.map(|claim| self.is_untouched(claim)).collect()).await?.into_iter().all(|untouched| untouched))
    }

    async fn is_untouched(&self, claim: &Claim) -> Result<bool> {
        let (name, reference) = (claim.volume_name(), claim.reference());
        let (live, made) =
            tokio::try_join!(self.read_claim(&reference), self.read_both::<LocalVolume>(&name, None, Driver::Local))?;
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

    pub async fn create_volume(&self, mut volume: LocalVolume) -> Result<()> {
        volume.finalizers_mut().push(LocalVolume::FINALIZER.into());
        if volume.volume_name().is_snapshot() {
            volume.labels_mut().insert(keys::SNAPSHOT.into(), "true".into());
        }
        let LocalVolumeSpec { node, pool_id, bytes, intent, .. } =
            self.api().create(&Default::default(), &volume).await?.spec;
        info!(volume = volume.name_any(), %node, pool = %pool_id, %bytes, ?intent, "asked the agent");
        Ok(())
    }

    /// Conditional, so that it cannot overwrite a choice of the scheduler's.
    async fn select(&self, claim: &Claim, node: &NodeName) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {keys::SELECTED_NODE: node}}});
        patch_unchanged(&self.claims(&claim.at.namespace), &claim.object(), patch).await.map(drop)
    }

    pub async fn wake(&self, claim: &Claim) -> Result<bool> {
        let patch = json!({"metadata": {"annotations": {keys::WAKE: claim.resource_version}}});
        patch_unchanged(&self.claims(&claim.at.namespace), &claim.object(), patch).await.map(|_| true)
    }

    async fn hand_back(&self, claim: &Claim, reason: &str) -> Result<()> {
        let clear = || async {
            let live = self.read_claim(&claim.reference()).await?;
            let Some(live) = live.filter(|live| live.node == claim.node) else { return Ok(()) };
            let annotations = json!({keys::SELECTED_NODE: null, keys::PLAN: null, keys::TRACEPARENT: null});
            let patch = json!({"metadata": {"annotations": annotations}});
            patch_unchanged(&self.claims(&claim.at.namespace), &live.object(), patch).await.map(drop)
        };
        // The gateway's annotations can come between, and must not leave the pod pinned by this one claim.
        clear.retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(10)).when(is_overtaken).await?;
        self.warn(claim, PROVISIONING_FAILED, &format!("{reason}; the claim goes back to be placed again"));
        Ok(())
    }

    async fn publish_local(&self, volume: &LocalVolume, claim: &Claim, terms: &Terms) -> Result<()> {
        let is_new = volume.spec.intent == Intent::Create;
        let how = if is_new { "made" } else { "found" };
        let note = format!("{how} {} of {} on node {}", volume.name_any(), volume.spec.bytes, volume.spec.node);
        let manifest = local_manifest(volume, claim, terms).map_err(Error::SerdeError)?;
        self.publish(Some(volume).filter(|_| is_new), &manifest, claim, note).await
    }
}

/// It goes on after an error: no write may still be under way when these claims are looked at again.
async fn all<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffer_unordered(CLAIMS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

fn span_about(name: &'static str, trace: Option<Parent>, claim: &Claim, volume: &LocalVolume) -> Span {
    Span::child(name, trace)
        .with(attribute::NAMESPACE, &claim.at.namespace)
        .with(attribute::CLAIM, &claim.at.name)
        .with(attribute::NODE, &volume.spec.node)
        .with(attribute::VOLUME, volume.volume_name())
}
