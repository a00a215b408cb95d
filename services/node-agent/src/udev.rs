//! Keeps the host's udev from reading volumes. It would link a tenant's labels in `/dev/disk`, and start the volume
//! groups and RAID arrays that a tenant makes.

use std::{fs, io, path::Path};

/// The rules must come between device-mapper's own and the first that probe a disk. Those are 10 and 13 as LVM ships
/// them, and 55 and 60 on Debian.
const FILES: [&str; 2] = ["12-berth.rules", "59-berth.rules"];

/// udev finds new files by itself.
pub fn install_rules() -> io::Result<()> {
    let directory = Path::new("/run/udev/rules.d");
    fs::create_dir_all(directory)?;
    FILES.iter().try_for_each(|file| fs::write(directory.join(file), include_str!("udev.rules")))
}
