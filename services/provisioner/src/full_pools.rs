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
use berth_model::{Driver, NodeName, PoolName};
use berth_runtime::{Change, Service, watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, ObjectMeta},
};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

const REASON: &str = "PoolAlmostFull";
/// Events expire, so a warning that still holds is given again. That also reaches the claims that have come since.
const REPEAT: Duration = Duration::from_secs(300);
const CHECK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// A pool can have more claims than the queue of Events has places.
const BETWEEN_EVENTS: Duration = Duration::from_millis(20);
const PAGE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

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
    given: HashMap<Pool, Instant>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Warnings>>);

pub fn spawn(service: &Service, args: &CephPoolsArgs) {
    let (shared, ceph) = (Shared::default(), args.connection.ceph());
    service.spawn("thin pools", follow_nodes(Api::all(service.kube()), shared.clone()));
    if let Some(ceph) = &ceph {
        service.spawn("ceph pools", follow_ceph(ceph.clone(), args.ceph_refresh, shared.clone()));
    }
    service.spawn("pool warnings", give_warnings(service.clone(), ceph, shared));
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

    fn due(&mut self, now: Instant) -> HashMap<Pool, Warning> {
        self.given.retain(|_, at| now.duration_since(*at) < REPEAT);
        let due = self.standing.iter().filter(|(pool, _)| !self.given.contains_key(pool));
        due.map(|(pool, warning)| (pool.clone(), warning.clone())).collect()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Warnings> {
        self.0.lock()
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

async fn give_warnings(service: Service, ceph: Option<Ceph>, shared: Shared) -> Result<()> {
    loop {
        sleep(CHECK).await;
        let due = shared.lock().due(Instant::now());
        // Apart, so that trouble with Ceph keeps nothing from the claims of local pools.
        let (of_ceph, local): (HashMap<_, _>, _) = due.into_iter().partition(|(pool, _)| matches!(pool, Pool::Ceph(_)));
        for (due, ceph) in [(local, None), (of_ceph, ceph.as_ref())].into_iter().filter(|(due, _)| !due.is_empty()) {
            match tell_claims(&service, ceph, &due).await {
                Ok(()) => shared.lock().given.extend(due.into_keys().map(|pool| (pool, Instant::now()))),
                Err(error) => {
                    warn!(error = format!("{error:#}"), "cannot warn the claims of pools that are almost full");
                    sleep(RETRY).await;
                }
            }
        }
    }
}

/// The claims are found through their PVs, since a retained volume may have another claim than it was made for.
async fn tell_claims(service: &Service, ceph: Option<&Ceph>, due: &HashMap<Pool, Warning>) -> Result<()> {
    let listed = due.values().flat_map(|warning| warning.volumes.iter().map(|name| (name.clone(), &warning.note)));
    let (driver, notes) = match ceph {
        None => (Driver::Local, listed.collect()),
        Some(ceph) => (Driver::Rbd, notes_by_image(service, ceph, due).await?),
    };
    if notes.is_empty() {
        return Ok(());
    }
    let to_tell = |volume: PersistentVolume| {
        let (handle, claim) = bound_claim(volume, driver)?;
        Some((claim, *notes.get(&handle)?))
    };
    for (claim, note) in list(service, to_tell).await? {
        service.events().warning(&PersistentVolumeClaim { metadata: claim, ..Default::default() }, REASON, note);
        sleep(BETWEEN_EVENTS).await;
    }
    Ok(())
}

async fn notes_by_image<'a>(
    service: &Service,
    ceph: &Ceph,
    due: &'a HashMap<Pool, Warning>,
) -> Result<HashMap<String, &'a String>> {
    let images = list(service, |volume: NetworkVolume| Some((volume.name_any(), volume.spec.pool))).await?;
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

/// The volume's handle, and its claim.
fn bound_claim(volume: PersistentVolume, driver: Driver) -> Option<(String, ObjectMeta)> {
    let spec = volume.spec.filter(|_| volume.status.and_then(|status| status.phase).as_deref() == Some("Bound"))?;
    let (csi, claim) = (spec.csi.filter(|csi| csi.driver == driver.name())?, spec.claim_ref?);
    let claim = ObjectMeta { namespace: claim.namespace, name: claim.name, uid: claim.uid, ..ObjectMeta::default() };
    Some((csi.volume_handle, claim))
}

async fn list<K, T>(service: &Service, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, mut request, mut kept) = (Api::<K>::all(service.kube()), ListParams::default().limit(PAGE), Vec::new());
    loop {
        let page = timeout(PAGE_TIMEOUT, api.list(&request)).await??;
        kept.extend(page.items.into_iter().filter_map(&keep));
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            return Ok(kept);
        }
    }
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
            warnings.given.extend(due.keys().map(|pool| (pool.clone(), now)));
            Vec::from_iter(due.into_values().map(|warning| format!("{:?} {}", warning.volumes, warning.note)))
        };
        assert!(told_at(0, None).is_empty());
        assert_eq!(told_at(1, Some("91")), [r#"["in-full"] pool full on node a: 91"#]);
        assert!([(2, Some("92")), (3, None), (4, Some("93"))].iter().all(|(at, it)| told_at(*at, *it).is_empty()));
        assert_eq!(told_at(301, Some("94")), [r#"["in-full"] pool full on node a: 94"#]);
        assert!(told_at(900, None).is_empty());
    }
}
