//! What differs from one driver to the next. None of it is shared with Berth, so a mistake there shows as a refusal.

use anyhow::Result;
use berth_model::Bytes;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use regex::Regex;
use serde_json::{Value, json};

use super::Site;

pub trait Flavor: Send + Sync + 'static {
    const NAME: &'static str;
    const NAMESPACE: &'static str;
    /// The label that tells one node from another.
    const TOPOLOGY: &'static str;
    const TRACKS_CAPACITY: bool = false;

    fn definition() -> Option<Value> {
        None
    }

    fn round(request: Bytes) -> Bytes;

    /// Whether the class may use the group at this position.
    fn serves(class: &StorageClass, position: usize, group: &str) -> Result<bool>;

    fn volume_attributes(_group: &str) -> Value {
        json!({})
    }

    /// The objects in which the driver tells of its capacity, besides CSIStorageCapacity.
    fn reports(site: &Site) -> Vec<Value>;
}

pub struct OpenEbs;

impl Flavor for OpenEbs {
    const NAME: &'static str = "local.csi.openebs.io";
    const NAMESPACE: &'static str = "openebs";
    const TOPOLOGY: &'static str = "openebs.io/nodename";

    /// It accepts any content, so that tests can write malformed objects too.
    fn definition() -> Option<Value> {
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version =
            json!({"name": "v1alpha1", "schema": {"openAPIV3Schema": anything}, "served": true, "storage": true});
        Some(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "lvmnodes.local.openebs.io"},
            "spec": {
                "group": "local.openebs.io",
                "names": {"plural": "lvmnodes", "kind": "LVMNode"},
                "scope": "Namespaced",
                "versions": [version],
            },
        }))
    }

    fn round(request: Bytes) -> Bytes {
        request.round_up_to(if request > Bytes::gib(1) { Bytes::gib(1) } else { Bytes::mib(1) })
    }

    fn serves(class: &StorageClass, _: usize, group: &str) -> Result<bool> {
        let exact = parameter(class, "volgroup").map(|group| format!("^{group}$"));
        Ok(Regex::new(exact.as_deref().or(parameter(class, "vgpattern")).unwrap_or_default())?.is_match(group))
    }

    fn volume_attributes(group: &str) -> Value {
        json!({"openebs.io/volgroup": group, "openebs.io/cas-type": "localpv-lvm"})
    }

    fn reports(site: &Site) -> Vec<Value> {
        vec![json!({
            "apiVersion": "local.openebs.io/v1alpha1",
            "kind": "LVMNode",
            "metadata": {"name": site.name, "namespace": Self::NAMESPACE},
            "volumeGroups": site.groups.iter().map(|group| group.report(&site.name)).collect::<Value>(),
        })]
    }
}

/// Each group is a device class, and a node's first is its default.
pub struct TopoLvm;

impl Flavor for TopoLvm {
    const NAME: &'static str = "topolvm.io";
    const NAMESPACE: &'static str = "topolvm-system";
    const TOPOLOGY: &'static str = "topology.topolvm.io/node";

    fn round(request: Bytes) -> Bytes {
        request.max(Bytes::mib(32)).round_up_to(Bytes::mib(4))
    }

    fn serves(class: &StorageClass, position: usize, group: &str) -> Result<bool> {
        Ok(parameter(class, "topolvm.io/device-class").map_or(position == 0, |wanted| wanted == group))
    }

    fn reports(site: &Site) -> Vec<Value> {
        let classes = site.groups.iter().map(|group| (group.name(), group));
        let classes = classes.chain(site.groups.first().map(|group| ("00default", group)));
        let annotations: Value = classes
            .map(|(class, group)| (format!("capacity.topolvm.io/{class}"), group.free().get().to_string()))
            .collect();
        vec![json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": site.name, "annotations": annotations}})]
    }
}

/// A driver that Berth knows only by its CSIStorageCapacity. Each group serves the class of its name.
pub struct PlainCsi;

impl Flavor for PlainCsi {
    const NAME: &'static str = "disks.example.com";
    const NAMESPACE: &'static str = "disks";
    const TOPOLOGY: &'static str = "disks.example.com/node";
    const TRACKS_CAPACITY: bool = true;

    fn round(request: Bytes) -> Bytes {
        request
    }

    fn serves(class: &StorageClass, _: usize, group: &str) -> Result<bool> {
        Ok(class.name_any() == group)
    }

    fn reports(_: &Site) -> Vec<Value> {
        Vec::new()
    }
}

/// One CSIStorageCapacity for each group, under the class of the group's name.
pub fn storage_capacities<F: Flavor>(site: &Site) -> impl Iterator<Item = Value> {
    site.groups.iter().map(|group| {
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIStorageCapacity",
            "metadata": {"name": format!("{}-{}", site.name, group.name()), "namespace": F::NAMESPACE},
            "storageClassName": group.name(),
            "nodeTopology": {"matchLabels": {site.label: site.name}},
            "capacity": group.free().to_quantity(),
        })
    })
}

fn parameter<'a>(class: &'a StorageClass, wanted: &str) -> Option<&'a str> {
    class.parameters.iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
}
