//! Maps as caches need them.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, Hash},
};

/// Sets by key. A key goes with its last value.
#[derive(Clone)]
pub struct MultiMap<K, V>(HashMap<K, BTreeSet<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Ord> MultiMap<K, V> {
    pub fn insert(&mut self, key: &K, value: &V) {
        self.0.entry(key.clone()).or_default().insert(value.clone());
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        if self.0.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
            self.0.remove(key);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        self.0.get(key).into_iter().flatten()
    }
}

pub trait SetOrRemove<K, V> {
    /// `None` removes the key.
    fn set(&mut self, key: K, value: Option<V>);
}

impl<K: Eq + Hash, V, S: BuildHasher> SetOrRemove<K, V> for HashMap<K, V, S> {
    fn set(&mut self, key: K, value: Option<V>) {
        _ = match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        };
    }
}
