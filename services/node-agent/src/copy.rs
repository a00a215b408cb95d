//! Makes a volume on one disk equal to a volume on another, over a connection. It knows nothing of Kubernetes.
//!
//! A **pass** goes over the volume once, and sends what differs. A **live** pass runs while a pod writes, and proves
//! nothing. The **final** pass runs on a volume that nobody uses, and ends only when the receiver has read back from its
//! own copy what the sender has. Devices and images are compared in **chunks**, and directories as **trees**.

pub mod blocks;
mod chunks;
mod link;
mod regions;
#[cfg(test)]
mod tests;
pub mod tree;

pub use self::{
    chunks::Chunks,
    link::{Form, Hello, Link, Meter, Reply, Request},
    regions::Regions,
};

/// A copy that still differs after it has been mended this often is on a disk that does not keep what it is given.
const MENDINGS: usize = 3;
