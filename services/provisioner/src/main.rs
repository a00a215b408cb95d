//! Turns claims into volumes and reclaims them.

mod actions;
mod admission;
mod claim;
mod class;
mod cluster;
mod controller;
#[cfg(test)]
mod fixtures;
mod index;
mod lifecycle;
mod published;
mod queue;
mod room;
mod watches;

use std::process::ExitCode;

use berth_runtime::{CommonArgs, Service};
use clap::Parser;

use crate::{admission::Patience, controller::Controller};

/// Turns claims of Berth's local driver into volumes, and reclaims them
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    patience: Patience,
}

fn main() -> ExitCode {
    let Args { common, patience } = Args::parse();
    berth_runtime::run("provisioner", common, async move |service: Service| {
        let controller = Controller::new(&service, patience);
        service.spawn_draining("controller", controller.run(service.clone(), service.gate("watches")));
        Ok(())
    })
}
