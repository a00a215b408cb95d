use std::{
    fs,
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// A program in a [`Sandbox`](crate::Sandbox), which can be killed and started again.
#[derive(Clone)]
pub struct Process {
    name: String,
    log: PathBuf,
    state: Arc<Mutex<State>>,
}

struct State {
    command: Command,
    child: Child,
}

impl State {
    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Process {
    pub(crate) fn spawn(name: &str, mut command: Command, log: PathBuf) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Self { name: name.into(), log, state: Arc::new(Mutex::new(State { command, child })) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> u32 {
        self.state().child.id()
    }

    /// All that the program has written, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `None` while the program runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.state().exit_status()
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        let child = &mut self.state().child;
        child.kill().ok();
        child.wait().ok();
    }

    /// Does nothing if the program has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut state = self.state();
        if state.exit_status().is_none() {
            kill_process(Pid::from_child(&state.child), signal)?;
        }
        Ok(())
    }

    /// Sends SIGTERM, and waits for the program to end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exited().await
    }

    pub async fn exited(&self) -> Result<ExitStatus> {
        eventually(&format!("{} to end", self.name), async || self.exit_status().context("it is still running")).await
    }

    /// Kills the program if it runs, and starts it as before.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        let mut state = self.state();
        state.child = state.command.spawn().with_context(|| format!("starting {} again", self.name))?;
        Ok(())
    }

    /// Waits for `probe` to succeed, but gives up at once if the program ends.
    pub(crate) async fn ready_when(&self, probe: impl AsyncFn() -> Result<()>) -> Result<()> {
        eventually(&format!("{} to be ready", self.name), async || match self.exit_status() {
            Some(status) => Ok(Err(anyhow!("{} ended with {status} before it was ready", self.name))),
            None => probe().await.map(Ok),
        })
        .await?
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
