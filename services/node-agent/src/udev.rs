//! Keeps the host's udev from reading volumes. It would link a tenant's labels in `/dev/disk`, and start the volume
//! groups and RAID arrays that a tenant makes.

use std::{fs, io, path::Path};

/// After device-mapper's rules set their flags, and before any rule probes a disk. udev finds a new file by itself.
const FILE: &str = "/run/udev/rules.d/59-berth.rules";

pub fn install_rules() -> io::Result<()> {
    let file = Path::new(FILE);
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(file, include_str!("udev.rules"))
}
