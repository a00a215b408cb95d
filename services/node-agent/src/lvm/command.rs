//! Runs `lvm`.

use std::{
    io,
    process::{Command, Output, Stdio},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Activating a thin pool checks all of its metadata.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(120);

/// LVM makes its own device nodes, since udev and dmeventd are absent or out of a container's reach.
/// The rest undoes settings that would change the shape of a report.
const SETTINGS: &str = "activation { udev_sync=0 udev_rules=0 monitoring=0 } \
    devices { obtain_device_list_from_udev=0 external_device_info_source=\"none\" } \
    log { prefix=\"  \" command_names=0 report_command_log=0 } \
    report { compact_output=0 list_item_separator=\",\" }";

pub struct Program {
    name: &'static str,
    /// A command that ran out of time. No other starts until it ends, so a hung disk collects no processes.
    overdue: Option<Receiver<io::Result<Output>>>,
}

impl Program {
    pub fn new(name: &'static str) -> Self {
        Self { name, overdue: None }
    }

    pub fn report(&mut self, command: &str, fields: &str) -> Result<String> {
        let format = ["-qq", "--reportformat", "json", "--units", "b", "--nosuffix", "--options", fields];
        self.run(&[&[command, "--config", SETTINGS], &format[..]].concat(), REPORT_TIMEOUT)
    }

    pub fn change(&mut self, command: &str, arguments: &[&str]) -> Result<()> {
        tracing::info!(command, arguments = arguments.join(" "), "running lvm");
        self.run(&[&[command, "--config", SETTINGS], arguments].concat(), CHANGE_TIMEOUT).map(drop)
    }

    fn run(&mut self, arguments: &[&str], timeout: Duration) -> Result<String> {
        let is_blocked = self.overdue.as_ref().is_some_and(|it| matches!(it.try_recv(), Err(TryRecvError::Empty)));
        ensure!(!is_blocked, "an earlier LVM command has not ended; a disk may be hung");
        let title = format!("{} {}", self.name, arguments[0]);
        let child = Command::new(self.name)
            .args(arguments)
            .envs([("LC_ALL", "C"), ("LVM_SUPPRESS_FD_WARNINGS", "1"), ("DM_DISABLE_UDEV", "1")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", self.name))?;
        let process = Pid::from_child(&child);
        let (sender, ended) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = ended.recv_timeout(timeout) else {
            // LVM puts this signal off while a device is suspended, which it could not do for SIGKILL.
            kill_process(process, Signal::TERM).ok();
            self.overdue = Some(ended);
            bail!("{title} did not end within {timeout:?}");
        };
        let Output { status, stdout, stderr } = output?;
        let complaint = String::from_utf8_lossy(&stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(status.success(), "{title} failed ({status}): {complaint:.1000}");
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// openebs/lvm-localpv#247
    #[test]
    fn warnings_stay_out_of_a_report_and_explain_a_failure() {
        let mut shell = Program::new("sh");
        assert_eq!(shell.run(&["-c", "echo WARNING >&2; echo $LC_ALL"], REPORT_TIMEOUT).unwrap(), "C\n");
        let error = shell.run(&["-c", "echo {}; echo '  not found' >&2; exit 5"], REPORT_TIMEOUT).unwrap_err();
        assert_eq!(error.to_string(), "sh -c failed (exit status: 5): not found");
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let mut sleep = Program::new("sleep");
        let error = sleep.run(&["600"], Duration::from_millis(10)).unwrap_err();
        assert_eq!(error.to_string(), "sleep 600 did not end within 10ms");
        assert!(!sleep.overdue.as_ref().unwrap().recv_timeout(REPORT_TIMEOUT).unwrap().unwrap().status.success());
    }
}
