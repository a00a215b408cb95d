//! `fit`: would these manifests fit now, and where?

mod documents;
mod files;
mod manifests;
mod plan;
mod report;
#[cfg(test)]
mod tests;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;

use crate::{Outcome, context::Context, trial::Trial};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// YAML or JSON manifests: a file, a directory, or - for standard input. It can be repeated
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,

    /// Read the subdirectories of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let manifests = manifests::parse(&files::read(&args.filename, args.recursive)?, context.namespace())?;
    let (trial, pods) = Trial::read(context).await?;
    let fit = plan::plan(manifests, trial, &pods)?;
    context.print(&fit)?;
    Ok(if fit.fits { Outcome::Yes } else { Outcome::No })
}
