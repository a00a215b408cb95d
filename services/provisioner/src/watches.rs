//! Feeds the [`Cluster`] from the API.

use std::time::Instant;

use berth_crds::{AGENT_LEASE_SELECTOR, LocalVolume};
use berth_filters::Wants;
use berth_model::{Driver, VolumeName};
use berth_runtime::{Apply, Change, Watches, api_server_time, watch, watch_optional};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, Client, runtime::watcher::Config};

use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    cluster::Cluster,
    nodes::{Registered, renewed_at},
    pv::Pv,
};

pub const CLAIMS: &str = "claims";
pub const CONTENTS: &str = "contents";
pub const LEASES: &str = "leases";

/// Records one change, and returns the volumes to look at.
pub type Record = Apply<Cluster, Vec<VolumeName>>;

pub fn all(client: &Client, namespace: &str, has_rbd: bool) -> Watches<Record> {
    let leases = watch(Api::namespaced(client.clone(), namespace), Config::default().labels(AGENT_LEASE_SELECTOR));
    let pods = watch(Api::all(client.clone()), Config::default().fields("status.phase=Pending"));
    let mut watches = Watches::<Record>::new(client.clone());
    watches.add(LEASES, leases, |at, lease: Option<Lease>| {
        let age = lease.as_ref().map(|lease| berth_k8s::unchanged_for(&lease.metadata, api_server_time()));
        Box::new(move |it| it.set_lease(&at.name, lease, renewed_at(age.unwrap_or_default(), Instant::now())))
    });
    watches.add("pods", pods, |at, pod| Box::new(move |it| it.set_pod(&at, pod.as_ref().and_then(PendingPod::read))));
    watches.all("nodes", |at, node| {
        Box::new(move |it| it.set_node(&(*at.name).into(), node.as_ref().map(Registered::read)))
    });
    let mut names = berth_k8s::Names::default();
    watches.all(CLAIMS, move |at, claim| {
        let at = names.address(&at.namespace, &at.name);
        Box::new(move |it| it.set_claim(&at, claim.as_ref().map(Claim::read), Instant::now()))
    });
    watches.all("classes", |at, class| {
        Box::new(move |it| {
            let (name, read) = ((*at.name).into(), |driver| OwnClass::read(class.as_ref()?, driver));
            it.rbd.set_class(&name, read(Driver::Rbd));
            it.set_class(&name, read(Driver::Local))
        })
    });
    watches.all("persistentvolumes", |at, pv| {
        Box::new(move |it| {
            let (name, read) = ((*at.name).into(), |driver| Pv::read(pv.as_ref()?, driver));
            [it.rbd.pvs.set(&name, read(Driver::Rbd)), it.set_pv(&name, read(Driver::Local))].concat()
        })
    });
    watches.all("nodestorages", |at, storage| Box::new(move |it| it.set_storage(&(*at.name).into(), storage.as_ref())));
    watches.all("localvolumes", |at, mut volume: Option<LocalVolume>| {
        volume.iter_mut().for_each(|volume| volume.metadata.managed_fields = None);
        Box::new(move |it| it.set_volume(&(*at.name).into(), volume))
    });
    watches.add("snapshots", watch_optional(Api::all(client.clone()), Config::default()), |at, snapshot| {
        Box::new(move |it| it.set_snapshot(at, snapshot))
    });
    watches.add(CONTENTS, watch_optional(Api::all(client.clone()), Config::default()), |at, content| {
        Box::new(move |it| it.set_content(&at.name, content))
    });
    if has_rbd {
        watches.all("images", |at, volume| Box::new(move |it| it.rbd.set_volume(&(*at.name).into(), volume)));
        watches.all("attachments", |at, object| Box::new(move |it| it.rbd.set_attachment(at.name.to_string(), object)));
    }
    watches
}

pub fn residents(client: &Client) -> BoxStream<'static, Record> {
    let on_nodes = Config::default().fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
    let record = |change: Change<Pod>| -> Record {
        let (at, pod) = match change {
            Change::Applied(pod) => (
                berth_k8s::address(&pod.metadata),
                berth_k8s::pod::node(&pod).map(Into::into).zip(Wants::of(&pod).ok()),
            ),
            Change::Deleted(at) => (at, None),
            Change::Synced => return Box::new(Cluster::residents_listed),
        };
        Box::new(move |it| it.set_resident(at, pod))
    };
    watch(Api::all(client.clone()), on_nodes).map(record).boxed()
}
