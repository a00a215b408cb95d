//! Which sources are stale, and for how long.

use std::{collections::HashMap, sync::Arc, time::Instant};

use berth_bus::Update;
use berth_model::{Driver, Health, NodeName, NodeReport};
use berth_proto::v1;
use parking_lot::Mutex;

use crate::sources::{Silence, Sources};

const AGENT: &str = "node-agent";

#[derive(Clone)]
pub struct Freshness {
    polled: Vec<(&'static str, Silence)>,
    agents: Arc<Mutex<Agents>>,
}

#[derive(Default)]
struct Agents {
    stale_since: HashMap<NodeName, Option<Instant>>,
    /// By source and node: other drivers whose figures leave out new volumes.
    late: HashMap<(&'static str, String), Instant>,
    complete: bool,
}

impl Freshness {
    pub fn new(sources: &Sources) -> Self {
        let polled = sources.iter().filter_map(|(name, source)| Some((*name, source.silence()?.clone()))).collect();
        Self { polled, agents: Arc::default() }
    }

    pub fn follow(&self, update: &Update<NodeReport>) {
        let mut agents = self.agents.lock();
        match update {
            Update::Put(report) => match report.pools.iter().find(|pool| pool.driver == Driver::Local) {
                Some(pool) => {
                    let since = agents.stale_since.entry(report.node.clone()).or_default();
                    *since = (pool.health == Health::Stale).then(|| since.unwrap_or_else(Instant::now));
                }
                None => _ = agents.stale_since.remove(&report.node),
            },
            Update::Removed(node) => _ = agents.stale_since.remove(node),
            Update::Complete => agents.complete = true,
        }
    }

    pub fn set_late(&self, late: HashMap<(&'static str, String), Instant>) {
        self.agents.lock().late = late;
    }

    /// In no order. `None` until the reports are complete.
    pub fn sources(&self) -> Option<Vec<v1::Source>> {
        let agents = Some(self.agents.lock()).filter(|agents| agents.complete)?.stale_since.clone();
        let source = |name: &str, node, stale_seconds| v1::Source {
            name: name.into(),
            node,
            stale: stale_seconds > 0,
            stale_seconds,
        };
        let polled = self.polled.iter().map(|(name, silence)| source(name, String::new(), silence.seconds()));
        let agents = agents.into_iter().map(|(node, since)| source(AGENT, node.to_string(), Silence::length(since)));
        let late = self.agents.lock().late.clone();
        let late = late.into_iter().map(|((name, node), since)| source(name, node, Silence::length(Some(since))));
        Some(polled.chain(agents).chain(late).collect())
    }
}
