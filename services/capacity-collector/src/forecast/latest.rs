//! The pools that exist now, and the latest round's forecasts.

use std::{collections::HashMap, sync::Arc};

use berth_bus::Update;
use berth_model::{NodeName, NodeReport};
use berth_proto::v1::Forecast;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::fleet::{of_pool, unknown};

#[derive(Clone, Default)]
pub struct Forecasts {
    state: Arc<Mutex<State>>,
    is_complete: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    reports: HashMap<NodeName, Arc<NodeReport>>,
    made: Arc<Vec<Forecast>>,
    failure: Option<String>,
}

impl Forecasts {
    pub fn follow(&self, update: &Update<NodeReport>) {
        match update {
            Update::Put(report) => {
                let mut report = report.clone();
                report.pools.iter_mut().for_each(|pool| pool.volumes = Vec::new());
                self.state.lock().reports.insert(report.node.clone(), report.into());
            }
            Update::Removed(node) => drop(self.state.lock().reports.remove(node)),
            Update::Complete => drop(self.is_complete.send_replace(true)),
        }
    }

    /// One for each class of the last round and each pool that exists now, in no order.
    pub fn latest(&self) -> Result<Vec<Forecast>, String> {
        if !*self.is_complete.borrow() {
            return Err("not every source of capacity has been read yet".into());
        }
        let (made, failure) = {
            let state = self.state.lock();
            (state.made.clone(), state.failure.clone())
        };
        let by_pool: HashMap<_, _> =
            made.iter().map(|made| ((made.node.as_str(), made.pool_id.as_str()), made)).collect();
        let reason = failure.as_deref().unwrap_or("no forecast has been made of it yet");
        let mut latest: Vec<_> = made.iter().filter(|made| !made.class.is_empty()).cloned().collect();
        for report in self.reports() {
            latest.extend(report.pools.iter().map(|pool| {
                let made = by_pool.get(&(report.node.as_str(), pool.id.as_str()));
                of_pool(&report.node, pool, made.map_or_else(|| unknown(reason), |made| (*made).clone()))
            }));
        }
        Ok(latest)
    }

    pub(super) async fn completed(&self) {
        // This handle is a sender itself, so the channel cannot close.
        let _ = self.is_complete.subscribe().wait_for(|is_complete| *is_complete).await;
    }

    pub(super) fn reports(&self) -> Vec<Arc<NodeReport>> {
        self.state.lock().reports.values().cloned().collect()
    }

    pub(super) fn replace(&self, made: Vec<Forecast>) {
        let mut state = self.state.lock();
        (state.made, state.failure) = (made.into(), None);
    }

    /// The earlier forecasts stay. Returns whether the cause is news.
    pub(super) fn fail(&self, cause: &str) -> bool {
        self.state.lock().failure.replace(cause.into()).as_deref() != Some(cause)
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Driver;
    use berth_proto::v1::Outlook;

    use super::*;
    use crate::inventory::tests::pool;

    #[test]
    fn between_rounds_a_new_pool_is_unknown_and_one_that_is_gone_has_no_forecast() {
        let (forecasts, node) = (Forecasts::default(), NodeName::from("a"));
        let [kept, gone, new] = ["kept", "gone", "new"].map(|name| pool(name, Driver::Local, 0));
        let full = Forecast { outlook: Outlook::Full.into(), ..Forecast::default() };
        forecasts.replace(vec![of_pool(&node, &kept, full.clone()), of_pool(&node, &gone, full)]);
        let pools = vec![kept, new];
        forecasts.follow(&Update::Put(NodeReport {
            node,
            version: Default::default(),
            facts: Default::default(),
            pools,
        }));
        assert!(forecasts.latest().is_err());
        forecasts.follow(&Update::Complete);
        forecasts.fail("Postgres is away");
        let latest = forecasts.latest().unwrap();
        let shown = Vec::from_iter(latest.iter().map(|it| (&*it.pool_name, it.outlook(), &*it.unknown_reason)));
        assert_eq!(shown, [("kept", Outlook::Full, ""), ("new", Outlook::Unknown, "Postgres is away")]);
    }
}
