//! Watches that a level-triggered controller can rely on.

mod known;
mod raw;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_model::ObjectRef;
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use self::{
    known::Known,
    raw::{Raw, RawResource},
};

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();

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
/// An object that does not decode as `K` is passed over with a warning, so its last good version stands.
/// Entries of `managedFields` come without their field sets.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Change<K>> + Send + Unpin + 'static
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let path = api.resource_url().to_owned();
    let events = if K::metadata_api() {
        retrying::<true>(api.into_client(), path.clone(), config)
    } else {
        retrying::<false>(api.into_client(), path.clone(), config)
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

fn retrying<const METADATA_ONLY: bool>(
    client: Client,
    path: String,
    config: watcher::Config,
) -> BoxStream<'static, Event<Raw>> {
    let events = watcher(Api::<RawResource<METADATA_ONLY>>::all_with(client, &path), config).boxed();
    let state = (events, path, RETRY.build(), None);
    let next = stream::unfold(state, |(mut events, path, mut delays, mut last_failure)| async move {
        let event = loop {
            match events.next().await? {
                Ok(event) => break event,
                Err(error) => {
                    if last_failure.replace(error.to_string()) != last_failure {
                        report(&path, &error);
                    }
                    tokio::time::sleep(delays.next()?).await;
                }
            }
        };
        // Every attempt to list begins with `Init`, so that is no sign of recovery.
        if !matches!(event, Event::Init) && last_failure.take().is_some() {
            delays = RETRY.build();
            info!(path, "watching again");
        }
        Some((raw::unwrap_event(event), (events, path, delays, last_failure)))
    });
    next.boxed()
}

fn report(path: &str, error: &watcher::Error) {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            info!(path, "waiting for this resource to be installed");
        }
        watcher::Error::WatchError(status) if status.code == 410 => info!(path, "the watch expired; listing again"),
        _ => warn!(path, %error, "cannot watch; retrying"),
    }
}
