//! What the API server adds to an object as it stores it.

use serde_json::{Map, Value, json};

pub const CREATED: &str = "2026-01-01T00:00:00Z";

/// Distinct for each kind of thing and each index, and the same in every run.
pub fn uid(kind: &str, index: usize) -> String {
    let kind = kind.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{:08x}-{:04x}-4000-8000-{kind:012x}", scramble(index), index % 0x1_0000)
}

/// One to one, so that names do not sort in the order of their indices.
pub fn scramble(index: usize) -> u32 {
    (index as u32).wrapping_mul(0x9e37_79b1)
}

/// Gives the object its UID, its age, and the record of who wrote each field, which is much of its size.
pub fn stored(mut object: Value, index: usize, manager: &str) -> Value {
    let entry = |parts: &[&str], subresource: Option<&str>| {
        let fields: Map<_, _> = parts.iter().map(|part| (format!("f:{part}"), field_set(&object[part]))).collect();
        let mut entry = json!({
            "manager": manager, "operation": "Update", "apiVersion": object["apiVersion"], "time": CREATED,
            "fieldsType": "FieldsV1",
        });
        entry["fieldsV1"] = fields.into();
        subresource.into_iter().for_each(|name| entry["subresource"] = name.into());
        entry
    };
    let mut entries = vec![entry(&["metadata", "spec"], None)];
    entries.extend(object.get("status").map(|_| entry(&["status"], Some("status"))));
    object["metadata"]["uid"] = uid(object["kind"].as_str().unwrap_or_default(), index).into();
    object["metadata"]["creationTimestamp"] = CREATED.into();
    object["metadata"]["managedFields"] = entries.into();
    object
}

fn field_set(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    Value::Object(fields.map(|(name, value)| (format!("f:{name}"), field_set(value))).collect())
}
