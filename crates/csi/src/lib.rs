//! The CSI and kubelet registration protocols, and what their servers share.

mod capability;
mod identity;
mod socket;

pub use capability::{Access, Capability, CapabilityError, FsType, Sharing};
pub use identity::identity;
pub use socket::Socket;

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}

pub mod registration {
    include!(concat!(env!("OUT_DIR"), "/pluginregistration.rs"));
}

/// What a gRPC method returns.
pub type Reply<T> = tonic::Result<tonic::Response<T>>;
