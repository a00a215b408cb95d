//! Raw block volumes. A read-only mount of a device node stops no writes, so readers get a read-only loop device.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::tool;

/// Where the device node is bound, so that unstaging finds it even if its pool has gone.
pub fn staged_node(staging: &Path) -> PathBuf {
    staging.join("device")
}

/// One view serves all the readers of a device, until it is unstaged.
pub fn read_only_view(device: &Path) -> Result<PathBuf> {
    if let Some(view) = views(device)?.pop() {
        return Ok(view);
    }
    let file = File::open(device).with_context(|| format!("cannot open {}", device.display()))?;
    let sector_size = format!("--sector-size={}", rustix::fs::ioctl_blksszget(file)?);
    let flags = ["--find", "--show", "--read-only", "--direct-io=on", &sector_size];
    Ok(tool::run(Command::new("losetup").args(flags).arg(device))?.trim().into())
}

pub fn grow_views(device: &Path) -> Result<()> {
    on_views(device, "--set-capacity")
}

pub fn remove_views(device: &Path) -> Result<()> {
    on_views(device, "--detach")
}

/// The kubelet keeps a loop device of its own on each raw volume, but a writable one.
pub fn views(device: &Path) -> Result<Vec<PathBuf>> {
    let flags = ["--list", "--noheadings", "--raw", "--output=NAME,RO", "--associated"];
    let listed = tool::run(Command::new("losetup").args(flags).arg(device))?;
    Ok(listed.lines().filter_map(|line| line.strip_suffix(" 1")).map(PathBuf::from).collect())
}

fn on_views(device: &Path, action: &str) -> Result<()> {
    views(device)?.iter().try_for_each(|view| tool::run(Command::new("losetup").arg(action).arg(view)).map(drop))
}
