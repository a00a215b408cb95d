//! Volumes under a real kubelet, on real LVM and Ceph, in VMs. `make test-node` runs it.
//!
//! A guest is slow to boot, so each driver has one test, whose scenarios share its guests.

mod data;
mod disks;
mod failover;
mod network;
mod stage;

use std::time::Instant;

use anyhow::{Result, ensure};
use berth_e2e::take_turn;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use stage::Stage;

#[tokio::test]
async fn an_rbd_volume_moves_from_a_node_that_is_cut_off() -> Result<()> {
    let _turn = take_turn().await;
    failover::run().await
}

#[tokio::test]
async fn local_volumes_on_a_real_node() -> Result<()> {
    let _turn = take_turn().await;
    let began = Instant::now();
    let stage = Stage::start().await?;
    println!("the node is ready after {:.0?}", began.elapsed());
    let report = async |(name, scenario): (&str, LocalBoxFuture<Result<()>>)| {
        let outcome = scenario.await;
        match &outcome {
            Ok(()) => println!("ok after {:.0?}: {name}", began.elapsed()),
            Err(error) => println!("FAILED: {name}: {error:#}"),
        }
        outcome.err().map(|error| format!("{name}: {error:#}"))
    };
    let scenarios = [
        ("data outlives its pod", data::outlives_its_pod(&stage).boxed_local()),
        ("volumes grow while mounted", data::grows_while_mounted(&stage).boxed_local()),
        ("a raw block volume keeps its bytes", data::raw_block(&stage).boxed_local()),
        ("a pulled disk", disks::pulled(&stage).boxed_local()),
        ("a group that has other users", disks::shared_with_others(&stage).boxed_local()),
        ("claims that fit one way only", disks::tight_fit(&stage).boxed_local()),
    ];
    let mut failures: Vec<_> = join_all(scenarios.map(report)).await.into_iter().flatten().collect();
    // These disturb the others.
    failures.extend(report(("the agent restarts under a mount", data::outlives_the_agent(&stage).boxed_local())).await);
    failures
        .extend(report(("the guest reaches only what it is given", network::is_confined(&stage).boxed_local())).await);
    if !failures.is_empty() {
        stage::print_warnings(&stage.cluster).await?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
