//! One seed under one policy: nodes and a class of its own, and pods that come one by one.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, OpenEbs, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver, keys};
use fastrand::Rng;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    storage::v1::CSIStorageCapacity,
};
use kube::{Api, ResourceExt, runtime::wait::await_condition};
use serde_json::json;
use tokio::time::timeout;

use super::Mix;
use crate::fleet::TIMEOUT;

pub fn nodes() -> usize {
    crate::size::sized(24, 4)
}

pub struct Lane<'a> {
    pub cluster: &'a Cluster,
    pub openebs: &'a OpenEbs,
    pub mix: &'a Mix,
    pub policy: Option<&'static str>,
    pub seed: u64,
    pub with_berth: bool,
}

pub struct Outcome {
    pub fill: f64,
    /// The fullest that a node with several pods was while the cluster was under a third full.
    pub fullest_early: f64,
}

struct Placed {
    name: String,
    node: usize,
    claims: Vec<u64>,
}

impl Lane<'_> {
    /// Also that of its class and its volume groups.
    fn name(&self) -> String {
        format!("{}{}", self.policy.unwrap_or("default"), self.seed)
    }

    fn node(&self, index: usize) -> String {
        format!("{}-{index}", self.name())
    }

    fn size_of(&self, node: usize) -> u64 {
        self.mix.nodes[node % self.mix.nodes.len()]
    }

    pub async fn prepare(&self) -> Result<()> {
        let name = self.name();
        let mut class = fixtures::class(&name, Driver::OpenEbsLvm, json!({"volgroup": name}));
        class["metadata"]["annotations"] = json!(self.policy.map(|policy| json!({keys::POLICY: policy})));
        self.cluster.create(class).await?;
        for node in 0..nodes() {
            self.openebs.add_node(&self.node(node), &[VolumeGroup::new(&name, Bytes::gib(self.size_of(node)))]).await?;
            self.cluster.patch::<Node>(&self.node(node), json!({"metadata": {"labels": {"lane": name}}})).await?;
        }
        Ok(())
    }

    /// Ends at the first pod that fits on no node, or that is sent to one where its claims do not fit together.
    pub async fn run(&self) -> Result<Outcome> {
        let mut rng = Rng::with_seed(self.seed);
        let (mut free, mut pods) = (Vec::from_iter((0..nodes()).map(|node| self.size_of(node))), Vec::<Placed>::new());
        let size: u64 = free.iter().sum();
        let fill = |free: &[u64]| 1.0 - free.iter().sum::<u64>() as f64 / size as f64;
        let mut fullest_early: f64 = 0.0;
        for number in 0.. {
            let (name, claims) = (format!("{}-pod-{number}", self.name()), (self.mix.claims)(&mut rng));
            let total: u64 = claims.iter().sum();
            if free.iter().all(|free| *free < total) {
                break;
            }
            let node = self.place(&name, &claims).await?;
            if free[node] < total {
                ensure!(!self.with_berth, "Berth sent {name} to a full node");
                break;
            }
            free[node] -= total;
            self.settle(node, free[node]).await?;
            if fill(&free) < 1.0 / 3.0 && pods.iter().any(|pod| pod.node == node) {
                fullest_early = fullest_early.max(1.0 - free[node] as f64 / self.size_of(node) as f64);
            }
            pods.push(Placed { name, node, claims });
            if self.mix.deletes && rng.u8(0..4) == 0 {
                let pod = pods.swap_remove(rng.usize(..pods.len()));
                self.delete(&pod).await?;
                free[pod.node] += pod.claims.iter().sum::<u64>();
                self.settle(pod.node, free[pod.node]).await?;
            }
        }
        Ok(Outcome { fill: fill(&free), fullest_early })
    }

    /// Returns the node that the scheduler chooses.
    async fn place(&self, pod: &str, claims: &[u64]) -> Result<usize> {
        let sizes = Vec::from_iter(claims.iter().map(|size| format!("{size}Gi")));
        let mut objects =
            fixtures::pod_with_claims(pod, &self.name(), &Vec::from_iter(sizes.iter().map(String::as_str)));
        objects[claims.len()]["spec"]["nodeSelector"] = json!({"lane": self.name()});
        for object in objects {
            self.cluster.create(object).await?;
        }
        let has_node = |it: Option<&PersistentVolumeClaim>| {
            it.is_some_and(|it| it.annotations().contains_key(keys::SELECTED_NODE))
        };
        let first = format!("{pod}-0");
        let chosen = timeout(TIMEOUT, await_condition(self.cluster.api(), &first, has_node)).await;
        let claim = chosen.with_context(|| format!("{pod} fits, and was not placed"))??.context("the claim is gone")?;
        Ok(claim.annotations()[keys::SELECTED_NODE].rsplit('-').next().unwrap_or_default().parse()?)
    }

    async fn delete(&self, pod: &Placed) -> Result<()> {
        self.cluster.scheduled(&pod.name).await?;
        self.cluster.delete::<Pod>(&pod.name).await?;
        for claim in 0..pod.claims.len() {
            self.cluster.delete::<PersistentVolumeClaim>(&format!("{}-{claim}", pod.name)).await?;
        }
        Ok(())
    }

    /// Waits until the node has so much free, and the stock scheduler can know it.
    async fn settle(&self, node: usize, gib: u64) -> Result<()> {
        let (node, capacities) =
            (self.node(node), Api::<CSIStorageCapacity>::namespaced(self.cluster.client(), "openebs"));
        eventually(&format!("{node} to have {gib}Gi free"), async || {
            ensure!(self.openebs.free(&node).await == Bytes::gib(gib));
            if !self.with_berth {
                let published = capacities.get(&format!("{node}-{}", self.name())).await?.capacity;
                ensure!(Bytes::from_quantity(&published.unwrap_or_default().0)? == Bytes::gib(gib));
            }
            Ok(())
        })
        .await
    }
}
