//! Which claim each PersistentVolume belongs to.

use std::collections::HashMap;

use berth_k8s::pv::claim_address;
use berth_model::{ObjectRef, PvName, SetOrRemove};
use berth_runtime::{Change, watch};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt, runtime::watcher};

pub struct Claims {
    api: Api<PersistentVolume>,
    changes: BoxStream<'static, Change<PersistentVolume>>,
    by_volume: HashMap<PvName, Option<ObjectRef>>,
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
            Some(Change::Applied(pv)) => self.by_volume.set(pv.name_any().into(), Some(claim_address(&pv))),
            Some(Change::Deleted(at)) => self.by_volume.set((*at.name).into(), None),
            Some(Change::Synced) | None => self.has_listed = true,
        }
    }

    /// Asks the API server about a volume that the watch has not shown yet.
    pub async fn of(&mut self, volume: &str) -> Option<ObjectRef> {
        match self.by_volume.get(volume) {
            Some(claim) => claim.clone(),
            None => claim_address(&self.api.get(volume).await.ok()?),
        }
    }
}
