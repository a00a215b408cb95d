//! The Ceph pools that classes of the RBD driver name. Every node reaches them, so they share one report.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use berth_ceph::{Ceph, CephPoolsArgs, PoolCapacity};
use berth_model::{Bytes, Class, ClassName, Driver, Health, LabelSelector, NodeFacts, Pool, PoolKind};
use berth_runtime::{Change, Service};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    stream::{self, BoxStream},
};
use tokio::time::{sleep, timeout};

use super::{Finding, Observation, Source, ThinUse, silence::Silence};
use crate::cluster::Cluster;

const REPORT: &str = "shared/ceph";
/// Faults go apart from the report, which may be an earlier collector's.
const FAULTS: &str = "ceph/cluster";
/// How long the other sources wait for the first reading.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct CephPools {
    ceph: Ceph,
    pause: Duration,
    silence: Silence,
}

impl CephPools {
    /// `None` if the RBD driver is off.
    pub fn new(args: &CephPoolsArgs) -> Option<Self> {
        Some(Self { ceph: args.connection.ceph()?, pause: args.ceph_refresh, silence: Silence::default() })
    }
}

impl Source for CephPools {
    fn silence(&self) -> Option<&Silence> {
        Some(&self.silence)
    }

    fn observe(&self, service: &Service, cluster: &mut Cluster) -> BoxStream<'static, Observation> {
        let (sender, readings) = unbounded();
        service.spawn("ceph", poll(self.ceph.clone(), self.pause, sender));
        let mut state = State::default();
        let silence = self.silence.start(super::name(Driver::Rbd));
        let readings = readings.inspect(move |reading| match reading {
            Input::Pools(_) => silence.end(),
            _ => silence.begin(),
        });
        let inputs = stream::select(cluster.classes().map(Input::Class), readings);
        inputs.flat_map(move |input| stream::iter(state.step(input))).boxed()
    }
}

async fn poll(ceph: Ceph, pause: Duration, inputs: UnboundedSender<Input>) -> Result<()> {
    // The receiver goes only when the service stops.
    let send = |input| drop(inputs.unbounded_send(input));
    loop {
        let ceph = ceph.clone();
        let mut reading = pin!(tokio::task::spawn_blocking(move || ceph.current_pools()));
        let outcome = match timeout(FIRST_TIMEOUT, &mut reading).await {
            Ok(outcome) => outcome,
            Err(_) => {
                send(Input::Slow);
                reading.await
            }
        };
        send(outcome?.map_or_else(|error| Input::Failure(error.to_string()), Input::Pools));
        sleep(pause).await;
    }
}

enum Input {
    Class(Change<Arc<Class>>),
    Pools(Vec<PoolCapacity>),
    Slow,
    Failure(String),
}

#[derive(Default)]
struct State {
    named: BTreeMap<ClassName, String>,
    has_all_classes: bool,
    pools: Option<Vec<PoolCapacity>>,
    is_synced: bool,
}

impl State {
    fn step(&mut self, input: Input) -> Vec<Observation> {
        let faults = |faults| Observation::Node(FAULTS.into(), Finding { faults, ..Finding::default() });
        let unreachable = self.pools.is_none().then_some(Observation::Unreachable(Driver::Rbd));
        let mut observations = Vec::new();
        match input {
            Input::Class(Change::Applied(class)) => {
                self.named.remove(&class.name);
                let pool = class.pools.names.first().filter(|_| class.driver == Driver::Rbd);
                self.named.extend(pool.map(|pool| (class.name.clone(), pool.clone())));
            }
            Input::Class(Change::Deleted(class)) => drop(self.named.remove(&*class.name)),
            Input::Class(Change::Synced) => self.has_all_classes = true,
            Input::Pools(pools) => {
                self.pools = Some(pools);
                observations.push(faults(Vec::new()));
            }
            Input::Slow => return Vec::from_iter(unreachable),
            Input::Failure(cause) => {
                let fault = faults(vec![format!("the last figures stand: {cause}")]);
                return [fault].into_iter().chain(unreachable).collect();
            }
        }
        if let Some(pools) = self.pools.as_ref().filter(|_| self.has_all_classes) {
            observations.push(Observation::Node(REPORT.into(), self.finding(pools)));
            observations.extend((!self.is_synced).then_some(Observation::Synced));
            self.is_synced = true;
        }
        observations
    }

    fn finding(&self, all: &[PoolCapacity]) -> Finding {
        let named = all.iter().filter(|pool| self.named.values().any(|name| *name == pool.name));
        let (pools, thin_use): (Vec<_>, _) = named.map(|capacity| (pool(capacity), thin_use(capacity))).unzip();
        let missing = self.named.iter().filter(|(_, name)| all.iter().all(|pool| pool.name != **name));
        let faults = missing.map(|(class, name)| format!("Ceph reports no pool {name:?}, which class {class} names"));
        let facts = NodeFacts { shared_by: (!pools.is_empty()).then(LabelSelector::default), ..NodeFacts::default() };
        Finding { pools, thin_use, facts, faults: faults.collect(), ..Finding::default() }
    }
}

fn thin_use(PoolCapacity { stored, available, warning, .. }: &PoolCapacity) -> ThinUse {
    ThinUse { driver: Driver::Rbd, written: *stored, physical: *stored + *available, has_warning: warning.is_some() }
}

fn pool(PoolCapacity { id, name, stored, available, .. }: &PoolCapacity) -> Pool {
    let size = *stored + *available;
    Pool {
        granularity: Bytes::mib(1),
        health: if size == Bytes::ZERO { Health::Unmeasured } else { Health::Healthy },
        ..Pool::new(format!("ceph-{id}").into(), name.as_str().into(), Driver::Rbd, PoolKind::Thin, size, *available)
    }
}
