//! An agent in a container sees what the host's LVM sees, and offers only what that gives.

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{fixtures, vm::eventually};
use berth_model::{Bytes, Health};
use serde_json::json;

use crate::stage::Stage;

/// As on a host whose LVM was built to use a devices file, the configuration does not mention one.
const PREPARE: &str = r#"
    mkdir -p $LVM_SYSTEM_DIR/devices; cp /etc/lvm/lvmlocal.conf $LVM_SYSTEM_DIR/
    echo 'global { system_id_source = "uname" } activation { thin_pool_autoextend_threshold = 70 }' \
        >$LVM_SYSTEM_DIR/lvm.conf
    vgcreate hosts $open $closed; vgcreate guests $unlisted; pvchange --allocatable n $closed
    lvcreate --type thin-pool --size 16m --name pool hosts; lvcreate --thin --virtualsize 12m --name full hosts/pool
    dd if=/dev/zero of=/dev/hosts/full bs=1M count=12 conv=fsync
    lvm vgimportdevices --config 'devices { use_devicesfile = 1 }' hosts"#;

/// A second agent, with LVM settings and groups of its own.
pub async fn settings_hold(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let host = "export LVM_SYSTEM_DIR=/etc/lvm-of-host";
    let mut script = format!("{host}\n");
    for disk in ["open", "closed", "unlisted"] {
        script += &format!("{disk}={}\n", node.attach_disk(disk, Bytes::mib(68)).await?);
    }
    node.run(&(script + PREPARE)).await?;
    cluster.create(fixtures::node("contained")).await?;
    let pools = json!([{"volumeGroupPattern": "hosts|guests"}, {"thinPool": "hosts/pool"}]);
    let agent = node.agent_command("contained", &json!({"pools": pools})).await?;
    let contained = format!("{host}; echo pod >/proc/sys/kernel/hostname; exec {agent} --host-proc /proc");
    node.start("contained", &format!("unshare --uts sh -c '{contained} --health-address 127.0.0.1:0'"))?;
    let pools = eventually("the agent to report", async || {
        Ok(cluster.get::<NodeStorage>("contained").await?.status.context("it has not")?.pools)
    })
    .await?;
    node.stop("contained").await?;

    let [thick, thin] = &pools[..] else { anyhow::bail!("the pools are {pools:?}") };
    ensure!((thick.name.as_str(), thick.health()) == ("hosts", Health::Healthy), "the group is {thick:?}");
    ensure!(thin.message.as_ref().is_some_and(|it| it.contains("threshold of 70%")), "the thin pool is {thin:?}");
    let all = thick.free_bytes.get();
    let lvm_agrees = format!(
        "{host}; if lvcreate --thin --virtualsize 4m hosts/pool; then exit 1; fi
        lvcreate --size {all}b hosts; ! lvcreate --size 4m hosts"
    );
    node.run(&lvm_agrees).await.map(drop)
}
