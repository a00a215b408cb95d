//! A directory and a process group that do not outlive their owner.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};

use crate::{Process, Tools};

const TAIL_LINES: usize = 25;
const TAIL_LINE_LENGTH: usize = 400;

/// Where the output of a sandbox's processes goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logs {
    /// To files, whose tails are printed at the end. The test runner shows those only if the test fails.
    Tails,
    /// To files only.
    Quiet,
    /// To this program's own output.
    Inherited,
}

pub struct Sandbox {
    directory: PathBuf,
    logs: Logs,
    /// Where its API server and its controller manager come from.
    pub control_plane: Tools,
    /// Keeps the process group in being while it has no other member.
    anchor: Child,
    /// Cleans up from outside, since a killed owner runs no destructor.
    janitor: Child,
    processes: Mutex<Vec<Process>>,
}

impl Sandbox {
    pub fn new(logs: Logs) -> Result<Self> {
        // Every HTTP client of the harness needs it. The call fails only if it has been made before.
        #[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let directory = tempfile::Builder::new().prefix("berth-").tempdir()?;
        let anchor = spawn_on_pipe(&mut Command::new("cat"))?;
        let script = ["-c", include_str!("janitor.sh"), "janitor", &anchor.id().to_string()];
        let janitor = spawn_on_pipe(Command::new("sh").args(script).arg(directory.path()))?;
        Ok(Self {
            directory: directory.keep(),
            logs,
            control_plane: Tools::Kubernetes,
            anchor,
            janitor,
            processes: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.directory
    }

    /// Makes a directory in the sandbox.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.directory.join(name);
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    /// Writes a file in the sandbox.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.directory.join(name);
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Starts a program. It runs until it is stopped or the sandbox ends, whether or not the handle is kept.
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        self.start(name, command, self.logs != Logs::Inherited)
    }

    /// As [`Self::spawn`], for a program whose log must be read. It goes to a file, wherever the others' go.
    pub(crate) fn spawn_with_log(&self, name: &str, command: Command) -> Result<Process> {
        self.start(name, command, true)
    }

    fn start(&self, name: &str, mut command: Command, has_log: bool) -> Result<Process> {
        let mut processes = self.processes.lock().unwrap_or_else(PoisonError::into_inner);
        let log = self.directory.join(format!("{}-{name}.log", processes.len()));
        command.process_group(self.anchor.id().try_into()?).stdin(Stdio::null());
        if has_log {
            let file = fs::File::options().create(true).append(true).open(&log)?;
            command.stdout(file.try_clone()?).stderr(file);
        }
        let process = Process::spawn(name, command, log)?;
        processes.push(process.clone());
        Ok(process)
    }

    /// The last lines that each process wrote.
    pub fn log_tails(&self) -> String {
        let mut tails = String::new();
        for process in self.processes.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let state = process.exit_status().map_or("running".into(), |status| status.to_string());
            tails += &format!("\n==== {} ({state}) ====\n", process.name());
            let log = process.log();
            for line in log.lines().skip(log.lines().count().saturating_sub(TAIL_LINES)) {
                tails.extend([&line[..line.floor_char_boundary(TAIL_LINE_LENGTH)], "\n"]);
            }
        }
        tails
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.logs == Logs::Tails {
            eprint!("{}", self.log_tails());
        }
        // Waiting closes the janitor's input first, which sets it to work.
        self.janitor.wait().ok();
        self.anchor.wait().ok();
        self.processes.get_mut().unwrap_or_else(PoisonError::into_inner).iter().for_each(Process::kill);
    }
}

/// In a process group of its own, out of reach of the signals that end its owner.
fn spawn_on_pipe(command: &mut Command) -> Result<Child> {
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().with_context(|| format!("starting {}", command.get_program().display()))
}
