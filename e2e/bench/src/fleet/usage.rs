use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_e2e::Process;
use berth_model::Bytes;

/// What a process has used since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The most that was ever resident, the program's own pages included.
    pub peak: Bytes,
    /// Of the threads that it has now.
    pub cpu: Duration,
}

impl Usage {
    pub fn of(process: &Process) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let peak = Bytes::kib(peak.with_context(|| format!("{} has ended", process.name()))?.trim().parse()?);
        // The process's own total is in hundredths of a second, which is too coarse for a small fleet.
        let mut cpu = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
            let Ok(times) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
            cpu += Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?);
        }
        ensure!(!cpu.is_zero(), "this kernel keeps no scheduler statistics");
        Ok(Self { peak, cpu })
    }
}
