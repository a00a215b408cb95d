use berth_crds::topology_value;
use berth_model::{Bytes, ClassName, Driver, NodeName, keys};
use k8s_openapi::{
    api::storage::v1::CSIStorageCapacity,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};
use sha2::{Digest, Sha256};

use super::{merged::Members, templates::Group};

/// The labels that CSI provisioners conventionally put on these objects.
const OWNER_LABELS: [(&str, &str); 2] =
    [("csi.storage.k8s.io/drivername", Driver::Local.name()), ("csi.storage.k8s.io/managed-by", "berth")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figures {
    pub total: Option<Bytes>,
    pub largest: Option<Bytes>,
}

/// Where an object applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Node(NodeName),
    Merged(Members),
    Templates(Group),
}

/// What one class has in one place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub place: Place,
    pub class: ClassName,
    pub figures: Figures,
}

pub fn selector() -> String {
    OWNER_LABELS.map(|(key, value)| format!("{key}={value}")).join(",")
}

pub fn figures(object: &CSIStorageCapacity) -> Figures {
    let bytes = |quantity: &Option<Quantity>| Bytes::from_quantity(&quantity.as_ref()?.0).ok();
    Figures { total: bytes(&object.capacity), largest: bytes(&object.maximum_volume_size) }
}

/// Derived from the two fields that Kubernetes does not let change.
pub fn name(place: &Place, class: &ClassName) -> String {
    let (prefix, digest) = match place {
        Place::Node(node) => ("berth", Sha256::digest(format!("{node}/{class}"))),
        Place::Merged(members) => ("berth-merged", Sha256::digest(format!("{members}/{class}"))),
        Place::Templates(group) => ("berth-template", Sha256::digest(format!("{group}/{class}"))),
    };
    format!("{prefix}-{:024x}", digest.iter().take(12).fold(0, |number, byte| (number << 8) | u128::from(*byte)))
}

impl Capacity {
    pub fn to_object(&self) -> CSIStorageCapacity {
        let (node, topology) = match &self.place {
            Place::Node(node) => {
                let label = (keys::NODE_TOPOLOGY.to_owned(), topology_value(node.as_str()));
                (Some(label.clone()), LabelSelector { match_labels: Some([label].into()), ..Default::default() })
            }
            Place::Merged(members) => (None, members.selector()),
            Place::Templates(group) => (None, group.selector()),
        };
        let labels = OWNER_LABELS.iter().map(|&(key, value)| (key.into(), value.into())).chain(node);
        let quantity = |bytes: Bytes| Quantity(bytes.to_quantity());
        CSIStorageCapacity {
            metadata: ObjectMeta {
                name: Some(name(&self.place, &self.class)),
                labels: Some(labels.collect()),
                ..Default::default()
            },
            storage_class_name: self.class.to_string(),
            node_topology: Some(topology),
            capacity: self.figures.total.map(quantity),
            maximum_volume_size: self.figures.largest.map(quantity),
        }
    }
}
