//! What Kubernetes' capacity tracking costs a burst on a large cluster.

use anyhow::{Context, Result};
use berth_model::{Bytes, Pod};
use serde_json::json;

use super::Install;
use crate::{
    fleet::{class_name, node_name, pool_sizes},
    scheduling::trial::{processor_times, show_spent},
    size::{rounds, sized},
    table::{Figure::Time, Row, Target, median},
};

pub async fn run() -> Result<Vec<Row>> {
    let (nodes, pods) = sized((1000, 200), (110, 5));
    let (mut on, mut off) = (Vec::new(), Vec::new());
    for round in 0..rounds() {
        for (is_on, times) in [(false, &mut off), (true, &mut on)] {
            // A new cluster each time, since kube-scheduler reads every PV of a class for each node.
            let install = Install::with_stand_ins(nodes).await?;
            install.track_capacity(is_on).await?;
            let pods = install.prepare("db", pods, &class_name(0), &["10Gi"]).await?;
            let before = processor_times(&install.processes())?;
            let time = install.place(pods).await?;
            eprintln!("  tracking {is_on}: {time:.2?}");
            show_spent(&install.processes(), before)?;
            times.push(Time(time));
            if is_on && round == 0 {
                an_autoscaler_would_see_the_lack_of_room(&install, nodes).await?;
            }
        }
    }
    let what = format!("{pods} pods on {nodes} nodes, Berth's driver, against tracking off");
    Ok(vec![Row::ratio(what, median(on), median(off), Target::AtMost(1.2))])
}

/// It runs kube-scheduler's own filters and no extender, so those must refuse a node that is too small, while others are not.
async fn an_autoscaler_would_see_the_lack_of_room(install: &Install, nodes: usize) -> Result<()> {
    let size = Bytes::gib(3072);
    let small = (0..nodes).find(|node| pool_sizes(*node)[1] < size).context("no node is small")?;
    let mut pod = install.prepare("stuck", 1, &class_name(0), &[&size.to_quantity()]).await?.remove(0);
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node_name(small)});
    install.cluster().create(pod).await?;
    install.cluster().unschedulable_for("stuck-0", Pod::NO_CAPACITY).await
}
