//! A real Ceph cluster on loopback: one monitor, and one OSD that keeps its objects in memory.

mod daemons;
mod users;

use std::{env, ffi::OsString, path::PathBuf, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub(crate) use self::daemons::{LAUNCHER, PACKAGES, PROGRAMS};
use crate::{Port, Process, Program, Sandbox, ServiceBuilder, Tools};

/// Ends with its sandbox.
pub struct Ceph {
    sandbox: Arc<Sandbox>,
    home: PathBuf,
    programs: PathBuf,
    monitor_port: Port,
    osd_port: Port,
}

impl Ceph {
    /// The one pool, ready for RBD images.
    pub const POOL: &str = "volumes";

    /// Returns once images can be made. `ceph df` shows zeros until [`Self::start_manager`].
    pub async fn start(sandbox: Arc<Sandbox>) -> Result<Self> {
        let (home, programs) = (sandbox.directory("ceph")?, Tools::Ceph.install()?);
        let ceph = Self { sandbox, home, programs, monitor_port: Port::reserve()?, osd_port: Port::reserve()? };
        ceph.write_settings()?;
        ceph.write_users()?;
        ceph.start_monitor().await?;
        ceph.start_osd().await?;
        ceph.create_pool(Self::POOL).await?;
        Ok(ceph)
    }

    pub async fn create_pool(&self, name: &str) -> Result<()> {
        self.ceph(&["osd", "pool", "create", name, "1"]).await?;
        self.rbd(&["pool", "init", name]).await.map(drop)
    }

    /// The service's `--ceph-config` directory, which holds a user of its own.
    pub fn config(&self, program: Program) -> PathBuf {
        self.home.join(program.name())
    }

    /// A `PATH` that has `rbd` and `ceph`.
    pub fn path(&self) -> Result<OsString> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        Ok(env::join_paths([self.programs.clone()].into_iter().chain(env::split_paths(&inherited)))?)
    }

    /// Gives a service its [`Self::config`] and [`Self::path`].
    pub fn connect(&self, program: Program, service: ServiceBuilder) -> Result<ServiceBuilder> {
        Ok(service.env("BERTH_CEPH_CONFIG", self.config(program)).env("PATH", self.path()?))
    }

    /// What a client has to reach: the monitor, then the OSD.
    pub fn ports(&self) -> [u16; 2] {
        [self.monitor_port.number(), self.osd_port.number()]
    }

    /// Runs `ceph` as the administrator, and returns its output, trimmed.
    pub async fn ceph(&self, args: &[&str]) -> Result<String> {
        self.run("ceph", args).await
    }

    /// Runs `rbd` as the administrator, and returns its output, trimmed.
    pub async fn rbd(&self, args: &[&str]) -> Result<String> {
        self.run("rbd", args).await
    }

    /// Starts `rbd` as the administrator, for a client that stays.
    pub fn spawn_rbd(&self, args: &[&str]) -> Result<Process> {
        self.sandbox.spawn("rbd", self.command("rbd", args))
    }

    /// The clients that are fenced, each as `IP:PORT/NONCE`.
    pub async fn blocklist(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct OsdMap {
            blocklist: serde_json::Map<String, serde_json::Value>,
        }
        let map: OsdMap = serde_json::from_str(&self.ceph(&["osd", "dump", "--format=json"]).await?)?;
        Ok(map.blocklist.into_iter().map(|(address, _expiry)| address).collect())
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.home).env("CEPH_CONF", self.home.join("ceph.conf")).args(args);
        command
    }

    async fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let mut command = self.command(program, args);
        let output = tokio::task::spawn_blocking(move || command.output()).await?;
        let output = output.with_context(|| format!("running {program}"))?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{program} {} ended with {}: {said}", args.join(" "), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    fn spawn(&self, program: &str, args: &[&str]) -> Result<Process> {
        self.sandbox.spawn(program, self.command(program, &[&["--foreground"], args].concat()))
    }
}
