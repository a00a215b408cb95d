//! Tells the node's own block devices from those that show what a tenant wrote.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use crate::{block_device, directory::IMAGE_SUFFIX};

/// Volumes are of these kinds, and one can appear at any moment. So a kind is hidden whole, but for the node's own.
pub const VOLUME_KINDS: &str = "(loop|rbd|nbd|drbd|zd)[0-9]";
/// What device-mapper calls a logical volume that was made for a claim, for a snapshot or by a CSI call.
pub const VOLUME_MAPPINGS: &str = "[^-]-(pvc--|csi--|snap--[0-9a-f][0-9a-f][0-9a-f][0-9a-f])";

static KIND: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^{VOLUME_KINDS}")).expect("it is valid"));
static MAPPING: LazyLock<Regex> = LazyLock::new(|| Regex::new(VOLUME_MAPPINGS).expect("it is valid"));

/// The kubelet binds each raw volume here, whatever its driver.
const KUBELETS_DEVICES: &str = "/volumeDevices/";

/// By the kernel's names, such as `loop3p1`.
pub struct Devices(BTreeMap<String, Device>);

struct Device {
    /// As `major:minor`.
    number: String,
    /// The disk of a partition, or what a mapping or an array is made of.
    beneath: Vec<String>,
    is_volume: bool,
    is_named: bool,
}

impl Devices {
    /// `named` are the node's own, whatever they look like.
    pub fn read(sys_class_block: &Path, named: &[PathBuf]) -> io::Result<Self> {
        let named = Vec::from_iter(named.iter().filter_map(block_device::number));
        let (mut devices, mut raw_volumes) = (BTreeMap::new(), Vec::new());
        for entry in fs::read_dir(sys_class_block)? {
            let path = entry?.path();
            let read = |file| fs::read_to_string(path.join(file)).ok().map(|text| text.trim_end().to_owned());
            let (Some(number), name) = (read("dev"), name_of(&path)) else { continue };
            let disk = read("partition").and_then(|_| Some(name_of(path.canonicalize().ok()?.parent()?)));
            let backing = read("loop/backing_file");
            raw_volumes
                .extend(backing.iter().filter(|it| it.contains(KUBELETS_DEVICES)).filter_map(block_device::number));
            let is_volume = match (&disk, &backing) {
                (Some(_), _) => false,
                // A pod can point its read-only device at a file of its own, and no pool is on such a device.
                (_, Some(backing)) => read("ro").as_deref() == Some("1") || !is_admins_file(backing),
                _ => KIND.is_match(&name) || read("dm/name").is_some_and(|name| MAPPING.is_match(&name)),
            };
            let slaves = fs::read_dir(path.join("slaves")).into_iter().flatten().flatten();
            let beneath = disk.into_iter().chain(slaves.map(|slave| name_of(&slave.path()))).collect();
            devices.insert(name, Device { is_named: named.contains(&number), number, beneath, is_volume });
        }
        devices.values_mut().for_each(|device| device.is_volume |= raw_volumes.contains(&device.number));
        Ok(Self(devices))
    }

    /// Tenants' devices that are not of [`VOLUME_KINDS`].
    pub fn hidden(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| !KIND.is_match(name) && self.is_tenants(name))
    }

    /// The node's own devices that look like volumes.
    pub fn trusted(&self) -> impl Iterator<Item = &str> {
        let doubted = self.0.iter().filter(|(name, device)| device.is_named || KIND.is_match(name));
        doubted.map(|(name, _)| name.as_str()).filter(|name| !self.is_tenants(name))
    }

    pub fn numbered(&self, number: &str) -> Option<&str> {
        self.0.iter().find(|(_, device)| device.number == number).map(|(name, _)| name.as_str())
    }

    pub fn is_tenants(&self, name: &str) -> bool {
        let shows_volume = |device: &Device| device.is_volume || device.beneath.iter().any(|it| self.is_tenants(it));
        self.0.get(name).is_some_and(|device| !device.is_named && shows_volume(device))
    }
}

/// A path that was deleted, or is outside the agent's container, is judged by where it lies.
fn is_admins_file(backing: &str) -> bool {
    let path = backing.trim_end_matches(" (deleted)");
    let is_in_dev = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    !path.ends_with(IMAGE_SUFFIX)
        && !path.contains(KUBELETS_DEVICES)
        && fs::metadata(path).map_or(!is_in_dev, |found| found.is_file())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_shows_a_volume_is_a_tenants() {
        let (sys, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let class = sys.path().join("class");
        fs::create_dir(&class).unwrap();
        let backing = "loop/backing_file";
        for (number, (device, file, text)) in [
            ("sda", "size", ""),
            ("sda/sda1", "partition", "1"),
            ("loop0", backing, file.path().to_str().unwrap()),
            ("loop0/loop0p1", "partition", "1"),
            ("loop1", backing, "/absent/disk.img"),
            ("loop2", backing, "/absent/plugins/kubernetes.io/csi/volumeDevices/pvc-1/dev/pod"),
            ("loop2/loop2p1", "partition", "1"),
            ("loop3", backing, "/dev/mapper/a-b (deleted)"),
            ("loop4", backing, "/images/pvc-1.berth"),
            ("loop5", backing, "/"),
            ("loop6", "size", "0"),
            ("loop7", backing, "/absent/file"),
            ("rbd0", "size", ""),
            ("drbd1000", "size", ""),
            ("zd16", "size", ""),
            ("nbd0", "size", ""),
            ("md0", "slaves/sda1", ""),
            ("md127", "slaves/loop2p1", ""),
            ("dm-0", "dm/name", "data--pvc--x-root"),
            ("dm-1", "dm/name", "data-pvc--1"),
            ("dm-2", "slaves/md127", ""),
        ]
        .into_iter()
        .enumerate()
        {
            let directory = sys.path().join(device);
            fs::create_dir_all(directory.join(file).parent().unwrap()).unwrap();
            fs::write(directory.join(file), format!("{text}\n")).unwrap();
            fs::write(directory.join("dev"), format!("7:{number}\n")).unwrap();
            std::os::unix::fs::symlink(&directory, class.join(name_of(&directory))).unwrap();
        }
        fs::write(class.join("loop7/ro"), "1\n").unwrap();
        let mut devices = Devices::read(&class, &[]).unwrap();
        assert_eq!(Vec::from_iter(devices.hidden()), ["dm-1", "dm-2", "md127"]);
        assert_eq!(Vec::from_iter(devices.trusted()), ["loop0", "loop0p1", "loop1"]);
        devices.0.get_mut("drbd1000").unwrap().is_named = true;
        assert_eq!(devices.trusted().next(), Some("drbd1000"));
    }
}
