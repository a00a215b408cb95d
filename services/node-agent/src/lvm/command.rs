//! Runs `lvm`.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, bail};

use super::{
    device::SYS_BLOCK,
    loops,
    report::{GROUP_FIELDS, LV_FIELDS, Report},
};
use crate::tool::Runner;

const REPORT_ATTEMPTS: usize = 5;
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Activating a thin pool checks all of its metadata.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(120);

/// LVM makes its own device nodes, since udev and dmeventd are absent or out of a container's reach.
/// The rest undoes settings that would change the shape of a report.
fn settings(filter: &str) -> String {
    format!(
        "activation {{ udev_sync=0 udev_rules=0 monitoring=0 }} \
        devices {{ obtain_device_list_from_udev=0 external_device_info_source=\"none\" {filter} }} \
        log {{ prefix=\"  \" command_names=0 report_command_log=0 }} \
        report {{ compact_output=0 list_item_separator=\",\" }}"
    )
}

pub struct Program {
    name: &'static str,
    runner: Runner,
    /// The node's own `global_filter`, once it has been needed.
    own_filter: Option<String>,
}

impl Program {
    pub fn new(name: &'static str) -> Self {
        Self { name, runner: Runner::default(), own_filter: None }
    }

    pub fn forget_configuration(&mut self) {
        self.own_filter = None;
    }

    /// Volumes come first, so that free space is net of every volume listed.
    pub fn read(&mut self) -> Result<Report> {
        let lvs = self.report("lvs", LV_FIELDS)?;
        Report::parse(&self.report("vgs", GROUP_FIELDS)?, &lvs)
    }

    pub fn report(&mut self, command: &str, fields: &str) -> Result<String> {
        let format = ["-qq", "--reportformat", "json", "--units", "b", "--nosuffix", "--options", fields];
        // A loop device that is set up while the command runs is not hidden from it.
        let mut hidden = tenant_loops()?;
        for _ in 0..REPORT_ATTEMPTS {
            let report = self.run_hiding(&hidden, command, &format, REPORT_TIMEOUT)?;
            let now = tenant_loops()?;
            if now.iter().all(|name| hidden.contains(name)) {
                return Ok(report);
            }
            hidden = now;
        }
        bail!("loop devices kept appearing while {command} ran")
    }

    pub fn change(&mut self, command: &str, arguments: &[&str]) -> Result<()> {
        tracing::info!(command, arguments = arguments.join(" "), "running lvm");
        self.run_hiding(&tenant_loops()?, command, arguments, CHANGE_TIMEOUT).map(drop)
    }

    fn run_hiding(
        &mut self,
        hidden: &[String],
        command: &str,
        arguments: &[&str],
        timeout: Duration,
    ) -> Result<String> {
        if !hidden.is_empty() && self.own_filter.is_none() {
            let query = ["--typeconfig", "full", "devices/global_filter"];
            self.own_filter = Some(self.run("lvmconfig", &query, REPORT_TIMEOUT)?);
        }
        let own = self.own_filter.as_deref().filter(|_| !hidden.is_empty());
        let settings = settings(&own.map(|own| loops::filter(hidden, own)).unwrap_or_default());
        self.run(command, &[&["--config", settings.as_str()], arguments].concat(), timeout)
    }

    fn run(&mut self, command: &str, arguments: &[&str], timeout: Duration) -> Result<String> {
        let mut lvm = Command::new(self.name);
        lvm.arg(command).args(arguments).envs([("LVM_SUPPRESS_FD_WARNINGS", "1"), ("DM_DISABLE_UDEV", "1")]);
        self.runner.run(&mut lvm, &[0], timeout).with_context(|| format!("{command} failed"))
    }
}

fn tenant_loops() -> Result<Vec<String>> {
    loops::over_block_devices(Path::new(SYS_BLOCK)).context("cannot list loop devices")
}
