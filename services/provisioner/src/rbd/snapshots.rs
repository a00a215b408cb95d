//! The contents of the RBD driver. A snapshot has no object of Berth's: its handle says where it is in Ceph.

use anyhow::Result;
use berth_ceph::{Ceph, Image, Snapshot};
use berth_model::keys;
use berth_runtime::patch_unchanged;
use kube::ResourceExt;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{actions::RbdActions, objects::Objects};
use crate::{
    copies::Write,
    snapshots::api::{Content, nanoseconds_now},
};

/// On a content: the handle that its snapshot is to have. It is written before Ceph is asked, and outlasts the volume.
const INTENDED: &str = "berth.storage/snapshot-handle";

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Add the finalizer, and record this handle.
    Intend(Option<String>),
    Take(Snapshot),
    Find(Snapshot),
    Fail(String),
    /// Remove this, and then the finalizer.
    Release(Option<Snapshot>),
}

pub fn decide(objects: &Objects, content: &Content) -> Option<Step> {
    let handle = content.handle().or(berth_k8s::annotation(&content.metadata, INTENDED)).map(str::parse::<Snapshot>);
    if content.is_deleting() {
        return content.may_go().then(|| Step::Release(handle.and_then(Result::ok).filter(|_| content.erases())));
    }
    Some(match (handle, content.due_source()) {
        (None, Some(name)) => {
            let Some(volume) = objects.kept(&name) else {
                return Some(Step::Fail(format!("there is no volume {name}")));
            };
            let snapshot = Image::new(&volume.spec.pool, name.as_str())
                .and_then(|it| Snapshot::new(it, content.new_name().as_str()));
            snapshot.map_or_else(|error| Step::Fail(error.to_string()), |it| Step::Intend(Some(it.to_string())))
        }
        _ if !content.is_guarded() => Step::Intend(None),
        (None, None) => return None,
        _ if content.is_ready() => return None,
        (Some(Err(_)), _) => Step::Fail("the handle is not POOL/IMAGE@NAME of a snapshot that Berth took".into()),
        (Some(Ok(snapshot)), Some(_)) => Step::Take(snapshot),
        (Some(Ok(snapshot)), None) => Step::Find(snapshot),
    })
}

impl RbdActions {
    pub async fn snapshot(&self, content: &Content, step: Step) -> Result<bool> {
        let (_turn, shared) = (self.turns.acquire().await?, &self.shared);
        let (ask, snapshot): (fn(&Ceph, &Snapshot) -> _, _) = match step {
            Step::Intend(handle) => {
                let finalizers = berth_k8s::with_finalizer(&content.metadata, keys::CONTENT_FINALIZER, true);
                let patch = json!({"metadata": {"finalizers": finalizers, "annotations": {INTENDED: handle}}});
                return Ok(patch_unchanged(&shared.api(), content, patch).await.map(|_| true)?);
            }
            Step::Fail(why) => return self.fail(content, why).await,
            // A snapshot that was taken for a content that has gone would never be removed.
            _ if !shared.is_current(content).await? => return Ok(false),
            Step::Release(snapshot) => {
                let ceph = self.ceph.clone();
                spawn_blocking(move || snapshot.iter().try_for_each(|it| ceph.remove_snapshot(it))).await??;
                return Ok(shared.write_for_copy(Write::Guard(content.clone(), false)).await?);
            }
            Step::Take(snapshot) => (Ceph::take_snapshot, snapshot),
            Step::Find(snapshot) => (Ceph::snapshot_size, snapshot),
        };
        let (ceph, handle) = (self.ceph.clone(), snapshot.to_string());
        match spawn_blocking(move || ask(&ceph, &snapshot))
            .await?
            .map(|size| content.as_ready(handle, size, nanoseconds_now()))
        {
            Ok(None) => Ok(true),
            Ok(Some(status)) => Ok(shared.report(content, status).await.map(|()| true)?),
            Err(error) => self.fail(content, error.to_string()).await,
        }
    }

    /// Each write brings an attempt at once, and Ceph's messages hold the time. So only the first is shown.
    async fn fail(&self, content: &Content, why: String) -> Result<bool> {
        if let Some(status) = content.as_failed(why.clone()).filter(|_| content.failure().is_none()) {
            self.shared.report(content, status).await?;
        }
        anyhow::bail!("{}: {why}", content.name_any())
    }
}
