//! How long the real kube-scheduler takes to bind a burst of pods: with Berth, alone, and with an idle extender.

pub mod bystanders;
mod idle;
mod trial;

use std::time::Duration;

use anyhow::Result;
use berth_model::Bytes;

use self::trial::{Contender, Outcome, Scenario, Trial};
use crate::table::{Figure::Time, Row, Target, percentile};

const ROOMY: Scenario =
    Scenario { name: "roomy", nodes: &[(1000, Bytes::gib(4096))], pods: 200, claim: Bytes::gib(10) };
/// The pods take nine tenths of the room.
const TIGHT: Scenario =
    Scenario { name: "tight", nodes: &[(25, Bytes::gib(50)), (25, Bytes::gib(200))], pods: 225, claim: Bytes::gib(25) };
const TIGHT_RUNS: usize = 3;

pub async fn run() -> Result<Vec<Row>> {
    let roomy = |contender, tracks_capacity| Trial { scenario: &ROOMY, contender, tracks_capacity }.run();
    let berth = Time(roomy(Contender::Berth, false).await?.time);
    let idle = Time(roomy(Contender::IdleExtender, false).await?.time);
    let stock = [roomy(Contender::Stock, true).await?];

    let tight = |contender| Trial { scenario: &TIGHT, contender, tracks_capacity: true }.run();
    let (mut tight_berth, mut tight_stock) = (Vec::new(), Vec::new());
    // In turns, so that a change in the machine's load falls on both.
    for _ in 0..TIGHT_RUNS {
        tight_berth.push(tight(Contender::Berth).await?);
        tight_stock.push(tight(Contender::Stock).await?);
    }
    Ok(vec![
        Row::ratio(format!("{ROOMY}, tracking off, against an idle extender"), berth, idle, Target::AtMost(1.2)),
        Row::ratio(
            format!("{ROOMY}, tracking off, against stock with it on{}", caveat(&stock)),
            berth,
            Time(median(&stock)),
            Target::FasterBy(6.0),
        ),
        Row::ratio(
            format!("{TIGHT}, median of {TIGHT_RUNS}, against stock{}", caveat(&tight_stock)),
            Time(median(&tight_berth)),
            Time(median(&tight_stock)),
            Target::AtMost(1.0),
        ),
    ])
}

fn median(runs: &[Outcome]) -> Duration {
    percentile(&runs.iter().map(|run| run.time).collect::<Vec<_>>(), 50)
}

/// A stock run that stalls counts only up to its last binding, which is in its favour.
fn caveat(runs: &[Outcome]) -> String {
    match runs.iter().map(|run| run.unbound).sum() {
        0_usize => String::new(),
        unbound => format!(" (which left {unbound} unbound)"),
    }
}
