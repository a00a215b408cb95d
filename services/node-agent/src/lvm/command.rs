//! Runs `lvm` on the disks that the host's own would use, less tenants' devices.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    filter::Filters,
    report::{DISK_FIELDS, Disk, GROUP_FIELDS, LV_FIELDS, Report},
    tenants::Devices,
};
use crate::tool::Runner;

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Activating a thin pool checks all of its metadata.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(120);
/// The host is read again after this many times as long as it took, which is at every scan unless LVM is slow.
const HOST_REST: u32 = 30;
const SETTING_NOT_FOUND: i32 = 5;
const THRESHOLD: &str = "thin_pool_autoextend_threshold";

/// LVM makes its own device nodes, since udev and dmeventd are absent or out of a container's reach.
/// It never opens the devices file, which an LVM older than the host's would write back without what it cannot read.
/// The rest undoes settings that would change the shape of a report.
fn settings(filters: &str) -> String {
    format!(
        "activation {{ udev_sync=0 udev_rules=0 monitoring=0 }} \
        devices {{ obtain_device_list_from_udev=0 external_device_info_source=\"none\" use_devicesfile=0 \
        hints=\"none\" {filters} }} \
        log {{ prefix=\"  \" command_names=0 report_command_log=0 }} \
        report {{ compact_output=0 list_item_separator=\",\" }}"
    )
}

pub struct Program {
    /// With whatever must come before it.
    lvm: Vec<OsString>,
    runner: Runner,
    /// The devices that the admin named.
    named: Vec<PathBuf>,
    host: Option<Host>,
}

/// What changes only by an admin's hand.
#[derive(Default)]
struct Host {
    fresh_until: Option<Instant>,
    filters: Filters,
    disks: Vec<Disk>,
    /// The numbers of disks that the host's devices file leaves out.
    unlisted: Vec<String>,
    /// By metadata profile, of which the empty one is none.
    thresholds: BTreeMap<String, f64>,
}

impl Program {
    pub fn name_devices(&mut self, named: Vec<PathBuf>) {
        (self.named, self.host) = (named, None);
    }

    pub fn new(name: &str, named: Vec<PathBuf>, host_proc: Option<PathBuf>) -> Self {
        let enter = |proc: PathBuf| ["nsenter".into(), format!("--uts={}/1/ns/uts", proc.display()).into()];
        let lvm = host_proc.into_iter().flat_map(enter).chain([name.into()]).collect();
        Self { lvm, runner: Runner::default(), named, host: None }
    }

    #[cfg(test)]
    pub fn on_plain_host(name: &str) -> Self {
        Self { host: Some(Host::default()), ..Self::new(name, Vec::new(), None) }
    }

    pub fn forget_host_if_old(&mut self) {
        self.host.take_if(|host| host.fresh_until < Some(Instant::now()));
    }

    pub fn read(&mut self) -> Result<Report> {
        let mut report = self.read_groups()?;
        // A new group is not used until its disks have been checked.
        let disks = &self.host()?.disks;
        if !report.groups.iter().all(|group| disks.iter().any(|disk| disk.vg_uuid == group.uuid)) {
            self.host = None;
            report = self.read_groups()?;
        }
        report.leave_out_unallocatable(&self.host()?.disks);
        for lv in report.lvs.iter_mut().filter(|lv| lv.is_thin_pool()) {
            lv.autoextend_threshold = Some(self.autoextend_threshold(lv.profile().to_owned())?);
        }
        Ok(report)
    }

    /// Volumes come first, so that free space is net of every volume listed.
    fn read_groups(&mut self) -> Result<Report> {
        let lvs = self.report("lvs", LV_FIELDS)?;
        Report::parse(&self.report("vgs", GROUP_FIELDS)?, &lvs)
    }

    /// The extents of a logical volume, as `lvextend` takes them.
    pub fn extents(&mut self, lv: &str) -> Result<Vec<String>> {
        let listed = self.field(lv, "seg_pe_ranges")?;
        Ok(listed.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect())
    }

    pub fn field(&mut self, lv: &str, name: &str) -> Result<String> {
        Ok(self.run_filtered("lvs", &["--noheadings", "--options", name, lv], "", REPORT_TIMEOUT)?.trim().into())
    }

    pub fn change(&mut self, command: &str, arguments: &[&str]) -> Result<()> {
        self.change_with(command, arguments, "")
    }

    /// `devices` has further settings of that section.
    pub fn change_with(&mut self, command: &str, arguments: &[&str], devices: &str) -> Result<()> {
        tracing::info!(command, arguments = arguments.join(" "), "running lvm");
        self.run_filtered(command, arguments, devices, CHANGE_TIMEOUT).map(drop).inspect_err(|_| self.host = None)
    }

    fn report(&mut self, command: &str, fields: &str) -> Result<String> {
        let format = ["-qq", "--reportformat", "json", "--units", "b", "--nosuffix", "--options", fields];
        self.run_filtered(command, &format, "", REPORT_TIMEOUT)
    }

    fn host(&mut self) -> Result<&mut Host> {
        if self.host.is_none() {
            let began = Instant::now();
            self.read_host().inspect_err(|_| self.host = None)?;
            self.host.get_or_insert_default().fresh_until = Some(began + began.elapsed() * HOST_REST);
        }
        Ok(self.host.get_or_insert_default())
    }

    fn read_host(&mut self) -> Result<()> {
        let config = self.run("lvmconfig", &["--typeconfig", "full", "devices", "activation"], &[0], REPORT_TIMEOUT)?;
        let listed = self.devices_file(setting(&config, "devicesfile").unwrap_or_default())?;
        // With a devices file, LVM goes by that alone.
        let filters = Filters::of_host(|name| setting(&config, name).filter(|_| listed.is_none()));
        let thresholds = threshold(&config).map(|percent| (String::new(), percent)).into_iter().collect();
        self.host = Some(Host { filters, thresholds, ..Host::default() });

        let (disks, devices) = (Disk::parse_all(&self.report("pvs", DISK_FIELDS)?)?, self.devices()?);
        for name in disks.iter().filter_map(|disk| devices.numbered(&disk.number())) {
            ensure!(
                !devices.is_tenants(name),
                "LVM's filter and global_filter both accept /dev/{name}, a pod's volume"
            );
        }
        let unlisted = disks.iter().filter(|disk| listed.as_ref().is_some_and(|file| !disk.is_listed_in(file)));
        let host = self.host.get_or_insert_default();
        (host.unlisted, host.disks) = (unlisted.map(Disk::number).collect(), disks);
        Ok(())
    }

    /// The file exists only where it is used, though the LVM here may not have that default.
    fn devices_file(&mut self, name: &str) -> Result<Option<String>> {
        let directory = env::var_os("LVM_SYSTEM_DIR").map_or("/etc/lvm".into(), PathBuf::from);
        let path = directory.join("devices").join(name.trim_matches('"'));
        let text = match fs::read_to_string(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let written = self.run("lvmconfig", &["devices/use_devicesfile"], &[0, SETTING_NOT_FOUND], REPORT_TIMEOUT)?;
        Ok((setting(&written, "use_devicesfile") != Some("0")).then_some(text))
    }

    fn autoextend_threshold(&mut self, profile: String) -> Result<f64> {
        if let Some(known) = self.host()?.thresholds.get(&profile) {
            return Ok(*known);
        }
        let query = ["--typeconfig", "full", "--mergedconfig", "--metadataprofile", &profile, "activation"];
        let config = self.run("lvmconfig", &query, &[0, SETTING_NOT_FOUND], REPORT_TIMEOUT)?;
        let thresholds = &mut self.host()?.thresholds;
        let percent = threshold(&config).or(thresholds.get("").copied()).unwrap_or(100.0);
        Ok(*thresholds.entry(profile).or_insert(percent))
    }

    fn devices(&self) -> Result<Devices> {
        Devices::read(Path::new("/sys/class/block"), &self.named).context("cannot list the block devices")
    }

    fn run_filtered(&mut self, command: &str, arguments: &[&str], more: &str, timeout: Duration) -> Result<String> {
        let (devices, host) = (self.devices()?, self.host()?);
        let unlisted = Vec::from_iter(host.unlisted.iter().filter_map(|number| devices.numbered(number)));
        let trusted = devices.trusted().filter(|name| !unlisted.contains(name));
        let filters = host.filters.hiding(devices.hidden().chain(unlisted.clone()), trusted);
        let settings = settings(&format!("{filters} {more}"));
        self.run(command, &[&["--config", settings.as_str()], arguments].concat(), &[0], timeout)
    }

    fn run(&mut self, command: &str, arguments: &[&str], exit_codes: &[i32], timeout: Duration) -> Result<String> {
        let mut lvm = Command::new(&self.lvm[0]);
        lvm.args(&self.lvm[1..]).arg(command).args(arguments);
        lvm.envs([("LVM_SUPPRESS_FD_WARNINGS", "1"), ("DM_DISABLE_UDEV", "1")]);
        self.runner.run(&mut lvm, exit_codes, timeout).with_context(|| format!("{command} failed"))
    }
}

/// One value of those that `lvmconfig` prints.
fn setting<'a>(config: &'a str, name: &str) -> Option<&'a str> {
    config.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))
}

fn threshold(config: &str) -> Option<f64> {
    setting(config, THRESHOLD)?.parse().ok()
}
