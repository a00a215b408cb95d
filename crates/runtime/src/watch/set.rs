//! Several watches that fill one cache.

use std::{collections::HashSet, sync::Arc};

use berth_model::ObjectRef;
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{Change, watch};
use crate::Service;

/// Changes that are already waiting are applied together, under one lock that a request may be waiting for.
pub const MAX_BATCH: usize = 64;

pub enum Update<T> {
    Changed(T),
    /// The watch of this name has completed a list, its first or a later one.
    Listed(&'static str),
    /// Every watch has listed. It comes once.
    Synced,
}

/// A change to make to a cache `S`.
pub type Apply<S, R = ()> = Box<dyn FnOnce(&mut S) -> R + Send>;

pub struct Watches<T>(Client, Vec<(&'static str, BoxStream<'static, Update<T>>)>);

impl<T: Send + 'static> Watches<T> {
    pub fn new(client: Client) -> Self {
        Self(client, Vec::new())
    }

    /// Follows every object of a kind. `read` is given `None` for one that is gone.
    pub fn all<K>(&mut self, name: &'static str, read: impl FnMut(ObjectRef, Option<K>) -> T + Send + 'static)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
    {
        self.add(name, watch(Api::all(self.0.clone()), Default::default()), read);
    }

    pub fn add<K: Resource>(
        &mut self,
        name: &'static str,
        changes: impl Stream<Item = Change<K>> + Send + 'static,
        mut read: impl FnMut(ObjectRef, Option<K>) -> T + Send + 'static,
    ) {
        let updates = changes.map(move |change| match change {
            Change::Applied(object) => Update::Changed(read(berth_k8s::address(object.meta()), Some(object))),
            Change::Deleted(at) => Update::Changed(read(at, None)),
            Change::Synced => Update::Listed(name),
        });
        self.1.push((name, updates.boxed()));
    }

    /// For a loop that owns its cache.
    pub fn merge(self) -> BoxStream<'static, Update<T>> {
        let mut unlisted: HashSet<_> = self.1.iter().map(|(name, _)| *name).collect();
        let updates = stream::select_all(self.1.into_iter().map(|(_, updates)| updates)).flat_map(move |update| {
            let is_last = matches!(update, Update::Listed(name) if unlisted.remove(name) && unlisted.is_empty());
            stream::iter([update].into_iter().chain(is_last.then_some(Update::Synced)))
        });
        updates.boxed()
    }

    /// For a cache behind a lock. Each watch gets a task. `apply` is given a batch, and whether all have now listed.
    pub fn spawn(self, service: &Service, apply: impl Fn(Vec<T>, bool) + Clone + Send + 'static) {
        let unlisted = Arc::new(Mutex::new(self.1.iter().map(|(name, _)| *name).collect::<HashSet<_>>()));
        for (name, updates) in self.1 {
            let (apply, unlisted, gate) = (apply.clone(), unlisted.clone(), service.gate(name));
            let mut batches = updates.ready_chunks(MAX_BATCH);
            service.spawn(name, async move {
                while let Some(batch) = batches.next().await {
                    let has_listed = batch.iter().any(|update| matches!(update, Update::Listed(_)));
                    let changes =
                        batch.into_iter().filter_map(|it| if let Update::Changed(it) = it { Some(it) } else { None });
                    // Locked until the batch is applied, so that no other watch can call the cache complete before.
                    let mut unlisted = has_listed.then(|| unlisted.lock());
                    apply(changes.collect(), unlisted.as_mut().is_some_and(|all| all.remove(name) && all.is_empty()));
                    if has_listed {
                        gate.open();
                    }
                }
                Ok(())
            });
        }
    }
}
