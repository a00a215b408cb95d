//! The gateway's estimates of space used outside Kubernetes, kept across its restarts.

use std::collections::HashMap;

use berth_model::{Bytes, NodeName, PoolId};
use berth_proto::{Message, v1};

use crate::{
    Bus,
    feed::Bucket,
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
        let read = |key: &str, bytes| {
            let pool = decode_key(key).ok_or("the key does not name a pool")?;
            Ok((pool, v1::OutsideUse::decode(bytes)?.bytes.into()))
        };
        BUCKET.load(&self.link, read).await.into_iter().collect()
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
