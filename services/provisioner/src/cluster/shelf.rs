//! A map for what there is one of for each volume. Nearly all of that is at rest, and is kept packed.

use std::{
    borrow::{Borrow, Cow},
    cell::{OnceCell, RefCell},
    collections::HashMap,
    hash::Hash,
};

use serde::{Serialize, de::DeserializeOwned};

/// A value that has few fields of its own while it is at rest. One that these do not give back whole stays unpacked.
pub trait Rests<K>: Clone + PartialEq {
    type Fields: Serialize + DeserializeOwned;

    fn fields(&self) -> Option<Self::Fields>;

    fn from_fields(key: &K, fields: Self::Fields) -> Self;
}

enum Slot<V> {
    Whole(Box<V>),
    /// With the value, from when it is borrowed until [`Shelf::fold`].
    Packed(Box<[u8]>, OnceCell<Box<V>>),
}

pub struct Shelf<K, V> {
    slots: HashMap<K, Slot<V>>,
    unfolded: RefCell<Vec<K>>,
}

impl<K, V> Default for Shelf<K, V> {
    fn default() -> Self {
        Self { slots: HashMap::new(), unfolded: RefCell::default() }
    }
}

impl<K: Clone + Eq + Hash, V: Rests<K>> Shelf<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let packed = value.fields().and_then(|fields| postcard::to_stdvec(&fields).ok());
        let slot = match packed.filter(|bytes| unpack(&key, bytes).as_ref() == Some(&value)) {
            Some(bytes) => Slot::Packed(bytes.as_slice().into(), OnceCell::new()),
            None => Slot::Whole(value.into()),
        };
        self.slots.insert(key, slot);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match self.slots.remove(key)? {
            Slot::Whole(value) => Some(*value),
            Slot::Packed(bytes, _) => unpack(key, &bytes),
        }
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.slots.contains_key(key)
    }

    /// The shelf's own copy of a key, for another index to share.
    pub fn key<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&K>
    where
        K: Borrow<Q>,
    {
        self.slots.get_key_value(key).map(|(key, _)| key)
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self.slots.get_key_value(key)? {
            (_, Slot::Whole(value)) => Some(value),
            (key, Slot::Packed(bytes, whole)) => {
                if whole.get().is_none() {
                    whole.set(Box::new(unpack(key, bytes)?)).ok();
                    self.unfolded.borrow_mut().push(key.clone());
                }
                whole.get().map(Box::as_ref)
            }
        }
    }

    /// For a pass over many values, which [`Self::get`] would leave unpacked all at once.
    pub fn peek(&self, key: &K) -> Option<Cow<'_, V>> {
        match self.slots.get(key)? {
            Slot::Whole(value) => Some(Cow::Borrowed(value)),
            Slot::Packed(bytes, _) => unpack(key, bytes).map(Cow::Owned),
        }
    }

    /// Frees what [`Self::get`] has unpacked.
    pub fn fold(&mut self) {
        for key in self.unfolded.get_mut().drain(..) {
            if let Some(Slot::Packed(_, whole)) = self.slots.get_mut(&key) {
                whole.take();
            }
        }
    }

    #[cfg(test)]
    pub fn is_packed(&self, key: &K) -> bool {
        matches!(self.slots.get(key), Some(Slot::Packed(_, whole)) if whole.get().is_none())
    }
}

fn unpack<K, V: Rests<K>>(key: &K, bytes: &[u8]) -> Option<V> {
    postcard::from_bytes(bytes).ok().map(|fields| V::from_fields(key, fields))
}
