//! Pods and claims come and go for a long time, and must leave nothing behind.

mod load;
mod memory;
mod stage;

use std::time::Duration;

use anyhow::{Result, ensure};
use memory::Samples;
use stage::Stage;

#[derive(clap::Args)]
pub struct Args {
    /// How long pods come and go.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
}

pub async fn run(args: Args) -> Result<()> {
    let stage = Stage::start().await?;
    println!("Creating and deleting pods for {} min", args.minutes);
    let outcome = churn(&stage, Duration::from_secs(60 * u64::from(args.minutes))).await;
    if outcome.is_err() {
        eprint!("{}", stage.cluster.sandbox.log_tails());
    }
    outcome
}

async fn churn(stage: &Stage, length: Duration) -> Result<()> {
    let (tally, samples) = tokio::try_join!(load::run(&stage.cluster, length), Samples::take(stage, length))?;
    println!("{tally}\n{samples}");
    stage.becomes_empty().await?;
    println!("The ledger is empty. No claim, PV, LocalVolume, directory or OpenEBS volume is left.");
    let refusals = stage.openebs.refusals().await;
    ensure!(refusals == 0, "OpenEBS refused {refusals} claims");
    ensure!(tally.redirected > 0, "the webhook redirected no pod");
    let growing = samples.growing();
    ensure!(growing.is_empty(), "memory is not flat in {}", growing.join(", "));
    println!("Memory is flat.");
    Ok(())
}
