//! Watches that a level-triggered controller can rely on.

mod follower;
mod known;
mod outage;
mod raw;
mod reopening;
mod set;

use std::{fmt::Debug, time::Duration};

use berth_model::ObjectRef;
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::ListParams,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tracing::warn;

use self::{follower::Follower, known::Known, raw::Raw};
pub use self::{
    outage::watches_stale_since,
    reopening::reopen_watches,
    set::{Apply, MAX_BATCH, Update, Watches},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Change<K> {
    /// The object is new, has changed, or has been listed again.
    Applied(K),
    /// A cluster-scoped object has the namespace "".
    Deleted(ObjectRef),
    /// A list is complete: every object that exists has been applied, and every other one deleted.
    Synced,
}

/// Lists, then watches, for ever. The stream never ends, and dropping a pending `next()` loses nothing.
///
/// It lists again whenever etcd may have been restored, so an object can come back in an older state.
/// An object that does not decode as `K` is passed over with a warning, so its last good version stands.
/// Entries of `managedFields` come without their field sets.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Change<K>> + Send + Unpin + 'static
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let path = api.resource_url().to_owned();
    let events = if K::metadata_api() {
        follow::<true>(api.into_client(), &path, config)
    } else {
        follow::<false>(api.into_client(), &path, config)
    };
    let mut known = Known::default();
    events.flat_map(move |event| {
        let changes = known.changes(event).into_iter().filter_map(|change| decode(&path, change));
        stream::iter(changes.collect::<Vec<_>>())
    })
}

/// Watches one object.
pub fn watch_named<K>(api: Api<K>, name: &str) -> impl Stream<Item = Change<K>> + Send + Unpin + use<K>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    watch(api, watcher::Config::default().fields(&format!("metadata.name={name}")))
}

/// Watches a kind whose CRD may be installed later or never. Until then it counts as synced and empty.
pub fn watch_optional<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Change<K>> + Send + 'static
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let changes = watch(api.clone(), config);
    // Only the API server's own word counts: an error must not pass for an empty cluster. The watch logs errors.
    let absence = async move {
        loop {
            match api.list_metadata(&ListParams::default().limit(1)).await {
                Ok(_) => return None,
                Err(kube::Error::Api(status)) if status.code == 404 => return Some(Change::Synced),
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    };
    stream::select(changes, stream::once(absence).flat_map(stream::iter))
}

fn decode<K: DeserializeOwned>(path: &str, change: Change<Raw>) -> Option<Change<K>> {
    match change {
        Change::Applied(raw) => raw
            .decode()
            .inspect_err(|error| warn!(path, object = %raw.address(), %error, "set aside an unreadable object"))
            .map(Change::Applied)
            .ok(),
        Change::Deleted(address) => Some(Change::Deleted(address)),
        Change::Synced => Some(Change::Synced),
    }
}

fn follow<const METADATA_ONLY: bool>(
    client: Client,
    path: &String,
    config: watcher::Config,
) -> BoxStream<'static, Event<Raw>> {
    let follower = Follower::<METADATA_ONLY>::new(Api::all_with(client, path), config);
    let steps = stream::unfold(follower, async |mut follower| Some((stream::iter(follower.step().await), follower)));
    steps.flatten().boxed()
}
