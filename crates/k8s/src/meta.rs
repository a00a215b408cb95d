//! What objects of every kind have.

use berth_model::ObjectRef;
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};

/// A cluster-scoped object has the namespace "".
pub fn address(meta: &ObjectMeta) -> ObjectRef {
    ObjectRef::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Enough of an object for an Event to be about it.
pub fn stub<K: Metadata<Ty = ObjectMeta> + Default>(namespace: &str, name: &str, uid: Option<&str>) -> K {
    let (mut object, namespace) = (K::default(), Some(namespace.to_owned()).filter(|it| !it.is_empty()));
    *object.metadata_mut() =
        ObjectMeta { namespace, name: Some(name.into()), uid: uid.map(Into::into), ..Default::default() };
    object
}

pub fn has_finalizer(meta: &ObjectMeta, name: &str) -> bool {
    meta.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}

/// The object's finalizers, with or without this one.
pub fn with_finalizer(meta: &ObjectMeta, name: &str, is_wanted: bool) -> Vec<String> {
    let others = meta.finalizers.iter().flatten().filter(|other| *other != name).cloned();
    others.chain(is_wanted.then(|| name.into())).collect()
}

/// The identity in a Lease's holder: in a pod, the pod's name. `None` if no service of Berth's signed it.
pub fn holder_identity(holder: &str) -> Option<&str> {
    holder.rsplitn(3, '_').nth(2)
}
