//! Carries out failover's steps. Each reads the Node afresh, and writes it only if it is unchanged.

use std::time::Instant;

use anyhow::Result;
use berth_crds::NetworkVolume;
use berth_model::NodeName;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;
use tracing::info;

use super::{
    Recovery,
    failover::{Step, is_idle, steps},
    report,
    under_way::UnderWay,
};
use crate::cluster::{NodeFacts, OUT_OF_SERVICE, OWN_TAINT};

impl Recovery {
    pub(super) async fn fail_over(&mut self, under_way: &UnderWay) -> Result<()> {
        let due: Vec<_> = {
            let cluster = self.cluster.lock().await;
            let steps = steps(&cluster, &under_way.failovers, &self.policy, Instant::now());
            steps.into_iter().map(|(name, step)| (cluster.nodes.get(&name).cloned(), name, step)).collect()
        };
        for (seen, name, step) in due {
            report("change a node's taint", self.take(step, &name, seen).await);
        }
        Ok(())
    }

    async fn take(&mut self, step: Step, name: &NodeName, seen: Option<NodeFacts>) -> Result<()> {
        match step {
            Step::Explain(note) => {
                let node: Node = berth_k8s::stub("", name.as_str(), seen.as_ref().map(|node| node.uid.as_str()));
                self.warn(&node, "FailoverHeldBack", note);
            }
            Step::Release => {
                // The record is read first, and `Taint` always writes it, so a place that is taken anew is not lost.
                let mut under_way = self.store.read().await?;
                if is_idle(self.node(name).await?.as_ref().map(NodeFacts::read).as_ref())
                    && under_way.failovers.remove(name)
                {
                    self.store.write(&mut under_way).await?;
                }
            }
            Step::Taint => {
                let Some(node) = self.node_as_seen(name, seen).await? else { return Ok(()) };
                let mut under_way = self.store.read().await?;
                if under_way.failovers.insert(name.clone())
                    && under_way.failovers.len() > self.policy.failover_limit.get()
                {
                    return Ok(());
                }
                under_way.failovers_begun += 1;
                self.store.write(&mut under_way).await?;
                self.set_taint(&node, true).await?;
                self.events.warning(&node, "FailedOver", "the node stayed NotReady, so it is tainted out of service");
            }
            Step::Untaint => {
                let Some(node) = self.node_as_seen(name, seen).await? else { return Ok(()) };
                let volumes = Api::<NetworkVolume>::all(self.client.clone()).list(&Default::default()).await?;
                if !volumes
                    .iter()
                    .any(|volume| volume.access().fences.iter().any(|fence| fence.node == *name && !fence.replaced))
                {
                    self.set_taint(&node, false).await?;
                    self.events.normal(&node, "BackInService", "the node is Ready, and no fence on it is left");
                }
            }
        }
        Ok(())
    }

    async fn node(&self, name: &NodeName) -> Result<Option<Node>> {
        Ok(Api::all(self.client.clone()).get_opt(name.as_str()).await?)
    }

    async fn node_as_seen(&self, name: &NodeName, seen: Option<NodeFacts>) -> Result<Option<Node>> {
        Ok(self.node(name).await?.filter(|node| Some(NodeFacts::read(node)) == seen))
    }

    async fn set_taint(&self, node: &Node, wanted: bool) -> Result<()> {
        let present = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let others = present.filter(|taint| taint.key != OUT_OF_SERVICE || taint.value.as_deref() != Some(OWN_TAINT));
        let own = json!({"key": OUT_OF_SERVICE, "value": OWN_TAINT, "effect": "NoExecute"});
        let taints: Vec<_> = others.map(|taint| json!(taint)).chain(wanted.then_some(own)).collect();
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
        Api::<Node>::all(self.client.clone())
            .patch(&node.name_any(), &Default::default(), &Patch::Merge(patch))
            .await?;
        info!(node = node.name_any(), tainted = wanted, "changed the out-of-service taint");
        Ok(())
    }
}
