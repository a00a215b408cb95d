//! Raw block volumes. A read-only mount of a device node stops no writes, so readers get a read-only loop device.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::loop_device::LoopDevice;

/// Where the device node is bound, so that unstaging finds it even if its pool has gone.
pub fn staged_node(staging: &Path) -> PathBuf {
    staging.join("device")
}

/// Going by the kubelet's names: `volumeDevices/staging/VOLUME`.
pub fn is_staged_node(point: &Path) -> bool {
    point.parent().is_some_and(|staging| {
        staged_node(staging) == point && staging.parent().is_some_and(|all| all.ends_with("volumeDevices/staging"))
    })
}

/// One view serves all the readers of a device, until the last has gone.
pub fn read_only_view(device: &Path) -> Result<PathBuf> {
    if let Some(view) = views(device)?.into_iter().find(|view| !view.is_detaching) {
        return view.resize().map(|()| view.path);
    }
    let file = File::open(device).with_context(|| format!("cannot open {}", device.display()))?;
    Ok(LoopDevice::attach(device, rustix::fs::ioctl_blksszget(file)?, true, true)?.path)
}

pub fn grow_views(device: &Path) -> Result<()> {
    views(device)?.iter().try_for_each(LoopDevice::resize)
}

pub fn remove_views(device: &Path) -> Result<()> {
    views(device)?.iter().try_for_each(LoopDevice::detach)
}

/// The kubelet keeps a loop device of its own on each raw volume, but a writable one.
pub fn views(device: &Path) -> Result<Vec<LoopDevice>> {
    Ok(LoopDevice::all_over(device)?.into_iter().filter(|it| it.is_read_only).collect())
}
