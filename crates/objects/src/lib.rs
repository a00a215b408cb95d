//! Cuts Kubernetes' objects down to what the ledger keeps.

mod names;
mod pod;
mod storage;

use berth_model::ObjectRef;
use kube::api::ObjectMeta;
pub use names::Names;
pub use pod::PodObject;
pub use storage::{claim, class, volume};

pub fn address(meta: &ObjectMeta) -> ObjectRef {
    ObjectRef::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}
