//! From capacity sources to rankings, history and CSIStorageCapacity.

mod bus;
mod collector;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_bus::{Bus, BusArgs, Update};
use berth_e2e::{Nats, eventually};
use berth_model::{NodeName, NodeRanking};
use futures::{FutureExt, StreamExt, stream::BoxStream};

async fn connect(nats: &Nats) -> Result<Bus> {
    Ok(Bus::connect(&BusArgs::new(nats.url()), "test").await?)
}

/// The rankings as a gateway sees them.
struct Rankings {
    updates: BoxStream<'static, Update<NodeRanking>>,
    nodes: BTreeMap<NodeName, NodeRanking>,
    removed: Vec<NodeName>,
    completions: usize,
}

impl Rankings {
    async fn watch(nats: &Nats) -> Result<Self> {
        let updates = connect(nats).await?.watch::<NodeRanking>();
        Ok(Self { updates, nodes: BTreeMap::new(), removed: Vec::new(), completions: 0 })
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        eventually(what, async || {
            while let Some(update) = tokio::task::unconstrained(self.updates.next()).now_or_never().flatten() {
                match update {
                    Update::Put(ranking) => drop(self.nodes.insert(ranking.node.clone(), ranking)),
                    Update::Removed(node) => self.removed.extend(self.nodes.remove(&node).map(|_| node)),
                    Update::Complete => self.completions += 1,
                }
            }
            let first: Vec<_> = self.nodes.values().take(3).collect();
            ensure!(holds(self), "{} completions, {} nodes: {first:?}", self.completions, self.nodes.len());
            Ok(())
        })
        .await
    }
}
