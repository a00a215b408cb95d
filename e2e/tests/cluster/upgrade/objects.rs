//! The custom resources and PVs that the first release wrote.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use berth_crds::{LocalVolume, NetworkVolume, NodeStorage};
use berth_e2e::{Cluster, Kind, helm::first_release};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};

#[tokio::test]
async fn todays_definitions_accept_every_object_and_todays_types_lose_no_field() -> Result<()> {
    let cluster = Cluster::start().await?;
    let list: Value = serde_saphyr::from_str(&fs::read_to_string(first_release("objects.yaml"))?)?;
    let mut kinds = Vec::new();
    for old in list["items"].as_array().context("no items")? {
        let (kind, name) =
            (old["kind"].as_str().context("no kind")?, old["metadata"]["name"].as_str().context("no name")?);
        let mut object = old.clone();
        for field in ["uid", "resourceVersion", "creationTimestamp", "generation"] {
            object["metadata"].as_object_mut().context("no metadata")?.remove(field);
        }
        let (api, _) = cluster.locate(&object)?;
        let (strict, patch) = (PatchParams::apply("upgrade").force().validation_strict(), Patch::Apply(&object));
        api.patch(name, &strict, &patch).await.context(name.to_owned())?;
        api.patch_status(name, &strict, &patch).await.context(name.to_owned())?;

        let read = match kind {
            "NodeStorage" => typed::<NodeStorage>(&cluster, name).await?,
            "LocalVolume" => typed::<LocalVolume>(&cluster, name).await?,
            "NetworkVolume" => typed::<NetworkVolume>(&cluster, name).await?,
            "PersistentVolume" => typed::<PersistentVolume>(&cluster, name).await?,
            other => bail!("the fixture has a {other}"),
        };
        ensure!(old["status"].is_object(), "{kind} {name} has no status");
        ensure!(is_within(&object, &read), "{kind} {name} was {object:#}\nand is read as {read:#}");
        kinds.push(kind);
    }
    kinds.dedup();
    assert_eq!(kinds, ["NodeStorage", "LocalVolume", "NetworkVolume", "PersistentVolume"]);
    Ok(())
}

async fn typed<K: Kind + Serialize>(cluster: &Cluster, name: &str) -> Result<Value> {
    Ok(json!(cluster.get::<K>(name).await?))
}

/// Whether `new` says all that `old` does. It may have more fields.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => old.iter().all(|(field, value)| is_within(value, &new[field])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}
