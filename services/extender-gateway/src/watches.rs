//! Feeds the ledger from the API server and from the ranker.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use berth_bus::Bus;
use berth_k8s::{Names, PodObject};
use berth_ledger::Ledger;
use berth_model::{ObjectRef, PodUid};
use berth_runtime::{Change, Gate, Service, watch};
use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Api, Resource, api::PartialObjectMeta, runtime::watcher::Config};
use serde::de::DeserializeOwned;

use crate::{rankings, state::State};

/// Changes that are already waiting are applied under one lock, which a request may be waiting for.
pub const MAX_BATCH: usize = 64;
const WATCHES: usize = 5;

pub fn start(service: &Service, state: &Arc<State>, bus: &Bus) {
    let caches = Caches {
        service: service.clone(),
        state: state.clone(),
        gate: service.gate("claims, volumes, classes, nodes and pods"),
        unlisted: Arc::new(AtomicUsize::new(WATCHES)),
    };
    let mut names = Names::default();
    caches.follow("claims", Config::default(), move |ledger, at, claim: Option<PersistentVolumeClaim>| {
        let claim = claim.map(|claim| berth_k8s::claim::read(&claim, &mut names));
        ledger.set_claim(names.address(&at.namespace, &at.name), claim, Instant::now());
    });
    let mut names = Names::default();
    caches.follow("volumes", Config::default(), move |ledger, at, volume: Option<PersistentVolume>| {
        let volume = volume.map(|volume| berth_k8s::pv::read(&volume, &mut names, jiff::Timestamp::now()));
        ledger.set_pv((*at.name).into(), volume, Instant::now());
    });
    caches.follow("classes", Config::default(), |ledger, at, class: Option<StorageClass>| {
        ledger.set_class((*at.name).into(), class.as_ref().map(berth_k8s::class::read));
    });
    caches.follow("nodes", Config::default(), |ledger, at, node: Option<PartialObjectMeta<Node>>| {
        ledger.set_node(&(*at.name).into(), node.map(|node| node.metadata.labels.unwrap_or_default()));
    });
    let mut uids = HashMap::<ObjectRef, PodUid>::new();
    caches.follow("pods", Config::default().fields("spec.nodeName="), move |ledger, at, pod: Option<PodObject>| {
        let pod = pod.filter(PodObject::is_pending).map(PodObject::into_pod);
        let before = match &pod {
            Some(pod) => uids.insert(at, pod.uid.clone()).filter(|before| *before != pod.uid),
            None => uids.remove(&at),
        };
        before.inspect(|uid| ledger.remove_pod(uid));
        pod.into_iter().for_each(|pod| ledger.put_pod(pod));
    });
    service.spawn("rankings", rankings::follow_nodes(state.clone(), bus.clone()));
    service.spawn("volume rankings", rankings::follow_volumes(state.clone(), bus.clone()));
}

#[derive(Clone)]
struct Caches {
    service: Service,
    state: Arc<State>,
    gate: Gate,
    unlisted: Arc<AtomicUsize>,
}

impl Caches {
    fn follow<K>(
        &self,
        name: &'static str,
        config: Config,
        mut apply: impl FnMut(&mut Ledger, ObjectRef, Option<K>) + Send + 'static,
    ) where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
    {
        let mut batches = watch(Api::<K>::all(self.service.kube()), config).ready_chunks(MAX_BATCH);
        let caches = self.clone();
        self.service.spawn(name, async move {
            let mut listed = false;
            while let Some(batch) = batches.next().await {
                caches.state.update(|inner| {
                    for change in batch {
                        match change {
                            Change::Applied(object) => {
                                apply(&mut inner.ledger, berth_k8s::address(object.meta()), Some(object))
                            }
                            Change::Deleted(at) => apply(&mut inner.ledger, at, None),
                            Change::Synced if std::mem::replace(&mut listed, true) => {}
                            Change::Synced if caches.unlisted.fetch_sub(1, Ordering::AcqRel) > 1 => {}
                            Change::Synced => {
                                inner.mark_synced();
                                caches.gate.open();
                            }
                        }
                    }
                });
            }
            Ok(())
        });
    }
}
