//! `kubectl berth`, run as a user would: with nothing set but `KUBECONFIG`.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::{Cluster, Program, wait::TIMEOUT};

pub struct Plugin {
    kubeconfig: OsString,
}

/// What one run left.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    /// As the administrator.
    pub fn plugin(&self) -> Plugin {
        Plugin::new(self.kubeconfig())
    }
}

impl Plugin {
    pub fn new(kubeconfig: impl AsRef<OsStr>) -> Self {
        Self { kubeconfig: kubeconfig.as_ref().to_owned() }
    }

    pub fn path() -> Result<PathBuf> {
        let path = Program::directory()?.join("kubectl-berth");
        ensure!(path.exists(), "{} is missing; run `cargo build --workspace`", path.display());
        Ok(path)
    }

    pub async fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Ran> {
        self.run_with_input(args, "").await
    }

    pub async fn run_with_input(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: impl AsRef<[u8]>,
    ) -> Result<Ran> {
        let mut command = Command::new(Self::path()?);
        command.args(args).env_clear().env("KUBECONFIG", &self.kubeconfig).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stdin = child.stdin.take().context("no standard input")?;
        // It may end without reading.
        let feed = async move { stdin.write_all(input.as_ref()).await.ok() };
        let (_, output) = tokio::join!(feed, timeout(TIMEOUT, child.wait_with_output()));
        let output = output.context("kubectl-berth hangs")??;
        Ok(Ran {
            status: output.status.code().context("kubectl-berth was killed")?,
            stdout: String::from_utf8(output.stdout)?,
            stderr: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs it with `-o json`. A "no" is an answer; an error is not.
    pub async fn json(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Value> {
        let args = args.into_iter().map(|arg| arg.as_ref().to_owned());
        self.run(args.chain(["-o".into(), "json".into()])).await?.json()
    }
}

impl Ran {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("no JSON in {self:?}"))
    }
}
