//! What `make bench` runs. `docs/performance.md` gives the method and the figures.

mod answers;
mod fill;
mod fleet;
mod freshness;
mod history;
mod moves;
mod scale;
mod scheduling;
mod table;
mod volumes;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::table::Row;

/// Measures the programs beside this one, and prints each figure with its baseline and target.
#[derive(Parser)]
struct Args {
    /// The groups to run; all of them if none is named.
    groups: Vec<Group>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Group {
    Answers,
    Bystanders,
    Fill,
    Freshness,
    Scale,
    History,
    Moves,
    Scheduling,
    Volumes,
}

impl Group {
    async fn run(self) -> Result<Vec<Row>> {
        match self {
            Self::Answers => answers::run().await,
            Self::Bystanders => scheduling::bystanders::run().await,
            Self::Fill => fill::run().await,
            Self::Freshness => freshness::run().await,
            Self::History => history::run().await,
            Self::Moves => moves::run().await,
            Self::Scale => scale::run().await,
            Self::Scheduling => scheduling::run().await,
            Self::Volumes => volumes::run().await,
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { groups } = Args::parse();
    let groups = if groups.is_empty() { Group::value_variants() } else { &groups };
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for group in groups {
        eprintln!("Measuring: {group:?}");
        match group.run().await {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("{group:?} failed: {error:#}");
                failed.push(group);
            }
        }
    }
    println!("{}", table::render(&rows));
    ensure!(failed.is_empty(), "these groups gave no figures: {failed:?}");
    Ok(())
}
