//! Tells the cluster that this node's report can be believed.

use std::time::Duration;

use berth_crds::{NodeStorage, agent_lease_labels, agent_lease_name};
use berth_model::NodeName;
use berth_runtime::{Gate, Service};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{RETRY_AFTER, node_storage::Revision};
use crate::volumes::SharedAllocator;

const RENEW_EVERY: Duration = Duration::from_secs(10);
const DURATION: Duration = Duration::from_secs(40);

pub struct Pulse {
    /// That of the NodeStorage, when this process last knew it to be up to date.
    pub published: watch::Receiver<Option<Revision>>,
    pub allocator: SharedAllocator,
    pub scan_interval: Duration,
}

pub async fn renew(service: Service, node: NodeName, mut pulse: Pulse, ready: Gate) -> anyhow::Result<()> {
    let api = Api::<Lease>::namespaced(service.kube(), service.namespace());
    let storages = Api::<NodeStorage>::all(service.kube());
    if pulse.published.wait_for(Option::is_some).await.is_err() {
        return Ok(());
    }
    loop {
        match vouch(&api, &storages, &node, &pulse).await {
            Ok(()) => {
                ready.open();
                sleep(RENEW_EVERY).await;
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "the Lease is not renewed");
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn vouch(api: &Api<Lease>, storages: &Api<NodeStorage>, node: &NodeName, pulse: &Pulse) -> anyhow::Result<()> {
    let age = pulse.allocator.last_progress().elapsed();
    anyhow::ensure!(age < pulse.scan_interval + DURATION, "a disk is not answering");
    let published = *pulse.published.borrow();
    let own = ListParams::default().fields(&format!("metadata.name={node}"));
    let stored = timeout(RENEW_EVERY, storages.list_metadata(&own)).await??;
    // After a restore of etcd, a renewal would vouch for an old report. The watch may not have noticed yet.
    anyhow::ensure!(stored.items.first().map(Revision::of) >= published, "the NodeStorage has yet to be written again");
    let name = agent_lease_name(node.as_str());
    let labels = Some(agent_lease_labels(node.as_str()));
    let lease = Lease {
        metadata: ObjectMeta { name: Some(name.clone()), labels, ..Default::default() },
        spec: Some(LeaseSpec {
            holder_identity: Some(node.to_string()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        }),
    };
    timeout(RENEW_EVERY, api.patch(&name, &PatchParams::apply("node-agent").force(), &Patch::Apply(lease))).await??;
    Ok(())
}
