//! What the export of spans costs a filter call, against a gateway that exports nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_e2e::{OtlpReceiver, Port, eventually};
use tokio::task::block_in_place;

use super::{Bench, CHECK_EVERY, PODS, Verb, WARM_UP, address, caller::Caller, calls, quoted_names, request};
use crate::{
    fleet::{Fleet, reaches},
    table::{Figure, Row, Target, percentile},
};

/// A second gateway with export off shows how far two like processes differ.
pub(super) async fn rows(fleet: &Fleet, bench: &Bench, pods: &[String]) -> Result<Vec<Row>> {
    let (unreachable, listening) = (Port::reserve()?, Port::reserve()?);
    let receiver = OtlpReceiver::start(&listening).await?;
    let modes = [
        ("baseline", String::new()),
        ("off", String::new()),
        ("unreachable", unreachable.url("http")),
        ("on", listening.url("http")),
    ];
    let (mut gateways, mut callers) = (Vec::new(), Vec::new());
    for (_, endpoint) in &modes {
        let gateway = fleet.start_gateway_exporting_to(endpoint).await?;
        // A new gateway takes each pending pod to have been offered every node.
        reaches(&gateway, "berth_gateway_offers", 0).await?;
        let own = Bench { gateway: address(&gateway)?, echo: bench.echo, full: bench.full.clone() };
        own.wait_for_right_answer(Verb::Filter, &pods[PODS - 1], true).await?;
        callers.push(Caller::connect(own.gateway)?);
        gateways.push(gateway);
    }
    let times = block_in_place(|| call_in_turn(bench, &mut callers, pods))?;
    eventually("a span for each call", async || {
        let spans = receiver.spans().len();
        ensure!(spans >= calls(), "{spans} have come");
        Ok(())
    })
    .await?;

    gateways.iter().for_each(|gateway| gateway.kill());

    let mut rows = Vec::new();
    for ((mode, _), own) in modes.iter().zip(&times).skip(1) {
        for (percent, most) in [(50, 1.1), (99, 1.5)] {
            let [own, baseline] = [own, &times[0]].map(|times| Figure::Time(percentile(times, percent)));
            let what = format!("filter with export {mode}, p{percent}, against another gateway with it off");
            rows.push(Row::ratio(what, own, baseline, Target::AtMost(most)));
        }
    }
    Ok(rows)
}

/// Each gateway gets every request, in a new order each time.
fn call_in_turn(bench: &Bench, callers: &mut [Caller], pods: &[String]) -> Result<Vec<Vec<Duration>>> {
    let (mut names, mut random) = (quoted_names(), fastrand::Rng::with_seed(1));
    let (mut order, mut times) = (Vec::from_iter(0..callers.len()), vec![Vec::new(); callers.len()]);
    for call in 0..WARM_UP + calls() {
        random.shuffle(&mut names);
        random.shuffle(&mut order);
        let body = request(&pods[call % PODS], &names);
        for &index in &order {
            times[index].push(callers[index].post(Verb::Filter.path(), body.as_bytes())?);
        }
        if call % CHECK_EVERY == 0 {
            callers.iter().try_for_each(|caller| bench.check(Verb::Filter, &caller.reply, true))?;
        }
    }
    Ok(times.into_iter().map(|mut times| times.split_off(WARM_UP)).collect())
}
