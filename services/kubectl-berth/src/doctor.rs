//! `doctor`: what is wrong with an installation, and what to do about it.

mod checkup;
mod classes;
mod drivers;
mod orphans;
mod pods;
mod policies;
mod pools;
mod postgres;
mod scheduler;
mod services;
mod snapshots;
mod version;
mod volumes;
mod webhook;
mod wiring;

use std::path::PathBuf;

use anyhow::{Result, bail};
use berth_crds::{LocalVolume, NodeStorage};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::{CSINode, StorageClass},
};

use self::checkup::{Check, Checkup, Status};
use crate::{
    Outcome,
    advice::Problem,
    api::{Absent, is_refusal},
    context::Context,
    state::figures::Figures,
};

#[derive(clap::Args)]
pub struct Args {
    /// The scheduler's KubeSchedulerConfiguration [default: the chart's ConfigMap]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
}

/// What one read gave. Its failure spoils only the checks that need it.
type Read<T> = Result<T, Problem>;

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let file = args.scheduler_config.as_deref().map(wiring::from_file).transpose()?;
    context.services.locate().await?;
    let (services, history, sources, reports) = tokio::join!(
        services::check(context),
        services::check_history(context),
        read(services::sources(context)),
        read(async { Figures::of_collector(context).await?.node_reports() }),
    );
    let (storages, classes, nodes, pods, claims, intents) = tokio::join!(
        read(if_defined(context.list::<NodeStorage>())),
        read(context.list::<StorageClass>()),
        read(context.list::<Node>()),
        read(context.list::<Pod>()),
        read(context.list::<PersistentVolumeClaim>()),
        read(if_defined(context.list::<LocalVolume>())),
    );
    let volumes = read(context.list::<PersistentVolume>()).await;
    let snapshots = read(snapshots::read(context)).await;
    let wiring = read(wiring::find(context, file, pods.as_deref().unwrap_or_default())).await;
    let time = read(async { Ok(context.server_time().await?.unwrap_or_else(Timestamp::now)) }).await;
    let lacks_ranker = context.placement().await.is_err_and(|error| error.is::<Absent>());

    let history = postgres::check(history, pods.as_deref().unwrap_or_default(), claims.as_deref().unwrap_or_default());

    let mut checks = vec![check("services", || Ok(services)), check("history", || Ok(history))];
    match &wiring {
        Ok(None) if lacks_ranker => checks.push(check("scheduler", || Ok(Check::skipped("Berth only observes")))),
        _ => {
            let leader = read(async { scheduler::check_leader(context, got(&wiring)?.as_ref(), lacks_ranker).await });
            let leader = leader.await;
            checks.push(check("scheduler", || leader));
            checks.push(check("extender", || Ok(scheduler::check_extender(got(&wiring)?.as_ref()))));
            checks.push(check("pods", || {
                let ours = got(&wiring)?.as_ref().and_then(|wiring| wiring.schedulers.as_deref());
                Ok(pods::check(got(&pods)?, got(&claims)?, got(&classes)?, ours, *got(&time)?))
            }));
        }
    }
    checks.extend(installation(context, &pods).await);
    checks.extend([
        check("sources", || Ok(pools::check_sources(got(&sources)?))),
        check("pools", || Ok(pools::check_health(got(&reports)?, got(&storages)?))),
        check("classes", || Ok(classes::check(got(&classes)?, got(&reports)?))),
        check("orphans", || {
            Ok(orphans::check(got(&nodes)?, got(&reports)?, got(&storages)?, got(&intents)?, got(&volumes)?))
        }),
        check("policies", || Ok(policies::check(got(&storages)?, got(&reports)?))),
        check("volumes", || Ok(volumes::check(got(&claims)?, got(&volumes)?, *got(&time)?))),
        check("snapshots", || Ok(snapshots::check(got(&snapshots)?.as_ref(), got(&classes)?, got(&storages)?))),
    ]);
    // Berth's own programs are mended through the chart, and the place to start is their pods.
    for check in checks
        .iter_mut()
        .filter(|check| ["services", "history", "scheduler", "extender", "webhook", "sources"].contains(&check.name))
    {
        let bare = check.findings.iter_mut().filter(|it| it.commands.is_empty() && it.status == Status::Fault);
        bare.for_each(|finding| finding.run(&["get", "pods", "-A", "-l", "app.kubernetes.io/name=berth"]));
    }
    let checkup = Checkup { checks };
    context.print(&checkup)?;
    match (checkup.count(Status::Fault), checkup.count(Status::Failed)) {
        (0, 0) => Ok(Outcome::Yes),
        (0, _) => bail!("not every check could be made"),
        _ => Ok(Outcome::No),
    }
}

/// What depends on the platform, and fails without a word.
async fn installation(context: &Context, pods: &Read<Vec<Pod>>) -> [Check; 3] {
    let version = read(async {
        let pods = got(pods)?;
        if version::schedulers(pods).next().is_none() {
            return Ok(Check::skipped("the chart runs no scheduler"));
        }
        Ok(version::check(pods, &context.kube().apiserver_version().await?.git_version))
    });
    let drivers = read(if_allowed(async {
        let pods = got(pods)?;
        if drivers::agents(pods).next().is_none() {
            return Ok(Check::skipped("the chart runs no agent"));
        }
        Ok(drivers::check(pods, &context.list::<CSINode>().await?))
    }));
    let (version, webhook, drivers) = tokio::join!(version, read(if_allowed(webhook::check(context))), drivers);
    [check("version", || version), check("webhook", || webhook), check("drivers", || drivers)]
}

/// For a check that takes more rights than the other commands do.
async fn if_allowed(checking: impl Future<Output = Result<Check>>) -> Result<Check> {
    checking.await.or_else(|error| match is_refusal(&error, 403) {
        true => Ok(Check::not_checked(error.to_string(), "Ask for the role berth-viewer, which allows that.")),
        false => Err(error),
    })
}

async fn read<T>(reading: impl Future<Output = Result<T>>) -> Read<T> {
    reading.await.map_err(|error| Problem::of(&error))
}

/// An installation may do without Berth's definitions.
async fn if_defined<K>(listing: impl Future<Output = Result<Vec<K>>>) -> Result<Vec<K>> {
    listing.await.or_else(|error| if is_refusal(&error, 404) { Ok(Vec::new()) } else { Err(error) })
}

fn got<T>(read: &Read<T>) -> Read<&T> {
    read.as_ref().map_err(Problem::clone)
}

fn check(name: &'static str, make: impl FnOnce() -> Read<Check>) -> Check {
    Check { name, ..make().unwrap_or_else(Check::failed) }
}
