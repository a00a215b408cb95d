//! Runs the system's tools, never through a shell and never without a time limit.

use std::{
    io,
    process::{Command, ExitStatus, Output, Stdio},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Enough to format or check a large volume on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A command ran to its end, and failed.
#[derive(Debug, thiserror::Error)]
#[error("{program} failed ({status}): {complaint:.1000}")]
pub struct Failure {
    program: String,
    pub status: ExitStatus,
    pub complaint: String,
}

/// What the command printed.
pub fn run(command: &mut Command) -> Result<String> {
    run_accepting(command, &[0])
}

pub fn run_accepting(command: &mut Command, exit_codes: &[i32]) -> Result<String> {
    Runner::default().run(command, exit_codes, TIMEOUT)
}

#[derive(Default)]
pub struct Runner {
    /// A command that ran out of time. No other starts until it ends, so a hung disk collects no processes.
    overdue: Option<Receiver<io::Result<Output>>>,
}

impl Runner {
    pub fn run(&mut self, command: &mut Command, exit_codes: &[i32], timeout: Duration) -> Result<String> {
        let program = command.get_program().display().to_string();
        let is_blocked = self.overdue.as_ref().is_some_and(|it| matches!(it.try_recv(), Err(TryRecvError::Empty)));
        ensure!(!is_blocked, "an earlier {program} command has not ended; a disk may be hung");
        command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let process = Pid::from_child(&child);
        let (sender, ended) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = ended.recv_timeout(timeout) else {
            // LVM puts this signal off while a device is suspended, which it could not do for SIGKILL.
            kill_process(process, Signal::TERM).ok();
            self.overdue = Some(ended);
            bail!("{program} did not end within {timeout:?}");
        };
        let Output { status, stdout, stderr } = output?;
        let (printed, complaint) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        if status.code().is_some_and(|code| exit_codes.contains(&code)) {
            return Ok(printed.into_owned());
        }
        // Some tools follow the cause with their whole usage.
        let lines = complaint.lines().chain(printed.lines()).take_while(|line| !line.starts_with("Usage:"));
        bail!(Failure { program, status, complaint: Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// openebs/lvm-localpv#247
    #[test]
    fn warnings_stay_out_of_a_report_and_explain_a_failure() {
        let shell = |script| run(Command::new("sh").args(["-c", script]));
        assert_eq!(shell("echo WARNING >&2; echo $LC_ALL").unwrap(), "C\n");
        let error = shell("echo Usage: x; echo '  not found' >&2; exit 5").unwrap_err();
        assert_eq!(error.to_string(), "sh failed (exit status: 5): not found");
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let mut runner = Runner::default();
        let error = runner.run(Command::new("sleep").arg("600"), &[0], Duration::from_millis(10)).unwrap_err();
        assert_eq!(error.to_string(), "sleep did not end within 10ms");
        assert!(!runner.overdue.unwrap().recv_timeout(TIMEOUT).unwrap().unwrap().status.success());
    }
}
