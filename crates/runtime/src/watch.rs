//! Watches that a level-triggered controller can rely on.

mod follower;
mod known;
mod outage;
mod raw;

use berth_model::ObjectRef;
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tracing::warn;

pub use self::outage::watches_stale_since;
use self::{follower::Follower, known::Known, raw::Raw};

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
