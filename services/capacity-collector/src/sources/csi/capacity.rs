//! One CSIStorageCapacity object.

use berth_model::{Bytes, ClassName, Driver, Health, LabelSelector, Labels, Pool, PoolKind};
use k8s_openapi::{
    api::storage::v1::CSIStorageCapacity,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
};
use kube::core::Selector;
use sha2::{Digest, Sha256};

/// A topology's name becomes part of a key on the bus.
const MAX_NAME: usize = 200;

/// The nodes that an object is for.
#[derive(Clone, Debug)]
pub struct Topology {
    /// The same for every object with this selector, whatever the object is called.
    pub name: String,
    /// `None` selects no node.
    pub selector: Option<LabelSelector>,
    /// Labels that every selected node has.
    pub labels: Labels,
}

pub struct Capacity {
    pub class: ClassName,
    pub created: Option<Time>,
    pub pool: Result<Pool, String>,
}

pub fn read(object: &CSIStorageCapacity) -> (Topology, Capacity) {
    let nowhere = || Topology { name: "(none)".into(), selector: None, labels: Labels::new() };
    let topology = topology(object).unwrap_or_else(nowhere);
    let class = object.storage_class_name.as_str().into();
    let capacity =
        Capacity { class, created: object.metadata.creation_timestamp.clone(), pool: pool(object, &topology) };
    (topology, capacity)
}

fn topology(object: &CSIStorageCapacity) -> Option<Topology> {
    let given = object.node_topology.as_ref()?;
    let selector = berth_k8s::selector(given).ok()?;
    let name = match Selector::try_from(given.clone()).ok()?.to_string() {
        text if text.is_empty() => "(all)".into(),
        text if text.len() > MAX_NAME => Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect(),
        text => text,
    };
    Some(Topology { name, selector: Some(selector), labels: given.match_labels.clone().unwrap_or_default() })
}

fn pool(object: &CSIStorageCapacity, topology: &Topology) -> Result<Pool, String> {
    let bytes = |field, quantity: &Option<Quantity>| {
        let parsed = quantity.as_ref().map(|quantity| Bytes::from_quantity(&quantity.0)).transpose();
        parsed.map_err(|cause| format!("{field}: {cause}"))
    };
    let largest_volume = bytes("maximumVolumeSize", &object.maximum_volume_size)?;
    let free = bytes("capacity", &object.capacity)?.or(largest_volume);
    let class = object.storage_class_name.as_str();
    let id = format!("csi/{class}/{}", topology.name).into();
    Ok(Pool {
        largest_volume,
        // Kubernetes takes an object with no figure to offer nothing.
        health: if free.is_some() { Health::Healthy } else { Health::Unavailable },
        ..Pool::new(id, class.into(), Driver::Other, PoolKind::Thick, Bytes::ZERO, free.unwrap_or_default())
    })
}

impl Topology {
    pub fn selects(&self, node: Option<&Labels>) -> bool {
        self.selector.as_ref().zip(node).is_some_and(|(selector, labels)| selector.matches(labels))
    }
}
