//! Loop devices, through `losetup`.
//!
//! Whoever can open one can detach it, and point a read-only one at another file. So a pod's is never taken on trust.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::{block_device, in_use, tool};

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

    /// The attached loop device that a device node leads to, wherever the node is.
    pub fn at(node: &Path) -> Option<Self> {
        let sys = fs::canonicalize(block_device::in_sys(&block_device::number(node)?)).ok()?;
        let flag = |name| fs::read_to_string(sys.join(name)).ok().map(|text| text.trim_end() == "1");
        let path = Path::new("/dev").join(sys.file_name()?);
        Some(Self { path, is_read_only: flag("ro")?, is_detaching: flag("loop/autoclear")? })
    }

    /// For direct I/O, the backing file must be readable in sectors of this size.
    pub fn attach(backing: &Path, sector_size: u32, is_direct: bool, is_read_only: bool) -> Result<Self> {
        make_nodes()?;
        let mut losetup = Command::new("losetup");
        losetup.args(["--find", "--show", &format!("--sector-size={sector_size}")]);
        losetup.args(is_direct.then_some("--direct-io=on")).args(is_read_only.then_some("--read-only"));
        Ok(Self { path: tool::run(losetup.arg(backing))?.trim().into(), is_read_only, is_detaching: false })
    }

    pub fn ensure_unmounted(&self) -> Result<()> {
        in_use::ensure_device_unmounted(&block_device::number(&self.path).context("the loop device has no node")?)
    }

    /// Takes on the present size of the backing file.
    pub fn resize(&self) -> Result<()> {
        tool::run(Command::new("losetup").arg("--set-capacity").arg(&self.path)).map(drop)
    }

    pub fn detach(&self) -> Result<()> {
        tool::run(Command::new("losetup").arg("--detach").arg(&self.path)).map(drop)
    }
}

/// Where the node is itself a container, as with kind, `/dev` is a copy that gains no devices.
fn make_nodes() -> Result<()> {
    // This has the kernel add a device if none is free.
    tool::run_accepting(Command::new("losetup").arg("--find"), &[0, 1])?;
    for device in fs::read_dir("/sys/block")?.flatten() {
        let node = Path::new("/dev").join(device.file_name());
        if device.file_name().as_encoded_bytes().starts_with(b"loop") && !node.exists() {
            let number = fs::read_to_string(device.path().join("dev"))?;
            let (major, minor) = number.trim_end().split_once(':').context("a device has no number")?;
            let number = makedev(major.parse()?, minor.parse()?);
            mknodat(CWD, &node, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, number)
                .with_context(|| format!("cannot make {}", node.display()))?;
        }
    }
    Ok(())
}
