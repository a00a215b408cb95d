//! What objects of every kind have.

use std::time::Duration;

use berth_model::ObjectRef;
use k8s_openapi::{
    Metadata,
    apimachinery::pkg::apis::meta::v1::{FieldsV1, ObjectMeta, Time},
    jiff::{Timestamp, fmt::rfc2822::DateTimeParser},
};

/// A cluster-scoped object has the namespace "".
pub fn address(meta: &ObjectMeta) -> ObjectRef {
    ObjectRef::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether a program with this in its name has written to the object.
pub fn is_written_by(meta: &ObjectMeta, program: &str) -> bool {
    meta.managed_fields.iter().flatten().any(|entry| entry.manager.as_ref().is_some_and(|it| it.contains(program)))
}

/// Those who have set the annotation. An object from a watch shows none.
pub fn annotation_managers<'a>(meta: &'a ObjectMeta, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let field = format!("f:{key}");
    let has_set = move |fields: &FieldsV1| fields.0["f:metadata"]["f:annotations"].get(&field).is_some();
    let entries = meta.managed_fields.iter().flatten();
    entries
        .filter(move |entry| entry.fields_v1.as_ref().is_some_and(&has_set))
        .filter_map(|entry| entry.manager.as_deref())
}

/// How long ago the object last changed. The API server stamps that, so `now` must be by its clock too.
pub fn unchanged_for(meta: &ObjectMeta, now: Option<Timestamp>) -> Duration {
    since(meta.managed_fields.iter().flatten().filter_map(|entry| entry.time.as_ref()).max(), now)
}

/// By the API server's clock, as [`unchanged_for`] is.
pub fn age(meta: &ObjectMeta, now: Option<Timestamp>) -> Duration {
    since(meta.creation_timestamp.as_ref(), now)
}

/// Zero if either time is unknown.
fn since(time: Option<&Time>, now: Option<Timestamp>) -> Duration {
    time.zip(now).and_then(|(time, now)| now.duration_since(time.0).try_into().ok()).unwrap_or_default()
}

/// The API server's time, from the `Date` header of one of its answers.
pub fn server_time(date: &[u8]) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(date).ok()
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
