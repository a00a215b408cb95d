//! Whether a volume is staged or published. The kernel's mount table says, so the answer outlives the agent.

use std::path::Path;

use anyhow::{Result, bail};

use crate::{
    block_device,
    mount_table::{Mount, MountTable},
};

pub fn ensure_directory_unmounted(path: &Path) -> Result<()> {
    ensure_none(|mount| shows_directory(mount, path))
}

/// A raw block volume is a bind mount of its device node, which does not hold the device open.
pub fn ensure_device_unmounted(number: &str) -> Result<()> {
    ensure_none(|mount| mount.device == number || is_node_of(mount, number))
}

pub fn is_raw_in_use(number: &str) -> bool {
    ensure_none(|mount| is_node_of(mount, number)).is_err()
}

fn is_node_of(mount: &Mount, number: &str) -> bool {
    mount.is_device_node() && block_device::number(&mount.point).is_some_and(|found| found == number)
}

fn ensure_none(is_use: impl Fn(&Mount) -> bool) -> Result<()> {
    match MountTable::read()?.iter().find(|mount| is_use(mount)) {
        Some(mount) => bail!("the volume is still mounted at {}", mount.point.display()),
        None => Ok(()),
    }
}

/// The pool may be mounted under any path, but a volume's name and its parent's are the same in every view.
fn shows_directory(mount: &Mount, path: &Path) -> bool {
    let tail: Vec<_> = path.iter().rev().take(2).collect();
    mount.root.iter().rev().collect::<Vec<_>>().windows(2).any(|pair| pair == tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_of_a_volume_or_of_a_part_of_it_is_a_use() {
        for (root, is_use) in [("/b/volumes/v", true), ("/volumes/v/sub", true), ("/volumes/v2", false), ("/", false)] {
            let line = format!("36 35 98:0 {root} /pods/my\\040pod rw shared:1 master:2 - xfs /dev/vdb rw");
            let table = MountTable::parse(&line);
            let mount = table.at(Path::new("/pods/my pod")).unwrap();
            assert_eq!(shows_directory(mount, Path::new("/host/pool/volumes/v")), is_use, "{root}");
        }
    }
}
