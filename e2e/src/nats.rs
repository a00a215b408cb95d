use std::{fs, path::PathBuf, process::Command, sync::Arc};

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use crate::{Port, Process, Sandbox, Tools};

/// A NATS server with JetStream. Its address is known before it starts, and never changes.
pub struct Nats {
    sandbox: Arc<Sandbox>,
    port: Port,
    process: OnceCell<Process>,
}

impl Nats {
    pub fn new(sandbox: Arc<Sandbox>) -> Result<Self> {
        Ok(Self { sandbox, port: Port::reserve()?, process: OnceCell::new() })
    }

    pub fn url(&self) -> String {
        self.port.url("nats")
    }

    /// Starts the server unless it runs, and waits until it answers.
    pub async fn start(&self) -> Result<()> {
        let process = self.process.get_or_try_init(async || self.spawn()).await?;
        if process.exit_status().is_some() {
            process.respawn()?;
        }
        process.ready_when(async || self.port.accepts().await).await
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.get().context("NATS has not been started")
    }

    pub fn kill(&self) {
        self.process.get().into_iter().for_each(Process::kill);
    }

    /// Kills the server and deletes its data, so that the next start is empty.
    pub fn wipe(&self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(self.store()?)?)
    }

    fn spawn(&self) -> Result<Process> {
        let mut command = Command::new(Tools::Nats.program("nats-server")?);
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &self.port.number().to_string()]);
        command.arg("--store_dir").arg(self.store()?);
        self.sandbox.spawn("nats-server", command)
    }

    fn store(&self) -> Result<PathBuf> {
        self.sandbox.directory("nats")
    }
}
