//! The buckets that hold one value per node or per volume.

use std::{borrow::Borrow, fmt::Debug, hash::Hash, marker::PhantomData, ops::Bound, sync::Arc};

use berth_model::{NodeName, NodeRanking, NodeReport, Version, VolumeKey, VolumeRanking, VolumeReport};
use berth_proto::{ConversionError, Message, v1};
use berth_trace::Parent;
use bytes::Bytes;

use crate::{
    Bus, Update,
    feed::Bucket,
    key,
    mirror::{Mirror, Value},
};

/// A value that has a bucket of its own, where it is stored under its key.
pub trait Row: TryFrom<Self::Wire, Error = ConversionError> + Send + 'static {
    const BUCKET: &'static str;
    type Key: Borrow<str> + From<String> + Clone + Debug + Eq + Hash + Send + Sync;
    type Wire: Message + Default + for<'a> From<&'a Self>;

    fn key(&self) -> &Self::Key;
    fn version(&self) -> Version;
}

macro_rules! rows {
    ($($row:ident: $bucket:literal, $field:ident: $key:ty;)*) => {$(
        impl Row for $row {
            const BUCKET: &'static str = $bucket;
            type Key = $key;
            type Wire = v1::$row;

            fn key(&self) -> &$key {
                &self.$field
            }

            fn version(&self) -> Version {
                self.version
            }
        }
    )*};
}

rows! {
    NodeReport: "berth-reports", node: NodeName;
    NodeRanking: "berth-rankings", node: NodeName;
    VolumeReport: "berth-volume-reports", volume: VolumeKey;
    VolumeRanking: "berth-volume-rankings", volume: VolumeKey;
}

pub(crate) fn decode<T: Row>(bytes: Bytes) -> Result<T, async_nats::Error> {
    Ok(T::try_from(T::Wire::decode(bytes)?)?)
}

/// Keeps a bucket equal to what it was told, through any outage, for as long as a clone of it lives. No call waits.
#[derive(Clone)]
pub struct Writer<T> {
    mirror: Arc<Mirror>,
    value: PhantomData<fn(T)>,
}

impl<T: Row> Writer<T> {
    pub fn new(bus: &Bus) -> Self {
        let version_of = |bytes| decode::<T>(bytes).ok().map(|value| value.version());
        Self { mirror: Arc::new(Mirror::start(bus.link.clone(), Bucket(T::BUCKET), version_of)), value: PhantomData }
    }

    /// A repeat of the key's last value costs no write.
    pub fn put(&self, value: &T) {
        self.set(value.key(), Some(value), None);
    }

    pub fn remove(&self, key: &T::Key) {
        self.set(key, None, None);
    }

    pub fn apply(&self, update: &Update<T>) {
        self.apply_traced(update, None);
    }

    /// The trace goes with the first write of this change, and not with a repeat or a repair.
    pub fn apply_traced(&self, update: &Update<T>, trace: Option<Parent>) {
        match update {
            Update::Put(value) => self.set(value.key(), Some(value), trace),
            Update::Removed(key) => self.set(key, None, trace),
            Update::Complete => self.complete(),
        }
    }

    fn set(&self, key: &T::Key, value: Option<&T>, trace: Option<Parent>) {
        let encode =
            |value: &T| Value { bytes: T::Wire::from(value).encode_to_vec().into(), version: Some(value.version()) };
        self.mirror.set_traced(key::encode(key.borrow()), value.map(encode), trace);
    }

    /// Declares that what has been put is true as of now. Readers hear it behind those values, or not at all.
    pub fn beat(&self) {
        self.mirror.beat();
    }

    /// Declares that every value has been put. Leftovers of an earlier writer are removed, and readers are told.
    pub fn complete(&self) {
        self.mirror.complete();
    }

    /// What has been put, by key, whether or not NATS has it yet: the value of `only`, or else those after `after`.
    /// `None` until [`Self::complete`].
    pub fn list(
        &self,
        only: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Option<impl Iterator<Item = (String, T::Wire)> + use<T>> {
        let keys = match only.map(key::encode) {
            Some(key) => (Bound::Included(key.clone()), Bound::Included(key)),
            None => (after.map(key::encode).map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded),
        };
        let read = |(key, bytes): (String, Bytes)| Some((key::decode(&key)?, T::Wire::decode(bytes).ok()?));
        Some(self.mirror.list(keys, limit)?.into_iter().filter_map(read))
    }

    /// The highest epoch seen in the bucket. Values of a lower one do not replace it.
    pub fn highest_epoch(&self) -> u64 {
        self.mirror.highest_epoch()
    }
}
