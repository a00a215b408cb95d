//! Feeds the [`Cluster`] from the API.

use std::time::Instant;

use berth_crds::{AGENT_LEASE_SELECTOR, LocalVolume, NodeStorage};
use berth_model::{Driver, ObjectRef, VolumeName};
use berth_runtime::{Change, watch};
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use kube::{Api, Client, Resource, runtime::watcher::Config};
use serde::de::DeserializeOwned;

use crate::{
    claim::{Claim, PendingPod},
    class::OwnClass,
    cluster::Cluster,
    nodes::Registered,
    published::Published,
};

/// Records one change, and returns the volumes to look at.
pub type Record = Box<dyn FnOnce(&mut Cluster) -> Vec<VolumeName> + Send>;

pub enum Update {
    Changed(Record),
    /// One of the watches has completed its first list.
    Listed,
}

pub fn all(client: &Client, namespace: &str, has_rbd: bool) -> SelectAll<BoxStream<'static, Update>> {
    let every = Config::default;
    let leases = Api::namespaced(client.clone(), namespace);
    let mut all = stream::select_all([
        follow(client, every(), |cluster, at, node| {
            cluster.set_node(&(*at.name).into(), node.as_ref().map(Registered::read))
        }),
        follow_in(leases, every().labels(AGENT_LEASE_SELECTOR), Cluster::listed, |cluster, at, lease| {
            cluster.set_lease(&at.name, lease, Instant::now())
        }),
        follow_in(Api::all(client.clone()), every(), Cluster::listed, |cluster, at, claim| {
            cluster.set_claim(at, claim.as_ref().map(Claim::read), Instant::now())
        }),
        follow(client, every().fields("status.phase=Pending"), |cluster, at, pod| {
            cluster.set_pod(at, pod.as_ref().and_then(PendingPod::read))
        }),
        follow(client, every(), |cluster, at, class| {
            let (name, read) = ((*at.name).into(), |driver| OwnClass::read(class.as_ref()?, driver));
            cluster.rbd.set_class(&name, read(Driver::Rbd));
            cluster.set_class(&name, read(Driver::Local))
        }),
        follow(client, every(), |cluster, at, published| {
            let (name, read) = ((*at.name).into(), |driver| Published::read(published.as_ref()?, driver));
            [cluster.rbd.set_published(&name, read(Driver::Rbd)), cluster.set_published(&name, read(Driver::Local))]
                .concat()
        }),
        follow(client, every(), |cluster, at, storage: Option<NodeStorage>| {
            cluster.set_storage(&(*at.name).into(), storage.as_ref())
        }),
        follow(client, every(), |cluster, at, mut volume: Option<LocalVolume>| {
            volume.iter_mut().for_each(|volume| volume.metadata.managed_fields = None);
            cluster.set_volume(&(*at.name).into(), volume)
        }),
    ]);
    if has_rbd {
        all.extend([
            follow(client, every(), |cluster, at, volume| cluster.rbd.set_volume(&(*at.name).into(), volume)),
            follow(client, every(), |cluster, at, attachment| {
                cluster.rbd.set_attachment(at.name.to_string(), attachment)
            }),
        ]);
    }
    all
}

type Setter<K> = fn(&mut Cluster, &ObjectRef, Option<K>) -> Vec<VolumeName>;

fn follow<K>(client: &Client, config: Config, record: Setter<K>) -> BoxStream<'static, Update>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    follow_in(Api::all(client.clone()), config, |_, _| {}, record)
}

fn follow_in<K>(
    api: Api<K>,
    config: Config,
    after_list: fn(&mut Cluster, Instant),
    record: Setter<K>,
) -> BoxStream<'static, Update>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    let changed = move |at, object| Update::Changed(Box::new(move |cluster| record(cluster, &at, object)));
    let mut listed = Some(Update::Listed);
    let updates = watch(api, config).flat_map(move |change| {
        stream::iter(match change {
            Change::Applied(object) => {
                let at = berth_k8s::address(object.meta());
                vec![changed(at, Some(object))]
            }
            Change::Deleted(at) => vec![changed(at, None)],
            Change::Synced => {
                let record: Record = Box::new(move |cluster| {
                    after_list(cluster, Instant::now());
                    Vec::new()
                });
                [Update::Changed(record)].into_iter().chain(listed.take()).collect()
            }
        })
    });
    updates.boxed()
}
