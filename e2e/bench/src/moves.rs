//! What a move takes: between two agents on this machine, beside socat and rsync, and between LVM pools in a VM.

mod lvm;

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_crds::{MovePhase, VolumeMove};
use berth_e2e::{Cluster, Port, Process, Program, Tls, Tools, eventually, fixtures, within};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    fleet::Usage,
    table::{Figure, Row, Target},
};

fn large_mib() -> u64 {
    crate::size::sized(2048, 112)
}

fn directories() -> usize {
    crate::size::sized(100, 1)
}

const FILES_IN_EACH: usize = 1000;
const LONGEST: Duration = Duration::from_secs(900);

/// How long the source's agent took for each.
struct Passes {
    first: Duration,
    last: Duration,
}

pub async fn run() -> Result<Vec<Row>> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    cluster.service(Program::Provisioner)?.args(["--plan-wait=100ms", "--move-downtime-patience=10m"]).start().await?;
    let mut rows = files(&cluster).await?;
    rows.extend(lvm::run(&cluster).await?);
    Ok(rows)
}

async fn files(cluster: &Cluster) -> Result<Vec<Row>> {
    cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
    let mut nodes = Vec::new();
    for name in ["a", "b"] {
        let mut node = cluster.add_directory_node(name, &[("disk", "6Gi")]).await?;
        node.agent.kill();
        let agent = cluster.service(Program::Agent)?.args(["--node-name", name, "--copy-rate=0"]);
        node.agent = agent.env("BERTH_CONFIG", &node.config).start().await?;
        nodes.push(node);
    }
    let (source, scratch) = (&nodes[0], cluster.sandbox.directory("baseline")?);
    let make = async |claim: &str| {
        cluster.create(fixtures::claim_on("a", claim, "local", "3Gi")).await?;
        anyhow::Ok(source.volume_path("disk", &cluster.bound(claim).await?))
    };
    let moved = async |claim: &str, change: &str, volume: &Path| {
        let passes = timed_move(cluster, &source.agent, claim, json!({"node": "b"}), shell(change, volume)).await?;
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
        cluster.gone::<PersistentVolumeClaim>(claim).await.map(|()| passes)
    };
    let peak = || nodes.iter().try_fold(Bytes::ZERO, |most, node| Usage::of(&node.agent).map(|it| it.peak.max(most)));
    let fill = |mib: u64| format!("dd if=/dev/urandom of=file bs=1M count={mib} conv=notrunc,fsync status=none");

    let small = make("small").await?;
    shell(&fill(large_mib() / 16), &small).await?;
    moved("small", "true", &small).await?;
    let peak_of_small = peak()?;

    let large = make("large").await?;
    shell(&fill(large_mib()), &large).await?;
    let pipe = tls_pipe(cluster, &large.join("file"), &scratch).await?;
    let of_large = moved("large", &fill(large_mib() / 100), &large).await?;
    let peak_of_large = peak()?;

    let many = make("many").await?;
    for directory in (0..directories()).map(|number| many.join(number.to_string())) {
        fs::create_dir(&directory)?;
        (0..FILES_IN_EACH)
            .try_for_each(|number| fs::write(directory.join(number.to_string()), [number as u8 | 1; 2000]))?;
    }
    shell("sync -f .", &many).await?;
    let rsync = shell(
        &format!(
            "'{}' -aHXS . '{1}/tree'; sync -f '{1}'",
            Tools::Copiers.program("rsync")?.display(),
            scratch.display()
        ),
        &many,
    )
    .await?;
    let of_many = moved("many", "for file in 0/*; do echo more >>$file; done", &many).await?;

    let time = Figure::Time;
    Ok(vec![
        Row::ratio("a file of 2Gi, against a TLS pipe", time(of_large.first), time(pipe), Target::AtMost(1.25)),
        Row::ratio("100,000 small files, against rsync", time(of_many.first), time(rsync), Target::AtMost(1.0)),
        final_pass("a file of 2Gi", &of_large, 1.0),
        final_pass("100,000 small files", &of_many, 1.0),
        Row::ratio(
            "an agent's peak memory with 2Gi, against 128Mi",
            Figure::Memory(peak_of_large),
            Figure::Memory(peak_of_small),
            Target::AtMost(1.25),
        ),
    ])
}

fn final_pass(what: &str, passes: &Passes, most: f64) -> Row {
    let what = format!("final pass of {what}, against the first");
    Row::ratio(what, Figure::Time(passes.last), Figure::Time(passes.first), Target::AtMost(most))
}

/// Returns how long it took.
async fn shell(script: &str, directory: &Path) -> Result<Duration> {
    let began = Instant::now();
    let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().await?;
    ensure!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(began.elapsed())
}

async fn tls_pipe(cluster: &Cluster, file: &Path, scratch: &Path) -> Result<Duration> {
    let (Tls { ca, cert, key }, port) = (Tls::issue(&cluster.sandbox, "pipe")?, Port::reserve()?.number());
    let tls = format!("cafile={},cert={},key={}", ca.display(), cert.display(), key.display());
    let listen = format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,{tls}");
    let socat = Tools::Copiers.program("socat")?;
    let mut receiver = std::process::Command::new(&socat);
    receiver.args(["-d", "-d", "-u", "-b", "1048576", &listen, "CREATE:file"]).current_dir(scratch);
    let receiver = cluster.sandbox.spawn("socat", receiver)?;
    eventually("socat to listen", async || receiver.log().contains("listening").then_some(()).context("it does not"))
        .await?;
    let began = Instant::now();
    shell(
        &format!("'{}' -u -b 1048576 OPEN:{} OPENSSL:127.0.0.1:{port},{tls}", socat.display(), file.display()),
        scratch,
    )
    .await?;
    receiver.exited().await?;
    shell("sync file", scratch).await?;
    let (took, copy) = (began.elapsed(), scratch.join("file"));
    ensure!(copy.metadata()?.len() == file.metadata()?.len(), "the pipe lost data");
    fs::remove_file(copy)?;
    Ok(took)
}

/// The change is made at the worst moment, while the pod ends, so all of it is left for the final pass.
async fn timed_move<T>(
    cluster: &Cluster,
    agent: &Process,
    claim: &str,
    mut spec: Value,
    change: impl Future<Output = Result<T>>,
) -> Result<Passes> {
    let volume = cluster.bound(claim).await?;
    let mut pod = fixtures::pod(claim, &[claim]);
    pod["spec"]["nodeName"] = json!(cluster.get::<berth_crds::LocalVolume>(&volume).await?.spec.node);
    pod["metadata"]["finalizers"] = json!(["example.com/writing"]);
    (spec["volume"], spec["force"]) = (json!(volume), json!(true));
    let object =
        json!({"apiVersion": "berth.storage/v1", "kind": "VolumeMove", "metadata": {"name": claim}, "spec": spec});
    cluster.create(pod).await?;
    cluster.create(object).await?;
    let reaches = async |phase: MovePhase| {
        let reached = within(LONGEST, "the move to go on", async || {
            let status = cluster.get::<VolumeMove>(claim).await?.status.unwrap_or_default();
            ensure!(status.phase == phase || status.phase.is_over(), "it is {status:?}");
            Ok(status)
        });
        reached.await.and_then(|status| (status.phase == phase).then_some(()).context(status.message))
    };
    reaches(MovePhase::Stopping).await?;
    change.await?;
    cluster.patch::<Pod>(claim, json!({"metadata": {"finalizers": null}})).await?;
    reaches(MovePhase::Succeeded).await?;
    eventually("the agent's log", async || {
        let log = agent.log();
        let lines = log.lines().filter(|line| line.contains("finished a pass") && line.contains(&volume));
        let passes = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let took = |pass: Option<&Value>| Some(Duration::from_millis(pass?["millis"].as_u64()?));
        let last = took(passes.last().filter(|pass| pass["is_final"] == true)).context("it has no final pass")?;
        Ok(Passes { first: took(passes.first()).context("it has no pass")?, last })
    })
    .await
}
