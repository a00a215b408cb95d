//! What each service costs to start, as the nodes, the classes and the claims grow tenfold.

mod cold_start;
pub mod failover;
mod start;

use std::{env, fs};

use anyhow::{Context, Result};
use berth_e2e::{Program, helm};
use berth_model::Bytes;

use self::start::{Cost, Costs};
use crate::{
    fleet::{Fleet, Size},
    size::sized,
    table::{Figure, Row, Target},
};

const CLAIMS_PER_NODE: usize = 20;
const TENFOLD: Target = Target::AtMost(12.0);

/// `BERTH_BENCH_NODES` sets another size: smaller for a quick look, or larger to find what gives out first.
fn nodes() -> Result<usize> {
    let nodes = env::var("BERTH_BENCH_NODES").map_or(Ok(sized(5_000, 10)), |text| text.trim().parse());
    nodes.context("BERTH_BENCH_NODES is not a number")
}

pub async fn run() -> Result<Vec<Row>> {
    let nodes = nodes()?;
    let (size, claims) = (Size { nodes, classes: 2, ..Size::default() }, nodes * CLAIMS_PER_NODE);

    let mut fleet = Fleet::start(Size { nodes: nodes / 10, ..size }).await?;
    fleet.cluster.postgres.start().await?;
    let few_nodes = Costs::measure(&fleet).await?;
    let large = measure_at(&mut fleet, size).await?;
    let cold_start = cold_start::measure(&fleet).await?;
    let many_classes = measure_at(&mut fleet, Size { classes: 20, ..size }).await?;
    let few_claims = measure_at(&mut fleet, Size { bound_claims: claims / 10, ..size }).await?;
    let many_claims = measure_at(&mut fleet, Size { bound_claims: claims, ..size }).await?;

    let memory = |what, costs: &Costs, limit| {
        anyhow::Ok(Row::absolute(
            what,
            Figure::Memory(costs.of(Program::Gateway)?.peak),
            Figure::Memory(Bytes::mib(limit)),
        ))
    };
    let mut rows = vec![
        memory(format!("gateway's peak memory, {nodes} nodes"), &large, 64)?,
        memory(format!("the same with {claims} bound claims"), &many_claims, 200)?,
        cold_start,
    ];
    for Cost { program, peak, .. } in &many_claims.0 {
        let what = format!("{}'s peak memory, {claims} volumes, against the chart's limit", program.name());
        rows.push(Row::absolute(what, Figure::Memory(*peak), Figure::Memory(memory_limit(*program)?)));
    }
    rows.extend(steepest(&format!("{} to {nodes} nodes", nodes / 10), &few_nodes, &large)?);
    rows.extend(steepest(&format!("{} to {claims} claims", claims / 10), &few_claims, &many_claims)?);
    rows.extend(steepest("2 to 20 classes", &large, &many_classes)?);
    Ok(rows)
}

fn memory_limit(program: Program) -> Result<Bytes> {
    let values = helm::objects(&fs::read_to_string(helm::chart_dir().join("values.yaml"))?)?;
    let component = program.name().rsplit('-').next().unwrap_or_default();
    let limit = values.first().and_then(|values| values[component]["resources"]["limits"]["memory"].as_str());
    Ok(Bytes::from_quantity(limit.with_context(|| format!("the chart gives {component} no limit"))?)?)
}

async fn measure_at(fleet: &mut Fleet, size: Size) -> Result<Costs> {
    fleet.resize(size).await?;
    fleet.add_local_volumes().await?;
    Costs::measure(fleet).await
}

/// For each kind of cost, the service in which it grew most.
fn steepest(axis: &str, before: &Costs, after: &Costs) -> Result<[Row; 3]> {
    let row = |what: &str, figure: fn(&Cost) -> Figure| {
        let growth = |(before, after): &(&Cost, &Cost)| figure(after).value() / figure(before).value();
        let pairs = before.0.iter().zip(&after.0);
        let (before, after) = pairs.max_by(|one, other| growth(one).total_cmp(&growth(other))).context("no service")?;
        let what = format!("{axis}: {what}, worst ({})", after.program.name());
        anyhow::Ok(Row::ratio(what, figure(after), figure(before), TENFOLD))
    };
    Ok([
        row("time to start", |cost| Figure::Time(cost.time))?,
        row("processor time", |cost| Figure::Time(cost.cpu))?,
        row("peak memory", |cost| Figure::Memory(cost.peak))?,
    ])
}
