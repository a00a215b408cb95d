//! Turns every capacity source into one report per node.

mod collector;
mod inventory;
mod reports;
mod samples;
mod sources;
mod storage_capacity;

use std::process::ExitCode;

use berth_bus::{Bus, BusArgs};
use berth_history::{History, HistoryArgs};
use berth_proto::v1::CapacitySample;
use berth_runtime::{CommonArgs, Service};
use clap::Parser;

use crate::sources::{NodeStorages, OpenEbs, OpenEbsArgs};

const NAME: &str = "capacity-collector";

/// Turns every capacity source into one report per node.
#[derive(Parser)]
#[command(name = NAME, version)]
struct Args {
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    bus: BusArgs,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    openebs: OpenEbsArgs,
}

fn main() -> ExitCode {
    let Args { common, bus, history, openebs } = Args::parse();
    berth_runtime::run(NAME, common, async |service: Service| {
        let bus = Bus::connect(&bus, NAME).await?;
        service.spawn("history", History::new(&history)?.record::<CapacitySample>(bus.clone()));
        collector::start(&service, bus, &[&NodeStorages, &OpenEbs(openebs)]);
        Ok(())
    })
}
