//! `kubectl berth`: why a pod is where it is, and how full the pools are. Only `move`, `evacuate` and `import` change
//! anything. A **capture** is the cluster at one moment, with a ledger of its own, and a **trial** places pods in a
//! capture on paper.

mod advice;
mod api;
mod capacity;
mod capture;
mod completion;
mod context;
mod doctor;
mod drain;
mod evacuate;
mod explain;
mod fit;
mod history;
mod kubeconfig;
mod moves;
mod names;
mod output;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::context::{Context, Flags};

const ERROR: u8 = 2;

#[derive(Parser)]
#[command(name = "kubectl-berth", bin_name = "kubectl berth", version, about)]
#[command(after_help = "Exit status: 0; 1 if the answer is no or a fault was found; 2 on an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Say why a pod is pending and what would let it fit, or why it is on its node
    Explain(explain::Args),
    /// Say whether StatefulSets, Deployments, pods and claims would fit now, and where
    Fit(fit::Args),
    /// Say which pods could not leave a node, and why
    DrainCheck(drain::Args),
    /// Move a local volume, with its pod's others, to another node or pool
    Move(moves::Args),
    /// Close a node or a pool to new volumes, and move every volume off it
    Evacuate(evacuate::Args),
    /// Take over a volume of local-path, TopoLVM or OpenEBS LVM, where it lies
    Import(moves::ImportArgs),
    /// Show how full the pools and classes are, and when they will run out
    Capacity(capacity::Args),
    /// Show who had a volume, or how a pool or node filled
    History(history::Args),
    /// Check the scheduler's wiring, the sources, the classes and the volumes
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completion(completion::Args),
}

/// The answer of a command that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Yes,
    No,
}

fn main() -> ExitCode {
    #[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = match completion::asked_by_kubectl() {
            Some(words) => runtime.block_on(completion::answer(&words)),
            None => runtime.block_on(run(Cli::parse())),
        };
        // A name lookup that has timed out may still occupy a thread.
        runtime.shutdown_background();
        outcome
    });
    match outcome.unwrap_or_else(|error| Err(error.into())) {
        Ok(Outcome::Yes) => ExitCode::SUCCESS,
        Ok(Outcome::No) => ExitCode::FAILURE,
        Err(error) => {
            advice::print(&error);
            ExitCode::from(ERROR)
        }
    }
}

async fn run(Cli { command, flags }: Cli) -> Result<Outcome> {
    let context = async || Context::new(flags).await;
    match command {
        Command::Explain(args) => explain::run(&context().await?, args).await,
        Command::Fit(args) => fit::run(&context().await?, args).await,
        Command::DrainCheck(args) => drain::run(&context().await?, args).await,
        Command::Move(args) => moves::run(&context().await?, args).await,
        Command::Evacuate(args) => evacuate::run(&context().await?, args).await,
        Command::Import(args) => moves::import(&context().await?, args).await,
        Command::Capacity(args) => capacity::run(&context().await?, args).await,
        Command::History(args) => history::run(&context().await?, args).await,
        Command::Doctor(args) => doctor::run(&context().await?, args).await,
        Command::Completion(args) => completion::run(args),
    }
}
