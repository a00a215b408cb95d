//! One burst of pods, placed twice; then one pod that cannot fit, explained; then a node is emptied.

mod explain;
mod report;
mod retire;
mod tally;
mod trial;

use anyhow::{Context, Result, ensure};
use berth_e2e::{Plugin, Tools};
use berth_model::Bytes;
use trial::Contender;

const PODS: usize = 16;
/// Each pod's data, then its log.
const VOLUMES: [Bytes; 2] = [Bytes::mib(96), Bytes::mib(48)];
const NODES_OF_EACH_SIZE: usize = 4;
/// Holds either of a pod's volumes, but not both.
const SMALL_NODE: Bytes = Bytes::mib(128);
/// Holds four pods.
const LARGE_NODE: Bytes = Bytes::mib(600);

pub async fn run() -> Result<()> {
    Plugin::path()?;
    Tools::Kubernetes.install()?;
    Tools::Nats.install()?;
    Tools::Postgres.install()?;
    let [data, log] = VOLUMES;
    println!(
        "\n{PODS} pods arrive at once, each with a {data} and a {log} volume. There is room for all of them\n\
         on {NODES_OF_EACH_SIZE} nodes of {LARGE_NODE} and {NODES_OF_EACH_SIZE} of {SMALL_NODE}.\n\n\
         The control plane and kube-scheduler are real, and each volume is a real directory.\n\
         The nodes have no kubelet, so pods are placed but no container runs."
    );
    let (stock, _) = trial::run(Contender::Stock).await?;
    let (berth, sequel) = trial::run(Contender::Berth).await?;
    println!("\n{}", report::compare(&stock, &berth));
    ensure!(
        berth.placed == PODS && berth.stranded == 0 && berth.refused == 0,
        "Berth should have placed every pod, with none stranded and no claim refused"
    );
    print!("{}", sequel.context("no pod was explained")?);
    Ok(())
}
