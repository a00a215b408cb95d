//! The gateway's estimates of space used outside Kubernetes, kept across its restarts.

use std::collections::HashMap;

use berth_model::{Bytes, NodeName, PoolId};
use berth_proto::{Message, v1};
use tracing::warn;

use crate::{
    Bus, BusError,
    feed::{Bucket, Feed, Item},
    key,
    mirror::{Mirror, Value},
};

const BUCKET: Bucket = Bucket("berth-outside");

impl Bus {
    /// Never waits: the write happens in the background, and again if NATS loses it.
    pub fn save_outside(&self, node: &NodeName, pool: &PoolId, used: Bytes) {
        let bytes = v1::OutsideUse { bytes: used.get() }.encode_to_vec().into();
        self.outside_mirror().set(encode_key(node, pool), Some(Value { bytes, version: None }));
    }

    /// Never waits.
    pub fn forget_outside(&self, node: &NodeName, pool: &PoolId) {
        self.outside_mirror().set(encode_key(node, pool), None);
    }

    /// Waits for a connection, for ever if need be.
    pub async fn load_outside(&self) -> HashMap<(NodeName, PoolId), Bytes> {
        let mut sessions = self.link.sessions(BUCKET.0);
        loop {
            if let Some(estimates) = sessions.run(self.read_outside()).await {
                return estimates;
            }
        }
    }

    async fn read_outside(&self) -> Result<HashMap<(NodeName, PoolId), Bytes>, BusError> {
        let mut feed = Feed::open(&self.link, BUCKET).await?;
        let mut estimates = HashMap::new();
        while let Item::Entry { key, value } = feed.next().await? {
            match (decode_key(&key), value.map(v1::OutsideUse::decode)) {
                (Some(pool), Some(Ok(used))) => drop(estimates.insert(pool, used.bytes.into())),
                (Some(pool), None) => drop(estimates.remove(&pool)),
                _ => {
                    warn!(bucket = BUCKET.0, key, "set aside an entry that cannot be read");
                    self.link.count_set_aside(BUCKET.0, "undecodable");
                }
            }
        }
        Ok(estimates)
    }

    fn outside_mirror(&self) -> &Mirror {
        self.outside.get_or_init(|| Mirror::start(self.link.clone(), BUCKET, |_| None))
    }
}

fn encode_key(node: &NodeName, pool: &PoolId) -> String {
    format!("{}.{}", key::encode(node.as_str()), key::encode(pool.as_str()))
}

fn decode_key(text: &str) -> Option<(NodeName, PoolId)> {
    let (node, pool) = text.split_once('.')?;
    Some((key::decode(node)?.into(), key::decode(pool)?.into()))
}
