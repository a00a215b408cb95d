//! Objects kept as JSON until they are decoded one by one, so that a bad one cannot fail a whole list.

use std::borrow::Cow;

use berth_model::ObjectRef;
use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Raw {
    /// Only what identifies the object and its version.
    metadata: ObjectMeta,
    /// Without the field sets of `managedFields`, which nothing reads and which cost more to decode than the rest.
    json: String,
}

impl Raw {
    pub fn address(&self) -> ObjectRef {
        berth_k8s::address(&self.metadata)
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn decode<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        serde_json::from_str(&self.json)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            metadata: Identity<'a>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity<'a> {
            namespace: Option<String>,
            name: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
            #[serde(borrow)]
            managed_fields: Option<Vec<Manager<'a>>>,
        }
        #[derive(Deserialize)]
        struct Manager<'a> {
            #[serde(borrow, rename = "fieldsV1")]
            fields: Option<&'a RawValue>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let object: Object = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let Identity { namespace, name, uid, resource_version, managed_fields } = object.metadata;
        let json = with_nulls(json.get(), managed_fields.into_iter().flatten().filter_map(|manager| manager.fields));
        Ok(Self { metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() }, json })
    }
}

/// Replaces values, which must be borrowed from `json` and in order.
fn with_nulls<'a>(json: &'a str, values: impl Iterator<Item = &'a RawValue>) -> String {
    let (mut kept, mut from) = (String::with_capacity(json.len()), 0);
    for value in values.map(RawValue::get) {
        let start = value.as_ptr().addr() - json.as_ptr().addr();
        kept.extend([&json[from..start], "null"]);
        from = start + value.len();
    }
    kept + &json[from..]
}

/// [`Raw`] as kube's client needs it: a resource known only by its URL path.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct RawResource<const METADATA_ONLY: bool>(pub Raw);

impl<const METADATA_ONLY: bool> Resource for RawResource<METADATA_ONLY> {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(path: &String, _namespace: Option<&str>) -> String {
        path.clone()
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_field_sets_are_dropped() {
        let object = |fields: Value| {
            let managers = json!([{"fieldsV1": fields, "manager": "é"}, {}, {"fieldsV1": fields, "time": "t"}]);
            json!({"data": {"fieldsV1": "kept"}, "metadata": {"managedFields": managers, "name": "a"}})
        };
        let raw: Raw = serde_json::from_str(&format!("{:#}", object(json!({"f:data": {}})))).unwrap();
        assert_eq!(raw.decode::<Value>().unwrap(), object(Value::Null));
    }
}
