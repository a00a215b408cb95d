use std::str::FromStr;

use berth_model::Driver;

use crate::v1::{
    VolumeCapability,
    volume_capability::{AccessType, access_mode::Mode},
};

/// A way to use a volume that Berth supports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub access: Access,
    pub sharing: Sharing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Block,
    Mount { fs_type: Option<FsType>, flags: Vec<String> },
}

/// Who may use a volume on its one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Readers,
    OneWriter,
    Writers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::Display)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum FsType {
    #[default]
    Ext4,
    Xfs,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CapabilityError {
    #[error("the {0} is missing")]
    Missing(&'static str),
    #[error("access mode {0} is not supported: a volume is used on one node")]
    ManyNodes(&'static str),
    #[error("filesystem {0:?} is not supported: use ext4 or xfs")]
    Filesystem(String),
}

impl Capability {
    pub fn check(capability: Option<&VolumeCapability>) -> Result<Self, CapabilityError> {
        Self::check_for(Driver::Local, capability)
    }

    pub fn check_for(driver: Driver, capability: Option<&VolumeCapability>) -> Result<Self, CapabilityError> {
        let capability = capability.ok_or(CapabilityError::Missing("volume capability"))?;
        let access = match capability.access_type.as_ref().ok_or(CapabilityError::Missing("access type"))? {
            AccessType::Block(_) => Access::Block,
            AccessType::Mount(mount) => {
                let named = Some(mount.fs_type.trim()).filter(|name| !name.is_empty());
                Access::Mount { fs_type: named.map(str::parse).transpose()?, flags: mount.mount_flags.clone() }
            }
        };
        let sharing = match capability.access_mode.unwrap_or_default().mode() {
            Mode::Unknown => return Err(CapabilityError::Missing("access mode")),
            Mode::SingleNodeReaderOnly => Sharing::Readers,
            Mode::MultiNodeReaderOnly if driver == Driver::Rbd => Sharing::Readers,
            Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter => Sharing::OneWriter,
            Mode::SingleNodeMultiWriter => Sharing::Writers,
            many @ (Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter) => {
                return Err(CapabilityError::ManyNodes(many.as_str_name()));
            }
        };
        Ok(Self { access, sharing })
    }
}

impl FromStr for FsType {
    type Err = CapabilityError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Ext4, Self::Xfs].into_iter().find(|known| known.into_str().eq_ignore_ascii_case(name));
        known.ok_or_else(|| CapabilityError::Filesystem(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::volume_capability::{AccessMode, MountVolume};

    fn check(fs_type: &str, mode: Mode) -> Result<Capability, CapabilityError> {
        Capability::check(Some(&VolumeCapability {
            access_type: Some(AccessType::Mount(MountVolume { fs_type: fs_type.into(), mount_flags: Vec::new() })),
            access_mode: Some(AccessMode { mode: mode.into() }),
        }))
    }

    #[test]
    fn filesystems_are_read_in_any_case_and_may_be_left_open() {
        let access = |name| check(name, Mode::SingleNodeWriter).map(|checked| checked.access);
        assert_eq!(access(" XFS"), Ok(Access::Mount { fs_type: Some(FsType::Xfs), flags: Vec::new() }));
        assert_eq!(access(""), Ok(Access::Mount { fs_type: None, flags: Vec::new() }));
        assert_eq!(access("ntfs"), Err(CapabilityError::Filesystem("ntfs".into())));
    }

    #[test]
    fn a_volume_is_for_one_node() {
        assert_eq!(check("", Mode::SingleNodeMultiWriter).unwrap().sharing, Sharing::Writers);
        assert_eq!(check("", Mode::MultiNodeReaderOnly), Err(CapabilityError::ManyNodes("MULTI_NODE_READER_ONLY")));
        assert_eq!(check("", Mode::Unknown), Err(CapabilityError::Missing("access mode")));
    }
}
