//! The mount options of a class or a PersistentVolume.

use rustix::mount::MountFlags;

use super::error::{Error, Result};

/// These would make `mount` do something other than mount the device.
const OPERATIONS: [&str; 8] = ["bind", "rbind", "move", "remount", "loop", "offset", "sizelimit", "nofail"];

/// The argument of `mount -o`.
pub fn for_device(options: &[String]) -> Result<String> {
    let is_operation = |option: &&str| {
        let name = option.split('=').next().unwrap_or_default().to_ascii_lowercase();
        OPERATIONS.contains(&name.as_str()) || name.starts_with("x-mount.")
    };
    match each(options).find(is_operation) {
        Some(option) => Err(Error::MountOption(option.into(), "a volume")),
        None => Ok(Vec::from_iter(std::iter::once("defaults").chain(each(options))).join(",")),
    }
}

/// A directory shares its filesystem, so it takes only the options that belong to one mount.
pub fn for_directory(options: &[String]) -> Result<MountFlags> {
    let flag = |option| match option {
        "defaults" | "rw" => Ok(MountFlags::empty()),
        "ro" => Ok(MountFlags::RDONLY),
        "nodev" => Ok(MountFlags::NODEV),
        "noexec" => Ok(MountFlags::NOEXEC),
        "nosuid" => Ok(MountFlags::NOSUID),
        "noatime" => Ok(MountFlags::NOATIME),
        "nodiratime" => Ok(MountFlags::NODIRATIME),
        "relatime" => Ok(MountFlags::RELATIME),
        "strictatime" => Ok(MountFlags::STRICTATIME),
        other => Err(Error::MountOption(other.into(), "a directory volume")),
    };
    each(options).map(flag).collect()
}

fn each(options: &[String]) -> impl Iterator<Item = &str> {
    options.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|option| !option.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_listed_or_joined() {
        let options = ["noatime, nodev".to_owned(), String::new(), "ro".to_owned()];
        assert_eq!(for_device(&options).unwrap(), "defaults,noatime,nodev,ro");
        assert_eq!(for_directory(&options).unwrap(), MountFlags::NOATIME | MountFlags::NODEV | MountFlags::RDONLY);
    }

    #[test]
    fn an_option_that_cannot_be_honoured_is_named() {
        let refusal = for_directory(&["discard".into()]).unwrap_err().to_string();
        assert_eq!(refusal, r#"mount option "discard" is not supported for a directory volume"#);
        for option in ["noatime,bind", "offset=512", "X-mount.subdir=a"] {
            assert!(for_device(&[option.into()]).is_err(), "{option}");
        }
    }
}
