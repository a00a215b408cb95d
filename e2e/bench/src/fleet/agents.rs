//! Stands in for a fleet's agents. It makes the writes that they do, and volumes out of arithmetic.

use std::{collections::HashSet, pin::pin, time::Duration};

use anyhow::{Context, Result};
use berth_crds::{Intent, LocalVolume, NodeStorage, agent_lease_name, set_condition};
use berth_e2e::{NAMESPACE, Objects};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::node_name;

const AT_ONCE: usize = 32;
const RENEW_EVERY: Duration = Duration::from_secs(10);

pub async fn make_volumes(objects: Objects) -> Result<()> {
    let mut seen = HashSet::new();
    let volumes = watcher(objects.api::<LocalVolume>(), Default::default()).default_backoff().applied_objects();
    let new = volumes.filter_map(|volume| {
        std::future::ready(volume.ok().filter(|it| it.spec.intent == Intent::Create && seen.insert(it.name_any())))
    });
    pin!(new.map(|volume| make(&objects, volume)).buffer_unordered(AT_ONCE)).try_collect().await
}

async fn make(objects: &Objects, volume: LocalVolume) -> Result<()> {
    let (name, spec, mut conditions) = (volume.name_any(), &volume.spec, Vec::new());
    set_condition(&mut conditions, LocalVolume::READY, true, "Ready", "");
    let status = json!({"phase": "Ready", "bytes": spec.bytes, "conditions": conditions});
    objects.patch_status::<LocalVolume>(&name, json!({"status": status})).await?;
    loop {
        let mut storage = objects.get::<NodeStorage>(spec.node.as_str()).await?;
        let pools = storage.status.iter_mut().flat_map(|status| &mut status.pools);
        let pool = pools.into_iter().find(|pool| pool.id.as_ref() == Some(&spec.pool_id)).context("no such pool")?;
        pool.free_bytes -= spec.bytes;
        pool.volumes.push(serde_json::from_value(json!({"name": name, "bytes": spec.bytes}))?);
        match objects.api::<NodeStorage>().replace_status(spec.node.as_str(), &Default::default(), &storage).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            written => return Ok(written.map(drop)?),
        }
    }
}

/// An agent reads its own report before each renewal.
pub async fn renew_leases(objects: Objects, nodes: usize) -> Result<()> {
    let (leases, began) = (Api::<Lease>::namespaced(objects.client(), NAMESPACE), Instant::now());
    let renew = |turn: usize| {
        let (leases, storages) = (leases.clone(), objects.api::<NodeStorage>());
        async move {
            sleep_until(began + RENEW_EVERY.mul_f64(turn as f64 / nodes as f64)).await;
            let node = node_name(turn % nodes);
            storages.list_metadata(&ListParams::default().fields(&format!("metadata.name={node}"))).await?;
            let renewal = Patch::Merge(json!({"spec": {"renewTime": MicroTime(Timestamp::now())}}));
            leases.patch(&agent_lease_name(&node), &Default::default(), &renewal).await.map(drop)
        }
    };
    Ok(stream::iter(0..).map(renew).buffer_unordered(AT_ONCE).try_collect().await?)
}
