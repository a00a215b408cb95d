//! Loop devices, through `losetup`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::tool;

pub struct LoopDevice {
    pub path: PathBuf,
    pub is_read_only: bool,
    /// It was detached while open, and goes when it is closed.
    pub is_detaching: bool,
}

impl LoopDevice {
    /// Found by inode, since the path that a device was attached under ends with the agent's container.
    pub fn all_over(backing: &Path) -> Result<Vec<Self>> {
        let flags = ["--list", "--noheadings", "--raw", "--output=NAME,RO,AUTOCLEAR", "--associated"];
        let listed = tool::run(Command::new("losetup").args(flags).arg(backing))?;
        let parse = |line: &str| match Vec::from_iter(line.split(' '))[..] {
            [path, read_only, autoclear] => {
                Some(Self { path: path.into(), is_read_only: read_only == "1", is_detaching: autoclear == "1" })
            }
            _ => None,
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    /// With direct I/O if there is a `sector_size`, which must be one that the backing file can be read in.
    pub fn attach(backing: &Path, sector_size: Option<u32>, is_read_only: bool) -> Result<Self> {
        let mut losetup = Command::new("losetup");
        losetup.args(["--find", "--show"]).args(is_read_only.then_some("--read-only"));
        if let Some(size) = sector_size {
            losetup.args(["--direct-io=on", &format!("--sector-size={size}")]);
        }
        Ok(Self { path: tool::run(losetup.arg(backing))?.trim().into(), is_read_only, is_detaching: false })
    }

    /// Takes on the present size of the backing file.
    pub fn resize(&self) -> Result<()> {
        tool::run(Command::new("losetup").arg("--set-capacity").arg(&self.path)).map(drop)
    }

    pub fn detach(&self) -> Result<()> {
        tool::run(Command::new("losetup").arg("--detach").arg(&self.path)).map(drop)
    }
}
