//! What the two drivers do differently.

use std::path::Path;

use berth_csi::{Capability, Sharing};
use berth_model::{Driver, VolumeName};
use tokio::runtime::Handle;

use super::{error::Result, stage};
use crate::volumes::{Opened, SharedAllocator, Unavailable};

/// Where a driver's volumes come from. Every call may block.
pub trait Store: Send + Sync {
    fn driver(&self) -> Driver;

    fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable>;

    fn stage(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()>;

    fn unstage(&self, name: &VolumeName, staging: &Path) -> Result<()>;

    fn open_to_publish(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<Opened>;

    /// Who may use a staged volume, given what the request's access mode says.
    fn sharing(&self, _: &VolumeName, asked: Sharing) -> Result<Sharing> {
        Ok(asked)
    }

    /// With its present size. The kubelet takes a size that is too small as final, for every node.
    fn open_to_expand(&self, name: &VolumeName) -> Result<Opened>;
}

impl Store for SharedAllocator {
    fn driver(&self) -> Driver {
        Driver::Local
    }

    fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable> {
        Handle::current().block_on(self.open(name))
    }

    fn stage(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()> {
        let opened = Store::open(self, name)?;
        stage::stage(&opened.source, staging, &how.access, || Ok(Handle::current().block_on(self.mark_used(name))?))
    }

    fn unstage(&self, _: &VolumeName, staging: &Path) -> Result<()> {
        stage::unstage(staging)
    }

    fn open_to_publish(&self, name: &VolumeName, _: &Path, _: &Capability) -> Result<Opened> {
        Ok(Store::open(self, name)?)
    }

    fn open_to_expand(&self, name: &VolumeName) -> Result<Opened> {
        Ok(Store::open(self, name)?)
    }
}
