use std::path::PathBuf;

use berth_crds::AccessRefusal;
use berth_csi::{CapabilityError, FsType};
use berth_model::Bytes;
use tonic::{Code, Status};

use crate::{backend::Zeroed, volumes::Unavailable};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the {0} is missing")]
    Missing(&'static str),
    #[error("the {0} must be absolute, and without '..'")]
    BadPath(&'static str),
    #[error(transparent)]
    Capability(#[from] CapabilityError),
    #[error("mount option {0:?} is not supported for {1}")]
    MountOption(String, &'static str),
    #[error("a directory volume cannot be used as a raw block device")]
    NotADevice,
    #[error("another call for the volume is under way")]
    Busy,
    #[error("the volume is being zeroed before its first use: {} of {} is done", .0.bytes, .0.of)]
    Zeroing(Zeroed),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("a pod has detached the volume's loop device; stop every pod that uses the volume")]
    Detaching,
    #[error("the volume has no NetworkVolume")]
    NoNetworkVolume,
    #[error(transparent)]
    Refused(#[from] AccessRefusal),
    #[error("the volume's old mapping is still in use at {0}")]
    StillPublished(PathBuf),
    #[error("the volume is attached read-only and shows no filesystem")]
    NothingToRead,
    #[error("the volume is not mounted at {0}")]
    NotMounted(PathBuf),
    #[error("the volume is not staged at {0}")]
    NotStaged(PathBuf),
    #[error("{0} already has another mount, or this volume with other settings")]
    Occupied(PathBuf),
    #[error("the volume allows one writer, and is in use at {0}")]
    InUse(PathBuf),
    #[error("the volume holds {found}, not {wanted}, and will not be formatted")]
    OtherContent { found: String, wanted: FsType },
    #[error("the volume has been used but shows no filesystem, and will not be formatted; it may hold raw block data")]
    NoFilesystem,
    #[error("the volume has {0}, which is outside the range asked for")]
    OutOfRange(Bytes),
    #[error("the volume cannot be grown here now: {0}")]
    CannotGrowNow(Box<Error>),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Missing(_) | Error::BadPath(_) | Error::Capability(_) | Error::MountOption(..) => {
                Code::InvalidArgument
            }
            Error::Busy => Code::Aborted,
            Error::Unavailable(Unavailable::Unknown | Unavailable::Erasing)
            | Error::NotMounted(_)
            | Error::NoNetworkVolume => Code::NotFound,
            Error::Unavailable(Unavailable::Lost(_) | Unavailable::Sealed | Unavailable::Snapshot)
            | Error::NotADevice
            | Error::Detaching
            | Error::Refused(_)
            | Error::StillPublished(_)
            | Error::NothingToRead
            | Error::NotStaged(_)
            | Error::InUse(_)
            | Error::OtherContent { .. }
            | Error::NoFilesystem => Code::FailedPrecondition,
            Error::Occupied(_) => Code::AlreadyExists,
            Error::CannotGrowNow(_) | Error::Zeroing(_) => Code::Unavailable,
            Error::OutOfRange(_) => Code::OutOfRange,
            Error::Unavailable(Unavailable::Failed(_)) | Error::Failed(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
