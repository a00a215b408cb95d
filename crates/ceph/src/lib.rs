//! Typed calls over the `rbd` and `ceph` programs. Every call blocks, has a time limit, and may be repeated.

mod blocklist;
mod capacity;
mod connection;
mod image;
mod program;

use std::path::PathBuf;

pub use berth_model::ClientAddress;
pub use capacity::PoolCapacity;
pub use image::Image;

#[derive(Clone, Debug, clap::Args)]
pub struct CephArgs {
    /// A directory with the files `monitors`, `user` and `key`. Without it the RBD driver is off.
    #[arg(long, env = "BERTH_CEPH_CONFIG", value_name = "DIR")]
    pub ceph_config: Option<PathBuf>,
}

impl CephArgs {
    /// `None` if the driver is off.
    pub fn ceph(&self) -> Option<Ceph> {
        self.ceph_config.clone().map(Ceph::new)
    }
}

/// One cluster, as one user. The files are read at each call, so that they can change.
#[derive(Clone, Debug)]
pub struct Ceph {
    config: PathBuf,
}

impl Ceph {
    pub fn new(config: PathBuf) -> Self {
        Self { config }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// None holds the key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Ceph connection's file `{file}` {fault}")]
    Config { file: &'static str, fault: String },
    #[error("Ceph has no pool {0:?}")]
    NoSuchPool(String),
    #[error("{0}")]
    NotFound(String),
    #[error("Berth did not make the image {0}, and leaves it alone")]
    Foreign(Image),
    #[error("the image {0} is in use")]
    InUse(Image),
    #[error("{0:?} is not the name of an image")]
    BadImageName(String),
    #[error("Ceph does not answer: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}
