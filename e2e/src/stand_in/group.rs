//! Volume groups as figures, with no disks behind them.

use berth_model::Bytes;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct VolumeGroup {
    name: String,
    size: Bytes,
    outside: Bytes,
    volumes: Vec<(String, Bytes)>,
}

impl VolumeGroup {
    pub fn new(name: &str, size: Bytes) -> Self {
        Self { name: name.into(), size, outside: Bytes::ZERO, volumes: Vec::new() }
    }

    /// With this much taken by a volume that Kubernetes does not know of.
    pub fn used_outside(self, outside: Bytes) -> Self {
        Self { outside, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn free(&self) -> Bytes {
        self.size - self.outside - self.volumes.iter().map(|(_, size)| *size).sum()
    }

    pub(super) fn holds(&self, volume: &str) -> bool {
        self.volumes.iter().any(|(name, _)| name == volume)
    }

    pub(super) fn add(&mut self, volume: &str, size: Bytes) {
        self.volumes.push((volume.into(), size));
    }

    pub(super) fn remove(&mut self, volume: &str) {
        self.volumes.retain(|(name, _)| name != volume);
    }

    /// Takes on the size and outside use of `other`, and keeps its own volumes.
    pub(super) fn reshape(&mut self, other: &Self) {
        (self.size, self.outside) = (other.size, other.outside);
    }

    /// The group as an LVMNode lists it.
    pub(super) fn report(&self, node: &str) -> Value {
        json!({
            "name": self.name,
            "uuid": format!("{node}-{}", self.name),
            "size": self.size.to_quantity(),
            "free": self.free().to_quantity(),
            "lvCount": self.volumes.len() + usize::from(self.outside > Bytes::ZERO),
            "pvCount": 1,
            "maxLv": 0,
            "missingPvCount": 0,
            "permissions": 0,
            "maxPv": 0,
            "snapCount": 0,
            "metadataCount": 1,
            "metadataUsedCount": 1,
            "metadataFree": "506Ki",
            "metadataSize": "1020Ki",
            "allocationPolicy": 0,
        })
    }
}
