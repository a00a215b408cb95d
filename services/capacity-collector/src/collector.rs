//! The loop from sources to reports, samples and CSIStorageCapacity.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use berth_bus::{Bus, Outbox, Update, Writer};
use berth_model::{NodeName, NodeReport};
use berth_proto::{unix_micros, v1::CapacitySample};
use berth_runtime::{Gate, Service};
use futures::{StreamExt, stream};
use opentelemetry::metrics::{Counter, Gauge};
use tokio::{
    sync::mpsc,
    time::{interval, timeout},
};
use tracing::{info, warn};
use uuid::Uuid;

use crate::{
    inventory::{Inventory, Merged},
    reports::Reports,
    samples,
    sources::{Observation, Source},
    storage_capacity,
};

/// Without the earlier reports history gets one repeat per pool, which is not worth a longer wait for NATS.
const RESUME_PATIENCE: Duration = Duration::from_secs(2);
const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);

pub fn start(service: &Service, bus: Bus, sources: &[&dyn Source]) {
    let mut unsynced: HashMap<_, Gate> =
        sources.iter().map(|source| (source.name(), service.gate(source.name()))).collect();
    let mut observations = stream::select_all(sources.iter().map(|source| {
        let name = source.name();
        source.observe(service).map(move |observation| (name, observation))
    }));
    let (outputs, shutdown) = (Outputs::new(service, &bus), service.shutdown());
    service.spawn_draining("collector", async move {
        let earlier = timeout(RESUME_PATIENCE, bus.load_reports()).await.unwrap_or_default();
        let reports = Reports::resume(earlier, unix_micros(SystemTime::now()).unsigned_abs());
        let mut collector = Collector { inventory: Inventory::default(), reports, faults: HashMap::new(), outputs };
        let mut housekeeping = interval(HOUSEKEEPING_PERIOD);
        loop {
            tokio::select! {
                () = shutdown.cancelled() => break,
                _ = housekeeping.tick(), if unsynced.is_empty() => collector.keep_house(),
                Some((source, observation)) = observations.next() => match observation {
                    Observation::Node(node, finding) => {
                        collector.inventory.record(source, &node, finding);
                        if unsynced.is_empty() && collector.refresh(&node) {
                            collector.publish(&node);
                        }
                    }
                    Observation::Synced => if let Some(gate) = unsynced.remove(source) {
                        if unsynced.is_empty() {
                            collector.begin();
                        }
                        gate.open();
                    },
                },
            }
        }
        collector.outputs.samples.flush().await;
        Ok(())
    });
}

struct Outputs {
    reports: Writer<NodeReport>,
    samples: Outbox<CapacitySample>,
    storage_capacity: mpsc::UnboundedSender<Update<NodeReport>>,
    change_count: Counter<u64>,
    node_count: Gauge<u64>,
    fault_count: Gauge<u64>,
}

impl Outputs {
    fn new(service: &Service, bus: &Bus) -> Self {
        let meter = service.meter();
        let gauge = |name, description| meter.u64_gauge(name).with_description(description).build();
        Self {
            reports: bus.report_writer(),
            samples: bus.outbox(),
            storage_capacity: storage_capacity::start(service),
            change_count: meter.u64_counter("berth.collector.changes").with_description("Changes to reports").build(),
            node_count: gauge("berth.collector.nodes", "Nodes that have a report"),
            fault_count: gauge("berth.collector.faults", "Objects, pools and settings that are set aside now"),
        }
    }

    fn send(&self, update: Update<NodeReport>) {
        match &update {
            Update::Put(report) => self.reports.put(report),
            Update::Removed(node) => self.reports.remove(node),
            Update::Complete => self.reports.complete(),
        }
        // The receiver goes only when the service stops.
        let _ = self.storage_capacity.send(update);
    }
}

struct Collector {
    inventory: Inventory,
    reports: Reports,
    /// What has been warned of and still holds.
    faults: HashMap<NodeName, Vec<String>>,
    outputs: Outputs,
}

impl Collector {
    /// Until every source has synced, a report could lack pools that exist.
    fn begin(&mut self) {
        let earlier = self.reports.all().map(|report| report.node.clone());
        for node in earlier.chain(self.inventory.nodes()).collect::<HashSet<_>>() {
            self.refresh(&node);
            self.publish(&node);
        }
        self.outputs.send(Update::Complete);
        info!(nodes = self.reports.all().len(), "every source has synced");
    }

    /// Returns whether the node's report has changed.
    fn refresh(&mut self, node: &NodeName) -> bool {
        let Merged { pools, faults } = self.inventory.merge(node);
        self.warn_of_new(node, faults);
        let Some(before) = self.reports.set(node, pools) else { return false };
        let after = self.reports.get(node).map_or(&[][..], |report| &report.pools);
        let time_unix_micros = unix_micros(SystemTime::now());
        for sample in samples::changes(node, &before, after) {
            self.outputs.samples.send(CapacitySample { id: Uuid::new_v4().to_string(), time_unix_micros, ..sample });
        }
        self.outputs.change_count.add(1, &[]);
        true
    }

    fn publish(&self, node: &NodeName) {
        self.outputs.send(self.reports.get(node).cloned().map_or_else(|| Update::Removed(node.clone()), Update::Put));
    }

    fn warn_of_new(&mut self, node: &NodeName, faults: Vec<String>) {
        let known = self.faults.remove(node).unwrap_or_default();
        for fault in faults.iter().filter(|fault| !known.contains(fault)) {
            warn!(%node, fault, "part of a node's storage or policy is set aside");
        }
        if !faults.is_empty() {
            self.faults.insert(node.clone(), faults);
        }
    }

    fn keep_house(&mut self) {
        if self.reports.overtake(self.outputs.reports.highest_epoch()) {
            warn!("another collector has published since this one started; run only one");
            self.reports.all().for_each(|report| self.outputs.reports.put(report));
        }
        self.outputs.node_count.record(self.reports.all().len() as u64, &[]);
        self.outputs.fault_count.record(self.faults.values().map(|faults| faults.len() as u64).sum(), &[]);
    }
}
