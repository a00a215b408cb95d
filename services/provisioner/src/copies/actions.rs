use berth_crds::{Intent, LocalVolume};
use berth_model::keys;
use berth_runtime::{patch_unchanged, set_finalizer};
use kube::{ResourceExt, Result, api::Patch};
use serde_json::json;
use tracing::info;

use super::Write;
use crate::{
    actions::Actions,
    snapshots::api::{Content, Status, nanoseconds_now},
};

impl Actions {
    /// Returns false, having written nothing, if the decision was out of date.
    pub async fn write_for_copy(&self, write: Write) -> Result<bool> {
        match write {
            Write::Create(name, spec) => self.write_intent(name, spec).await?,
            Write::Order(mut volume, orders) => {
                volume.spec.transfer = orders;
                self.api().replace(&volume.name_any(), &Default::default(), &volume).await?;
            }
            Write::Keep(volume) => {
                let taken_at = volume.spec.snapshot.as_ref().and_then(|it| it.taken_at).unwrap_or_else(nanoseconds_now);
                let patch = json!({"spec": {"intent": Intent::Keep, "snapshot": {"takenAt": taken_at}}});
                patch_unchanged(&self.api(), &volume, patch).await?;
                info!(snapshot = volume.name_any(), node = %volume.spec.node, "a snapshot is whole");
            }
            Write::Undo(volume) => {
                drop(self.set_intent(&volume, Intent::Erase, Some(LocalVolume::ONLY_IF_BLANK)).await?)
            }
            Write::Erase(_, content) if !self.is_current(&content).await? => return Ok(false),
            Write::Erase(volume, _) | Write::Supersede(volume) => {
                self.set_intent(&volume, Intent::Erase, None).await?;
                info!(snapshot = volume.name_any(), node = %volume.spec.node, "erasing");
            }
            Write::Remove(volume) => self.remove(&volume).await?,
            Write::Guard(content, is_wanted) => {
                set_finalizer(&self.api(), &content, keys::CONTENT_FINALIZER, is_wanted).await?;
            }
            Write::Report(content, status) => self.report(&content, status).await?,
        }
        Ok(true)
    }

    /// Nothing is erased on the word of a watch alone.
    pub async fn is_current(&self, content: &Content) -> Result<bool> {
        let live = self.api::<Content>().get_opt(&content.name_any()).await?;
        Ok(live.is_some_and(|live| live.resource_version() == content.resource_version()))
    }

    pub async fn report(&self, content: &Content, status: Status) -> Result<()> {
        let patch = json!({"metadata": {"resourceVersion": content.resource_version()}, "status": status});
        self.api::<Content>()
            .patch_status(&content.name_any(), &Default::default(), &Patch::Merge(patch))
            .await
            .map(drop)
    }
}
