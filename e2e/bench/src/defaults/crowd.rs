//! What pods that fit nowhere cost a few that do.

use anyhow::Result;

use super::Install;
use crate::{
    fleet::{Usage, class_name},
    size::{rounds, sized},
    table::{Figure, Row, Target, median},
};

/// kube-scheduler's own check refuses the first. It tries the second again after every change in the cluster.
const CROWDS: [(&str, &[&str]); 2] = [("too large", &["8Ti"]), ("too large only together", &["2000Gi"; 4])];
const FEW: usize = 6;

pub async fn run() -> Result<Vec<Row>> {
    let (nodes, crowd) = sized((50, 400), (3, 4));
    let (install, mut rows) = (Install::with_stand_ins(nodes).await?, Vec::new());
    let [time_alone, cpu_alone, _] = few(&install, "alone").await?;
    for (number, (what, sizes)) in CROWDS.into_iter().enumerate() {
        let name = format!("crowd{number}");
        install.cluster().create_all(install.prepare(&name, crowd, &class_name(0), sizes).await?).await?;
        for pod in 0..crowd {
            install.cluster().unschedulable(&format!("{name}-{pod}")).await?;
        }
        let [time, cpu, calls] = few(&install, &format!("beside{number}")).await?;
        let what = format!("{FEW} pods beside {crowd} whose claims are {what}");
        rows.extend([
            Row::ratio(format!("{what}: time, against alone"), time, time_alone, Target::AtMost(2.0)),
            Row::ratio(format!("{what}: gateway's processor time"), cpu, cpu_alone, Target::AtMost(2.0)),
            Row::plain(format!("{what}: filter calls"), calls),
        ]);
    }
    Ok(rows)
}

/// The time, the gateway's processor time, and its filter calls.
async fn few(install: &Install, name: &str) -> Result<[Figure; 3]> {
    let calls = || install.gateway.metric("berth_gateway_request_seconds_count", &[("verb", "filter")]);
    let mut runs = Vec::new();
    for round in 0..rounds() {
        let before = (Usage::of(&install.gateway)?.cpu, calls().await?);
        let pods = install.prepare(&format!("{name}-{round}"), FEW, &class_name(0), &["1Gi"]).await?;
        let time = install.place(pods).await?;
        let cpu = Usage::of(&install.gateway)?.cpu - before.0;
        runs.push([Figure::Time(time), Figure::Time(cpu), Figure::Count(calls().await? - before.1)]);
    }
    Ok([0, 1, 2].map(|figure| median(runs.iter().map(|run| run[figure]))))
}
