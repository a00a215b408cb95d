//! StorageClasses.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_model::{Class, ClassEntry, ClassError, ClassSource, NodeSelector, Policy};
use k8s_openapi::{
    api::{core::v1::TopologySelectorTerm, storage::v1::StorageClass},
    jiff::Timestamp,
};
use serde_json::{Value, json};

use crate::{annotation, selector};

const IS_DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// `None` if the class is no concern of Berth's.
pub fn parse(class: &StorageClass) -> Result<Option<Class>, ClassError> {
    let none = BTreeMap::new();
    let parsed = Class::parse(ClassSource {
        name: class.metadata.name.as_deref().unwrap_or_default(),
        uid: class.metadata.uid.as_deref().unwrap_or_default(),
        provisioner: &class.provisioner,
        parameters: class.parameters.as_ref().unwrap_or(&none),
        annotations: class.metadata.annotations.as_ref().unwrap_or(&none),
    })?;
    // Packing would put together the volumes of pods that must keep apart, which only the scheduler can tell.
    let spreads = |it: &Class| it.policy == Policy::Balanced && !waits_for_pod(class);
    Ok(parsed.map(|it| if spreads(&it) { Class { policy: Policy::Spread, ..it } } else { it }))
}

pub fn read(class: &StorageClass) -> ClassEntry {
    match parse(class) {
        Ok(Some(class)) => ClassEntry::Known(Arc::new(class)),
        Ok(None) => ClassEntry::Foreign,
        Err(error) => ClassEntry::Invalid(error.to_string().into()),
    }
}

pub fn waits_for_pod(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// Its `allowedTopologies` as a node affinity. `None` allows every node.
pub fn allowed_nodes(class: &StorageClass) -> Option<NodeSelector> {
    let term = |term: &TopologySelectorTerm| {
        let demands = term.match_label_expressions.iter().flatten();
        let demands = demands.map(|demand| json!({"key": demand.key, "operator": "In", "values": demand.values}));
        json!({"matchExpressions": Value::from_iter(demands)})
    };
    let terms = class.allowed_topologies.as_ref().filter(|terms| !terms.is_empty())?;
    selector(&json!({"nodeSelectorTerms": Value::from_iter(terms.iter().map(term))})).ok()
}

/// Of the classes that are marked as the default, the one with the greatest of these is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DefaultRank(Timestamp, Reverse<Option<String>>);

/// Kubernetes takes the newest, and then the first by name. One that has no time is about to be created.
pub fn default_rank(class: &StorageClass) -> Option<DefaultRank> {
    let (meta, is_set) = (&class.metadata, |key: &&str| annotation(&class.metadata, key) == Some("true"));
    let created = meta.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0);
    IS_DEFAULT.iter().any(is_set).then(|| DefaultRank(created, Reverse(meta.name.clone())))
}
