//! Reads Kubernetes' objects, as Kubernetes itself does. No other crate decides what a field means.
//!
//! Each module is for one kind. Its small functions answer one question, for services that fill structs of their
//! own. Its `read` gives the model's struct, which the ledger takes. Nothing here does I/O.

pub mod claim;
pub mod class;
mod meta;
mod names;
pub mod pod;
pub mod pv;
mod version;

use std::collections::BTreeMap;

use berth_model::{Bytes, SizeError};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
pub use meta::{
    address, age, annotation, annotation_managers, has_finalizer, holder_identity, is_written_by, server_time, stub,
    unchanged_for, with_finalizer,
};
pub use names::Names;
pub use pod::PodObject;
use serde::{Serialize, de::DeserializeOwned};
pub use version::minor_version;

/// The `storage` entry of a list of resources.
pub fn storage(resources: Option<&BTreeMap<String, Quantity>>) -> Option<Result<Bytes, SizeError>> {
    Some(Bytes::from_quantity(&resources?.get("storage")?.0))
}

/// The model's selectors have the JSON shape of Kubernetes' own.
pub fn selector<T: DeserializeOwned>(selector: &impl Serialize) -> serde_json::Result<T> {
    serde_json::from_value(serde_json::to_value(selector)?)
}

/// A size that cannot be read fits nowhere.
fn size_or_most(size: Option<Result<Bytes, SizeError>>, object: &berth_model::ObjectRef) -> Bytes {
    let size = size.unwrap_or(Ok(Bytes::ZERO));
    size.inspect_err(|error| tracing::warn!(%object, %error, "unreadable size")).unwrap_or(Bytes::MAX)
}

/// To Kubernetes an empty string is no value.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests;
