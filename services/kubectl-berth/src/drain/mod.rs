//! `drain-check`: which pods cannot leave a node, and why?

mod budgets;
mod plan;
mod report;
#[cfg(test)]
mod tests;

use anyhow::Result;

use crate::{Outcome, context::Context, trial::Trial};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The node to be drained
    #[arg(value_parser = crate::names::node)]
    node: String,
}

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let (trial, pods) = Trial::read(context).await?;
    let drain = plan::plan(&args.node, trial, &pods, &context.list().await?)?;
    context.print(&drain)?;
    Ok(if drain.drainable { Outcome::Yes } else { Outcome::No })
}
