//! How long a standby provisioner takes from winning the Lease to asking for a volume, and its memory.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_crds::LocalVolume;
use berth_e2e::Program;
use berth_model::{Bytes, VolumeName};
use kube::ResourceExt;
use tokio::time::sleep;

use super::start::launch;
use crate::{
    fleet::{Fleet, Size, Usage},
    size::rounds,
    table::{
        Figure::{Memory, Time},
        Row, median,
    },
};

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);

pub async fn run() -> Result<Vec<Row>> {
    let (nodes, volumes) = (super::nodes()?, super::nodes()? * super::CLAIMS_PER_NODE);
    let mut fleet = Fleet::start(Size { nodes, classes: 2, bound_claims: volumes, holds: 0 }).await?;
    fleet.add_local_volumes().await?;
    let fleet = &fleet;
    let start = async || {
        let provisioner = fleet.provisioner()?.args(["--leader-lease-duration=15s", "--leader-renew-deadline=10s"]);
        anyhow::Ok(launch(fleet, Program::Provisioner, provisioner).await?.0)
    };
    let (mut leader, mut times) = (start().await?, Vec::new());
    let mut peaks = Vec::new();
    for round in 0..rounds() {
        let standby = start().await?;
        // Stopped, it keeps the Lease while the claim is made, and never sees that.
        leader.signal(rustix::process::Signal::STOP)?;
        let volume = VolumeName::for_claim(&fleet.add_planned_claim(round).await?.uid().unwrap_or_default().into());
        let is_asked_for = async || Ok(fleet.cluster.api::<LocalVolume>().get_opt(volume.as_str()).await?.is_some());
        ensure!(!is_asked_for().await?, "a standby has acted");
        leader.kill();
        let won = when(async || Ok(standby.metric("berth_leader", &[]).await? == 1.0)).await?;
        times.push(Time(when(is_asked_for).await? - won));
        peaks.push(Memory(Usage::of(&standby)?.peak));
        eprintln!("  {}, {}", times[round], peaks[round]);
        leader = standby;
    }
    leader.kill();
    let what = format!("standby provisioner, {volumes} volumes, from the Lease to a new volume");
    Ok(vec![
        Row::absolute(what, median(times), Time(Duration::from_secs(2))),
        Row::absolute(format!("provisioner's peak memory, {volumes} volumes"), median(peaks), Memory(Bytes::mib(200))),
    ])
}

async fn when(holds: impl AsyncFn() -> Result<bool>) -> Result<Instant> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < PATIENCE, "the standby never took over");
        sleep(POLL).await;
    }
    Ok(Instant::now())
}
