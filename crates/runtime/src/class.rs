use std::collections::BTreeMap;

use berth_model::{Class, ClassError, ClassSource};
use k8s_openapi::api::storage::v1::StorageClass;

/// `None` if the class is no concern of Berth's.
pub fn parse_class(class: &StorageClass) -> Result<Option<Class>, ClassError> {
    let none = BTreeMap::new();
    Class::parse(ClassSource {
        name: class.metadata.name.as_deref().unwrap_or_default(),
        uid: class.metadata.uid.as_deref().unwrap_or_default(),
        provisioner: &class.provisioner,
        parameters: class.parameters.as_ref().unwrap_or(&none),
        annotations: class.metadata.annotations.as_ref().unwrap_or(&none),
    })
}
