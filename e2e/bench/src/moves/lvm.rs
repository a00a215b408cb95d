//! Raw volumes that move between the pools of one guest, which has no kubelet.

use anyhow::{Context, Result};
use berth_crds::LocalVolume;
use berth_e2e::{Cluster, fixtures, vm::eventually};
use berth_model::{Bytes, Driver, keys};
use serde_json::json;

use super::{final_pass, timed_move};
use crate::table::Row;

pub async fn run(cluster: &Cluster) -> Result<Vec<Row>> {
    let node = cluster.boot_vm_node("vm", &[]).await?;
    cluster.create(fixtures::node("vm")).await?;
    for group in ["from", "to"] {
        let disk = node.attach_disk(group, Bytes::gib(2)).await?;
        node.run(&format!("vgcreate {group} {disk}; lvcreate -T -L 700m {group}/pool")).await?;
    }
    node.run("mkdir -p /srv/from /srv/to; head -c 1M /dev/urandom >/tmp/noise").await?;
    let directory = |name| json!({"name": format!("{name}-image"), "directory": format!("/srv/{name}")});
    let pools =
        json!([{"volumeGroupPattern": "from|to"}, {"thinPoolPattern": ".*"}, directory("from"), directory("to")]);
    let agent = node.start("node-agent", &node.agent_command("vm", &json!({"pools": pools})).await?)?;
    let (mut rows, mib) = (Vec::new(), crate::size::sized(500, 8));
    for (kind, suffix, most) in [("thin", "/pool", 0.1), ("thick", "", 1.0), ("image", "-image", 1.0)] {
        let pool_kind = if kind == "image" { "directory" } else { kind };
        let class = |side: &str| {
            let parameters = json!({"pools": format!("{side}{suffix}"), "poolKind": pool_kind});
            fixtures::class(&format!("{side}-{kind}"), Driver::Local, parameters)
        };
        cluster.create_all(["from", "to"].map(class)).await?;
        eventually("the agent's pools", async || {
            cluster.get::<berth_crds::NodeStorage>("vm").await?.pools()?.pop().context("it has none")
        })
        .await?;
        let mut claim = fixtures::raw_claim(kind, &format!("from-{kind}"), &format!("{mib}Mi"));
        claim["metadata"]["annotations"] = json!({keys::SELECTED_NODE: "vm"});
        cluster.create(claim).await?;
        let name = cluster.get::<LocalVolume>(&cluster.bound(kind).await?).await?.volume_name();
        let (open, path) = match kind {
            "image" => ("true".into(), format!("/srv/from/images/{name}.berth")),
            _ => (format!("lvchange -ay -K from/{name}"), format!("/dev/from/{name}")),
        };
        let write = format!("dd of={path} bs=1M iflag=fullblock conv=notrunc,fsync status=none");
        node.run(&format!("{open}; for _ in $(seq {mib}); do cat /tmp/noise; done | {write}")).await?;
        let change = format!("for at in $(seq 0 100 {}); do head -c 1M /dev/urandom | {write} seek=$at; done", mib - 1);
        let passes =
            timed_move(cluster, &agent, kind, json!({"node": "vm", "class": format!("to-{kind}")}), node.run(&change));
        rows.push(final_pass(&format!("{mib}Mi, {kind}, in a VM"), &passes.await?, most));
    }
    Ok(rows)
}
