//! One change at a time for each volume.

use std::{collections::BTreeSet, sync::Arc};

use berth_model::VolumeName;
use parking_lot::Mutex;

use super::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<BTreeSet<VolumeName>>>);

/// The right to change a volume.
pub struct Turn(Turns, VolumeName);

impl Turns {
    pub fn take(&self, name: VolumeName) -> Result<Turn> {
        let is_free = self.0.lock().insert(name.clone());
        if is_free { Ok(Turn(self.clone(), name)) } else { Err(Error::Busy) }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Self(Turns(changing), name) = self;
        changing.lock().remove(name);
    }
}
