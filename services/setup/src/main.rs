//! Prepares a cluster for Berth.

mod credentials;
mod password;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Make a Secret of random passwords, or add the keys that it lacks. No password is ever changed
    Credentials(credentials::Args),
    /// Print Berth's CustomResourceDefinitions as YAML
    Crds,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Credentials(args) => credentials::run(args),
        Command::Crds => print_crds(),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("berth-setup: {error:#}");
        ExitCode::FAILURE
    })
}

fn print_crds() -> Result<()> {
    let documents = berth_crds::definitions().iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    match io::stdout().write_all(documents.join("---\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
