//! A real etcd, kube-apiserver and NATS, with the objects of a large cluster in them. No kubelet or agent runs.

pub mod agents;
mod nodes;
mod store;
mod stored;
mod usage;
mod volumes;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Logs, NAMESPACE, Program, Sandbox, Service, ServiceBuilder, fixtures, within};
use berth_model::{Bytes, Driver, keys};
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::api::{Patch, PatchParams};
use serde_json::json;

pub use self::{
    nodes::{node_name, pool_sizes},
    store::{Etcd, NODE_STORAGES},
    usage::Usage,
};

/// For anything that has to read the whole fleet.
pub const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub nodes: usize,
    /// Each is of Berth's local driver, and is served by every pool.
    pub classes: usize,
    /// Each has its PV, and is listed in its node's report.
    pub bound_claims: usize,
    /// Pending pods with one claim each, which has its node and its plan.
    pub holds: usize,
}

pub struct Fleet {
    pub cluster: Cluster,
    size: Size,
    local_volumes: usize,
}

pub fn class_name(index: usize) -> String {
    format!("local-{index}")
}

impl Fleet {
    pub async fn start(size: Size) -> Result<Self> {
        let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Quiet)?)).await?;
        cluster.apply(fixtures::namespace(NAMESPACE)).await?;
        cluster.apply(fixtures::csi_driver(Driver::Local, false)).await?;
        cluster.define(berth_crds::definitions()).await?;
        cluster.nats.start().await?;
        let mut fleet = Self { cluster, size: Size::default(), local_volumes: 0 };
        fleet.resize(size).await?;
        Ok(fleet)
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Only the classes may become fewer.
    pub async fn resize(&mut self, size: Size) -> Result<()> {
        let (cluster, before) = (&self.cluster, self.size);
        ensure!(size.nodes > 0 && size.classes > 0, "a fleet needs a node and a class");
        ensure!(size.nodes == before.nodes || before.bound_claims == 0, "the claims have been dealt to the nodes");
        let class = |index| fixtures::class(&class_name(index), Driver::Local, json!({}));
        cluster.create_all((before.classes..size.classes).map(class)).await?;
        for index in size.classes..before.classes {
            cluster.delete::<StorageClass>(&class_name(index)).await?;
        }

        let added = before.nodes..size.nodes;
        store::NODES.put(cluster, added.clone().map(nodes::node)).await?;
        store::LEASES.put(cluster, added.clone().map(nodes::lease)).await?;
        let changed = if size.bound_claims == before.bound_claims { added } else { 0..size.nodes };
        store::NODE_STORAGES.put(cluster, changed.map(|index| nodes::storage(index, size))).await?;

        let bound = before.bound_claims..size.bound_claims;
        store::VOLUMES.put(cluster, bound.clone().map(|index| volumes::persistent_volume(index, size))).await?;
        store::CLAIMS.put(cluster, bound.map(|index| volumes::bound_claim(index, size))).await?;

        let held = before.holds..size.holds;
        store::CLAIMS.put(cluster, held.clone().map(|index| volumes::held_claim(index, size))).await?;
        store::PODS.put(cluster, held.map(volumes::pending_pod)).await?;
        self.size = size;
        Ok(())
    }

    /// Gives each bound claim its LocalVolume. Only the provisioner reads those, and they are costly to serve.
    pub async fn add_local_volumes(&mut self) -> Result<()> {
        let missing = self.local_volumes..self.size.bound_claims;
        store::LOCAL_VOLUMES.put(&self.cluster, missing.map(|index| volumes::local_volume(index, self.size))).await?;
        self.local_volumes = self.size.bound_claims;
        Ok(())
    }

    /// A claim that has its node and its plan, and waits for the provisioner.
    pub async fn add_planned_claim(&self, index: usize) -> Result<PersistentVolumeClaim> {
        let (name, node) = (format!("planned-{index}"), node_name(0));
        let uid = self.cluster.create(fixtures::claim(&name, &class_name(0), "1Gi")).await?.metadata.uid;
        let volume = json!({"claim": name, "uid": uid, "pool": nodes::pool_id(0), "bytes": Bytes::gib(1).get()});
        let annotations = json!({
            keys::SELECTED_NODE: node,
            keys::PLAN: json!({"node": node, "volumes": [volume]}).to_string(),
            "volume.kubernetes.io/storage-provisioner": Driver::Local.name(),
        });
        let as_scheduler = PatchParams { field_manager: Some("kube-scheduler".into()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        Ok(self.cluster.api().patch(&name, &as_scheduler, &patch).await?)
    }

    /// It does not give up on the fleet's agents, whose Leases are not renewed.
    pub fn provisioner(&self) -> Result<ServiceBuilder> {
        Ok(self.cluster.service(Program::Provisioner)?.args(["--agent-wait=1h", "--node-gone-after=2h"]))
    }

    /// The collector and the ranker, once every node is ranked.
    pub async fn start_pipeline(&self) -> Result<[Service; 2]> {
        let collector = self.cluster.service(Program::Collector)?.spawn()?;
        let ranker = self.cluster.service(Program::Ranker)?.spawn()?;
        reaches(&ranker, "berth_ranker_nodes", self.size.nodes).await?;
        Ok([collector, ranker])
    }

    /// A gateway, once it has every ranking and every hold.
    pub async fn start_gateway(&self) -> Result<Service> {
        self.start_gateway_exporting_to("").await
    }

    /// With an empty endpoint nothing is exported.
    pub async fn start_gateway_exporting_to(&self, endpoint: &str) -> Result<Service> {
        let gateway = self.cluster.service(Program::Gateway)?.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).spawn()?;
        reaches(&gateway, "berth_gateway_in_charge", 1).await?;
        reaches(&gateway, "berth_gateway_ranked_nodes", self.size.nodes).await?;
        reaches(&gateway, "berth_gateway_holds", self.size.holds).await?;
        Ok(gateway)
    }
}

pub async fn reaches(service: &Service, gauge: &str, wanted: usize) -> Result<()> {
    within(TIMEOUT, &format!("{gauge} to be {wanted}"), async || {
        let value = service.metric(gauge, &[]).await?;
        ensure!(value == wanted as f64, "it is {value}");
        Ok(())
    })
    .await
}
