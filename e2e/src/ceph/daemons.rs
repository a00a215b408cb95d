use std::fs;

use anyhow::{Result, ensure};
use uuid::Uuid;

use super::Ceph;
use crate::Process;

pub(crate) const PACKAGES: [&str; 4] = ["ceph-mon", "ceph-osd", "ceph-mgr", "ceph-common"];
pub(crate) const PROGRAMS: [&str; 6] = ["ceph", "rbd", "ceph-mon", "ceph-osd", "ceph-mgr", "monmaptool"];
pub(crate) const LAUNCHER: &str = include_str!("launch.sh");

impl Ceph {
    pub(super) fn write_settings(&self) -> Result<()> {
        let (home, fsid) = (self.home.display(), Uuid::new_v4());
        let (monitor, osd) = (self.monitor_port.address(), self.osd_port.address());
        let libraries = self.programs.with_file_name("usr/lib/x86_64-linux-gnu");
        let libraries = libraries.display();
        let settings = format!(
            "[global]
            fsid = {fsid}
            mon host = v2:{monitor}
            ms bind msgr1 = false
            keyring = {home}/keyring
            run dir = {home}
            crash dir = {home}
            admin socket =
            log to file = false
            mon cluster log to file = false
            plugin dir = {libraries}/ceph
            erasure code dir = {libraries}/ceph/erasure-code
            osd class dir = {libraries}/rados-classes
            osd pool default size = 1
            osd pool default pg autoscale mode = off
            osd crush chooseleaf type = 0
            client mount timeout = 60
            rados mon op timeout = 60
            rados osd op timeout = 60
            [mon]
            mon data = {home}/mon
            mon data avail crit = 0
            auth allow insecure global id reclaim = false
            paxos propose interval = 0.02
            paxos min wait = 0.01
            [osd]
            osd data = {home}/osd
            osd objectstore = memstore
            memstore device bytes = 10G
            public addr = v2:{osd}
            cluster addr = 127.0.0.1
            [mgr]
            mgr data = {home}/mgr
            mgr module path = {home}/mgr
            mgr stats period = 1
            mgr tick period = 1
            public addr = 127.0.0.1
            "
        );
        let settings: String = settings.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        fs::write(self.home.join("ceph.conf"), settings)?;
        ["mon", "osd", "mgr"].iter().try_for_each(|daemon| Ok(fs::create_dir(self.home.join(daemon))?))
    }

    pub(super) async fn start_monitor(&self) -> Result<()> {
        let address = format!("[v2:{}]", self.monitor_port.address());
        self.run("monmaptool", &["--create", "--addv", "a", &address, "monmap"]).await?;
        self.run("ceph-mon", &["--id=a", "--mkfs", "--monmap=monmap"]).await?;
        self.spawn("ceph-mon", &["--id=a"])?.ready_when(async || self.monitor_port.accepts().await).await
    }

    pub(super) async fn start_osd(&self) -> Result<()> {
        let uuid = Uuid::new_v4().to_string();
        self.ceph(&["osd", "create", &uuid]).await?;
        self.run("ceph-osd", &["--id=0", "--mkfs", "--osd-uuid", &uuid]).await?;
        self.spawn("ceph-osd", &["--id=0"])?.ready_when(async || self.osd_port.accepts().await).await
    }

    /// Starts a manager without modules, and waits until `ceph df` has figures.
    pub async fn start_manager(&self) -> Result<Process> {
        let has_figures = async || {
            let usage: serde_json::Value = serde_json::from_str(&self.ceph(&["df", "--format=json"]).await?)?;
            ensure!(usage["pools"][0]["stats"]["max_avail"].as_u64() > Some(0), "it says {usage}");
            Ok(())
        };
        let manager = self.spawn("ceph-mgr", &["--id=a"])?;
        manager.ready_when(has_figures).await?;
        Ok(manager)
    }
}
