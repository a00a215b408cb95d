//! What Berth writes and spends while nothing happens.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_e2e::within;
use tokio::time::sleep;

use super::{Install, requests};
use crate::{
    fleet::{TIMEOUT, agents},
    scheduling::trial::processor_times,
    size::{rounds, sized},
    table::{
        Figure::{Count, Share},
        Row, median,
    },
};

const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];

pub async fn run() -> Result<Vec<Row>> {
    // An agent scans its pools and renews its Lease every 10 s.
    let (nodes, window) = sized((1000, Duration::from_secs(20)), (3, Duration::from_secs(3)));
    let mut install = Install::start(nodes).await?;
    install.stand_ins.spawn(agents::renew_leases((*install.fleet.cluster).clone(), nodes));
    let real = install.cluster().add_image_node("real", &[("disk", "1Gi")]).await?;
    let processes = [install.services(), vec![&*real.agent]].concat();
    let writes = async || {
        let mut counts = requests::count(install.cluster(), &WRITES).await?;
        anyhow::Ok((counts.remove("leases").unwrap_or_default(), counts))
    };
    within(TIMEOUT, "the writes of the start to end", async || {
        let before = writes().await?.1;
        sleep(Duration::from_secs(2)).await;
        ensure!(writes().await?.1 == before, "they go on");
        Ok(())
    })
    .await?;

    let mut runs = Vec::new();
    for _ in 0..rounds() {
        let (before, spent, began) = (writes().await?, processor_times(&processes)?, Instant::now());
        sleep(window).await;
        let (after, seconds) = (writes().await?, began.elapsed().as_secs_f64());
        ensure!(after.1 == before.1, "more than Leases were written: {:?}, then {:?}", before.1, after.1);
        let shares = processor_times(&processes)?.into_iter().zip(spent);
        let shares = shares.map(|(after, before)| Share(after.saturating_sub(before).as_secs_f64() / seconds));
        runs.push(Vec::from_iter([Count((after.0 - before.0) / seconds)].into_iter().chain(shares)));
    }
    let shares = processes.iter().map(|process| format!("{}'s share of a processor", process.name()));
    let names = ["API writes a second, all of them Leases".to_owned()].into_iter().chain(shares);
    let row = |(figure, what)| {
        Row::plain(format!("idle, {nodes} nodes: {what}"), median(runs.iter().map(|run: &Vec<_>| run[figure])))
    };
    Ok(names.enumerate().map(row).collect())
}
