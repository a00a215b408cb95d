//! Objects kept as JSON until they are decoded one by one, so that a bad one cannot fail a whole list.

use std::borrow::Cow;

use berth_model::ObjectRef;
use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
    runtime::watcher::Event,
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
    json: Box<RawValue>,
}

impl Raw {
    pub fn address(&self) -> ObjectRef {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        ObjectRef::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn decode<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        serde_json::from_str(self.json.get())
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let object: Object = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let Identity { namespace, name, uid, resource_version } = object.metadata;
        Ok(Self { metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() }, json })
    }
}

/// [`Raw`] as kube's watcher needs it: a resource known only by its URL path.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct RawResource<const METADATA_ONLY: bool>(Raw);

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

pub fn unwrap_event<const METADATA_ONLY: bool>(event: Event<RawResource<METADATA_ONLY>>) -> Event<Raw> {
    match event {
        Event::Apply(object) => Event::Apply(object.0),
        Event::Delete(object) => Event::Delete(object.0),
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(object.0),
        Event::InitDone => Event::InitDone,
    }
}
