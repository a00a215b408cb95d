use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags};
use uuid::Uuid;

use crate::within;

/// An emulated guest on a crowded machine is slow.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

/// As [`crate::eventually`], for a condition that waits on a guest.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(TIMEOUT, what, attempt).await
}

/// Runs bash scripts as root in a guest, side by side. A script ends at its first failing command.
pub struct Shell {
    home: PathBuf,
}

impl Shell {
    /// For the guest that has this directory, which another process may have booted.
    pub fn at(home: &Path) -> Self {
        Self { home: home.into() }
    }

    /// Makes the pipes that QEMU joins to the guest's serial port, and returns the stem of their names.
    pub(super) fn make_channel(&self) -> Result<PathBuf> {
        for end in ["channel.in", "channel.out"] {
            rustix::fs::mkfifoat(CWD, self.home.join(end), Mode::RUSR | Mode::WUSR)?;
        }
        Ok(self.home.join("channel"))
    }

    /// Returns the script's standard output, trimmed. If it fails, the error has all that it wrote.
    pub async fn run(&self, script: &str) -> Result<String> {
        let job = self.submit(script)?;
        let read = |name: &str| fs::read(job.join(name)).map(|text| String::from_utf8_lossy(&text).trim().to_owned());
        let status =
            within(TIMEOUT, &format!("`{script}` to end"), async || Ok(read("status")?.parse::<u8>()?)).await?;
        let output = read("stdout")?;
        ensure!(status == 0, "`{script}` ended with {status}:\n{output}\n{}", read("stderr")?);
        Ok(output)
    }

    /// Starts the script, and returns the directory where its `stdout`, `stderr` and `status` will be.
    pub(super) fn submit(&self, script: &str) -> Result<PathBuf> {
        let channel = rustix::fs::open(self.home.join("channel.in"), OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty());
        let mut channel = File::from(channel.with_context(|| format!("no guest runs at {}", self.home.display()))?);
        let id = Uuid::new_v4().to_string();
        let job = self.home.join("jobs").join(&id);
        fs::create_dir_all(&job)?;
        fs::write(job.join("script"), script)?;
        channel.write_all(format!("{id}\n").as_bytes())?;
        Ok(job)
    }
}
