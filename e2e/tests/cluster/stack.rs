//! What `make stack` runs, with development builds.

mod viewer;

use std::{fs, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Cluster, Logs, OpenEbs, Port, Process, Sandbox, VolumeGroup, eventually, fixtures};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sqlx::{Connection, PgConnection};

const CHILDREN: [&str; 7] = [
    "attach-broker",
    "capacity-collector",
    "extender-gateway",
    "nats-server",
    "placement-ranker",
    "postgres",
    "provisioner",
];

#[tokio::test]
async fn the_stack_revives_its_children_and_stops_them_when_interrupted() -> Result<()> {
    let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Tails)?)).await?;
    let (gateway, temporary) = (Port::reserve()?, cluster.sandbox.directory("tmp")?);
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth-e2e"));
    command.arg("stack").env("KUBECONFIG", cluster.kubeconfig()).env("TMPDIR", &temporary);
    command.env("BERTH_LISTEN", gateway.address().to_string());
    let stack = cluster.sandbox.spawn("stack", command)?;

    let http = reqwest::Client::builder().no_proxy().build()?;
    let database = eventually("the stack to be ready", async || {
        let log = stack.log();
        ensure!(log.contains("stack: ready"));
        Ok(log.lines().find_map(|line| line.strip_prefix("stack: Postgres is at ")).context("no address")?.to_owned())
    })
    .await?;
    let answers = async || {
        http.get(gateway.url("http") + "/readyz").send().await?.error_for_status()?;
        sqlx::query("select from decisions").execute(&mut PgConnection::connect(&database).await?).await?;
        Ok(())
    };
    eventually("the gateway and Postgres to answer", &answers).await?;
    assert!(cluster.list::<NodeStorage>().await?.is_empty());
    viewer::runs_every_command(&cluster).await?;

    let killed = family(&stack)?;
    for process in &killed {
        // A worker of Postgres may have ended by itself.
        kill_process(*process, Signal::KILL).ok();
    }
    let revived = eventually("every child to be started again", async || {
        let revived = family(&stack)?;
        ensure!(revived.iter().all(|process| !killed.contains(process)), "a killed process lingers");
        answers().await?;
        Ok(revived)
    })
    .await?;

    stack.signal(Signal::INT)?;
    assert!(stack.exited().await?.success());
    assert_eq!(fs::read_dir(temporary)?.count(), 0);
    eventually("every child to end", async || {
        let left = Vec::from_iter(revived.iter().filter_map(|process| program(*process)));
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn with_its_scheduler_the_stack_places_a_pod_that_names_none_and_then_unregisters() -> Result<()> {
    let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Tails)?)).await?;
    cluster.start_volume_controllers()?;
    let openebs = OpenEbs::start(&cluster).await?;
    openebs.add_node("a", &[VolumeGroup::new("vg", Bytes::gib(9))]).await?;
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    let (gateway, mut command) = (Port::reserve()?, Command::new(env!("CARGO_BIN_EXE_berth-e2e")));
    command.args(["stack", "--scheduler"]).arg(berth_e2e::helm::chart_dir()).env("KUBECONFIG", cluster.kubeconfig());
    command.env("BERTH_LISTEN", gateway.address().to_string());
    let stack = cluster.sandbox.spawn("stack", command)?;
    eventually("the stack to be ready", async || stack.log().find("stack: ready").context("it is not")).await?;

    // The cluster has no other scheduler.
    cluster.create_all(fixtures::pod_with_claims("db", "lvm", &["1Gi"])).await?;
    assert_eq!(cluster.scheduled("db").await?, "a");
    stack.signal(Signal::INT)?;
    assert!(stack.exited().await?.success());
    assert!(cluster.list::<MutatingWebhookConfiguration>().await?.is_empty());
    assert!(cluster.list::<ValidatingWebhookConfiguration>().await?.is_empty());
    Ok(())
}

/// The stack's children and theirs, or an error if one of [`CHILDREN`] is missing.
fn family(stack: &Process) -> Result<Vec<Pid>> {
    let mut family = children(Pid::from_raw(stack.id().try_into()?).context("no process id")?);
    family.retain(|child| program(*child).is_some_and(|name| CHILDREN.contains(&name.as_str())));
    let mut names = Vec::from_iter(family.iter().filter_map(|child| program(*child)));
    names.sort();
    ensure!(names == CHILDREN, "the children are {names:?}");
    Ok(family.iter().flat_map(|child| children(*child)).chain(family.iter().copied()).collect())
}

fn children(parent: Pid) -> Vec<Pid> {
    let line = format!("\nPPid:\t{parent}\n");
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter(|entry| fs::read_to_string(entry.path().join("status")).is_ok_and(|status| status.contains(&line)))
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .collect()
}

/// `None` once the process has ended.
fn program(process: Pid) -> Option<String> {
    let command_line = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
    let path = command_line.split('\0').next().filter(|path| !path.is_empty())?;
    path.rsplit('/').next().map(str::to_owned)
}
