//! The kernel's mappings. They outlive the agent, which keeps no list of its own.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use berth_crds::{Boot, Mapping};
use berth_model::{Bytes, ClientAddress, VolumeName};

use crate::{
    backend::Source,
    mount_table::{Mount, MountTable},
};

const BUS: &str = "/sys/bus/rbd";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    id: String,
    /// As `major:minor`.
    number: String,
    pub client: ClientAddress,
    pub bytes: Bytes,
}

impl Device {
    /// The image's mappings that have a client to themselves, as Berth's do.
    pub fn all_of(image: &VolumeName) -> Result<Vec<Self>> {
        Self::all_in(&Path::new(BUS).join("devices"), image).context("cannot list the RBD devices")
    }

    fn all_in(directory: &Path, image: &VolumeName) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut devices = Vec::new();
        for entry in entries {
            let entry = entry?;
            let read = |file| fs::read_to_string(entry.path().join(file)).map(|text| text.trim().to_owned());
            match read("name") {
                Ok(name) if name == image.as_str() => {}
                // A device that is merely unreadable must not pass for one that has been unmapped.
                Err(error) if entry.path().exists() => return Err(error.into()),
                _ => continue,
            }
            if read("config_info")?.split([' ', ',']).any(|option| option == "noshare") {
                devices.push(Self {
                    id: entry.file_name().display().to_string(),
                    number: format!("{}:{}", read("major")?, read("minor")?),
                    client: read("client_addr")?.parse()?,
                    bytes: Bytes::new(read("size")?.parse()?),
                });
            }
        }
        Ok(devices)
    }

    pub fn path(&self) -> PathBuf {
        format!("/dev/rbd{}", self.id).into()
    }

    pub fn source(&self, is_blank: bool) -> Source {
        Source::Device { path: self.path(), is_blank }
    }

    pub fn mapping(&self, boot: &Boot) -> Mapping {
        Mapping { client: self.client, device: self.path().display().to_string(), boot: boot.clone() }
    }

    /// Of its filesystem, or of the device itself.
    pub fn mounts<'a>(&self, table: &'a MountTable) -> Vec<&'a Mount> {
        let node = PathBuf::from(format!("/rbd{}", self.id));
        table.iter().filter(|it| it.device == self.number || (it.kind == "devtmpfs" && it.root == node)).collect()
    }

    /// Has the kernel read the image's size again. Ceph ends a resize even if a slow client has not heard of it.
    pub fn refresh(&self) -> Result<Bytes> {
        let directory = Path::new(BUS).join("devices").join(&self.id);
        let size = fs::write(directory.join("refresh"), "1").and_then(|()| fs::read_to_string(directory.join("size")));
        Ok(Bytes::new(size.with_context(|| format!("cannot refresh {}", self.path().display()))?.trim().parse()?))
    }

    /// Without `force`, the kernel refuses while the device is open.
    pub fn unmap(&self, force: bool) -> Result<()> {
        tracing::info!(device = %self.path().display(), client = %self.client, force, "unmapping");
        let single_major = Path::new(BUS).join("remove_single_major");
        let control = if single_major.exists() { single_major } else { Path::new(BUS).join("remove") };
        let request = if force { format!("{} force", self.id) } else { self.id.clone() };
        fs::write(control, request).with_context(|| format!("cannot unmap {}", self.path().display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_known_by_its_image_and_its_own_client() {
        let bus = tempfile::tempdir().unwrap();
        for (id, name, options) in [("1", "pvc-a", ",noshare"), ("2", "pvc-a", ""), ("10", "pvc-b", ",noshare")] {
            let settings = format!("10.0.0.1:6789 name=agent,key=client.agent{options} pool {name} -");
            let client = format!("10.0.0.2:0/{id}");
            fs::create_dir(bus.path().join(id)).unwrap();
            let numbers = [("major", "252"), ("minor", id), ("size", "4096")];
            let texts = [("name", name), ("config_info", &settings), ("client_addr", &client)];
            for (file, text) in [numbers, texts].concat() {
                fs::write(bus.path().join(id).join(file), format!("{text}\n")).unwrap();
            }
        }
        let [device] = &Device::all_in(bus.path(), &"pvc-a".into()).unwrap()[..] else { panic!("not one device") };
        assert_eq!((device.client, device.path()), ("10.0.0.2:0/1".parse().unwrap(), "/dev/rbd1".into()));

        let table = MountTable::parse(
            "1 0 252:1 / /filesystem rw - ext4 /dev/rbd1 rw\n\
             2 0 0:5 /rbd1 /raw rw - devtmpfs dev rw\n\
             3 0 0:5 /rbd10 /other rw - devtmpfs dev rw\n",
        );
        assert_eq!(Vec::from_iter(device.mounts(&table).iter().map(|it| &it.point)), ["/filesystem", "/raw"]);

        fs::remove_file(bus.path().join("1/name")).unwrap();
        assert!(Device::all_in(bus.path(), &"pvc-a".into()).is_err());
    }
}
