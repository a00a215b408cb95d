//! How full the disks are when the real kube-scheduler first has to turn a pod away: alone, and under each policy.

mod lane;

use std::sync::Arc;

use anyhow::Result;
use berth_e2e::{Cluster, Logs, OpenEbs, Program, Sandbox, Scheduler};
use fastrand::Rng;
use futures::future::try_join_all;

use self::lane::{Lane, Outcome, nodes};
use crate::{
    fleet::reaches,
    table::{Figure::Share, Row},
};

fn seeds() -> usize {
    crate::size::sized(5, 1)
}

const SIZES: [u64; 5] = [80, 160, 320, 480, 960];

pub struct Mix {
    name: &'static str,
    /// The sizes in GiB that the nodes take in turn.
    nodes: &'static [u64],
    /// One pod's claims, in GiB.
    claims: fn(&mut Rng) -> Vec<u64>,
    /// After one arrival in four, a pod is deleted.
    deletes: bool,
}

const FIVE_SIZES: Mix =
    Mix { name: "five sizes", nodes: &[1788], claims: |rng| Vec::from_iter(rng.choice(SIZES)), deletes: false };
/// As many from 80Gi to 160Gi as from 480Gi to 960Gi.
const MOSTLY_SMALL: Mix =
    Mix { name: "mostly small", claims: |rng| vec![(80.0 * 12_f64.powf(rng.f64())) as u64], ..FIVE_SIZES };
const ANY_SIZE: Mix = Mix { name: "any size alike", claims: |rng| vec![rng.u64(80..=960)], ..FIVE_SIZES };
const MIXES: [Mix; 8] = [
    FIVE_SIZES,
    MOSTLY_SMALL,
    ANY_SIZE,
    Mix { name: "unequal nodes", nodes: &[894, 1788, 3576], ..FIVE_SIZES },
    Mix {
        name: "five sizes, in two claims",
        claims: |rng| rng.choice(SIZES).map_or(Vec::new(), |size| vec![size - size / 4, size / 4]),
        ..FIVE_SIZES
    },
    Mix {
        name: "five sizes, and a second claim",
        claims: |rng| rng.choice(SIZES).map_or(Vec::new(), |size| vec![size, size / 4]),
        ..FIVE_SIZES
    },
    Mix { name: "mostly small, with deletions", deletes: true, ..MOSTLY_SMALL },
    Mix { name: "any size alike, with deletions", deletes: true, ..ANY_SIZE },
];

pub async fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut most_early = 0.0;
    for mix in crate::size::sized(&MIXES[..], &MIXES[6..7]) {
        let stock = play(mix, false, &[None]).await?;
        let berth = play(mix, true, &[None, Some("spread"), Some("binpack")]).await?;
        most_early = berth[..seeds()].iter().map(|run| run.fullest_early).fold(most_early, f64::max);
        let median = |runs: &[Outcome]| {
            let mut fills = Vec::from_iter(runs[..seeds()].iter().map(|run| run.fill));
            fills.sort_by(f64::total_cmp);
            Share(fills[seeds() / 2])
        };
        let [default, spread, binpack] = [0, 1, 2].map(|policy| median(&berth[policy * seeds()..]));
        let what = format!("Fill, {}, against stock (spread {spread}, binpack {binpack})", mix.name);
        eprintln!("  {what}: {default} against {}", median(&stock));
        rows.push(Row::at_least(what, default, median(&stock), Share(0.95)));
    }
    let what = "Fullest node with several pods, while the cluster is under a third full";
    rows.push(Row::absolute(what, Share(most_early), Share(2.0 / 3.0)));
    Ok(rows)
}

/// Every seed under each policy, side by side on one control plane. The stock scheduler goes by published capacity.
async fn play(mix: &'static Mix, with_berth: bool, policies: &[Option<&'static str>]) -> Result<Vec<Outcome>> {
    let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Quiet)?)).await?;
    cluster.start_volume_controllers()?;
    let openebs = OpenEbs::start_tracking(&cluster, !with_berth).await?;
    let lane = |policy: &Option<_>, seed| Lane {
        cluster: &cluster,
        openebs: &openebs,
        mix,
        policy: *policy,
        seed,
        with_berth,
    };
    let lanes = Vec::from_iter(policies.iter().flat_map(|policy| (0..seeds() as u64).map(|seed| lane(policy, seed))));
    try_join_all(lanes.iter().map(Lane::prepare)).await?;
    let mut scheduler = Scheduler::stock();
    scheduler.config["percentageOfNodesToScore"] = 100.into();
    if with_berth {
        cluster.install_berth().await?;
        let [gateway, ..] = cluster.start_services([Program::Gateway, Program::Collector, Program::Ranker]).await?;
        reaches(&gateway, "berth_gateway_ranked_nodes", lanes.len() * nodes()).await?;
        scheduler = Scheduler::berth(&gateway.extender_url());
    }
    cluster.start_scheduler(scheduler).await?;
    try_join_all(lanes.iter().map(Lane::run)).await
}
