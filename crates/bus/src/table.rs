//! The two buckets that hold one value per node.

use std::{marker::PhantomData, sync::Arc};

use berth_model::{NodeName, NodeRanking, NodeReport, Version};
use berth_proto::{ConversionError, Message, v1};
use bytes::Bytes;

use crate::{
    Bus,
    feed::Bucket,
    key,
    mirror::{Mirror, Value},
};

pub trait NodeValue: TryFrom<Self::Wire, Error = ConversionError> + Send + 'static {
    const BUCKET: &'static str;
    type Wire: Message + Default + for<'a> From<&'a Self>;

    fn node(&self) -> &NodeName;
    fn version(&self) -> Version;
}

impl NodeValue for NodeReport {
    const BUCKET: &'static str = "berth-reports";
    type Wire = v1::NodeReport;

    fn node(&self) -> &NodeName {
        &self.node
    }

    fn version(&self) -> Version {
        self.version
    }
}

impl NodeValue for NodeRanking {
    const BUCKET: &'static str = "berth-rankings";
    type Wire = v1::NodeRanking;

    fn node(&self) -> &NodeName {
        &self.node
    }

    fn version(&self) -> Version {
        self.version
    }
}

pub(crate) fn decode<T: NodeValue>(bytes: Bytes) -> Result<T, async_nats::Error> {
    Ok(T::try_from(T::Wire::decode(bytes)?)?)
}

/// Keeps a bucket equal to what it was told, through any outage, for as long as a clone of it lives. No call waits.
#[derive(Clone)]
pub struct Writer<T> {
    mirror: Arc<Mirror>,
    value: PhantomData<fn(T)>,
}

impl<T: NodeValue> Writer<T> {
    fn start(bus: &Bus) -> Self {
        let version_of = |bytes| decode::<T>(bytes).ok().map(|value| value.version());
        Self { mirror: Arc::new(Mirror::start(bus.link.clone(), Bucket(T::BUCKET), version_of)), value: PhantomData }
    }

    /// A repeat of the node's last value costs no write.
    pub fn put(&self, value: &T) {
        let bytes = T::Wire::from(value).encode_to_vec().into();
        self.mirror.set(key::encode(value.node().as_str()), Some(Value { bytes, version: Some(value.version()) }));
    }

    pub fn remove(&self, node: &NodeName) {
        self.mirror.set(key::encode(node.as_str()), None);
    }

    /// Declares that every node has been put. Leftovers of an earlier writer are removed, and readers are told.
    pub fn complete(&self) {
        self.mirror.complete();
    }

    /// The highest epoch seen in the bucket. Values of a lower one do not replace it.
    pub fn highest_epoch(&self) -> u64 {
        self.mirror.highest_epoch()
    }
}

impl Bus {
    pub fn report_writer(&self) -> Writer<NodeReport> {
        Writer::start(self)
    }

    pub fn ranking_writer(&self) -> Writer<NodeRanking> {
        Writer::start(self)
    }
}
