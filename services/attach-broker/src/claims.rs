//! Which claim each PersistentVolume belongs to.

use std::collections::HashMap;

use berth_model::{ObjectRef, VolumeName};
use berth_runtime::{Change, watch};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::{Api, Client, Resource, ResourceExt, core::ObjectMeta, runtime::watcher};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = PersistentVolume)]
struct Volume {
    metadata: ObjectMeta,
    spec: VolumeSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<ObjectReference>,
}

impl Volume {
    fn claim(&self) -> Option<ObjectRef> {
        let claim = self.spec.claim_ref.as_ref()?;
        Some(ObjectRef::new(claim.namespace.as_deref()?, claim.name.as_deref()?))
    }
}

pub struct Claims {
    api: Api<Volume>,
    changes: BoxStream<'static, Change<Volume>>,
    by_volume: HashMap<VolumeName, Option<ObjectRef>>,
    has_listed: bool,
}

impl Claims {
    pub fn new(client: Client) -> Self {
        let api = Api::all(client);
        let changes = watch(api.clone(), watcher::Config::default()).boxed();
        Self { api, changes, by_volume: HashMap::new(), has_listed: false }
    }

    pub async fn list(&mut self) {
        while !self.has_listed {
            self.follow().await;
        }
    }

    /// Takes in one change. Safe to cancel.
    pub async fn follow(&mut self) {
        match self.changes.next().await {
            Some(Change::Applied(volume)) => {
                self.by_volume.insert(volume.name_any().into(), volume.claim());
            }
            Some(Change::Deleted(address)) => {
                self.by_volume.remove(&*address.name);
            }
            Some(Change::Synced) | None => self.has_listed = true,
        }
    }

    /// Asks the API server about a volume that the watch has not shown yet.
    pub async fn of(&mut self, volume: &str) -> Option<ObjectRef> {
        match self.by_volume.get(volume) {
            Some(claim) => claim.clone(),
            None => self.api.get(volume).await.ok()?.claim(),
        }
    }
}
