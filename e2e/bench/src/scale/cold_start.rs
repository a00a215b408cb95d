//! A gateway's start, against fetching what it must read and doing nothing with it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_e2e::Program;
use futures::future::try_join_all;
use kube::core::Request;

use super::start::launch;
use crate::{
    fleet::Fleet,
    table::{Figure, Row, Target, percentile},
};

fn rounds() -> usize {
    crate::size::sized(5, 1)
}

const COLLECTIONS: [&str; 5] = [
    "/api/v1/nodes",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/persistentvolumes",
    "/api/v1/pods",
    "/apis/storage.k8s.io/v1/storageclasses",
];

/// NATS must have the fleet's rankings.
pub async fn measure(fleet: &Fleet) -> Result<Row> {
    let (mut starts, mut lists) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        lists.push(list(fleet).await?);
        let (gateway, launched) = launch(fleet, Program::Gateway, fleet.cluster.service(Program::Gateway)?).await?;
        starts.push(launched.elapsed());
        gateway.kill();
    }
    let [start, list] = [starts, lists].map(|times| Figure::Time(percentile(&times, 50)));
    let what = format!("gateway's cold start, {} nodes, against a plain list of whole objects", fleet.size().nodes);
    Ok(Row::ratio(what, start, list, Target::AtMost(2.0)))
}

async fn list(fleet: &Fleet) -> Result<Duration> {
    let (client, began) = (fleet.cluster.client(), Instant::now());
    let fetch = async |path| anyhow::Ok(client.request_text(Request::new(path).list(&Default::default())?).await?);
    let bodies = try_join_all(COLLECTIONS.map(fetch)).await?;
    let time = began.elapsed();
    let listed = bodies[0].matches(r#""podCIDR":"#).count();
    ensure!(listed == fleet.size().nodes, "the list has {listed} nodes");
    Ok(time)
}
