//! Random small clusters and workloads, given to `fit` and then to the real scheduler. Where a pod stays pending, one
//! piece of `explain`'s advice is followed, and must place it.
//!
//! `BERTH_CASES=100..400` runs those seeds. It prints each case, and the counts at the end.

mod advice;
mod case;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, NodeStorage, VolumeMove};
use berth_e2e::{Cluster, Kind, Program, Scheduler, eventually, fixtures};
use berth_model::Driver;
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};

use self::case::{BUDGET, Case, NODES};
use super::fit::{HOSTNAME, ask, outcome};

#[tokio::test]
async fn fit_and_explain_agree_with_the_scheduler_on_random_cases() -> Result<()> {
    let seeds = std::env::var("BERTH_CASES").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").context("BERTH_CASES is FIRST..END")?;
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let budget = format!("{BUDGET}Mi");
    let add = async |(name, pools): (&str, &[&str])| {
        cluster.add_directory_node(name, &Vec::from_iter(pools.iter().map(|pool| (*pool, budget.as_str())))).await
    };
    let _nodes = try_join_all(NODES.map(add)).await?;
    cluster.create(fixtures::class("any", Driver::Local, json!({}))).await?;
    let [_collector, _ranker, gateway] =
        cluster.start_services([Program::Collector, Program::Ranker, Program::Gateway]).await?;
    let _provisioner = cluster.service(Program::Provisioner)?.args(["--move-hold=200ms"]).start().await?;
    let mut scheduler = Scheduler::berth(&gateway.extender_url());
    scheduler.config["podMaxBackoffSeconds"] = json!(1);
    cluster.start_scheduler(scheduler).await?;

    let mut counts = BTreeMap::<String, usize>::new();
    for seed in first.parse()?..end.parse()? {
        let mut random = fastrand::Rng::with_seed(seed);
        let case = Case::new(&mut random);
        let events = play(&cluster, &case, &mut random).await.with_context(|| format!("case {seed}: {case}"))?;
        println!("case {seed}: {}", events.join("; "));
        events.into_iter().for_each(|event| *counts.entry(event).or_default() += 1);
    }
    println!("{counts:#?}");
    Ok(())
}

/// Returns what happened, in words that can be counted.
async fn play(cluster: &Cluster, case: &Case, random: &mut fastrand::Rng) -> Result<Vec<String>> {
    set_up(cluster, case).await?;
    let fit = ask(cluster, &case.sets).await?;
    let (verdict, pods) = (fit["verdict"].as_str().unwrap_or_default(), case.pods());
    cluster.create_all(case.sets.clone()).await?;
    let placed = match verdict {
        "fits" => {
            eventually("every pod to be placed, as fit said", async || {
                let placed = decided(cluster, pods).await?.0.len();
                ensure!(placed == pods, "{placed} are, and fit said {fit:#}");
                Ok(placed)
            })
            .await?
        }
        _ => at_rest(cluster, pods).await?,
    };
    ensure!(verdict != "does-not-fit" || placed < pods, "every pod was placed, but fit said {fit:#}");
    let mut events =
        vec![format!("{verdict}, and {} placed", if placed == pods { "all were" } else { "not all were" })];

    cluster.api::<StatefulSet>().delete_collection(&DeleteParams::orphan(), &Default::default()).await?;
    empty::<StatefulSet>(cluster, false).await?;
    events.extend(advice::for_a_pod_that_did_not_fit(cluster, random).await?);
    events.extend(advice::for_a_pod_that_is_kept_from_its_data(cluster, random).await?);
    empty::<Pod>(cluster, true).await?;
    tokio::try_join!(empty::<PersistentVolumeClaim>(cluster, true), empty::<VolumeMove>(cluster, true))?;
    tokio::try_join!(empty::<PersistentVolume>(cluster, false), empty::<LocalVolume>(cluster, false))?;
    Ok(events)
}

async fn set_up(cluster: &Cluster, case: &Case) -> Result<()> {
    for ((name, pools), node) in NODES.iter().zip(&case.nodes) {
        let reserves =
            pools.iter().zip(&node.rooms).map(|(pool, room)| (*pool, json!({"reserve": (BUDGET - room) << 20})));
        cluster.patch::<NodeStorage>(name, json!({"spec": {"pools": Value::from_iter(reserves)}})).await?;
        cluster.patch_status::<Node>(name, json!({"status": {"allocatable": {"cpu": node.cpus.to_string()}}})).await?;
        cluster.patch::<Node>(name, node.settings.clone()).await?;
    }
    scheduler_has_seen_the_nodes(cluster).await?;
    let rooms = Vec::from_iter(
        case.nodes.iter().flat_map(|node| &node.rooms).map(|room| json!([BUDGET << 20, (BUDGET - room) << 20])),
    );
    eventually("the pools to be empty, and to have their reserves", async || {
        let shown = cluster.plugin().json(["capacity"]).await?;
        let pools = shown["pools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|pool| json!([pool["freeBytes"], pool["reserveBytes"]]));
        ensure!(Vec::from_iter(pools) == rooms, "{shown}");
        Ok(())
    })
    .await
}

/// One watch brings it every change of a node, in order. So it has them all once it has a later one.
async fn scheduler_has_seen_the_nodes(cluster: &Cluster) -> Result<()> {
    let (mark, (node, _)) = (format!("probe-{}", fastrand::u32(..)), NODES[0]);
    cluster.patch::<Node>(node, json!({"metadata": {"labels": {"mark": mark}}})).await?;
    let mut probe = fixtures::pod(&mark, &[]);
    (probe["spec"]["nodeSelector"], probe["spec"]["tolerations"]) =
        (json!({HOSTNAME: node, "mark": mark}), json!([{"operator": "Exists"}]));
    probe["spec"]["containers"][0]["resources"] = json!({});
    cluster.create(probe).await?;
    cluster.scheduled(&mark).await?;
    cluster.delete::<Pod>(&mark).await
}

/// The names of the pods that have a node, and of those that were refused. It fails while any is undecided.
async fn decided(cluster: &Cluster, expected: usize) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let (mut placed, mut refused) = <(BTreeSet<_>, BTreeSet<_>)>::default();
    for pod in cluster.list::<Pod>().await? {
        if outcome(&pod)?.is_some() { &mut placed } else { &mut refused }.insert(pod.name_any());
    }
    ensure!(placed.len() + refused.len() == expected, "the pods are {placed:?} and {refused:?}");
    let is_being_made = |claim: &PersistentVolumeClaim| {
        berth_k8s::claim::selected_node(claim).is_some() && berth_k8s::claim::pv(claim).is_none()
    };
    let claims = cluster.list::<PersistentVolumeClaim>().await?;
    let has_node = |pod: &String| {
        claims.iter().any(|it| it.name_any().ends_with(pod) && berth_k8s::claim::selected_node(it).is_some())
    };
    ensure!(!claims.iter().any(is_being_made) && !refused.iter().any(has_node), "volumes are being made");
    Ok((placed, refused))
}

/// How many pods are placed in the end. A refusal may be older than another pod's placement, so refused pods are made
/// again until that places no more.
async fn at_rest(cluster: &Cluster, pods: usize) -> Result<usize> {
    let mut before = None;
    loop {
        let (placed, refused) = eventually("every pod to be decided", async || decided(cluster, pods).await).await?;
        if refused.is_empty() || before.replace(placed.len()) == Some(placed.len()) {
            return Ok(placed.len());
        }
        for name in refused {
            delete_if_pending(cluster, &name).await?;
        }
    }
}

async fn delete_if_pending(cluster: &Cluster, name: &str) -> Result<()> {
    let pod = cluster.get::<Pod>(name).await?;
    if berth_k8s::pod::node(&pod).is_none() {
        cluster.delete::<Pod>(name).await?;
    }
    Ok(())
}

async fn empty<K: Kind>(cluster: &Cluster, deletes: bool) -> Result<()> {
    eventually(&format!("every {} to go", K::kind(&())), async || {
        if deletes {
            cluster.api::<K>().delete_collection(&DeleteParams::default().grace_period(0), &Default::default()).await?;
        }
        ensure!(cluster.list::<K>().await?.is_empty(), "some are left");
        Ok(())
    })
    .await
}
