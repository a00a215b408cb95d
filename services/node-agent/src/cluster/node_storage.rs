//! Keeps this node's NodeStorage in being and its status true, and passes on the admin's policy.

use std::collections::BTreeMap;

use berth_crds::{NodeStorage, NodeStorageSpec, NodeStorageStatus, PoolStatus, Summary, set_condition};
use berth_model::{Bytes, Health, NodeName};
use berth_runtime::{Change, is_overtaken};
use futures::StreamExt;
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::{sync::watch, time::sleep};

use super::RETRY_AFTER;

/// An object's resource version. It falls only when etcd is restored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(Option<u128>);

impl Revision {
    pub fn of(object: &impl ResourceExt) -> Self {
        Self(object.resource_version().and_then(|version| version.parse().ok()))
    }
}

#[derive(PartialEq)]
enum State {
    Unlisted,
    Idle,
    /// The object in hand is known to be out of date.
    AwaitingWatch,
    Failed,
}

pub async fn publish(
    client: Client,
    node: NodeName,
    mut scanned: watch::Receiver<Option<Vec<PoolStatus>>>,
    policy: watch::Sender<Option<NodeStorageSpec>>,
    published: watch::Sender<Option<Revision>>,
) -> anyhow::Result<()> {
    let api = Api::<NodeStorage>::all(client);
    let mut changes = berth_runtime::watch_named(api.clone(), node.as_str());
    let mut current: Option<NodeStorage> = None;
    let mut state = State::Unlisted;
    loop {
        tokio::select! {
            Some(change) = changes.next() => {
                match change {
                    Change::Applied(object) => current = Some(object),
                    Change::Deleted(_) => current = None,
                    Change::Synced => {}
                }
                state = State::Idle;
                // The last policy outlives its object, so that an uninstall can still have its finalizers removed.
                if let Some(NodeStorage { spec, .. }) = &current {
                    policy.send_if_modified(|known| known.replace(spec.clone()).as_ref() != Some(spec));
                }
            }
            Ok(()) = scanned.changed(), if state == State::Idle => {}
            () = sleep(RETRY_AFTER), if state == State::Failed => state = State::Idle,
        }
        let written = match &current {
            None => api.create(&PostParams::default(), &NodeStorage::new(node.as_str(), Default::default())).await,
            Some(object) => {
                let Some(pools) = scanned.borrow_and_update().clone() else { continue };
                let status = Some(status_of(object, pools));
                if status == object.status {
                    published.send_replace(Some(Revision::of(object)));
                    continue;
                }
                api.replace_status(node.as_str(), &PostParams::default(), &NodeStorage { status, ..object.clone() })
                    .await
            }
        };
        state = match written {
            Ok(written) if Some(&written.metadata) == current.as_ref().map(|object| &object.metadata) => {
                // The server stored nothing new, as when its schema is older than this agent; no event will follow.
                published.send_replace(Some(Revision::of(&written)));
                State::Idle
            }
            Ok(written) => {
                if written.status.is_some() {
                    published.send_replace(Some(Revision::of(&written)));
                }
                State::AwaitingWatch
            }
            Err(error) if current.is_some() && is_overtaken(&error) => State::AwaitingWatch,
            Err(error) => {
                tracing::warn!(%error, "cannot write the NodeStorage");
                State::Failed
            }
        };
    }
}

fn status_of(object: &NodeStorage, pools: Vec<PoolStatus>) -> NodeStorageStatus {
    let mut conditions = object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let mut report = |kind, problems: Vec<String>, bad, good| {
        let reason = if problems.is_empty() { good } else { bad };
        set_condition(&mut conditions, kind, problems.is_empty(), reason, &problems.join("; "));
    };
    if pools.is_empty() {
        report("Ready", vec!["the configuration gives this node no pools".into()], "NoPools", "");
    } else {
        let unhealthy = pools.iter().filter(|pool| pool.health() != Health::Healthy);
        let describe =
            |pool: &PoolStatus| format!("pool {}: {}", pool.name, pool.message.as_ref().unwrap_or(&pool.health));
        report("Ready", unhealthy.map(describe).collect(), "PoolUnhealthy", "PoolsHealthy");
    }
    let found = pools.iter().filter_map(|pool| pool.to_pool().ok().flatten());
    let unreadable = found.flat_map(|mut pool| object.spec.apply_to(&mut pool)).map(|error| error.to_string());
    report("PolicyValid", unreadable.collect(), "SettingIgnored", "PolicyApplied");
    NodeStorageStatus { summary: summarize(&pools), pools, conditions }
}

fn summarize(pools: &[PoolStatus]) -> Summary {
    let healthy = || pools.iter().filter(|pool| pool.health() == Health::Healthy);
    let volumes = || pools.iter().flat_map(|pool| &pool.volumes);
    let mut free_by_space = BTreeMap::new();
    for pool in healthy() {
        let free = free_by_space.entry(pool.shared.as_ref().map(|space| &space.id)).or_insert(Bytes::ZERO);
        *free = (*free + pool.free_bytes).min(pool.shared.as_ref().map_or(Bytes::MAX, |space| space.free_bytes));
    }
    Summary {
        pools: format!("{}/{}", healthy().count(), pools.len()),
        volumes: volumes().count(),
        promised: volumes().map(|volume| volume.bytes).sum::<Bytes>().to_string(),
        free: free_by_space.into_values().sum::<Bytes>().to_string(),
    }
}
