//! Tells the claims in a thin pool or a Ceph pool that is about to fail its writers.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Debug,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_ceph::{Ceph, CephPoolsArgs, Error as CephError};
use berth_crds::{NetworkVolume, NodeStorage};
use berth_k8s::pv;
use berth_model::{ClaimLink, Driver, NodeName, PoolName};
use berth_runtime::{Change, Reminders, Service, watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::actions::Actions;

const REASON: &str = "PoolAlmostFull";
const CHECK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// A pool can have more claims than the queue of Events has places.
const BETWEEN_EVENTS: Duration = Duration::from_millis(20);
const LIST_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Pool {
    Local(NodeName, PoolName),
    Ceph(String),
}

#[derive(Clone, Debug, PartialEq)]
struct Warning {
    note: String,
    /// Of a local pool. Ceph does not list them.
    volumes: Vec<String>,
}

#[derive(Default)]
struct Warnings {
    standing: HashMap<Pool, Warning>,
    /// Kept while a pool goes in and out of its warning, which would otherwise be given each time.
    given: Reminders<Pool>,
}

type Shared = Arc<Mutex<Warnings>>;

pub fn spawn(service: &Service, args: &CephPoolsArgs) {
    let (shared, ceph) = (Shared::default(), args.connection.ceph());
    service.spawn("thin pools", follow_nodes(Api::all(service.kube()), shared.clone()));
    if let Some(ceph) = &ceph {
        service.spawn("ceph pools", follow_ceph(ceph.clone(), args.ceph_refresh, shared.clone()));
    }
    service.spawn(
        "pool warnings",
        give_warnings(Actions { client: service.kube(), events: service.events() }, ceph, shared),
    );
}

impl Warnings {
    fn set_node(&mut self, node: &NodeName, storage: Option<NodeStorage>) {
        self.standing.retain(|pool, _| !matches!(pool, Pool::Local(on, _) if on == node));
        for pool in storage.and_then(|storage| storage.status).into_iter().flat_map(|status| status.pools) {
            let Some(warning) = pool.warning else { continue };
            let note = format!("pool {} on node {node}: {warning}", pool.name);
            let volumes = pool.volumes.iter().map(|volume| volume.name.to_string()).collect();
            self.standing.insert(Pool::Local(node.clone(), pool.name), Warning { note, volumes });
        }
    }

    /// Each repeat also reaches the claims that have come since.
    fn due(&mut self, now: Instant) -> HashMap<Pool, Warning> {
        let due = self.standing.iter().filter(|(pool, _)| self.given.is_due((*pool).clone(), "", now));
        due.map(|(pool, warning)| (pool.clone(), warning.clone())).collect()
    }
}

async fn follow_nodes(api: Api<NodeStorage>, shared: Shared) -> Result<()> {
    let mut changes = watch(api, Default::default());
    while let Some(change) = changes.next().await {
        match change {
            Change::Applied(storage) => shared.lock().set_node(&storage.name_any().into(), Some(storage)),
            Change::Deleted(at) => shared.lock().set_node(&(*at.name).into(), None),
            Change::Synced => {}
        }
    }
    Ok(())
}

/// While Ceph does not answer, its last word stands.
async fn follow_ceph(ceph: Ceph, pause: Duration, shared: Shared) -> Result<()> {
    loop {
        let ceph = ceph.clone();
        match spawn_blocking(move || ceph.pools()).await? {
            Ok(pools) => {
                let warnings = pools.into_iter().filter_map(|pool| {
                    Some((Pool::Ceph(pool.name), Warning { note: pool.warning?, volumes: Vec::new() }))
                });
                let standing = &mut shared.lock().standing;
                standing.retain(|pool, _| !matches!(pool, Pool::Ceph(_)));
                standing.extend(warnings);
            }
            Err(error) => warn!(%error, "cannot read how full Ceph's pools are"),
        }
        sleep(pause).await;
    }
}

async fn give_warnings(actions: Actions, ceph: Option<Ceph>, shared: Shared) -> Result<()> {
    loop {
        sleep(CHECK).await;
        let due = shared.lock().due(Instant::now());
        // Apart, so that trouble with Ceph keeps nothing from the claims of local pools.
        let (of_ceph, local): (HashMap<_, _>, _) = due.into_iter().partition(|(pool, _)| matches!(pool, Pool::Ceph(_)));
        for (due, ceph) in [(local, None), (of_ceph, ceph.as_ref())].into_iter().filter(|(due, _)| !due.is_empty()) {
            if let Err(error) = tell_claims(&actions, ceph, &due).await {
                warn!(error = format!("{error:#}"), "cannot warn the claims of pools that are almost full");
                due.keys().for_each(|pool| shared.lock().given.forget(pool));
                sleep(RETRY).await;
            }
        }
    }
}

/// The claims are found through their PVs, since a retained volume may have another claim than it was made for.
async fn tell_claims(actions: &Actions, ceph: Option<&Ceph>, due: &HashMap<Pool, Warning>) -> Result<()> {
    let listed = due.values().flat_map(|warning| warning.volumes.iter().map(|name| (name.clone(), &warning.note)));
    let (driver, notes) = match ceph {
        None => (Driver::Local, listed.collect()),
        Some(ceph) => (Driver::Rbd, notes_by_image(actions, ceph, due).await?),
    };
    if notes.is_empty() {
        return Ok(());
    }
    let to_tell = |volume: PersistentVolume| {
        let handle = &pv::csi(&volume).filter(|csi| csi.driver == driver.name())?.volume_handle;
        Some((pv::bound_claim(&volume)?, *notes.get(handle)?))
    };
    for (ClaimLink { at, uid }, note) in timeout(LIST_TIMEOUT, actions.list(to_tell)).await?? {
        let claim: PersistentVolumeClaim = berth_k8s::stub(&at.namespace, &at.name, Some(uid.as_str()));
        actions.events.warning(&claim, REASON, note);
        sleep(BETWEEN_EVENTS).await;
    }
    Ok(())
}

async fn notes_by_image<'a>(
    actions: &Actions,
    ceph: &Ceph,
    due: &'a HashMap<Pool, Warning>,
) -> Result<HashMap<String, &'a String>> {
    let images = actions.list(|volume: NetworkVolume| Some((volume.name_any(), volume.spec.pool)));
    let images = timeout(LIST_TIMEOUT, images).await??;
    let mut by_pool = HashMap::new();
    for pool in BTreeSet::from_iter(images.iter().map(|(_, pool)| pool.clone())) {
        let (ceph, asked) = (ceph.clone(), pool.clone());
        let data_pool = match spawn_blocking(move || ceph.data_pool(&asked)).await? {
            Err(error @ CephError::Unreachable(_)) => return Err(error.into()),
            // A class can name a pool that does not exist, or that this user may not read.
            found => found.unwrap_or_else(|_| pool.clone()),
        };
        let warning = [data_pool, pool.clone()].into_iter().find_map(|name| due.get(&Pool::Ceph(name)));
        by_pool.extend(warning.map(|warning| (pool, &warning.note)));
    }
    Ok(images.into_iter().filter_map(|(image, pool)| Some((image, *by_pool.get(&pool)?))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    fn storage(warning: Option<&str>) -> Option<NodeStorage> {
        let pool = |name: &str, warning| {
            json!({"name": name, "id": name, "kind": "thin", "location": name, "health": "healthy", "sizeBytes": 9,
                "freeBytes": 9, "granularityBytes": 1, "sizeEnforced": true, "warning": warning,
                "volumes": [{"name": format!("in-{name}"), "bytes": 1}]})
        };
        let pools = [pool("full", warning), pool("roomy", None)];
        Some(parse(json!({"metadata": {"name": "a"}, "spec": {}, "status": {"pools": pools}})))
    }

    #[test]
    fn a_warning_is_repeated_while_it_holds_and_not_for_each_new_figure() {
        let (mut warnings, start, node) = (Warnings::default(), Instant::now(), NodeName::from("a"));
        let mut told_at = |seconds, warning| {
            let now = start + Duration::from_secs(seconds);
            warnings.set_node(&node, storage(warning));
            let due = warnings.due(now);
            Vec::from_iter(due.into_values().map(|warning| format!("{:?} {}", warning.volumes, warning.note)))
        };
        assert!(told_at(0, None).is_empty());
        assert_eq!(told_at(1, Some("91")), [r#"["in-full"] pool full on node a: 91"#]);
        assert!([(2, Some("92")), (3, None), (4, Some("93"))].iter().all(|(at, it)| told_at(*at, *it).is_empty()));
        assert_eq!(told_at(301, Some("94")), [r#"["in-full"] pool full on node a: 94"#]);
        assert!(told_at(900, None).is_empty());
    }
}
