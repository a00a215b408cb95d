//! One pod at a time on an idle cluster with real agents: how long it waits, and what its claims ask of the API server.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{OpenEbs, VolumeGroup, fixtures};
use berth_model::{Bytes, Driver};
use serde_json::json;
use tokio::time::sleep;

use super::{Install, requests};
use crate::{
    fleet::reaches,
    size::{rounds, sized},
    table::{
        Figure::{self, Count, Time},
        Row, Target, median,
    },
};

const NODES: [&str; 3] = ["a", "b", "c"];
const SIZE: &str = "16Mi";
/// The provisioner's 64 requests in flight, and as many again for its watches and the rest.
const MOST_FILES: f64 = 128.0;

pub async fn run() -> Result<Vec<Row>> {
    let install = Install::start(1).await?;
    let (cluster, openebs) = (install.cluster(), OpenEbs::start(install.cluster()).await?);
    cluster.create(fixtures::class("own", Driver::Local, json!({"pools": "disk"}))).await?;
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({"volgroup": "lvm"}))).await?;
    for node in NODES {
        cluster.add_image_node(node, &[("disk", "4Gi")]).await?;
        openebs.add_node(node, &[VolumeGroup::new("lvm", Bytes::gib(4))]).await?;
    }
    reaches(&install.gateway, "berth_gateway_ranked_nodes", NODES.len() + 1).await?;

    let (mut own, mut stand_in) = (Vec::new(), Vec::new());
    for round in 0..rounds() {
        for (class, times) in [("lvm", &mut stand_in), ("own", &mut own)] {
            let pod = install.prepare(&format!("{class}-{round}"), 1, class, &[SIZE]).await?;
            times.push(Time(install.place(pod).await?));
        }
    }
    let what = "one pod, from creation to bound, against a driver that makes its PV at once";
    let mut rows = vec![Row::ratio(what, median(own), median(stand_in), Target::AtMost(1.1))];

    let [fewest, _] = asked_for(&install, 2).await?;
    rows.push(Row::plain("API reads for each claim of a pod of 2", fewest));
    for claims in sized(&[16, 64][..], &[16]) {
        let [reads, files] = asked_for(&install, *claims).await?;
        ensure!(
            reads.value() < 2.0 * fewest.value(),
            "the reads grow faster than the claims: {reads} against {fewest}"
        );
        let what = format!("API reads for each claim of a pod of {claims}, against one of 2");
        rows.push(Row::ratio(what, reads, fewest, Target::AtMost(1.25)));
        rows.push(Row::absolute(format!("provisioner's open files for a pod of {claims}"), files, Count(MOST_FILES)));
    }
    Ok(rows)
}

/// Everybody's reads for each claim, and the most files that the provisioner had open.
async fn asked_for(install: &Install, claims: usize) -> Result<[Figure; 2]> {
    let reads = async || {
        let counts = requests::count(install.cluster(), &["GET", "LIST"]).await?;
        let resources = ["localvolumes", "persistentvolumes", "persistentvolumeclaims"];
        anyhow::Ok(resources.iter().filter_map(|resource| counts.get(*resource)).sum::<f64>())
    };
    let mut runs = Vec::new();
    for round in 0..rounds() {
        let pod = install.prepare(&format!("of{claims}-{round}"), 1, "own", &vec![SIZE; claims]).await?;
        let (before, mut files) = (reads().await?, 0);
        let sample = async {
            loop {
                files = files.max(fs::read_dir(format!("/proc/{}/fd", install.provisioner.id()))?.count());
                sleep(Duration::from_millis(10)).await;
            }
        };
        let placed: Result<_> = tokio::select! { placed = install.place(pod) => placed, failed = sample => failed };
        eprintln!("  a pod of {claims} claims: {:.2?}", placed?);
        runs.push([Count((reads().await? - before) / claims as f64), Count(files as f64)]);
    }
    Ok([0, 1].map(|figure| median(runs.iter().map(|run| run[figure]))))
}
