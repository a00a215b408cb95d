//! `drain-check`: which pods cannot leave a node, and why?

mod budgets;
mod plan;
mod report;
#[cfg(test)]
mod tests;

use anyhow::Result;

use crate::{Outcome, context::Context, names, trial::Trial};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The node to be drained
    #[arg(value_parser = names::node)]
    node: String,

    /// The name, if it is given apart from its kind
    #[arg(value_parser = names::object, hide = true)]
    name: Option<String>,
}

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let node = names::after_kind(names::NODE, args.node, args.name)?;
    let (trial, pods) = Trial::read(context).await?;
    let drain = plan::plan(&node, trial, &pods, &context.list().await?)?;
    context.print(&drain)?;
    Ok(if drain.drainable { Outcome::Yes } else { Outcome::No })
}
