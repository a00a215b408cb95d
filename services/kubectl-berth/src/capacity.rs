//! `capacity`: how full the pools and classes are, and for how long they will last.

mod figures;
mod render;

use anyhow::{Result, bail};
use berth_proto::v1::{Forecast, ListForecastsRequest};

use self::figures::Capacity;
pub use self::render::{bar, health};
use crate::{
    Outcome,
    advice::Problem,
    api::{all_pages, pages},
    capture::{Capture, Objects, Rankings},
    context::Context,
    names,
    output::some_of,
};

#[derive(Default, clap::Args)]
pub struct Args {
    /// Only the pools of these nodes
    #[arg(long = "node", value_name = "NODE", value_delimiter = ',', value_parser = names::node)]
    nodes: Vec<String>,

    /// Only these StorageClasses and their pools
    #[arg(long = "class", value_name = "CLASS", value_delimiter = ',', value_parser = names::class)]
    classes: Vec<String>,
}

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let mut capture = capture(context).await?;
    let is_known = |node: &&String| {
        capture.nodes.iter().any(|known| known.metadata.name.as_ref() == Some(node))
            || capture.rankings.iter().any(|ranking| ranking.node.as_str() == *node)
    };
    if let Some(node) = args.nodes.iter().find(|node| !is_known(node)) {
        bail!(Problem::new(format!("there is no node {node}"), "See `kubectl get nodes`."));
    }
    let is_followed = |class| berth_k8s::class::parse(class).is_ok_and(|class| class.is_some());
    let classes = Vec::from_iter(capture.classes.iter().filter(|(_, class)| is_followed(class)).map(|(name, _)| name));
    if let Some(class) = args.classes.iter().find(|class| !classes.contains(class)) {
        let advice = format!("It follows [{}]. `kubectl berth doctor` finds invalid ones.", some_of(&classes, 10));
        bail!(Problem::new(format!("Berth follows no class {class}"), advice));
    }
    let forecasts = forecasts(context).await.unwrap_or_else(|error| {
        context.warn(format!("there are no forecasts: {}", Problem::of(&error)));
        Vec::new()
    });
    let pools = capture.ledger.pools(capture.now);
    context.print(&Capacity::new(pools, classes.into_iter().map(String::as_str), &forecasts, &args))?;
    Ok(Outcome::Yes)
}

/// The collector knows the pools even while the ranker or NATS is away.
async fn capture(context: &Context) -> Result<Capture> {
    context.services.locate().await?;
    let rankings = match Rankings::read(context).await {
        Ok(rankings) => rankings,
        Err(error) => {
            let reports = Rankings::read_reports(context).await?;
            context.warn(format!("these are the collector's figures, not the scheduler's: {}", Problem::of(&error)));
            reports
        }
    };
    Capture::of(Objects::read(context).await?, rankings)
}

async fn forecasts(context: &Context) -> Result<Vec<Forecast>> {
    let mut collector = context.capacity().await?;
    all_pages(pages!(collector.list_forecasts(ListForecastsRequest::default()).forecasts)).await
}
