//! Maps as caches need them.

use std::{
    borrow::Borrow,
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, Hash},
};

/// Sets by key. A key goes with its last value.
#[derive(Clone)]
pub struct MultiMap<K, V>(HashMap<K, Values<V>>);

/// Most keys have one value, and a tree would take ten times its size.
#[derive(Clone)]
enum Values<V> {
    One(V),
    Many(BTreeSet<V>),
}

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Ord> MultiMap<K, V> {
    pub fn insert(&mut self, key: &K, value: &V) {
        let values = self.0.entry(key.clone()).or_insert_with(|| Values::One(value.clone()));
        match values {
            Values::One(one) if one == value => {}
            Values::One(one) => *values = Values::Many([one.clone(), value.clone()].into()),
            Values::Many(many) => _ = many.insert(value.clone()),
        }
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        let was_last = self.0.get_mut(key).is_some_and(|values| match values {
            Values::One(one) => one == value,
            Values::Many(many) => many.remove(value) && many.is_empty(),
        });
        if was_last {
            self.0.remove(key);
        }
    }

    /// The map's own copy of a key, for another index to share.
    pub fn key<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&K>
    where
        K: Borrow<Q>,
    {
        self.0.get_key_value(key).map(|(key, _)| key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let (one, many) = match self.0.get(key) {
            Some(Values::One(one)) => (Some(one), None),
            Some(Values::Many(many)) => (None, Some(many)),
            None => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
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
