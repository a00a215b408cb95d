//! Feeds the ledger from the API server and from the ranker.

use std::{collections::HashMap, sync::Arc, time::Instant};

use berth_bus::Bus;
use berth_k8s::{Names, PodObject};
use berth_ledger::Ledger;
use berth_model::{ObjectRef, PodUid};
use berth_runtime::{Apply, Service, Watches, api_server_time, watch};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::PartialObjectMeta, runtime::watcher::Config};

use crate::{rankings, state::State};

pub fn start(service: &Service, state: &Arc<State>, bus: &Bus) {
    let mut watches = Watches::<Apply<Ledger>>::new(service.kube());
    let mut names = Names::default();
    watches.all("claims", move |at, object| {
        let claim = object.map(|object| berth_k8s::claim::read(&object, &mut names));
        let at = names.address(&at.namespace, &at.name);
        Box::new(move |ledger| ledger.set_claim(at, claim, Instant::now()))
    });
    let mut names = Names::default();
    watches.all("volumes", move |at, object| {
        let pv = object.map(|object| berth_k8s::pv::read(&object, &mut names, api_server_time()));
        Box::new(move |ledger| ledger.set_pv((*at.name).into(), pv, Instant::now()))
    });
    watches.all("classes", |at, class| {
        Box::new(move |ledger| ledger.set_class((*at.name).into(), class.as_ref().map(berth_k8s::class::read)))
    });
    watches.all("nodes", |at, node: Option<PartialObjectMeta<Node>>| {
        let labels = node.map(|node| node.metadata.labels.unwrap_or_default());
        Box::new(move |ledger| ledger.set_node(&(*at.name).into(), labels))
    });
    let mut uids = HashMap::<ObjectRef, PodUid>::new();
    watches.add("pods", watch(Api::all(service.kube()), Config::default().fields("spec.nodeName=")), move |at, pod| {
        let pod = pod.filter(PodObject::is_pending).map(PodObject::into_pod);
        let before = match &pod {
            Some(pod) => uids.insert(at, pod.uid.clone()).filter(|before| *before != pod.uid),
            None => uids.remove(&at),
        };
        Box::new(move |ledger| {
            before.inspect(|uid| ledger.remove_pod(uid));
            pod.into_iter().for_each(|pod| ledger.put_pod(pod));
        })
    });
    let shared = state.clone();
    watches.spawn(service, move |changes, is_synced| {
        shared.update(|inner| {
            changes.into_iter().for_each(|change| change(&mut inner.ledger));
            if is_synced {
                inner.mark_synced();
            }
        });
    });
    service.spawn("rankings", rankings::follow_nodes(state.clone(), bus.clone()));
    service.spawn("volume rankings", rankings::follow_volumes(state.clone(), bus.clone()));
}
