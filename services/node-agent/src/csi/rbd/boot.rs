//! Tells this machine from another that has, or had, the same node name.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use berth_crds::Boot;

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
/// Both count, since a cloned disk repeats the second and careless firmware the first.
const MACHINE_IDS: [&str; 2] = ["sys/class/dmi/id/product_uuid", "etc/machine-id"];

/// A machine with no identity is taken for another one after each boot, which leaves its fences standing.
pub fn read(root: &Path) -> Result<Boot> {
    let id = fs::read_to_string(root.join(BOOT_ID)).context("cannot read the boot id")?.trim().to_owned();
    let mut parts = Vec::new();
    for file in MACHINE_IDS {
        match fs::read_to_string(root.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            text => parts.push(text.with_context(|| format!("cannot read /{file}"))?.trim().to_lowercase()),
        }
    }
    parts.retain(|part| !part.is_empty());
    Ok(Boot { machine: if parts.is_empty() { id.clone() } else { parts.join("/") }, id })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_known_by_its_firmware_and_its_system_or_else_by_its_boot() {
        let root = tempfile::tempdir().unwrap();
        let machine_with = |file, text| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            read(root.path()).unwrap().machine
        };
        assert!(read(root.path()).is_err());
        assert_eq!(machine_with(BOOT_ID, "b1\n"), "b1");
        assert_eq!(machine_with(MACHINE_IDS[1], "\n"), "b1");
        assert_eq!(machine_with(MACHINE_IDS[1], "5e\n"), "5e");
        assert_eq!(machine_with(MACHINE_IDS[0], "F1\n"), "f1/5e");
    }
}
