//! What staged volumes need and the kubelet never asks for: trimming, and growth that a read-only pod can see.

use std::{
    collections::HashMap,
    fs,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use berth_model::Driver;

use super::{raw, stage::kubelet_staging_path};
use crate::{
    block_device::{self, in_sys},
    mount_table::{Mount, MountTable},
    tool::Runner,
};

const SIZE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after trimming a volume, as a multiple of the time that it took.
const REST: u32 = 100;
const TIMEOUT: Duration = Duration::from_secs(3600);
/// The volume's next pod may be waiting.
const TIMEOUT_AT_UNSTAGING: Duration = Duration::from_secs(10);

/// A trim can take minutes, so each job has a thread. Neither has anything to finish when the agent ends.
pub fn start(trim_interval: Duration) {
    let (mut sizes, mut trims) = (HashMap::new(), HashMap::new());
    repeat(SIZE_CHECK_INTERVAL, move |table| grow_views(table, &mut sizes));
    repeat(trim_interval, move |table| trim(table, &mut trims));
}

fn repeat(interval: Duration, mut job: impl FnMut(&MountTable) + Send + 'static) {
    thread::spawn(move || {
        loop {
            thread::sleep(interval);
            match MountTable::read() {
                Ok(table) => job(&table),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    });
}

/// The kubelet expands no volume that a pod has read-only.
fn grow_views(table: &MountTable, sizes: &mut HashMap<PathBuf, String>) {
    sizes.retain(|node, _| table.at(node).is_some());
    for Mount { point, .. } in table.iter().filter(|mount| raw::is_staged_node(&mount.point)) {
        let size = block_device::number(point).and_then(|it| fs::read_to_string(in_sys(&it).join("size")).ok());
        let Some(size) = size else { continue };
        if sizes.get(point) != Some(&size) {
            match raw::grow_views(point) {
                Ok(()) => drop(sizes.insert(point.clone(), size)),
                Err(error) => tracing::warn!(device = %point.display(), "cannot grow a read-only view: {error:#}"),
            }
        }
    }
}

struct Trim {
    /// Space is freed only by a write, so a volume with no more of them is left alone.
    writes: Option<String>,
    not_before: Instant,
}

fn trim(table: &MountTable, trims: &mut HashMap<PathBuf, Trim>) {
    trims.retain(|point, _| table.at(point).is_some());
    for Mount { point, device, .. } in table.iter().filter(|mount| is_own_filesystem(mount)) {
        let (device, began) = (in_sys(device), Instant::now());
        let writes = writes(&device);
        let is_due = trims.get(point).is_none_or(|last| last.not_before <= began && last.writes != writes);
        if !is_due || !takes_what_is_written(&device) {
            continue;
        }
        fstrim(point, TIMEOUT);
        trims.insert(point.clone(), Trim { writes, not_before: began + began.elapsed() * REST });
    }
}

/// A job may delete its files and end between two trims. Whatever is left waits for the next mount.
pub fn trim_before_unstaging(staging: &Path) {
    let Ok(table) = MountTable::read() else { return };
    if table.at(staging).is_some_and(|mount| is_own_filesystem(mount) && takes_what_is_written(&in_sys(&mount.device)))
    {
        // Blocks are free only once their deletion is on the disk.
        File::open(staging).and_then(|root| Ok(rustix::fs::syncfs(root)?)).ok();
        fstrim(staging, TIMEOUT_AT_UNSTAGING);
    }
}

fn fstrim(point: &Path, timeout: Duration) {
    if let Err(error) =
        Runner::default().run(Command::new("fstrim").arg("--quiet-unsupported").arg(point), &[0], timeout)
    {
        tracing::warn!(volume = %point.display(), "cannot give back deleted space: {error:#}");
    }
}

fn is_own_filesystem(mount: &Mount) -> bool {
    let driver = mount.point.iter().nth_back(2).and_then(|name| Driver::named(name.to_str()?));
    driver.is_some_and(|driver| driver.rules().is_own)
        && kubelet_staging_path(&mount.point) == Some(&mount.point)
        && mount.root == Path::new("/")
        && !mount.is_read_only
}

/// True of an RBD image and a thin volume.
fn takes_what_is_written(device: &Path) -> bool {
    let is_rbd = fs::read_link(device).is_ok_and(|path| path.iter().any(|part| part == "rbd"));
    let is_thin_pool = |lower: fs::DirEntry| {
        fs::read_to_string(lower.path().join("dm/uuid")).is_ok_and(|uuid| uuid.trim_end().ends_with("-tpool"))
    };
    is_rbd || fs::read_dir(device.join("slaves")).into_iter().flatten().flatten().any(is_thin_pool)
}

fn writes(device: &Path) -> Option<String> {
    fs::read_to_string(device.join("stat")).ok()?.split_whitespace().nth(4).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_berths_own_writable_filesystems_are_trimmed() {
        for (root, driver, last, flag, is_own) in [
            ("/", "local.berth.storage", "globalmount", "rw", true),
            ("/", "rbd.berth.storage", "globalmount", "rw", true),
            ("/", "rbd.berth.storage", "globalmount", "ro", false),
            ("/", "topolvm.io", "globalmount", "rw", false),
            ("/", "local.berth.storage", "mount", "rw", false),
            ("/pool/volumes/v", "local.berth.storage", "globalmount", "rw", false),
        ] {
            let line =
                format!("1 0 253:1 {root} /k/plugins/kubernetes.io/csi/{driver}/ab/{last} {flag} - xfs /dev/a rw");
            assert_eq!(MountTable::parse(&line).iter().all(is_own_filesystem), is_own, "{line}");
        }
    }
}
