//! What an image costs beside a plain directory, and zeroing beside `dd`, under a real kubelet in a VM.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster, Process, Program, fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, Driver};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    size::{rounds, sized},
    table::{Figure, Row, Target, percentile},
};

const LAYOUTS: [&str; 2] = ["image", "directory"];
/// Each a row and fio's options. All use direct I/O on one file, which is written once beforehand.
const WORKLOADS: [(&str, &str); 5] = [
    ("sequential writes of 1Mi", "--rw=write --bs=1m --iodepth=8 --io_size=2g"),
    ("sequential reads of 1Mi", "--rw=read --bs=1m --iodepth=8 --io_size=2g"),
    ("random writes of 4Ki", "--rw=randwrite --bs=4k --iodepth=16 --io_size=32m"),
    ("random reads of 4Ki", "--rw=randread --bs=4k --iodepth=16 --io_size=32m"),
    ("random writes of 4Ki, each synced", "--rw=randwrite --bs=4k --iodepth=1 --fdatasync=1 --io_size=4m"),
];
/// Each a volume group, and whether its disk has a command for zeroing.
const GROUPS: [(&str, bool); 2] = [("with", true), ("without", false)];

pub async fn run() -> Result<Vec<Row>> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let node = cluster.boot_vm_node("vm", &[]).await?;
    let agent = start(&cluster, &node).await?;
    let mut rows = input_and_output(&cluster, &node).await?;
    for (group, _) in GROUPS {
        rows.push(zeroing(&cluster, &node, &agent, group).await?);
    }
    Ok(rows)
}

async fn start(cluster: &Cluster, node: &VmNode) -> Result<Process> {
    let disk = node.attach_disk("files", Bytes::gib(4)).await?;
    let mut script =
        format!("mkfs.ext4 -E lazy_itable_init=0 {disk}; mount --mkdir {disk} /mnt; mkdir /mnt/{{image,directory}}");
    for (group, can_zero) in GROUPS {
        script += &format!("; vgcreate {group} {}", node.attach_disk_with(group, Bytes::gib(3), can_zero).await?);
    }
    tokio::try_join!(node.start_kubelet(), node.run(&script))?;
    cluster.service(Program::Provisioner)?.args(["--plan-wait", "100ms"]).start().await?;
    let names = LAYOUTS.into_iter().chain(GROUPS.map(|(group, _)| group));
    cluster.create_all(names.map(|name| fixtures::class(name, Driver::Local, json!({"pools": name})))).await?;
    let directories = LAYOUTS.map(|name| json!({"name": name, "directory": format!("/mnt/{name}"), "layout": name}));
    let groups = GROUPS.map(|(group, _)| json!({"volumeGroup": group}));
    node.start_agent(&json!({"pools": ([directories, groups].concat())})).await
}

async fn run_pod(cluster: &Cluster, node: &VmNode, mut pod: Value) -> Result<()> {
    pod["spec"]["nodeName"] = json!(node.name);
    let name = cluster.create(pod).await?.metadata.name.unwrap_or_default();
    node.running(&name).await.map(drop)
}

async fn input_and_output(cluster: &Cluster, node: &VmNode) -> Result<Vec<Row>> {
    cluster.create_all(LAYOUTS.map(|layout| fixtures::claim(layout, layout, "1Gi"))).await?;
    run_pod(cluster, node, VmNode::pod("files", &LAYOUTS)).await?;
    let fio = async |layout: &str, options: &str| {
        let mount = format!("/var/lib/kubelet/pods/*/volumes/*/{}/mount", cluster.bound(layout).await?);
        let common = "--name=file --size=512m --direct=1 --ioengine=libaio --output-format=json";
        let script = format!("cd {mount}; fio {common} {options} {}", sized("", "--size=4m --io_size=1m"));
        let report: Value = serde_json::from_str(&node.run(&script).await?)?;
        report["jobs"][0]["job_runtime"].as_u64().map(Duration::from_millis).context("fio gave no time")
    };
    for layout in LAYOUTS {
        fio(layout, "--rw=write --bs=1m --end_fsync=1").await?;
    }
    let mut rows = Vec::new();
    for (what, options) in WORKLOADS {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds() {
            for (layout, times) in LAYOUTS.iter().zip(&mut times) {
                times.push(fio(layout, options).await?);
            }
        }
        let [image, directory] = times.map(|times| Figure::Time(percentile(&times, 50)));
        rows.push(Row::ratio(format!("image, {what}, against a directory"), image, directory, Target::AtMost(2.0)));
    }
    Ok(rows)
}

/// The agent's time runs from its log line that it begins to the one that it records the end.
async fn zeroing(cluster: &Cluster, node: &VmNode, agent: &Process, group: &str) -> Result<Row> {
    let mib: u32 = sized(2048, 16);
    // So that neither side pays for the first write to a sparse disk.
    let dd = |lv: &str| format!("dd if=/dev/zero of=/dev/{group}/{lv} bs=4M count={} oflag=direct conv=fsync", mib / 4);
    let timed = format!("began=$EPOCHREALTIME; {}; echo $began $EPOCHREALTIME", dd("baseline"));
    let script = format!("lvcreate -qq --size {mib}m --name baseline {group}; {}; {timed}", dd("baseline"));
    let clock = node.run(&format!("{script}; lvremove -qq --yes {group}/baseline")).await?;
    let (began, ended) = clock.split_once(' ').context("dd was not timed")?;
    let baseline = Duration::from_secs_f64(ended.parse::<f64>()? - began.parse::<f64>()?);

    cluster.create(fixtures::raw_claim(group, group, &format!("{mib}Mi"))).await?;
    run_pod(cluster, node, VmNode::raw_pod(group, &[group])).await?;
    let (volume, done) = (cluster.bound(group).await?, format!("zeroed={}", u64::from(mib) << 20));
    let time_of = |words: &str| {
        let log = agent.log();
        let line =
            log.lines().find(|line| line.contains(&volume) && line.contains(words)).context("it is not logged")?;
        anyhow::Ok(serde_json::from_value::<Timestamp>(serde_json::from_str::<Value>(line)?["timestamp"].take())?)
    };
    let took =
        eventually("the agent's log", async || Ok(time_of(&done)?.duration_since(time_of("\"zeroing\"")?))).await?;
    ensure!(took.is_positive(), "zeroing ended before it began");
    let what = format!("zeroing {mib}Mi on a disk {group} a command for it, against dd");
    Ok(Row::ratio(what, Figure::Time(took.unsigned_abs()), Figure::Time(baseline), Target::AtMost(1.1)))
}
